"""Sorting and quantiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tcalc.dtypes import FLOAT64, INT64
from tcalc.errors import DTypeError
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.kinds import Call
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked, one_of
from tcalc.ops.leaves import as_node, is_past_float64, scalar_value
from tcalc.ops.pointwise.arithmetic import ceil, clip, floor, quotient, rint
from tcalc.ops.pointwise.elementwise import cast, require_kind
from tcalc.ops.pointwise.logic import equal, isfinite, isnan, where
from tcalc.ops.reduce.reductions import SUM, any_, count_along, count_dtype, element_of, family, kept_shape, reduce
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.gather import scatter, take
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import (
    SLICE,
    as_slices,
    broadcast_to,
    flat_or_along,
    flatten,
    moved_last,
    reshape,
    resized,
    swapaxes,
    take_box,
    transpose,
)
from tcalc.ops.variables import detach
from tcalc.storage import Box

_WORTH_SELECTING = 256

ARGSORT = Call(
    "argsort",
    along_axis=True,
    compute=lambda xp, x, axis: xp.argsort(x, axis, kind="stable"),
    exact=lambda x, axis: np.argsort(x, axis, kind="stable"),
)


def _sort_adjoint(g: Node, node: Node, position: int) -> Node:
    (x,), axis = node.args, node.params["axis"]
    order = swapaxes(ARGSORT.node([x], x.shape, INT64, axis=axis), axis, -1)
    lines = order.shape[:-1]
    sources = order + reshape(counting(math.prod(lines), INT64), (*lines, 1)) * x.shape[axis]
    unsorted = scatter(flatten(swapaxes(g, axis, -1)), flatten(sources), x.size, distinct=True)
    return swapaxes(reshape(unsorted, order.shape), axis, -1)


SORT = Call(
    "sort",
    along_axis=True,
    compute=lambda xp, x, axis: xp.sort(x, axis),
    exact=np.sort,
    adjoint=_sort_adjoint,
    routes=True,
)


@along_an_axis.function(
    "Each line in rising order, with NaN last.", example="sort([3, nan, 1, 2])", ignores="kind stable"
)
def sort(x: Node, axis: int | None = -1, *, descending: bool = False) -> Node:
    lines, axis = flat_or_along(cast(x, x.dtype.wide), axis)
    if descending:
        return flip(sort(flip(cast(lines, x.dtype), (axis,)), axis), (axis,))
    return cast(SORT.node([lines], lines.shape, lines.dtype, axis=axis), x.dtype)


@along_an_axis.function(
    "The indices that sort each line. Ties keep their order.", example="argsort([30, 10, 20])", ignores="kind stable"
)
def argsort(x: Node, axis: int | None = -1, *, descending: bool = False) -> Node:
    lines, axis = flat_or_along(cast(x, x.dtype.wide), axis)
    if descending:
        return lines.shape[axis] - 1 - flip(argsort(flip(lines, (axis,)), axis), (axis,))
    return ARGSORT.node([lines], lines.shape, count_dtype(x), axis=axis)


_PARTS = {
    SORT: Call("sorted_part", compute=lambda xp, x, axis, ranks: xp.sorted_part(x, axis, ranks), over="axis"),
    ARGSORT: Call("order_part", compute=lambda xp, x, axis, ranks: xp.order_part(x, axis, ranks), over="axis"),
}


def _selected(x: Node, box: Box) -> Node | None:
    """A short slice of a sort is found by selection."""
    if x.op is SLICE:
        slices = as_slices(box)
        return take_box(x.args[0], tuple(taken[slices[at]] for at, taken in enumerate(x.params["box"])))
    if x.op not in _PARTS or x.args[0].dtype.kind not in "fiu":
        return None
    axis, taken = x.params["axis"], box[x.params["axis"]]
    ranks = range(min(taken[0], taken[-1]), max(taken[0], taken[-1]) + 1)
    if x.shape[axis] < max(_WORTH_SELECTING, 8 * len(ranks)):
        return None
    part = _PARTS[x.op].node(x.args, resized(x.shape, axis, len(ranks)), x.dtype, axis=axis, ranks=ranks)
    return take_box(part, (*box[:axis], range(len(ranks))[:: taken.step], *box[axis + 1 :]))


SLICE.on_cpu = _selected

# Selection, which takes linear time: only the elements at `rank` and after it are those of the sorted line.
_SORT_AT = Call(
    "sort_at",
    along_axis=True,
    compute=lambda xp, x, axis, rank: xp.sort_at(x, axis, rank),
    textbook=lambda x, axis, rank: sort(x, axis),
)


def _plotting_position(alpha: float, beta: float) -> Callable[[Node, Operand], Node]:
    """Hyndman and Fan's family."""
    return lambda q, n: n * q + (alpha + q * (1 - alpha - beta)) - 1


_RANKS: dict[str, Callable[[Node, Operand], Node]] = {
    "linear": lambda q, n: q * (n - 1),
    "lower": lambda q, n: floor(q * (n - 1)),
    "higher": lambda q, n: ceil(q * (n - 1)),
    "nearest": lambda q, n: rint(q * (n - 1)),
    "midpoint": lambda q, n: (floor(q * (n - 1)) + ceil(q * (n - 1))) / 2,
    "inverted_cdf": lambda q, n: ceil(q * n) - 1,
    "averaged_inverted_cdf": lambda q, n: (ceil(q * n) - 1 + floor(q * n)) / 2,
    "closest_observation": lambda q, n: rint(q * n) - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_NEAR_LINEAR = ("linear", "lower", "higher", "nearest", "midpoint")
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def rank_of(q: Node, count: Operand, method: str) -> Node:
    """Where the quantile lies among `count` sorted elements, from 0 up."""
    rank = _RANKS[method](cast(q, FLOAT64), count)
    return rank if method in _NEAR_LINEAR else clip(rank, as_node(0), as_node(count - 1))


def between(low: Node, high: Node, share: Node) -> Node:
    """Exact at both ends, and right also where the gap is infinite."""
    gap = high - low
    near = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    far = where(equal(share, 0), low, where(equal(share, 1), high, low * (1 - share) + high * share))
    return where(isfinite(gap), near, far)


def _quantiles(lines: Node, q: Node, method: str) -> Node:
    """In float64, with the axes of q in front and the last axis of `lines` at length 1."""
    last, length = lines.ndim - 1, lines.shape[-1]
    shape = (*q.shape, *lines.shape[:-1], 1)
    if not length:
        return broadcast_to(cast(reduce(SUM, lines, (last,)), FLOAT64) * math.nan, shape)
    if (single := scalar_value(q)) is None or length < _WORTH_SELECTING or method not in _NEAR_LINEAR:
        ordered = sort(detach(lines))
    else:
        wanted = min(math.floor(float(single) * (length - 1)), length - 2)
        ordered = _SORT_AT.node([detach(lines)], lines.shape, lines.dtype, axis=last, rank=wanted)

    def at_rank(rank: Node) -> Node:
        taken = transpose(take(ordered, cast(flatten(rank), INT64), last), (last, *range(last)))
        return cast(element_of(lines, reshape(taken, shape), (len(shape) - 1,)), FLOAT64)

    rank = rank_of(q, length, method)
    # A whole rank still has a neighbour above, which gives the slope in q.
    below = where(rank < length - 1, floor(rank), max(length - 2, 0))
    share = reshape(rank - below, q.shape + (1,) * lines.ndim)
    result = between(at_rank(below), at_rank(below + min(length - 1, 1)), share)
    return result * where(any_(isnan(lines), (last,), keepdims=True), math.nan, 1)


def over_lines(
    name: str, quantiles: Callable[[Node, Node, str], Node], x: Node, q: Node, axis: Axes, keepdims: bool, method: str
) -> Node:
    """Handles the arguments for a function like `_quantiles`."""
    one_of("method", method, *_RANKS)
    require_kind(name, x.dtype, "biuf", [x])
    axes = checked_axes(axis, x.ndim)
    rest, dtype = tuple(n for at, n in enumerate(x.shape) if at not in axes), quotient(x.dtype)
    lines = reshape(moved_last(x, axes), (*rest, count_along(x, axes)))
    if method in _PICKING and x.size and (not x.dtype.is_inexact or is_past_float64(x)):
        ranks = cast(flatten(rank_of(q, lines.shape[-1], method)), INT64)
        result = transpose(take(sort(lines), ranks, len(rest)), (len(rest), *range(len(rest))))
    else:
        result = cast(quantiles(cast(lines, dtype.wide), q, method), dtype if q.dtype.bare else dtype.concrete)
    return reshape(result, q.shape + (kept_shape(x.shape, axes) if keepdims else rest))


order_statistic = partial(family.function, ignores="overwrite_input")


@order_statistic("The middle value, or the mean of the two middle ones.", example="median([5, 1, 2, 9])")
def median(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return over_lines("median", _quantiles, x, as_node(0.5), axis, keepdims, "linear")


def checked_share(q: Node) -> Node:
    if q.dtype.kind == "c":
        raise DTypeError("q must be real", operands=[1])
    if q.dtype.bare and (single := scalar_value(q)) is not None and 0 <= single <= 1:
        return q
    return checked(q, ~((q >= 0) & (q <= 1)), "q must lie between 0 and 1", "percentile takes 0 to 100")


@order_statistic(
    "The value below which a share q of the elements lies. The methods are NumPy's, such as lower and nearest.",
    example="quantile([1, 2, 3, 4, 5], [0.1, 0.5])",
)
def quantile(x: Node, q: Node, axis: Axes = None, keepdims: bool = False, *, method: str = "linear") -> Node:
    return over_lines("quantile", _quantiles, x, checked_share(q), axis, keepdims, method)
