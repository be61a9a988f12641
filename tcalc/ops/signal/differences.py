"""Differences, slopes and areas of sampled data."""

from __future__ import annotations

import math

from tcalc.dtypes import BARE_FLOAT, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes, checked_axis
from tcalc.graph.node import Node, Operand
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.arithmetic import abs_, floor_divide, mod, quotient
from tcalc.ops.pointwise.casts import as_array
from tcalc.ops.pointwise.elementwise import as_is, cast, in_wide, require_kind, same
from tcalc.ops.pointwise.logic import equal, not_equal, where
from tcalc.ops.pointwise.long_integers import has_long_integers, integer_difference
from tcalc.ops.reduce.cumulative import cumsum
from tcalc.ops.reduce.reductions import kept_shape, sum_
from tcalc.ops.shape.repeating import along_an_axis as family
from tcalc.ops.shape.views import broadcast_to, concatenate, neighbours, reshape, take_slice

_HIGHEST_DIFFERENCE = 1000


def gap(later: Node, earlier: Node) -> Node:
    """later - earlier as a float, so that integers neither wrap nor lose their last digits."""
    if has_long_integers(later, earlier):
        return integer_difference(later, earlier)
    dtype = quotient(promote(later.dtype, earlier.dtype)).wide
    return cast(later, dtype) - cast(earlier, dtype)


@family.function("The differences of neighbours, taken n times.", example="diff([1, 2, 4, 7], prepend=0)")
def diff(x: Node, n: int = 1, axis: int = -1, prepend: Node | None = None, append: Node | None = None) -> Node:
    if not 0 <= n <= _HIGHEST_DIFFERENCE:
        raise DTypeError(f"the order of diff must be from 0 to {_HIGHEST_DIFFERENCE}, not {n}", operands=[1])
    axis = checked_axis(axis, x.ndim)
    end = kept_shape(x.shape, (axis,))
    if n and (prepend or append):
        parts = [as_array(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([part if part.ndim else broadcast_to(part, end) for part in parts], axis)

    def differences(x: Node) -> Node:
        for _ in range(n):
            later, earlier = neighbours(x, axis)
            x = not_equal(later, earlier) if x.dtype.kind == "b" else later - earlier
        return x

    return in_wide(differences, x, rule=as_is)


def _slopes(f: Node, spacing: Node, axis: int, edge_order: int) -> Node:
    """Inside, the slope of the parabola through three samples: a weighted mean of the slopes on its two sides."""
    length = f.shape[axis]
    if length <= edge_order:
        raise ShapeError(f"gradient needs {edge_order + 1} samples along axis {axis}, and there are {length}")
    if spacing.shape not in ((), (length,)):
        raise ShapeError(f"coordinates of shape {spacing.shape} do not fit axis {axis} of length {length}")
    steps = gap(*neighbours(spacing, 0)) if spacing.ndim else broadcast_to(spacing, (length - 1,))
    steps = reshape(cast(steps, quotient(f.dtype).wide.real), (1,) * axis + (length - 1,) + (1,) * (f.ndim - axis - 1))
    sides = gap(*neighbours(f, axis)) / steps
    (after, before), (step_after, step_before) = neighbours(sides, axis), neighbours(steps, axis)
    if spacing.ndim:
        inside = (before * step_after + after * step_before) / (step_before + step_after)
    else:
        # From the outer samples alone, so that one that is huge or NaN does not spoil its own slope.
        outer = take_slice(f, axis, 2), take_slice(f, axis, 0, -2)
        rise = gap(*outer) / 2 if f.dtype.counts_as in "biu" else gap(*(cast(v, sides.dtype) / 2 for v in outer))
        inside = rise / step_after
    first, last = take_slice(sides, axis, 0, 1), take_slice(sides, axis, -1)
    if edge_order == 2:
        first, last = first + (first - take_slice(inside, axis, 0, 1)), last + (last - take_slice(inside, axis, -1))
    return concatenate([first, inside, last], axis)


@family.function(
    "The slopes of samples by central differences, one tensor for each axis. A spacing is a step or the coordinates.",
    example="gradient([1, 2, 4, 7], 0.5)",
)
def gradient(f: Node, *spacings: Node, axis: Axes = None, edge_order: int = 1) -> Node | tuple[Node, ...]:
    axes = checked_axes(axis, f.ndim)
    if not axes:
        hint = "for the derivative of a formula, write grad(y, x)"
        raise ShapeError("gradient takes samples along an axis", hint=hint)
    if edge_order not in (1, 2):
        raise DTypeError(f"edge_order must be 1 or 2, not {edge_order}")
    if len(spacings) < 2 and not any(spacing.ndim for spacing in spacings):
        spacings = (spacings or (as_node(1),)) * len(axes)
    if len(spacings) != len(axes):
        raise ShapeError(f"there are {len(spacings)} spacings for {len(axes)} axes")
    slopes = [cast(_slopes(f, h, at, edge_order), quotient(f.dtype)) for h, at in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@family.function(
    "The area under samples y, at the points x or dx apart.", example="trapezoid([0, 1, 4], dx=0.5)", aliases="trapz"
)
def trapezoid(y: Node, x: Node | None = None, dx: Operand = 1.0, axis: int = -1) -> Node:
    at = checked_axis(axis, y.ndim)
    if x is not None and x.shape[-1:] != () and x.shape[axis if x.ndim == y.ndim else -1] != y.shape[at]:
        raise ShapeError(f"points of shape {x.shape} do not fit samples of shape {y.shape}", operands=(0, 1))
    widths = as_node(dx) if x is None else gap(*neighbours(x, checked_axis(axis if x.ndim > 1 else 0, x.ndim)))
    widths = reshape(widths, widths.shape + (1,) * (y.ndim - at - 1)) if x is not None and x.ndim == 1 else widths
    dtype = promote(y.dtype, (x or widths).dtype, BARE_FLOAT)
    later, earlier = neighbours(cast(y, dtype.wide) / 2, at)
    return cast(sum_((later + earlier) * widths, (axis,)), dtype)


@family.function(
    "x with whole periods added, so that no step is larger than half a period.",
    example="unwrap([0, 170, -170, -10], period=360)",
)
def unwrap(x: Node, discont: Node | None = None, axis: int = -1, *, period: Operand = 2 * math.pi) -> Node:
    period, axis = as_node(period), checked_axis(axis, x.ndim)
    dtype = same(promote(x.dtype, period.dtype))
    require_kind("unwrap", dtype, "iuf", [x])
    x = cast(x, dtype.accumulator if dtype.is_half else dtype)
    steps = gap(*neighbours(x, axis))
    half = floor_divide(period, 2) if dtype.counts_as in "iu" else period / 2
    wrapped = mod(steps + half, period) - half
    wrapped = where(equal(wrapped, -period / 2) & (steps > 0), half, wrapped)
    added = cumsum(where(abs_(steps) < (discont or period / 2), 0, wrapped - steps), axis)
    return cast(concatenate([take_slice(x, axis, 0, 1), take_slice(x, axis, 1) + cast(added, x.dtype)], axis), dtype)
