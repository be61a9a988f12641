"""Elements at given indices, and the indices of given elements."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import INT64, Array, Shape
from tcalc.errors import DTypeError, LimitError, ShapeError
from tcalc.graph.broadcasting import broadcast_shape, broadcast_shapes, checked_axis, checked_shape
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked, one_of
from tcalc.ops.leaves import as_node, bare, stored
from tcalc.ops.pointwise import logic
from tcalc.ops.pointwise.arithmetic import clip, floor_divide, mod
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import as_integers, truth
from tcalc.ops.reduce.ordering import argsort
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape import gather
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import broadcast_to, flat_or_along, flatten, reshape, stack, take_range
from tcalc.storage import ArrayStore

family = Family("searching")

_MOST_INDICES = 1 << 32
"""For an index that is built in memory from a few numbers."""


def index_tensor(index: Array) -> Node:
    """Indices that were worked out now, because they decide a shape."""
    return stored(ArrayStore(np.array(index, np.int64, order="C", copy=None)))


def forced_integers(context: Context, x: Node, function: str) -> Array:
    return context.force(cast(as_integers(x, function), INT64))


def require_room(count: float) -> None:
    if count > _MOST_INDICES:
        raise LimitError(f"this would need {count:.3g} indices in memory, and the limit is {_MOST_INDICES:,}")


def _positions(index: Node, length: int, axis: int) -> Node:
    if index.dtype.kind in "bc":
        raise DTypeError(f"indices must be whole numbers, not {index.dtype}", operands=[1])
    return gather.positions(index, length, f"axis {axis}")


@family.function(
    'The slices of x at these indices. By default x counts as flat. mode may be "wrap" or "clip".',
    example="take([[1, 2], [3, 4]], [1, 1, 0], axis=1)",
)
def take(x: Node, indices: Node, axis: int | None = None, *, mode: str = "raise") -> Node:
    x, axis = flat_or_along(x, axis)
    if one_of("mode", mode, "raise", "wrap", "clip") != "raise":
        indices, length = cast(as_integers(indices, "take"), INT64), x.shape[axis]
        indices = mod(indices, length) if mode == "wrap" else clip(indices, bare(0), bare(length - 1))
    return gather.take(x, _positions(indices, x.shape[axis], axis), axis)


@family.function(
    "From each line of x, the elements at the indices in the matching line.",
    example="take_along_axis([[10, 30], [60, 40]], [[1], [0]], axis=1)",
)
def take_along_axis(x: Node, indices: Node, axis: int | None = -1) -> Node:
    x, axis = flat_or_along(x, axis)
    if indices.ndim != x.ndim:
        message = f"the indices need as many axes as x, and the shapes are {x.shape} and {indices.shape}"
        raise ShapeError(message, operands=(0, 1), hint="keepdims=True keeps the axis in argmax and argmin")
    broadcast_shapes([(*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, indices)])
    flat = _positions(indices, x.shape[axis], axis) * math.prod(x.shape[axis + 1 :])
    for other in range(x.ndim):
        if other != axis and x.shape[other] != 1:
            flat = flat + cast(counting_along(x.shape, other), INT64) * math.prod(x.shape[other + 1 :])
    return gather.take(flatten(x), flat)


class TopK(NamedTuple):
    values: Node
    indices: Node


@along_an_axis.function(
    "The k greatest elements of each line, in falling order, and their indices. NaN is greatest.",
    example="topk([3, 9, 1, 9], 3)",
    ignores="sorted",
)
def topk(x: Node, k: int, dim: int = -1, largest: bool = True) -> TopK:
    axis = checked_axis(dim, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ShapeError(f"cannot take {k} elements from an axis of length {x.shape[axis]}", operands=[1])
    # Sliced before it is turned round, so that the slice of a sort can become a selection.
    order = argsort(flip(x, (axis,)) if largest else x, axis)
    first = cast(take_range(order, axis, range(x.shape[axis])[:: -1 if largest else 1][:k]), INT64)
    indices = x.shape[axis] - 1 - first if largest else first
    return TopK(take_along_axis(x, indices, axis), indices)


@family.function("The indices of the elements other than 0, one row for each.", example="argwhere([[0, 7], [8, 0]])")
def argwhere(context: Context, x: Node) -> Node:
    if not x.ndim:
        return index_tensor(np.argwhere(context.force(truth(x))))
    return stack(list(nonzero(context, x)), 1)


@family.function("The indices of the elements other than 0, in x taken as flat.", example="flatnonzero([0, 7, 8])")
def flatnonzero(context: Context, x: Node) -> Node:
    return context.true_places(truth(x))


@family.function(
    "The indices of the elements other than 0: a vector for each axis.", example="nonzero([[0, 7], [8, 0]])"
)
def nonzero(context: Context, x: Node) -> tuple[Node, ...]:
    if not x.ndim:
        raise ShapeError("a single number has no indices", operands=[0], hint="use atleast_1d first")
    rest, found = flatnonzero(context, x), []
    for extent in x.shape[:0:-1]:
        rest, within = (outer := floor_divide(rest, extent)), rest - outer * extent
        found.append(within)
    return rest, *reversed(found)


@logic.family.function(
    "x where the condition holds, and y elsewhere. With the condition alone it is nonzero.",
    example="x = [-4, 9]; where(x > 0, sqrt(x), 0)",
)
def where(context: Context, condition: Node, x: Node | None = None, y: Node | None = None) -> Node | tuple[Node, ...]:
    if x is not None and y is not None:
        return logic.where(condition, x, y)
    if x is not None or y is not None:
        raise DTypeError("where needs both x and y, or neither", hint="write where(condition, x, y)")
    return nonzero(context, condition)


@family.function(
    "The choice of the first condition that holds.", example="x = [1, 5, 9]; select([x < 3, x < 7], [x, -x])"
)
def select(condlist: list[Node], choicelist: list[Node], default: Operand = 0) -> Node:
    if len(condlist) != len(choicelist):
        raise ShapeError(f"there are {len(condlist)} conditions for {len(choicelist)} choices")
    result = as_node(default)
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        result = logic.where(condition, choice, result)
    return result


@family.function("For each index, the element of that choice.", example="choose([1, 0, 1], [[1, 2, 3], -1])")
def choose(x: Node, choices: list[Node]) -> Node:
    if not choices:
        raise ShapeError("there is nothing to choose from")
    index = as_integers(x, "choose")
    index = checked(index, (index < 0) | (index >= len(choices)), f"an index is not one of the {len(choices)} choices")
    return select([logic.equal(index, at) for at in range(len(choices))], choices, choices[0])


@family.function(
    "The slices of x where a vector of conditions holds.", example="compress([1, 0, 1], [7, 8, 9])", aliases="extract"
)
def compress(context: Context, condition: Node, x: Node, axis: int | None = None) -> Node:
    return take(x, flatnonzero(context, condition), axis)


@along_an_axis.function(
    "Each element repeated; repeats may differ along the axis. By default x counts as flat.",
    example="repeat([1, 2], [3, 1])",
)
def repeat(context: Context, x: Node, repeats: Node, axis: int | None = None) -> Node:
    x, axis = flat_or_along(x, axis)
    before, (length, *after) = x.shape[:axis], x.shape[axis:]
    if repeats.shape not in ((), (1,), (length,)):
        raise ShapeError(f"repeats of shape {repeats.shape} do not fit an axis of length {length}", operands=[1])
    counts = forced_integers(context, repeats, "repeat")
    if np.any(counts < 0):
        raise ShapeError("cannot repeat a negative number of times", operands=[1])
    if counts.size == 1:
        copies = broadcast_to(reshape(x, (*before, length, 1, *after)), (*before, length, counts.item(), *after))
        return reshape(copies, (*before, length * counts.item(), *after))
    require_room(counts.sum(dtype=float))
    return gather.take(x, index_tensor(np.repeat(np.arange(length), counts)), axis)


def _strides(shape: Shape, order: str) -> list[int]:
    if math.prod(checked_shape(shape)) >= 2**63:
        raise LimitError(f"the indices of a tensor of shape {shape} do not fit int64")
    is_c = one_of("order", order, "C", "F") == "C"
    return [math.prod(shape[axis + 1 :] if is_c else shape[:axis]) for axis in range(len(shape))]


def _within(index: Node, length: int, function: str) -> Node:
    index = cast(as_integers(index, function), INT64)
    return checked(index, (index < 0) | (index >= length), f"an index is out of range for a length of {length}")


@family.function("Flat indices as an index for each axis of a shape.", example="unravel_index([1, 5], (2, 3))")
def unravel_index(indices: Node, shape: Shape, order: str = "C") -> tuple[Node, ...]:
    strides = _strides(shape, order)
    flat = _within(indices, math.prod(shape), "unravel_index")
    return tuple(mod(floor_divide(flat, stride), extent) for stride, extent in zip(strides, shape, strict=True))


@family.function("An index for each axis as flat indices.", example="ravel_multi_index(([0, 1], [1, 2]), (2, 3))")
def ravel_multi_index(multi_index: list[Node], dims: Shape, *, order: str = "C") -> Node:
    if len(multi_index) != len(dims) or not dims:
        raise ShapeError(f"there are {len(multi_index)} indices for {len(dims)} axes")
    broadcast_shape(multi_index)
    parts = zip(multi_index, dims, _strides(dims, order), strict=True)
    first, *rest = (_within(index, extent, "ravel_multi_index") * stride for index, extent, stride in parts)
    return sum(rest, first)
