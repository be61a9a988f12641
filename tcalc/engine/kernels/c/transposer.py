"""Turning the tile of a transposed operand, so that a kernel can read it along its rows."""

from __future__ import annotations

import struct

import numpy as np

from tcalc.dtypes import DTYPES, Array, DType
from tcalc.engine.kernels import compiler, scalar_code

_SIDE = 16
_WORTH_A_CALL = 1 << 12


class Transposer:
    """For an operand that is contiguous along `axis` instead of the last one. Each thread needs its own copy."""

    def __init__(self, dtype: DType, axis: int) -> None:
        element = scalar_code.memory_type(DTYPES[f"uint{8 * dtype.itemsize}"])
        self._function = compiler.load(f"#define ELEMENT {element}\n{scalar_code.header('c/transpose.h')}")
        self._axis = axis
        self._buffer = np.empty(0, dtype.storage)

    def __call__(self, tile: Array) -> Array:
        matrices = np.moveaxis(tile, self._axis, -2)
        *outer, rows, columns = matrices.shape
        if min(rows, columns) < _SIDE or rows * columns < _WORTH_A_CALL or matrices.strides[-2] != tile.itemsize:
            return tile
        pitch = columns + _SIDE  # at a power of two, the rows would compete for the same lines of the cache
        if self._buffer.size < (size := tile.size // columns * pitch):
            self._buffer = np.empty(size, tile.dtype)
        turned = self._buffer[:size].reshape(*outer, rows, pitch)[..., :columns]
        sizes = struct.pack("4q", rows, columns, matrices.strides[-1] // tile.itemsize, pitch)
        for index in np.ndindex(*outer):
            self._function(sizes, matrices[index].ctypes.data, turned[index].ctypes.data)
        return np.moveaxis(turned, -2, self._axis)
