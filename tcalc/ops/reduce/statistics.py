"""Weighted means, ranges, percentiles, and the reductions that skip NaN."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT64, INT64, DType, promote
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.node import Node
from tcalc.ops.checks import checked
from tcalc.ops.leaves import as_node, scalar_value
from tcalc.ops.pointwise import logic
from tcalc.ops.pointwise.arithmetic import abs_, ceil, floor, maximum, quotient
from tcalc.ops.pointwise.elementwise import boolean, cast, evaluated_as
from tcalc.ops.pointwise.float_parts import exponent, ldexp
from tcalc.ops.pointwise.logic import equal, isnan
from tcalc.ops.reduce.argmax import argmax
from tcalc.ops.reduce.cumulative import cumprod, cumsum
from tcalc.ops.reduce.ordering import between, checked_share, over_lines, quantile, rank_of, sort
from tcalc.ops.reduce.prod import prod
from tcalc.ops.reduce.reductions import (
    all_,
    count_along,
    count_nonzero,
    element_of,
    family,
    max_,
    mean,
    min_,
    nanmax,
    nanmin,
    over_axes,
    present,
    sum_,
    sum_divided,
    without_nan,
)
from tcalc.ops.reduce.variance import std, var
from tcalc.ops.search.picking import take_along_axis
from tcalc.ops.shape.repeating import along_an_axis
from tcalc.ops.shape.views import broadcast_to, reshape, transpose
from tcalc.ops.variables import detach


def _laid_along(weights: Node, x: Node, axis: Axes) -> Node:
    """Weights in the shape of x, from that shape or from the shape of its axes in the order given."""
    if weights.shape == x.shape:
        return weights
    axes = checked_axes(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[at] for at in axes):
        hint = "give weights in the shape of x, or give the axis that they lie along"
        raise ShapeError(f"weights of shape {weights.shape} do not fit a tensor of shape {x.shape}", hint=hint)
    ordered = transpose(weights, tuple(sorted(range(len(axes)), key=axes.__getitem__)))
    return broadcast_to(reshape(ordered, tuple(n if at in axes else 1 for at, n in enumerate(x.shape))), x.shape)


def _weighted_mean(x: Node, weights: Node, axes: tuple[int, ...]) -> Node:
    """float64 weights are scaled by a power of 2, so that neither their sum nor a product leaves its range."""
    dtype = quotient(promote(x.dtype, weights.dtype))
    x, weights = (cast(each, promote(each.dtype, FLOAT64)) for each in (x, weights))
    total = sum_(weights, axes, keepdims=True)
    result = sum_(x * weights, axes, keepdims=True) / total
    if dtype.real.itemsize == 8 and count_along(x, axes):
        weights = ldexp(weights, -exponent(max_(abs_(weights), axes, keepdims=True)))
        result = evaluated_as(result, sum_divided(x * weights, axes, total := sum_(weights, axes, keepdims=True)))
    return cast(checked(result, equal(total, 0), "the weights sum to 0"), dtype)


@family.function(
    "The weighted mean. With returned, also the sum of the weights.", example="average([1, 2, 3], weights=[2, 1, 1])"
)
def average(
    x: Node, axis: Axes = None, weights: Node | None = None, returned: bool = False, *, keepdims: bool = False
) -> Node | tuple[Node, Node]:
    laid = broadcast_to(as_node(1), x.shape) if weights is None else _laid_along(weights, x, axis)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
    else:
        result = over_axes(lambda x, axes: _weighted_mean(x, laid, axes), x, axis, keepdims)
    return (result, sum_(cast(laid, result.dtype), axis, keepdims=keepdims)) if returned else result


@family.function("The range, max(x) - min(x): peak to peak.", example="ptp([4, 9, 2])")
def ptp(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return max_(x, axis, keepdims) - min_(x, axis, keepdims)


def _percent(q: Node) -> Node:
    if q.dtype.counts_as in "if" and (single := scalar_value(q)) is not None and 0 <= single <= 100:
        return as_node(single / 100)  # A number as typed lets `quantile` select, which is quicker than a sort.
    return checked(q, ~((q >= 0) & (q <= 100)), "q must lie between 0 and 100") / 100


@family.function(
    "quantile, with q in percent.", example="percentile([1, 2, 3, 4, 5], [10, 50])", ignores="overwrite_input"
)
def percentile(x: Node, q: Node, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return quantile(x, _percent(q), axis, keepdims, method=method)


def _quantiles_without_nan(lines: Node, q: Node, method: str) -> Node:
    """As for `quantile`, but each line has ranks of its own. NaN is sorted last."""
    last = lines.ndim - 1
    if not lines.shape[last]:
        return broadcast_to(cast(math.nan, FLOAT64), (*q.shape, *lines.shape[:-1], 1))
    ordered = reshape(sort(detach(lines)), (1,) * q.ndim + lines.shape)
    count = maximum(count_nonzero(~isnan(lines), (last,), keepdims=True), 1)
    rank = rank_of(reshape(q, q.shape + (1,) * lines.ndim), count, method)
    low, high = (
        cast(element_of(lines, take_along_axis(ordered, cast(end, INT64)), (ordered.ndim - 1,)), FLOAT64)
        for end in (floor(rank), ceil(rank))
    )
    return between(low, high, rank - floor(rank))


@family.function(
    "quantile of the elements that are not NaN.", example="nanquantile([1, nan, 3], 0.25)", ignores="overwrite_input"
)
def nanquantile(x: Node, q: Node, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return over_lines("nanquantile", _quantiles_without_nan, x, checked_share(q), axis, keepdims, method)


@family.function(
    "percentile of the elements that are not NaN.", example="nanpercentile([1, nan, 3], 25)", ignores="overwrite_input"
)
def nanpercentile(x: Node, q: Node, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return nanquantile(x, _percent(q), axis, method=method, keepdims=keepdims)


@family.function(
    "The median of the elements that are not NaN.", example="nanmedian([1, nan, 3])", ignores="overwrite_input"
)
def nanmedian(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return over_lines("nanmedian", _quantiles_without_nan, x, as_node(0.5), axis, keepdims, "linear")


@family.function("The variance of the elements that are not NaN.", example="nanvar([1, nan, 3])")
def nanvar(
    x: Node,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Node | None = None,
) -> Node:
    return var(x, axis, dtype, ddof, keepdims, where=present(x, where))


@family.function("The standard deviation of the elements that are not NaN.", example="nanstd([1, nan, 3])")
def nanstd(
    x: Node,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Node | None = None,
) -> Node:
    return std(x, axis, dtype, ddof, keepdims, where=present(x, where))


@family.function("The product of the elements that are not NaN.", example="nanprod([2, nan, 3])")
def nanprod(x: Node, axis: Axes = None, dtype: DType | None = None, *, keepdims: bool = False) -> Node:
    return prod(without_nan(x, 1), axis, dtype, keepdims)


@along_an_axis.function("cumsum, with 0 for NaN.", example="nancumsum([2, nan, 3])")
def nancumsum(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    return cumsum(without_nan(x, 0), axis, dtype)


@along_an_axis.function("cumprod, with 1 for NaN.", example="nancumprod([2, nan, 3])")
def nancumprod(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    return cumprod(without_nan(x, 1), axis, dtype)


def _place_of(extreme: Node, x: Node, axis: int | None, keepdims: bool) -> Node:
    place = argmax(equal(x, extreme), axis, keepdims)
    return checked(place, reshape(isnan(extreme), place.shape), "a line of nothing but NaN has no extreme element")


@family.function("The index of the first greatest element that is not NaN.", example="nanargmax([nan, 4, 2])")
def nanargmax(x: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _place_of(nanmax(x, None if axis is None else (axis,), keepdims=True), x, axis, keepdims)


@family.function("The index of the first least element that is not NaN.", example="nanargmin([nan, 4, 2])")
def nanargmin(x: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
    return _place_of(nanmin(x, None if axis is None else (axis,), keepdims=True), x, axis, keepdims)


@logic.family.function("Whether the shapes and all elements are equal.", example="array_equal([1, 2], [[1, 2]])")
def array_equal(x: Node, y: Node, equal_nan: bool = False) -> Node:
    if x.shape != y.shape:
        return cast(False, boolean(promote(x.dtype, y.dtype)))
    return all_(equal(x, y) | (isnan(x) & isnan(y)) if equal_nan else equal(x, y))
