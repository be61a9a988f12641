"""Sparse tensors in coordinate (COO) form. The values are a dense node, so every engine and dtype has them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tcalc.dtypes import INT64, MAX_RANK, DType, Shape, numeric
from tcalc.errors import DTypeError, LimitError, ShapeError, blaming
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare, stored
from tcalc.ops.pointwise.casts import astype, stored_into
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import truth
from tcalc.ops.reduce.reductions import count_nonzero, kept_shape, sum_, total_dtype
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape.gather import scatter, take, valid_positions
from tcalc.ops.shape.views import broadcast_to, flatten, reshape, take_item
from tcalc.storage import ArrayStore

family = Family("sparse")


class Sparse:
    """`indices` is int64 with a row for each of the `values`, sorted and free of duplicates."""

    def __init__(self, indices: Node, values: Node, shape: Shape) -> None:
        self.indices = indices
        self.values = values
        self.shape = shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def holding(self, values: Node) -> Sparse:
        """Other values with the same sparsity pattern."""
        return Sparse(self.indices, values, self.shape)

    def positions(self, axes: Sequence[int]) -> Node:
        """Where each value lies in a flat tensor that has only these axes."""
        flat = None
        for axis in (axis for axis in axes if self.shape[axis] != 1):
            along = take_item(self.indices, axis, 1)
            flat = along if flat is None else flat * self.shape[axis] + along
        return flat or broadcast_to(cast(0, INT64), self.values.shape)


def elements_of(x: Node | Sparse) -> Node:
    """A dense tensor itself, or the stored values of a sparse one."""
    return x.values if isinstance(x, Sparse) else x


def _from_dense(context: Context, x: Node) -> Sparse:
    present = context.force(truth(x))
    places = stored(ArrayStore(np.flatnonzero(present).astype(np.int64, copy=False)))
    indices = np.ascontiguousarray(np.argwhere(present), np.int64)
    return Sparse(stored(ArrayStore(indices)), take(flatten(x), places, distinct=True), x.shape)


def _from_entries(context: Context, indices: Node, values: Node, shape: Shape) -> Sparse:
    if len(shape) > MAX_RANK or any(extent >= 2**63 for extent in shape):
        raise LimitError(f"a tensor can have at most {MAX_RANK} axes, each shorter than 2^63", operands=[2])
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"a shape cannot have a negative length: {shape}", operands=[2])
    if values.ndim != 1:
        raise ShapeError(f"the values must be a vector, and their shape is {values.shape}", operands=[1])
    expected = (values.size, len(shape))
    if indices.shape != expected and not (indices.ndim == 1 and indices.size == values.size == math.prod(expected)):
        message = f"the indices have shape {indices.shape}, and need a row for each value: {expected}"
        raise ShapeError(message, operands=[0], hint="try <0>.T" if indices.shape == expected[::-1] else "")
    if indices.dtype.kind in "bc":
        raise DTypeError(f"the indices must be whole numbers, not {indices.dtype}", operands=[0])
    rows = np.empty(expected, np.int64)
    with blaming(0):
        given = numeric(context.force(indices if indices.exact is None else cast(indices, INT64))).reshape(expected)
        for axis, extent in enumerate(shape):
            rows[:, axis] = valid_positions(np, given[:, axis], extent, f"axis {axis}")
    places, slots = np.unique(rows, axis=0, return_inverse=True)
    slot_of_each = stored(ArrayStore(slots.reshape(-1).astype(np.int64)))
    merged = scatter(values, slot_of_each, len(places), distinct=len(places) == len(rows))
    return Sparse(stored(ArrayStore(places)), merged, shape)


@family.function(
    "The elements of x other than 0. Or sparse(indices, values, shape), where values at one place add up.",
    example="sparse([[0, 2], [0, 0]])",
)
def sparse(context: Context, x: Node | Sparse, values: Node | None = None, shape: Shape | None = None) -> Sparse:
    if values is None and shape is None:
        return x if isinstance(x, Sparse) else _from_dense(context, x)
    if values is None or shape is None or isinstance(x, Sparse):
        raise DTypeError("sparse takes one tensor, or else indices, values and a shape")
    return _from_entries(context, x, values, shape)


@family.function("x with its zeros filled in.", example="dense(sparse([[0, 1]], [7], (2, 2)))")
def dense(x: Node | Sparse) -> Node:
    if isinstance(x, Node):
        return x
    return reshape(_scattered(x, x.values, range(len(x.shape)), distinct=True), x.shape)


def _scattered(x: Sparse, values: Node, axes: Sequence[int], *, distinct: bool = False) -> Node:
    shape = tuple(x.shape[axis] for axis in axes)
    broadcast_to(cast(False, values.dtype), shape)  # refuses a size whose positions would overflow
    return scatter(values, x.positions(axes), math.prod(shape), distinct=distinct)


@family.function("How many values x stores; of a dense tensor, how many are not 0.", example="nnz(sparse([0, 4, 5]))")
def nnz(x: Node | Sparse) -> Node:
    return bare(x.values.size) if isinstance(x, Sparse) else count_nonzero(x)


@family.function("Whether x is sparse.", example="issparse(abs(sparse([0, -4])))")
def issparse(x: Node | Sparse) -> Node:
    return bare(isinstance(x, Sparse))


def _required(x: Node | Sparse, function: str) -> Sparse:
    if isinstance(x, Node):
        raise DTypeError(f"{function} takes a sparse tensor", operands=[0], hint=f"write {function}(sparse(<0>))")
    return x


@family.function("The places of the stored values, one row for each.", example="indices(sparse([[0, 2], [3, 0]]))")
def indices(x: Node | Sparse) -> Node:
    return _required(x, "indices").indices


@family.function("The stored values, as a vector.", example="values(sparse([[0, 2], [3, 0]]))")
def values(x: Node | Sparse) -> Node:
    return _required(x, "values").values


def sparse_sum(x: Sparse, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Node:
    """Dense, as in SciPy."""
    axes = checked_axes(axis, len(x.shape))
    kept = [at for at in range(len(x.shape)) if at not in axes]
    if kept:
        terms = astype(x.values, dtype) if dtype else stored_into(x.values, total_dtype(x.dtype))
        total = _scattered(x, terms, kept)
    else:
        total = sum_(x.values, dtype=dtype)
    return reshape(total, kept_shape(x.shape, axes) if keepdims else tuple(x.shape[at] for at in kept))
