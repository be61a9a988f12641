"""Strided views of a flat buffer: shape, strides and offset, as pure arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import Array, Shape

Box = tuple[range, ...]
"""A hyperslab of a tensor: the indices taken along each axis."""


class Layout(NamedTuple):
    """Element `index` lies at `offset + sum(index * strides)`. Everything counts elements, not bytes."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    @lru_cache(maxsize=1024)
    def contiguous(shape: Shape, *, fortran: bool = False) -> Layout:
        axes = range(len(shape))
        return Layout(shape, tuple(math.prod(shape[:axis] if fortran else shape[axis + 1 :]) for axis in axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent != 1 and stride != expected:
                return False
            expected *= extent
        return True

    @property
    def crossing(self) -> int | None:
        """For a transposed tensor, the axis with the least stride, where that is not the last."""
        strides = [abs(stride) or math.inf for stride in self.strides]
        return strides.index(min(strides)) if self.strides[-1] and min(strides) < strides[-1] else None

    def reach(self) -> range:
        """From the lowest to the highest position in use."""
        moves = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return range(self.offset + sum(m for m in moves if m < 0), self.offset + sum(m for m in moves if m > 0) + 1)

    def transposed(self, axes: Sequence[int]) -> Layout:
        return Layout(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes), self.offset)

    def sliced(self, box: Box) -> Layout:
        offset = self.offset + sum(taken.start * stride for taken, stride in zip(box, self.strides, strict=True))
        strides = tuple(taken.step * stride for taken, stride in zip(box, self.strides, strict=True))
        return Layout(tuple(map(len, box)), strides, offset)

    def within(self, box: Box) -> Layout:
        """The distinct elements in a box without steps. This runs for every tile, so it does no more than it must."""
        offset, shape = self.offset, []
        for taken, stride in zip(box, self.strides, strict=True):
            offset += taken.start * stride
            shape.append(len(taken) if stride else 1)
        return Layout(tuple(shape), self.strides, offset)

    def broadcast(self, shape: Shape) -> Layout:
        strides = tuple(0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return Layout(shape, (0,) * (len(shape) - len(strides)) + strides, self.offset)

    def unbroadcast(self) -> Layout:
        """Each element once: repeated axes shrink to length 1."""
        shape = tuple(
            extent if stride else min(extent, 1) for extent, stride in zip(self.shape, self.strides, strict=True)
        )
        return Layout(shape, self.strides, self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in another shape, or None if that takes a copy."""
        if 0 in shape:
            return Layout.contiguous(shape)
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides = []
        left, stride = 1, 0  # what is left of the current run of coalesced axes, and its stride
        for extent in reversed(shape):
            while left % extent:
                next_extent, next_stride = old.pop()
                if left == 1:
                    stride = next_stride
                elif next_stride != stride * left:
                    return None
                left *= next_extent
            strides.append(stride if extent != 1 else 0)
            left, stride = left // extent, stride * extent
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def view(self, flat: Array, first: int = 0) -> Array:
        """These elements of `flat`, which holds the positions from `first` on."""
        if 0 in self.shape:
            return np.empty(self.shape, flat.dtype)
        size = flat.itemsize
        return np.ndarray(self.shape, flat.dtype, flat, (self.offset - first) * size, [s * size for s in self.strides])
