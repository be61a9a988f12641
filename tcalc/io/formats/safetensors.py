"""The .safetensors format: the length of a JSON header, the header, then each tensor's little-endian elements."""

from __future__ import annotations

import itertools
import json
import math
import sys
from collections import Counter
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import DTYPES, FLOAT32, Array, Shape
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import byte_count, checked_shape, member_of, read_bytes, truncated
from tcalc.io.container import Container
from tcalc.io.derived import DerivedStore
from tcalc.io.registry import Draft, NewFile, Tensors
from tcalc.storage import FileStore, Layout, OpenFile, Store

_LONGEST_HEADER = 100_000_000
_METADATA = "__metadata__"
_CODES = {
    dtype: {"bool": "BOOL", "bfloat16": "BF16"}.get(name, f"{dtype.kind.upper()}{8 * dtype.itemsize}")
    for name, dtype in DTYPES.items()
    if name != "complex128"
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
# Mantissa bits, exponent bias, and the bytes that are NaN.
_FLOAT8 = {
    "F8_E4M3": (3, 7, [0x7F, 0xFF]),
    "F8_E5M2": (2, 15, [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF]),
    "F8_E4M3FNUZ": (3, 8, [0x80]),
    "F8_E5M2FNUZ": (2, 16, [0x80]),
    "F8_E8M0": (0, 127, [0xFF]),
}


class _Entry(NamedTuple):
    start: int
    end: int
    key: str
    code: str
    shape: Shape


def read(file: OpenFile, notify: Notify) -> Container:
    length = int.from_bytes(read_bytes(file, 0, 8), "little")
    if length > _LONGEST_HEADER:
        raise _damaged(file, f"it claims to be {length:,} bytes long")
    if (base := 8 + length) > file.size:
        raise truncated(file.label, file.size, base)
    try:
        header = json.loads(read_bytes(file, 8, length).decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise _damaged(file, shorten(str(error), 100)) from None
    entries = sorted(
        (_entry(file, key, fields, base) for key, fields in header.items() if key != _METADATA), key=lambda e: e[:2]
    )
    end = base
    for entry in entries:
        if entry.start != end:
            raise _damaged(file, f"{shorten(entry.key)!r} does not start where the tensor before it ends")
        end = entry.end
    if end > file.size:
        raise truncated(file.label, file.size, end)
    if end < file.size:
        notify(f"{file.label}: ignoring {file.size - end:,} bytes after the last tensor")
    by_key = {entry.key: entry for entry in entries}
    listed = [by_key[key] for key in header if key != _METADATA]
    # The safetensors library sorts by dtype, and then by name.
    runs = [[entry.key for entry in run] for _, run in itertools.groupby(listed, lambda entry: entry.code)]
    is_sorted = len(runs) == len({entry.code for entry in listed}) and all(run == sorted(run) for run in runs)
    members = {entry.key: partial(_open_member, file, entry) for entry in listed}
    return Container(file.label, members, is_sorted=is_sorted)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"there is more than one {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return fields


def _entry(file: OpenFile, key: str, fields: Any, base: int) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": extents, "data_offsets": [int(start), int(end)]} if start <= end:
            shape = checked_shape(file.label, extents)
            itemsize = _DTYPES[code].itemsize if code in _DTYPES else int(code in _FLOAT8)
            if itemsize and end - start != math.prod(shape) * itemsize:
                raise _damaged(file, f"{shorten(key)!r} is {code} of shape {shape}, but has {end - start:,} bytes")
            return _Entry(base + start, base + end, key, code, shape)
    raise _damaged(file, f"{shorten(key)!r} lacks a dtype, a shape or valid offsets")


def _damaged(file: OpenFile, how: str) -> FileError:
    return FileError(file.label, f"the header is damaged: {how}")


def _open_member(container: OpenFile, entry: _Entry) -> Store:
    file = member_of(container, entry.key)
    if entry.code in _FLOAT8:
        return _Float8(file, entry)
    if entry.code not in _DTYPES:
        raise FileError(file.label, f"tcalc cannot read the dtype {shorten(entry.code)}")
    layout = Layout.contiguous(entry.shape)
    return FileStore(file, entry.start, _DTYPES[entry.code], layout, swapped=sys.byteorder == "big")


class _Float8(DerivedStore):
    """8-bit floats, as float32."""

    def __init__(self, file: OpenFile, entry: _Entry) -> None:
        super().__init__(file, FLOAT32, Layout.contiguous(entry.shape))
        self._entry = entry
        self.stored_as = f"float8_{entry.code[3:].lower()}" + {"F8_E4M3": "fn", "F8_E8M0": "fnu"}.get(entry.code, "")

    def read_run(self, start: int, out: Array) -> None:
        raw = np.empty(len(out), np.uint8)
        self.file.read_into(self._entry.start + start, raw.data)
        out[...] = _float8_values(self._entry.code)[raw]


@cache
def _float8_values(code: str) -> Array:
    """What each of the 256 bytes means."""
    bits, bias, nans = _FLOAT8[code]
    byte = np.arange(256)
    if bits:
        exponent, fraction = (byte & 0x7F) >> bits, (byte % 2**bits) / 2**bits
        values = np.where(byte < 0x80, 1, -1) * ((exponent > 0) + fraction) * 2.0 ** (np.maximum(exponent, 1) - bias)
    else:
        values = 2.0 ** (byte - bias)
    if code == "F8_E5M2":
        values[[0x7C, 0xFC]] = np.inf, -np.inf
    values[nans] = np.nan
    return values.astype(np.float32)


def draft(path: str, tensors: Tensors, new_file: NewFile) -> Draft:
    if sys.byteorder == "big":
        raise FileError(path, "a big-endian machine cannot write this format", hint="write to an .npz")
    for key, (_, dtype) in tensors.items():
        if key == _METADATA:
            raise FileError(path, f"the format reserves the name {key}")
        if dtype not in _CODES:
            raise FileError(path, f"this format cannot hold {dtype}", hint="write to an .npz, or use complex64(x)")
    offsets, end = {}, 0
    # The widest come first, so that each tensor is aligned for readers that map the file.
    for key in sorted(tensors, key=lambda key: -tensors[key][1].itemsize):
        offsets[key] = end, (end := end + byte_count(*tensors[key]))
    fields = {
        key: {"dtype": _CODES[dtype], "shape": shape, "data_offsets": offsets[key]}
        for key, (shape, dtype) in tensors.items()
    }
    header = json.dumps(fields, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    base = 8 + len(header)
    file = new_file(base + end)
    file.write_from(0, memoryview(len(header).to_bytes(8, "little") + header))
    stores: dict[str, Store] = {
        key: FileStore(file, base + offsets[key][0], dtype, Layout.contiguous(shape))
        for key, (shape, dtype) in tensors.items()
    }
    return Draft(stores, lambda: file)
