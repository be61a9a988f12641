"""An allocator that reuses large results' memory: the system zeroes each new page, which is slower than arithmetic."""

from __future__ import annotations

import math
import sys
import weakref

import numpy as np

from tcalc.dtypes import Array, DType, Shape

ALL = sys.maxsize
_HUGE_PAGE = 1 << 21
_LEAST_POOLED = 1 << 16


class Allocator:
    """Makes uninitialised arrays of one shape and dtype.

    While it lives, it `keeps` the memory of so many that nothing refers to any more, for the next. One that keeps
    `ALL` does so for smaller arrays too.
    """

    def __init__(self, shape: Shape, dtype: DType, *, keeps: int = 1) -> None:
        self._keeps = keeps
        self._shape = shape
        self._dtype = dtype
        self._size = math.prod(shape) * dtype.itemsize
        self._spare: list[Array] = []

    def empty(self) -> Array:
        if (size := self._size) < (_LEAST_POOLED if self._keeps == ALL else 2 * _HUGE_PAGE):
            return np.empty(self._shape, self._dtype.storage)
        try:
            block = self._spare.pop()
        except IndexError:
            # Starting on a huge page spares hundreds of small page faults, and no vector straddles two cache lines.
            boundary = _HUGE_PAGE if size >= _HUGE_PAGE else 64
            room = np.empty(size + 2 * boundary, np.uint8)
            block = room[-room.ctypes.data % boundary :][:size]
        # NumPy points a view at the owner of its memory, but does not see through a memoryview: so all views of the
        # result keep this array alive.
        flat = np.frombuffer(block.data, self._dtype.storage)
        weakref.finalize(flat, Allocator._keep, weakref.ref(self), block).atexit = False
        return flat.reshape(self._shape)

    @staticmethod
    def _keep(owner: weakref.ref[Allocator], block: Array) -> None:
        if (allocator := owner()) and len(allocator._spare) < allocator._keeps:
            allocator._spare.append(block)
