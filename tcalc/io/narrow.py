"""Decoding and encoding floats of 8 bits or fewer. A store of them reads and writes float32."""

from __future__ import annotations

import math
from functools import cache, partial

import numpy as np

from tcalc.dtypes import DTYPES, FLOAT32, Array
from tcalc.errors import FileError
from tcalc.float_formats import NARROW_FLOATS
from tcalc.io.derived import Decoded
from tcalc.io.registry import Spec
from tcalc.storage import FileStore, Layout, OpenFile, Store

BYTE = DTYPES["uint8"]
# How many bytes hold how many elements. The first element takes the lowest bits.
_BLOCKS = {8: (1, 1), 6: (3, 4), 4: (1, 2)}


class NarrowStore(Decoded):
    """`codes` are its bytes. What is written must have been rounded to the type already."""

    def __init__(self, file: OpenFile, name: str, layout: Layout, codes: Store) -> None:
        self._bits = NARROW_FLOATS[name].bits
        super().__init__(file, FLOAT32, layout, codes, partial(_decode, name), _BLOCKS[self._bits])
        self.stored_as = name

    def write_run(self, start: int, values: Array) -> None:
        codes = _codes(self.stored_as)[values.view(np.uint32) >> 16]
        if self._bits == 8:
            self.codes.write_run(start, codes)
            return
        assert self._bits == 4
        pairs = np.pad(codes, (start % 2, (start + len(codes)) % 2))
        packed, present = pairs[::2] | pairs[1::2] << 4, np.empty(len(pairs) // 2, np.uint8)
        with self.lock:  # The first and the last byte may be shared with another tile.
            self.codes.read_run(start // 2, present)
            self.codes.write_run(start // 2, packed | present)


def bytes_of(spec: Spec) -> int:
    bits = NARROW_FLOATS[spec.stored_as].bits if spec.stored_as else 8 * spec.dtype.itemsize
    return -(-math.prod(spec.shape) * bits // 8)


def store_at(file: OpenFile, start: int, spec: Spec, *, swapped: bool = False) -> Store:
    """A C-contiguous tensor from byte `start` on, narrow or not."""
    layout = Layout.contiguous(spec.shape)
    if not spec.stored_as:
        return FileStore(file, start, spec.dtype, layout, swapped=swapped)
    if layout.size * NARROW_FLOATS[spec.stored_as].bits % 8:
        raise FileError(file.label, f"{layout.size:,} elements of {spec.stored_as} do not fill whole bytes")
    return NarrowStore(file, spec.stored_as, layout, FileStore(file, start, BYTE, Layout.contiguous((bytes_of(spec),))))


def _decode(name: str, blocks: Array) -> Array:
    if (bits := NARROW_FLOATS[name].bits) < 8:
        words = blocks @ (1 << 8 * np.arange(blocks.shape[1], dtype=np.uint32))
        blocks = words[:, None] >> np.arange(0, 8 * blocks.shape[1], bits, dtype=np.uint32) & 2**bits - 1
    return _values(name).take(blocks)


@cache
def _values(name: str) -> Array:
    """What each code means."""
    import ml_dtypes

    return np.arange(2 ** NARROW_FLOATS[name].bits, dtype=np.uint8).view(getattr(ml_dtypes, name)).astype(np.float32)


@cache
def _codes(name: str) -> Array:
    """The code for each value, by the upper half of its float32, which holds all its bits."""
    values = _values(name)
    codes = np.full(1 << 16, (*NARROW_FLOATS[name].nans, 0)[0], np.uint8)
    numbers = np.flatnonzero(~np.isnan(values))
    codes[values[numbers].view(np.uint32) >> 16] = numbers
    return codes
