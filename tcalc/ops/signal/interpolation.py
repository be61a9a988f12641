"""Linear interpolation in a table."""

from __future__ import annotations

from tcalc.dtypes import FLOAT64, promote
from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.ops.guards import guarded
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.arithmetic import abs_, clip, mod
from tcalc.ops.pointwise.elementwise import cast, require_kind
from tcalc.ops.pointwise.logic import equal, isinf, isnan, less, where
from tcalc.ops.reduce.ordering import argsort, between
from tcalc.ops.reduce.reductions import any_
from tcalc.ops.search import picking
from tcalc.ops.search.sorted_search import searchsorted
from tcalc.ops.shape.gather import take
from tcalc.ops.shape.repeating import along_an_axis as family
from tcalc.ops.shape.views import concatenate, neighbours, reshape, take_slice
from tcalc.ops.signal.differences import gap


def _ends(x: Node) -> tuple[Node, Node]:
    return take_slice(x, 0, 0, 1), take_slice(x, 0, -1)


def _one_period(xp: Node, fp: Node, period: Node) -> tuple[Node, Node]:
    """The table within one period, and a point beyond each end."""
    order = argsort(xp := mod(xp, period))
    xp, fp = picking.take(xp, order), picking.take(fp, order)
    (first, last), (at_first, at_last) = _ends(xp), _ends(fp)
    return concatenate([last - period, xp, first + period]), concatenate([at_last, fp, at_first])


def _share(x: Node, low: Node, high: Node) -> Node:
    """How far x lies from low to high. Floats are halved where their distance would overflow."""
    if x.dtype.is_inexact and low.dtype.is_inexact:
        scale = where(isinf(high - low), 0.5, 1)
        x, low, high = x * scale, low * scale, high * scale
    return where(equal(low, high) & ~isnan(x), 1, gap(x, low) / gap(high, low))


@family.function(
    "The broken line through the points (xp, fp), at x. xp must rise. Beyond it the line is flat, or left and right.",
    example="interp([0, 1.5, 9], [1, 2], [10, 20])",
)
def interp(
    x: Node, xp: Node, fp: Node, left: Node | None = None, right: Node | None = None, period: Node | None = None
) -> Node:
    require_kind("interp", promote(x.dtype, xp.dtype), "biuf", [x, xp])
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        message = f"xp and fp must be vectors of one length, not empty, and their shapes are {xp.shape} and {fp.shape}"
        raise ShapeError(message, operands=(1, 2))
    x, xp = (cast(v, FLOAT64) if v.dtype.counts_as == "f" else v for v in (x, xp))
    fp = cast(fp, promote(fp.dtype, FLOAT64))
    if period is not None:
        period, left, right = abs_(period), None, None
        x, (xp, fp) = mod(x, period), _one_period(xp, fp, period)
    below = clip(searchsorted(xp, x, "right") - 1, bare(0), bare(max(xp.size - 2, 0)))
    above = below + min(xp.size - 1, 1)
    inside = between(take(fp, below), take(fp, above), _share(x, take(xp, below), take(xp, above)))
    first, last, at_first, at_last = (reshape(end, ()) for end in (*_ends(xp), *_ends(fp)))
    result = where(x < first, left or at_first, where(x > last, right or at_last, inside))
    falls = any_(less(*neighbours(xp, 0)))
    return guarded(result, falls, "interp needs xp in rising order, and it is not", "sort xp and fp by argsort(xp)")
