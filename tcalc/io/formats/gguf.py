"""GGUF, the format of llama.cpp. The gguf library reads the header, and dequantises the blocks that are wanted."""

from __future__ import annotations

import os
import re
import struct
from functools import partial
from typing import Any

import gguf
import numpy as np

from tcalc.dtypes import DTYPES, FLOAT32, Shape
from tcalc.errors import FileError, Notify
from tcalc.io.binary import checked_shape, label_of, library_errors, member_of, no_warnings, on_disk, require_size
from tcalc.io.container import Container, Member
from tcalc.io.derived import Decoded
from tcalc.io.narrow import BYTE
from tcalc.storage import FileStore, Layout, OpenFile, Store

_FIRST_PART = re.compile(r"(.*)-00001-of-([0-9]{5})\.gguf")
_PLAIN = {"F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64"}
_PLAIN |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}


class _Header(gguf.GGUFReader):
    """The library's reader reads on past the end of a file, and takes seconds over a vocabulary that we do not need."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self.unknown: dict[str, int] = {}
        """The tensors of a type that is newer than the library, with its number."""
        super().__init__(file.path)

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        require_size(self._file, int(offset) + int(count) * np.dtype(dtype).itemsize)
        return super()._get(offset, dtype, count, override_order)

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        types = {field.name: int(field.parts[4][0]) for field in fields}
        self.unknown = {name: kind for name, kind in types.items() if kind not in gguf.GGML_QUANT_SIZES}
        super()._build_tensors(start_offs, [field for field in fields if field.name not in self.unknown])

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind, count = int(self._get(orig_offs, np.uint32)[0]), int(self._get(orig_offs + 4, np.uint64)[0])
        end = orig_offs + 12
        if kind == gguf.GGUFValueType.STRING:
            length, data = struct.Struct(">Q" if self.endianess == gguf.GGUFEndian.BIG else "<Q"), self.data.data
            for _ in range(count):
                end = require_size(self._file, end + 8 + length.unpack_from(data, end)[0])
        elif kind == gguf.GGUFValueType.ARRAY:
            for _ in range(count):
                end += self._get_field_parts(end, kind)[0]
        else:
            end += count * np.dtype(self.gguf_scalar_to_np[gguf.GGUFValueType(kind)]).itemsize
        return require_size(self._file, end) - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]


def read(file: OpenFile, notify: Notify) -> Container:
    """The first part of a split model stands for all, as in llama.cpp."""
    members = _members(on_disk(file))
    stem, count = first.groups() if (first := _FIRST_PART.fullmatch(file.label)) else ("", "1")
    for number in range(2, int(count) + 1):
        if not os.path.isfile(path := f"{stem}-{number:05}-of-{count}.gguf"):
            raise FileError(file.label, f"the shard {path} is missing", hint="the download may not have finished")
        members |= _members(OpenFile(path))
    return Container(file.label, members)


def _members(file: OpenFile) -> dict[str, Member]:
    with library_errors(file.label, "the GGUF header is damaged"), no_warnings():
        header = _Header(file)
    members: dict[str, Member] = {}
    for tensor in header.tensors:
        shape = checked_shape(file.label, tensor.shape.tolist()[::-1])
        place = int(tensor.data_offset), header.byte_order == "S"
        members[tensor.name] = partial(_open_member, file, tensor.name, tensor.tensor_type, shape, *place)
    for name, kind in header.unknown.items():
        problem = f"the gguf package does not know its type, number {kind}"
        members[name] = FileError(label_of(file, name), problem, hint="try: pip install --upgrade gguf")
    return members


def _open_member(container: OpenFile, key: str, kind: Any, shape: Shape, start: int, swapped: bool) -> Store:
    file, layout = member_of(container, key), Layout.contiguous(shape)
    if kind.name in _PLAIN:
        return FileStore(file, start, DTYPES[_PLAIN[kind.name]], layout, swapped=swapped)
    if swapped:
        raise FileError(file.label, f"{kind.name} of another byte order cannot be dequantised")
    count, width = gguf.GGML_QUANT_SIZES[kind]
    decode = partial(gguf.dequantize, qtype=kind)
    try:
        decode(np.zeros((1, width), np.uint8))
    except NotImplementedError:
        raise FileError(file.label, f"the gguf package cannot dequantise {kind.name}") from None
    codes = FileStore(file, start, BYTE, Layout.contiguous((layout.size // count * width,)))
    store = Decoded(file, FLOAT32, layout, codes, decode, (width, count))
    store.stored_as = kind.name
    return store
