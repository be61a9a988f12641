"""NumPy's .npy: a header, then the elements."""

from __future__ import annotations

import copy
import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from tcalc.dtypes import BFLOAT16, DType, Shape, from_numpy
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import Reader, byte_count, checked_shape, no_warnings, read_bytes, truncated
from tcalc.io.container import Container
from tcalc.io.registry import Draft, NewFile, Specs
from tcalc.storage import FileStore, Layout, OpenFile, Store

_LONGEST_HEADER = 1 << 18


class Header(NamedTuple):
    length: int
    dtype: DType
    layout: Layout
    swapped: bool

    def store(self, start: int, file: OpenFile) -> FileStore:
        """The array of the .npy that begins at byte `start`."""
        return FileStore(file, start + self.length, self.dtype, self.layout, swapped=self.swapped)


def read(file: OpenFile, notify: Notify) -> Store | Container:
    """Several calls of `np.save` on one file make a container, with keys from 0."""
    stores, end = _arrays(file, notify)
    if end < file.size:
        notify(f"{file.label}: ignoring {file.size - end:,} bytes after the array")
    if len(stores) == 1:
        return stores[0]
    return Container(file.label, {str(at): partial(copy.copy, store) for at, store in enumerate(stores)})


def extras(file: OpenFile) -> str:
    end = _arrays(file, lambda note: None)[1]
    return f"last {file.size - end:,} bytes" if end < file.size else ""


def _arrays(file: OpenFile, notify: Notify) -> tuple[list[FileStore], int]:
    """And the byte at which the last one ends."""
    stores: list[FileStore] = []
    end = 0
    while not stores or (end < file.size and read_bytes(file, end, 6) == npy_format.MAGIC_PREFIX):
        stores.append(read_header(Reader(file, end).read, file.size - end, file.label, notify).store(end, file))
        end = stores[-1].start + stores[-1].nbytes
    return stores, end


def read_header(take: Callable[[int], bytes], size: int, label: str, notify: Notify) -> Header:
    """The header of an .npy of `size` bytes, which `take` hands out in order."""
    prefix = take(12)
    if not npy_format.MAGIC_PREFIX.startswith(prefix[:6]):
        raise FileError(label, "this is not an .npy array")
    if len(prefix) < 12:
        raise truncated(label, size, 12)
    if prefix[6] not in (1, 2, 3):
        raise FileError(label, f"version {prefix[6]}.{prefix[7]} of the .npy format is unknown")
    text_start = 10 if prefix[6] == 1 else 12
    length = text_start + int.from_bytes(prefix[8:text_start], "little")
    if not len(prefix) < length <= _LONGEST_HEADER:
        raise FileError(label, f"the header is damaged: it claims to be {length:,} bytes long")
    if length > size:
        raise truncated(label, size, length)
    text = prefix[text_start:] + take(length - len(prefix))
    try:
        extents, fortran, found = _parse(text)
    except Exception:  # NumPy passes on whatever Python's parser raises.
        if b"f1'" in text:
            raise _one_byte_type(label) from None
        raise FileError(label, f"the header is damaged: {shorten(text.decode('latin-1').strip(), 100)}") from None
    dtype, shape = _dtype(found, label), checked_shape(label, extents)
    end = length + byte_count(shape, dtype)
    if end > size:
        raise truncated(label, size, end)
    if dtype is BFLOAT16:
        notify(f"{label}: its dtype V2 is read as bfloat16")
    return Header(length, dtype, Layout.contiguous(shape, fortran=fortran), not found.isnative)


@lru_cache(maxsize=64)
def _parse(text: bytes) -> tuple[Any, bool, np.dtype[Any]]:
    with no_warnings():  # about headers from Python 2
        return npy_format.read_array_header_2_0(io.BytesIO(len(text).to_bytes(4, "little") + text), _LONGEST_HEADER)


def _dtype(found: np.dtype[Any], label: str) -> DType:
    if dtype := from_numpy(found):
        return dtype
    if found.hasobject:
        raise FileError(
            label,
            "this is an object array, which holds pickled Python objects, and tcalc never unpickles",
            hint="save each array of numbers by itself, with np.save or np.savez",
        )
    if found.names:
        raise FileError(label, "this is a structured array", hint="save each field by itself, with np.savez")
    if found.str == "|V1":
        raise _one_byte_type(label)
    what = {"S": "text", "U": "text", "M": "dates", "m": "durations", "V": "raw bytes"}.get(found.kind, "long doubles")
    raise FileError(label, f"this array holds {what} (dtype {found}), which tcalc cannot compute with")


def _one_byte_type(label: str) -> FileError:
    return FileError(
        label,
        "its dtype is V1 or f1, one byte of a type such as float8 or int4, and the file does not say which",
        hint="save it as float32, or as .safetensors",
    )


@lru_cache(maxsize=64)
def header_for(shape: Shape, dtype: DType) -> bytes:
    stream = io.BytesIO()
    descr = "<V2" if dtype is BFLOAT16 else dtype.storage.str
    npy_format.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": tuple(map(int, shape))})
    return stream.getvalue()


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    [(name, (shape, dtype, _))] = tensors.items()
    header = header_for(shape, dtype)
    file = new_file(len(header) + byte_count(shape, dtype))
    file.write_from(0, memoryview(header))
    return Draft({name: FileStore(file, len(header), dtype, Layout.contiguous(shape))}, lambda: file)
