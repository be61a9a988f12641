"""Sparse tensors: a dense node of values at known places, so that every engine and dtype has them."""

from __future__ import annotations

from tcalc.dtypes import DType, Shape
from tcalc.graph import Node


class Sparse:
    """`indices` is int64 with a row for each of the `values`, sorted and free of duplicates."""

    def __init__(self, indices: Node, values: Node, shape: Shape) -> None:
        self.indices = indices
        self.values = values
        self.shape = shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype
