"""Rearranging tensors."""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import Any

import numpy as np

from tcalc.dtypes import DType, Shape, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import Axes, AxisError, checked_axes, checked_axis, checked_shape, padded
from tcalc.graph.kinds import ELEMENTS, Call, Library, View
from tcalc.graph.node import Node
from tcalc.ops.pointwise.elementwise import cast, cast_all
from tcalc.ops.registry import Family
from tcalc.storage import Box, Layout

family = Family("shape")

LEAST_FUSED_JOIN = 1 << 16
"""The library joins fewer elements than this in less time than it takes to start a pass for each part."""

RESHAPE: View = View(
    "reshape",
    Layout.reshaped,
    lambda xp, x, shape: x.reshape(shape),
    adjoint=lambda g, node, _: reshape(g, node.args[0].shape),
    expand=lambda x, shape: reshape(x.args[0], shape) if x.op is RESHAPE else None,
    symbolic=lambda algebra, node, x: algebra.reshape(x, node.args[0].shape, node.shape),
    stacked=lambda count, shape: {"shape": (count, *shape)},
    routes=True,
)
TRANSPOSE: View = View(
    "transpose",
    Layout.transposed,
    lambda xp, x, axes: x.transpose(axes),
    adjoint=lambda g, node, _: transpose(g, tuple(np.argsort(node.params["axes"]).tolist())),
    symbolic=lambda algebra, node, x: algebra.transpose(x, node.args[0].shape, node.params["axes"]),
    stacked=lambda count, axes: {"axes": (0, *(axis + 1 for axis in axes))},
    routes=True,
)
BROADCAST: View = View(
    "broadcast_to",
    Layout.broadcast,
    lambda xp, x, shape: xp.broadcast_to(x, shape),
    adjoint=lambda g, node, _: g,
    expand=lambda x, shape: broadcast_to(x.args[0], shape) if x.op is BROADCAST else None,
    symbolic=lambda algebra, node, x: x,
    stacked=lambda count, shape: {"shape": (count, *shape)},
    over=ELEMENTS,
    local=True,
)


@family.function(
    "The same elements in another shape; one length may be -1.", example="arange(6).reshape(2, -1)", ignores="copy"
)
def reshape(x: Node, shape: Shape, *, order: str = "C") -> Node:
    if order != "C":
        if order != "F":
            raise ShapeError('the order must be "C" or "F": tensors have no layout in memory to follow')
        return transpose(reshape(transpose(x), reshape(x, shape).shape[::-1]))
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) > 1 or any(extent < -1 for extent in shape):
        raise ShapeError(f"cannot reshape to {shape}: only one length may be -1, and no other may be negative")
    resolved = tuple(x.size // known if extent == -1 and known else extent for extent in shape)
    if math.prod(resolved) != x.size or -1 in resolved:
        raise ShapeError(f"cannot reshape {x.shape}, which has {x.size} elements, to {shape}")
    return x if resolved == x.shape else RESHAPE.node([x], resolved, x.dtype, shape=resolved)


@family.function("The elements of x as a vector, row by row.", example="flatten([[1, 2], [3, 4]])", aliases="ravel")
def flatten(x: Node, order: str = "C") -> Node:
    return reshape(x, (x.size,), order=order)


@family.function("x without some axes of length 1; by default, without all of them.", example="squeeze([[1], [2]])")
def squeeze(x: Node, axis: Axes = None) -> Node:
    axes = [at for at in checked_axes(axis, x.ndim) if axis is not None or x.shape[at] == 1]
    for at in axes:
        if x.shape[at] != 1:
            raise AxisError(f"cannot squeeze axis {at} of {x.shape}: its length is not 1")
    return reshape(x, tuple(extent for at, extent in enumerate(x.shape) if at not in axes))


@family.function("x with new axes of length 1 at these places.", example="expand_dims([1, 2], 1)")
def expand_dims(x: Node, axis: Shape) -> Node:
    rank = x.ndim + len(axis)
    new, old = checked_axes(axis, rank), iter(x.shape)
    return reshape(x, tuple(1 if at in new else next(old) for at in range(rank)))


@family.function(
    "x with its axes in another order; by default, reversed.",
    example="transpose([[1, 2, 3], [4, 5, 6]])",
    aliases="permute_dims",
)
def transpose(x: Node, axes: Axes = None) -> Node:
    order = checked_axes(axes, x.ndim) if axes is not None else tuple(reversed(range(x.ndim)))
    if len(order) != x.ndim:
        raise AxisError(f"the axes {axes} are not an order of all {x.ndim} axes of {x.shape}")
    if order == tuple(range(x.ndim)):
        return x
    return TRANSPOSE.node([x], tuple(x.shape[axis] for axis in order), x.dtype, axes=order)


@family.function("x with two axes exchanged.", example="swapaxes([[1, 2, 3]], 0, 1)")
def swapaxes(x: Node, axis1: int, axis2: int) -> Node:
    order = list(range(x.ndim))
    first, second = checked_axis(axis1, x.ndim), checked_axis(axis2, x.ndim)
    order[first], order[second] = second, first
    return transpose(x, tuple(order))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(padded(shape, len(target)), target, strict=False)
    return len(shape) <= len(target) and all(extent in (1, full) for extent, full in pairs)


@family.function("x repeated to fill a shape.", example="broadcast_to([1, 2], (2, 2))")
def broadcast_to(x: Node, shape: Shape) -> Node:
    if not broadcasts_to(x.shape, checked_shape(shape)):
        raise ShapeError(f"cannot broadcast {x.shape} to {shape}")
    return x if shape == x.shape else BROADCAST.node([x], shape, x.dtype, shape=shape)


@lru_cache(maxsize=1024)
def as_slices(box: Box) -> tuple[Any, ...]:
    """A box as an index for an array. The ellipsis keeps a 0-d result an array."""
    return (*(slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step) for taken in box), ...)


def _place(xp: Library, x: Any, box: Box, shape: Shape) -> Any:
    out = xp.zeros(shape, x.dtype)
    out[as_slices(box)] = x
    return out


def _place_as_joins(x: Node, box: Box, shape: Shape) -> Node | None:
    """Large joins fuse and stream."""
    if math.prod(shape) < LEAST_FUSED_JOIN:
        return None

    def padded_along(x: Node, axis: int, before: int, after: int) -> Node:
        zeros = [broadcast_to(cast(False, x.dtype), resized(x.shape, axis, n)) for n in (before, after)]
        return concatenate([zeros[0], x, zeros[1]], axis) if before or after else x

    if not x.size:
        return broadcast_to(cast(False, x.dtype), shape)
    x = take_box(x, tuple(range(len(taken))[:: 1 if taken.step > 0 else -1] for taken in box))
    for axis, taken in sorted(enumerate(box), key=lambda pair: abs(pair[1].step) == 1):
        if (step := abs(taken.step)) > 1:
            spaced = padded_along(expand_dims(x, (axis + 1,)), axis + 1, 0, step - 1)
            spaced = reshape(spaced, resized(x.shape, axis, -1))
            x = take_range(spaced, axis, range(min(spaced.shape[axis], shape[axis] - min(taken[0], taken[-1]))))
        first = min(taken[0], taken[-1])
        x = padded_along(x, axis, first, shape[axis] - first - x.shape[axis])
    return x


SLICE = View(
    "slice",
    Layout.sliced,
    lambda xp, x, box: x[as_slices(box)],
    adjoint=lambda g, node, _: place(g, node.params["box"], node.args[0].shape),
    symbolic=lambda algebra, node, x: algebra.slice(x, node.args[0].shape, node.params["box"]),
    stacked=lambda count, box: {"box": (range(count), *box)},
    drops=True,
)
PLACE = Call(
    "place",
    compute=_place,
    expand=_place_as_joins,
    adjoint=lambda g, node, _: take_box(g, node.params["box"]),
    symbolic=lambda algebra, node, x: algebra.place(x, node.args[0].shape, node.params["box"], node.shape),
    stacked=lambda count, box, shape: {"box": (range(count), *box), "shape": (count, *shape)},
    routes=True,
)


def take_box(x: Node, box: Box) -> Node:
    """The part of x at these indices, one range for each axis."""
    box = tuple(
        taken if len(taken) > 1 else range(taken.start, taken.start + 1) if taken else range(0) for taken in box
    )
    if box == tuple(map(range, x.shape)):
        return x
    return SLICE.node([x], tuple(map(len, box)), x.dtype, box=box)


def take_range(x: Node, axis: int, taken: range) -> Node:
    return take_box(x, tuple(taken if at == axis else range(extent) for at, extent in enumerate(x.shape)))


def take_slice(x: Node, axis: int, start: int | None, stop: int | None = None) -> Node:
    """`x[start:stop]` along an axis."""
    return take_range(x, axis % x.ndim, range(x.shape[axis])[start:stop])


def neighbours(x: Node, axis: int) -> tuple[Node, Node]:
    """x[1:] and x[:-1]."""
    return take_slice(x, axis, 1), take_slice(x, axis, 0, -1)


def take_item(x: Node, at: int, axis: int = 0) -> Node:
    """`x[at]` along an axis."""
    return reshape(take_range(x, axis, range(at, at + 1)), x.shape[:axis] + x.shape[axis + 1 :])


def moved_last(x: Node, axes: Shape) -> Node:
    """x with these axes after the others, in the order given."""
    axes = checked_axes(axes, x.ndim)
    return transpose(x, (*(axis for axis in range(x.ndim) if axis not in axes), *axes))


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def flat_or_along(x: Node, axis: int | None) -> tuple[Node, int]:
    """What NumPy means by axis=None in a function that keeps the axis."""
    return (flatten(x), 0) if axis is None else (x, checked_axis(axis, x.ndim))


def place(x: Node, box: Box, shape: Shape) -> Node:
    """Zeros of `shape`, with x in the box."""
    if x.shape == shape:
        return take_box(x, box)  # at most a reversal, which undoes itself and can stream
    return PLACE.node([x], shape, x.dtype, box=box, shape=shape)


def _concatenate_adjoint(g: Node, node: Node, position: int) -> Node:
    axis, starts = node.params["axis"], node.params["starts"]
    return take_range(g, axis, range(starts[position], starts[position + 1]))


CONCATENATE = Call(
    "concatenate",
    compute=lambda xp, *parts, axis, starts: xp.concatenate(parts, axis=axis),
    exact=lambda *parts, axis, starts: np.concatenate(parts, axis=axis),
    adjoint=_concatenate_adjoint,
    symbolic=lambda algebra, node, *parts: algebra.concatenate(
        parts, [arg.shape for arg in node.args], node.params["axis"], node.shape
    ),
    over="axis",
    routes=True,
)


@family.function("Tensors joined along an axis that they have.", example="concatenate([[1, 2], [3]])", aliases="concat")
def concatenate(tensors: list[Node], axis: int | None = 0, *, dtype: DType | None = None) -> Node:
    if not tensors:
        raise ShapeError("there is nothing to concatenate")
    if axis is None:
        tensors, axis = [flatten(part) for part in tensors], 0
    first = tensors[0].shape
    if not first:
        raise ShapeError("single numbers have no axis to join along", operands=[0], hint="use stack")
    axis = checked_axis(axis, len(first))
    for position, part in enumerate(tensors):
        if part.ndim != len(first) or resized(part.shape, axis, 1) != resized(first, axis, 1):
            message = f"cannot join {first} and {part.shape} along axis {axis}: the other axes must agree"
            raise ShapeError(message, operands=(0, position))
    common = promote(*{part.dtype for part in tensors})
    if dtype and common.counts_as in "fc" and dtype.kind not in ("c", common.counts_as):
        raise DTypeError(f"joining {common} as {dtype} would drop part of each number", hint="cast the result instead")
    dtype = dtype or common
    starts = (0, *itertools.accumulate(part.shape[axis] for part in tensors))
    return CONCATENATE.node(cast_all(tensors, dtype), resized(first, axis, starts[-1]), dtype, axis=axis, starts=starts)


@family.function("Tensors of one shape joined along a new axis.", example="stack([[1, 2], [3, 4]], axis=1)")
def stack(tensors: list[Node], axis: int = 0, *, dtype: DType | None = None) -> Node:
    if not tensors:
        raise ShapeError("there is nothing to stack")
    first = tensors[0].shape
    for position, part in enumerate(tensors):
        if part.shape != first:
            raise ShapeError(f"cannot stack {first} with {part.shape}: the shapes must agree", operands=(0, position))
    axis = checked_axis(axis, len(first) + 1)
    return concatenate([reshape(part, (*first[:axis], 1, *first[axis:])) for part in tensors], axis, dtype=dtype)
