"""Counting elements into bins. Gradients reach the weights, and the edges that were taken from the data."""

from __future__ import annotations

import math

import numpy as np

from tcalc.dtypes import FLOAT64, INT64, numeric
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked, one_of
from tcalc.ops.leaves import as_node, bare
from tcalc.ops.pointwise.elementwise import cast, require_kind
from tcalc.ops.pointwise.logic import as_integers, equal, greater, greater_equal, isfinite, where
from tcalc.ops.reduce.reductions import all_, max_, min_, sum_, total_dtype
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import family, forced_integers, require_room
from tcalc.ops.search.sorted_search import require_vector, searchsorted
from tcalc.ops.shape.creation import evenly_spaced
from tcalc.ops.shape.gather import scatter
from tcalc.ops.shape.views import broadcast_to, flatten, neighbours, reshape, stack, take_box, take_item
from tcalc.ops.signal.differences import diff

_ESTIMATORS = ("auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt")


def _tally(index: Node, weights: Node | None, length: int) -> Node:
    """For each position up to `length`, the total weight of the indices that equal it."""
    if weights is not None and weights.shape != index.shape:
        raise ShapeError(f"weights of shape {weights.shape} do not fit data of shape {index.shape}")
    terms = broadcast_to(cast(1, INT64), index.shape) if weights is None else cast(weights, total_dtype(weights.dtype))
    return scatter(flatten(terms), flatten(index), length)


@family.function("How often each of 0, 1, 2, ... occurs, or the sum of its weights.", example="bincount([0, 1, 1, 3])")
def bincount(context: Context, x: Node, weights: Node | None = None, minlength: int = 0) -> Node:
    require_vector(x, "what is counted", 0)
    index = cast(as_integers(x, "bincount"), INT64)
    low, high = context.force(stack([min_(index), max_(index)])).tolist() if x.size else (0, -1)
    if low < 0 or minlength < 0:
        raise DTypeError(f"bincount takes no negative numbers, and got {min(low, minlength)}")
    require_room(length := max(high + 1, minlength))
    return _tally(index, weights and cast(weights, FLOAT64 if weights.dtype.kind != "c" else weights.dtype), length)


def _limits(x: Node, limits: Node | None) -> tuple[Node, Node]:
    dtype = x.dtype.wide.concrete if x.dtype.is_inexact else FLOAT64
    if limits is None:
        limits = stack([min_(x), max_(x)]) if x.size else bare([0, 1])
    if limits.shape != (2,):
        raise ShapeError(f"range must be (low, high), and its shape is {limits.shape}")
    low, high = (cast(take_item(limits, at), dtype) for at in (0, 1))
    is_valid = isfinite(low) & isfinite(high) & (low <= high)
    hint = "give range=(low, high), or leave out what is not finite with x[isfinite(x)]"
    margin = cast(equal(low, high), dtype) / 2
    margin = checked(margin, ~is_valid, "the range of a histogram must be finite and rise", hint)
    return low - margin, high + margin


def _estimated_count(context: Context, x: Node, estimator: str, limits: Node | None) -> int:
    one_of("bins", estimator, *_ESTIMATORS)
    low, high = context.force(stack(list(_limits(x, limits)))).tolist()
    data = numeric(context.force(cast(x, INT64) if x.dtype.counts_as in "bi" else x))
    try:
        return len(np.histogram_bin_edges(data, estimator, (low, high))) - 1
    except (ValueError, MemoryError, OverflowError):
        raise DTypeError(f'bins="{estimator}" finds no usable width for these data', hint="give a number") from None


@family.function(
    'The edges that histogram uses. bins is their count, the edges themselves, or an estimator such as "auto".',
    example="histogram_bin_edges([1, 2, 9], 4)",
)
def histogram_bin_edges(context: Context, x: Node, bins: Operand | str = 10, range: Node | None = None) -> Node:
    require_kind("histogram", x.dtype, "biuf", [x])
    bins = as_node(_estimated_count(context, x, bins, range) if isinstance(bins, str) else bins)
    if bins.ndim:
        require_vector(bins, "bins", 1)
        if bins.size < 2:
            raise ShapeError("a bin needs two edges", operands=[1])
        return checked(bins, ~all_(greater_equal(*neighbours(bins, 0))), "the edges of bins must rise")
    if (count := forced_integers(context, bins, "histogram").item()) < 1:
        raise ShapeError(f"a histogram needs at least one bin, not {count}", operands=[1])
    require_room(count)
    edges = evenly_spaced(*_limits(x, range), count + 1, endpoint=True)
    message = f"this range is too narrow for {count} bins in {edges.dtype}"
    return checked(edges, ~all_(greater(*neighbours(edges, 0))), message, "subtract an offset first, as in x - min(x)")


def _bin_numbers(x: Node, edges: Node) -> Node:
    """From 1 up. 0 is below the edges, and their count above them or NaN. The last bin includes its upper edge."""
    return where(equal(x, take_item(edges, edges.size - 1)), edges.size - 1, searchsorted(edges, x, "right"))


def _binned(samples: list[Node], edges: list[Node], weights: Node | None, density: bool) -> Node:
    index = _bin_numbers(samples[0], edges[0])
    for x, own in zip(samples[1:], edges[1:], strict=True):
        index = index * (own.size + 1) + _bin_numbers(x, own)
    shape = tuple(own.size + 1 for own in edges)
    require_room(length := math.prod(shape))
    counts = take_box(reshape(_tally(index, weights, length), shape), tuple(range(1, own.size) for own in edges))
    if density:
        counts = counts / sum_(counts)
        for axis, own in enumerate(edges):
            counts = counts / reshape(diff(cast(own, FLOAT64)), (-1,) + (1,) * (len(edges) - axis - 1))
    return counts


@family.function(
    "The counts in each bin, and the edges. A bin includes its lower edge, and the last one both.",
    example="histogram([1, 2, 2, 5], 2)",
)
def histogram(
    context: Context,
    x: Node,
    bins: Operand | str = 10,
    range: Node | None = None,
    density: bool = False,
    weights: Node | None = None,
) -> tuple[Node, Node]:
    edges = histogram_bin_edges(context, x, bins, range)
    return _binned([x], [edges], weights, density), edges


@family.function(
    "The counts of the points (x, y), and the edges along each. bins and range may be a pair, one for each.",
    example="histogram2d([0, 1, 1], [0, 0, 4], 2)[0]",
)
def histogram2d(
    context: Context,
    x: Node,
    y: Node,
    bins: Operand | list[Node] = 10,
    range: Node | None = None,
    density: bool = False,
    weights: Node | None = None,
) -> tuple[Node, ...]:
    if x.ndim != 1 or x.shape != y.shape:
        raise ShapeError(f"x and y must be vectors of one length, not {x.shape} and {y.shape}", operands=(0, 1))
    if range is not None and range.shape != (2, 2):
        raise ShapeError(f"range must be a (low, high) for x and one for y, and its shape is {range.shape}")
    pair = bins if isinstance(bins, list) and len(bins) == 2 else [stack(bins) if isinstance(bins, list) else bins] * 2
    edges = [histogram_bin_edges(context, v, pair[at], range and take_item(range, at)) for at, v in enumerate((x, y))]
    return cast(_binned([x, y], edges, weights, density), FLOAT64), *edges
