"""Distinct values. The data decide the shape, so they are read when the call is interpreted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tcalc.dtypes import BOOL, INT64, Array, numeric
from tcalc.errors import DTypeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.node import Node
from tcalc.ops.leaves import is_past_float64
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import isnan, not_equal
from tcalc.ops.reduce.ordering import sort
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import compress, family, index_tensor
from tcalc.ops.search.sorted_search import isin
from tcalc.ops.shape.gather import take
from tcalc.ops.shape.views import concatenate, flatten, neighbours
from tcalc.ops.signal.differences import diff


class UniqueAll(NamedTuple):
    values: Node
    indices: Node
    inverse_indices: Node
    counts: Node


class UniqueCounts(NamedTuple):
    values: Node
    counts: Node


class UniqueInverse(NamedTuple):
    values: Node
    inverse_indices: Node


def _elements(context: Context, x: Node) -> Array:
    return x.exact if x.exact is not None and is_past_float64(x) else numeric(context.force(x))


def _counted(context: Context, x: Node, equal_nan: bool) -> UniqueCounts:
    """Without indices, which take a much slower sort."""
    ordered = sort(x, None)
    if is_past_float64(x) or x.dtype.kind == "c" or not x.size:
        counts = np.unique(_elements(context, x), return_counts=True, equal_nan=equal_nan)[1]
        return UniqueCounts(take(ordered, index_tensor(np.cumsum(counts) - counts)), index_tensor(counts))
    later, earlier = neighbours(ordered, 0)
    is_new = not_equal(later, earlier)
    is_new = is_new & ~isnan(earlier) if equal_nan and x.dtype.is_inexact else is_new
    starts = context.true_places(concatenate([flatten(cast(True, BOOL)), is_new]))
    ends = concatenate([starts, flatten(cast(x.size, INT64))])
    return UniqueCounts(take(ordered, starts), diff(ends))


def _indexed(context: Context, x: Node, axis: int | None, equal_nan: bool) -> UniqueAll:
    axis = None if axis is None else checked_axis(axis, x.ndim)
    elements = _elements(context, x)
    if elements.dtype == object and axis is not None:
        raise DTypeError("these integers are too large for float64", operands=[0], hint="cast them to int64 first")
    _, first, inverse, counts = np.unique(elements, True, True, True, axis, equal_nan=equal_nan)
    indices, inverse = index_tensor(first), inverse.reshape(x.shape if axis is None else -1)
    values = take(flatten(x) if axis is None else x, indices, axis or 0, distinct=True)
    return UniqueAll(values, indices, index_tensor(inverse), index_tensor(counts))


@family.function(
    "The distinct values, or slices along an axis, in rising order. The first of equal ones gets the gradient.",
    example="unique([3, 1, 3], return_counts=True)",
    ignores="sorted",
)
def unique(
    context: Context,
    x: Node,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Node | tuple[Node, ...]:
    if not (return_index or return_inverse or axis is not None):
        values, counts = _counted(context, x, equal_nan)
        return (values, counts) if return_counts else values
    values, *others = _indexed(context, x, axis, equal_nan)
    wanted = [
        other for other, asked in zip(others, (return_index, return_inverse, return_counts), strict=True) if asked
    ]
    return (values, *wanted) if wanted else values


@family.function("The distinct values. Each NaN is distinct.", example="unique_values([3, 1, 3])")
def unique_values(context: Context, x: Node) -> Node:
    return _counted(context, x, equal_nan=False).values


@family.function("The distinct .values and their .counts.", example="unique_counts([3, 1, 3])")
def unique_counts(context: Context, x: Node) -> UniqueCounts:
    return _counted(context, x, equal_nan=False)


@family.function("The distinct .values, and the .inverse_indices that rebuild x.", example="unique_inverse([3, 1, 3])")
def unique_inverse(context: Context, x: Node) -> UniqueInverse:
    found = _indexed(context, x, None, equal_nan=False)
    return UniqueInverse(found.values, found.inverse_indices)


@family.function(
    "The distinct .values, their first .indices, .inverse_indices and .counts.", example="unique_all([3, 1, 3])"
)
def unique_all(context: Context, x: Node) -> UniqueAll:
    return _indexed(context, x, None, equal_nan=False)


@family.function("The distinct values that are in either.", example="union1d([3, 1], [2, 3])")
def union1d(context: Context, x: Node, y: Node) -> Node:
    return _counted(context, concatenate([x, y], None), equal_nan=True).values


def _filtered(context: Context, x: Node, y: Node, *, invert: bool) -> Node:
    values = _counted(context, x, equal_nan=True).values
    return compress(context, isin(values, y, invert=invert), values)


@family.function(
    "The distinct values that are in both.", example="intersect1d([3, 1], [2, 3])", ignores="assume_unique"
)
def intersect1d(context: Context, x: Node, y: Node) -> Node:
    return _filtered(context, x, y, invert=False)


@family.function("The distinct values of x that are not in y.", example="setdiff1d([3, 1], [2, 3])")
def setdiff1d(context: Context, x: Node, y: Node) -> Node:
    return _filtered(context, x, y, invert=True)


@family.function(
    "The distinct values that are in just one.", example="setxor1d([3, 1], [2, 3])", ignores="assume_unique"
)
def setxor1d(context: Context, x: Node, y: Node) -> Node:
    return sort(concatenate([setdiff1d(context, x, y), setdiff1d(context, y, x)]))
