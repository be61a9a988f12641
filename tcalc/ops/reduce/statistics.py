"""Weighted means, ranges, percentiles, and the reductions that skip NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tcalc.dtypes import FLOAT64, INT64, DType, promote
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.kinds import Reduction
from tcalc.graph.node import Node
from tcalc.ops.checks import checked
from tcalc.ops.leaves import as_node, scalar_value
from tcalc.ops.pointwise import logic
from tcalc.ops.pointwise.arithmetic import abs_, ceil, floor, maximum, quotient
from tcalc.ops.pointwise.elementwise import boolean, cast, evaluated_as, require_kind
from tcalc.ops.pointwise.float_parts import exponent, ldexp
from tcalc.ops.pointwise.logic import equal, isnan, truth, where
from tcalc.ops.reduce.argmax import argmax
from tcalc.ops.reduce.cumulative import cumprod, cumsum
from tcalc.ops.reduce.ordering import between, checked_share, order_statistic, over_lines, quantile, rank_of, sort
from tcalc.ops.reduce.prod import prod
from tcalc.ops.reduce.reductions import (
    MAX,
    MIN,
    all_,
    count_along,
    count_nonzero,
    element_of,
    family,
    max_,
    mean,
    min_,
    over_axes,
    reduce,
    require_elements,
    sum_,
    sum_divided,
)
from tcalc.ops.reduce.variance import std, var
from tcalc.ops.registry import Family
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


@order_statistic("quantile, with q in percent.", example="percentile([1, 2, 3, 4, 5], [10, 50])")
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


@order_statistic("quantile of the elements that are not NaN.", example="nanquantile([1, nan, 3], 0.25)")
def nanquantile(x: Node, q: Node, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return over_lines("nanquantile", _quantiles_without_nan, x, checked_share(q), axis, keepdims, method)


@order_statistic("percentile of the elements that are not NaN.", example="nanpercentile([1, nan, 3], 25)")
def nanpercentile(x: Node, q: Node, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Node:
    return nanquantile(x, _percent(q), axis, method=method, keepdims=keepdims)


@order_statistic("The median of the elements that are not NaN.", example="nanmedian([1, nan, 3])")
def nanmedian(x: Node, axis: Axes = None, *, keepdims: bool = False) -> Node:
    return over_lines("nanmedian", _quantiles_without_nan, x, as_node(0.5), axis, keepdims, "linear")


def _without_nan(x: Node, replacement: float) -> Node:
    return where(isnan(x), replacement, x) if x.dtype.counts_as in "fc" else x


def _present(x: Node, mask: Node | None) -> Node | None:
    """The mask of a `where=`, less the NaNs of x."""
    if x.dtype.counts_as not in "fc":
        return mask
    return ~isnan(x) if mask is None else ~isnan(x) & truth(broadcast_to(mask, x.shape))


def _define_total(family: Family, name: str, summary: str, points: str, plain: Callable[..., Node], fill: int) -> None:
    """It has the parameters of the `plain` function."""

    @family.function(summary, example=f"{name}({points})", name=name)
    @functools.wraps(plain)
    def total(x: Node, *arguments: Any, **options: Any) -> Node:
        return plain(_without_nan(x, fill), *arguments, **options)


_define_total(family, "nansum", "The sum of the elements that are not NaN.", "[1, nan, 2]", sum_, 0)
_define_total(along_an_axis, "nancumsum", "cumsum, with 0 for NaN.", "[2, nan, 3]", cumsum, 0)
_define_total(along_an_axis, "nancumprod", "cumprod, with 1 for NaN.", "[2, nan, 3]", cumprod, 1)


@family.function("The product of the elements that are not NaN.", example="nanprod([2, nan, 3])")
def nanprod(x: Node, axis: Axes = None, dtype: DType | None = None, *, keepdims: bool = False) -> Node:
    return prod(_without_nan(x, 1), axis, dtype, keepdims)


@family.function("The mean of the elements that are not NaN.", example="nanmean([1, nan, 2])")
def nanmean(
    x: Node, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False, *, where: Node | None = None
) -> Node:
    return mean(x, axis, dtype, keepdims, where=_present(x, where))


def _define_dispersion(name: str, called: str, plain: Callable[..., Node]) -> None:
    @family.function(f"The {called} of the elements that are not NaN.", example=f"{name}([1, nan, 3])", name=name)
    def dispersion(
        x: Node,
        axis: Axes = None,
        dtype: DType | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Node | None = None,
    ) -> Node:
        return plain(x, axis, dtype, ddof, keepdims, where=_present(x, where))


_define_dispersion("nanvar", "variance", var)
_define_dispersion("nanstd", "standard deviation", std)


def _define_extreme(op: Reduction, which: str, plain: Callable[..., Node]) -> None:
    name, described = f"nan{op.name}", f"{which} element that is not NaN."

    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        require_elements(name, x, axes)
        if x.dtype.counts_as != "f":
            return reduce(op, x, axes)
        wide = cast(x, x.dtype.wide)
        found = reduce(op, _without_nan(wide, op.identity(x.dtype)), axes)
        return cast(element_of(wide, where(reduce(MIN, isnan(wide), axes), math.nan, found), axes), x.dtype)

    @family.function(f"The {described}", example=f"{name}([1, nan, 2])", name=name)
    def extreme(
        x: Node, axis: Axes = None, keepdims: bool = False, *, initial: Node | None = None, where: Node | None = None
    ) -> Node:
        if initial or where:
            return plain(x, axis, keepdims, initial=initial, where=_present(x, where))
        require_kind(name, x.dtype, "biuf", [x])
        return over_axes(fold, x, axis, keepdims)

    @family.function(
        f"The index of the first {described}", example=f"nanarg{op.name}([nan, 4, 2])", name=f"nanarg{op.name}"
    )
    def place(x: Node, axis: int | None = None, *, keepdims: bool = False) -> Node:
        found = extreme(x, None if axis is None else (axis,), keepdims=True)
        index = argmax(equal(x, found), axis, keepdims)
        return checked(index, reshape(isnan(found), index.shape), "a line of nothing but NaN has no extreme element")


_define_extreme(MAX, "greatest", max_)
_define_extreme(MIN, "least", min_)


@logic.family.function("Whether the shapes and all elements are equal.", example="array_equal([1, 2], [[1, 2]])")
def array_equal(x: Node, y: Node, equal_nan: bool = False) -> Node:
    if x.shape != y.shape:
        return cast(False, boolean(promote(x.dtype, y.dtype)))
    return all_(equal(x, y) | (isnan(x) & isnan(y)) if equal_nan else equal(x, y))
