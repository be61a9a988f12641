"""`pad` with NumPy's modes. Each joins a border to both ends of one axis after the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tcalc.dtypes import Array, promote
from tcalc.errors import ShapeError
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import one_of
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.arithmetic import floor, rint
from tcalc.ops.pointwise.casts import as_element_of, stored_into
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.reduce.ordering import median
from tcalc.ops.reduce.reductions import max_, mean, min_
from tcalc.ops.search.picking import index_tensor, require_room
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.gather import take
from tcalc.ops.shape.repeating import flip
from tcalc.ops.shape.views import (
    broadcast_to,
    broadcasts_to,
    concatenate,
    family,
    reshape,
    resized,
    take_box,
    take_range,
    take_slice,
)

_STATISTICS: dict[str, Callable[..., Node]] = {"maximum": max_, "minimum": min_, "mean": mean, "median": median}
_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", *_STATISTICS)


def _padded_axes(x: Node, pad_width: Array, values: Node, name: str) -> Iterator[tuple[int, Array, list[Node]]]:
    """Each axis that is padded, with its widths and its values before and after."""
    for what, shape in (("pad_width", pad_width.shape), (name, values.shape)):
        if not broadcasts_to(shape, (x.ndim, 2)):
            hint = f"give one number, (before, after), or such a pair for each of the {x.ndim} axes"
            raise ShapeError(f"{what} of shape {shape} does not fit a tensor of shape {x.shape}", hint=hint)
    if any(width < 0 for width in pad_width.flat):
        raise ShapeError("cannot pad by a negative width", hint="to crop, take a slice")
    values = broadcast_to(values, (x.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(pad_width, (x.ndim, 2))):
        if any(widths):
            ends = [reshape(take_box(values, (range(axis, axis + 1), range(end, end + 1))), ()) for end in (0, 1)]
            yield axis, widths, ends


def _copied(x: Node, axis: int, width: int, mode: str, odd: bool) -> Node:
    """A slice where one is enough, since that streams."""
    length, skipped = x.shape[axis], int(mode == "reflect")
    if width + skipped <= length:
        border = take_range(x, axis, range(width) if mode == "wrap" else range(length)[::-1][skipped:][:width])
    elif odd:
        raise ShapeError(f"an odd reflection cannot be wider than the axis, which has length {length}")
    else:
        require_room(width)
        border = take(x, index_tensor(np.pad(np.arange(length), (0, width), mode)[length:]), axis)  # type: ignore[call-overload]
    return 2 * take_slice(x, axis, -1) - border if odd else border


def _border_after(x: Node, axis: int, width: int, mode: str, end: Node, odd: bool, sampled: int) -> Node:
    shape = resized(x.shape, axis, width)
    border = edge = take_slice(x, axis, -1)
    is_whole = x.dtype.counts_as in "iu"
    if mode in _STATISTICS:
        border = _STATISTICS[mode](take_slice(x, axis, -sampled), (axis,), keepdims=True)
        border = rint(border) if is_whole else border
    elif mode == "linear_ramp":
        border = end + (width - 1 - counting_along(shape, axis)) * ((edge * 1.0 - end) / max(width, 1))
        border = floor(border) if is_whole else border
    elif mode != "edge":
        border = _copied(x, axis, width, mode, odd and mode != "wrap")
    return broadcast_to(cast(border, x.dtype), shape)


@family.function(
    "x with a border. A width or value is one number, (before, after), or such a pair for each axis. "
    f"The modes are {', '.join(_MODES)}.",
    example='pad([1, 2, 3], (1, 2), "reflect")',
)
def pad(
    x: Node,
    pad_width: Array,
    mode: str = "constant",
    constant_values: Operand = 0,
    *,
    stat_length: Array | None = None,
    end_values: Operand = 0,
    reflect_type: str = "even",
) -> Node:
    if one_of("mode", mode, *_MODES) == "constant":
        fill = as_node(constant_values)
        fill = as_element_of(x, fill, "pad") if x.dtype.is_inexact else stored_into(fill, x.dtype)
        for axis, widths, values in _padded_axes(x, pad_width, fill, "constant_values"):
            leading, trailing = map(broadcast_to, values, [resized(x.shape, axis, width) for width in widths])
            x = concatenate([leading, x, trailing], axis)
        return x
    odd, ends = one_of("reflect_type", reflect_type, "even", "odd") == "odd", as_node(end_values)
    x = cast(x, promote(x.dtype, ends.dtype)) if x.dtype.bare and mode == "linear_ramp" else x
    lengths = np.asarray(np.maximum(max(x.shape, default=1) if stat_length is None else stat_length, 1))
    sampled = {axis: pair for axis, pair, _ in _padded_axes(x, lengths, ends, "end_values")}
    if stat_length is not None and np.any(stat_length < 1):
        raise ShapeError("stat_length must be at least 1")
    for axis, (before, after), (first, last) in _padded_axes(x, pad_width, ends, "end_values"):
        if not x.shape[axis]:
            raise ShapeError(f'axis {axis} is empty, so only mode "constant" can pad it', operands=[0])
        leading = flip(_border_after(flip(x, (axis,)), axis, before, mode, first, odd, sampled[axis][0]), (axis,))
        x = concatenate([leading, x, _border_after(x, axis, after, mode, last, odd, sampled[axis][1])], axis)
    return x
