"""Tensors made of shifted, mirrored or repeated copies of another."""

from __future__ import annotations

from tcalc.dtypes import Shape
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes, checked_axis, padded
from tcalc.graph.node import Node
from tcalc.ops.registry import Family
from tcalc.ops.shape.views import broadcast_to, concatenate, family, flatten, reshape, take_box, take_range

along_an_axis = Family("along an axis")


@along_an_axis.function("x reversed along an axis; by default, along all.", example="flip([[1, 2], [3, 4]], axis=1)")
def flip(x: Node, axis: Axes = None) -> Node:
    axes = checked_axes(axis, x.ndim)
    return take_box(x, tuple(range(extent)[:: -1 if at in axes else 1] for at, extent in enumerate(x.shape)))


@along_an_axis.function(
    "x shifted along an axis, and what falls off one end put at the other. By default x counts as flat.",
    example="roll([1, 2, 3, 4], 1)",
)
def roll(x: Node, shift: Shape, axis: Axes = None) -> Node:
    if axis is None:
        return reshape(roll(flatten(x), shift, (0,)), x.shape)
    shifts, axes = shift * len(axis) if len(shift) == 1 else shift, axis * len(shift) if len(axis) == 1 else axis
    if len(shifts) != len(axes):
        raise ShapeError(f"there are {len(shift)} shifts for {len(axis)} axes")
    for distance, at in zip(shifts, [checked_axis(at, x.ndim) for at in axes], strict=True):
        length = x.shape[at]
        if length and (cut := -distance % length):
            x = concatenate([take_range(x, at, range(cut, length)), take_range(x, at, range(cut))], at)
    return x


@family.function("x repeated, reps times along each axis.", example="tile([1, 2], (2, 2))")
def tile(x: Node, reps: Shape) -> Node:
    if any(count < 0 for count in reps):
        raise ShapeError(f"cannot repeat a negative number of times: {reps}")
    rank = max(x.ndim, len(reps))
    x = reshape(x, padded(x.shape, rank))
    for axis, count in reversed(list(enumerate(padded(reps, rank)))):
        if count != 1:
            before, (length, *after) = x.shape[:axis], x.shape[axis:]
            copies = broadcast_to(reshape(x, (*before, 1, length, *after)), (*before, count, length, *after))
            x = reshape(copies, (*before, count * length, *after))
    return x
