"""MATLAB saves whole doubles as small integers. SciPy undoes that, except in complex and sparse arrays.

There it keeps the small type, or takes the real part's for both. So those numbers are widened before it sees them.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

import numpy as np

_HEADER = 128
_MATRIX, _COMPRESSED, _DOUBLE, _SINGLE = 14, 15, 9, 7
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", _SINGLE: "f4", _DOUBLE: "f8", 12: "i8", 13: "u8"}
_SPARSE_CLASS, _SINGLE_CLASS = 5, 7
_LOGICAL_FLAG, _COMPLEX_FLAG = 0x200, 0x800


def widened(data: bytes) -> bytes:
    """A file of version 5 with the same values."""
    order = "<" if data[_HEADER - 2 : _HEADER] == b"IM" else ">"
    return data[:_HEADER] + _widened_all(memoryview(data)[_HEADER:], order)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at + 8 <= len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:  # Up to four bytes lie in the tag itself.
            yield kind & 0xFFFF, data[at + 4 : at + 4 + (kind >> 16)]
            at += 8
        else:
            yield kind, data[at + 8 : at + 8 + size]
            at += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _packed(kind: int, content: bytes | memoryview, order: str) -> bytes:
    return b"".join([struct.pack(f"{order}II", kind, len(content)), content, bytes(-len(content) % 8)])


def _widened_all(data: memoryview, order: str) -> bytes:
    return b"".join(_widened_element(kind, content, order) for kind, content in _elements(data, order))


def _widened_element(kind: int, content: memoryview, order: str) -> bytes:
    if kind == _COMPRESSED:
        return _widened_all(memoryview(zlib.decompress(content)), order)
    if kind != _MATRIX or not (parts := list(_elements(content, order))):
        return _packed(kind, content, order)
    (flags,) = struct.unpack_from(f"{order}I", parts[0][1])
    is_sparse = flags & 0xFF == _SPARSE_CLASS and not flags & _LOGICAL_FLAG
    first_of_numbers = len(parts) - (2 if flags & _COMPLEX_FLAG else int(is_sparse))
    wide = _SINGLE if flags & 0xFF == _SINGLE_CLASS else _DOUBLE
    pieces = [_widened_element(*part, order) for part in parts[:first_of_numbers]]
    for stored, numbers in parts[first_of_numbers:]:
        values = np.frombuffer(numbers, order + _NUMBERS[stored]).astype(order + _NUMBERS[wide])
        pieces.append(_packed(wide, values.tobytes(), order))
    return _packed(kind, b"".join(pieces), order)
