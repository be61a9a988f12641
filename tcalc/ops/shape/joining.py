"""NumPy's other ways to join, split and edit tensors, on top of `concatenate` and slices."""

from __future__ import annotations

import itertools

import numpy as np

from tcalc.dtypes import Array, DType
from tcalc.errors import LimitError, ShapeError
from tcalc.graph.broadcasting import checked_axis, padded
from tcalc.graph.node import Node
from tcalc.ops.pointwise.casts import as_array, as_element_of
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import forced_integers, index_tensor
from tcalc.ops.shape.axes import moveaxis, with_rank
from tcalc.ops.shape.gather import take, valid_positions
from tcalc.ops.shape.views import broadcast_to, concatenate, family, flat_or_along, reshape, take_item, take_slice

_MOST_PARTS = 1 << 16


@family.function(
    "Tensors joined along the first axis; vectors count as rows.",
    example="vstack([[1, 2], [3, 4]])",
    aliases="row_stack",
)
def vstack(tensors: list[Node], *, dtype: DType | None = None) -> Node:
    return concatenate([with_rank(x, 2) for x in tensors], 0, dtype=dtype)


@family.function("Tensors joined along the second axis, or vectors end to end.", example="hstack([[1, 2], 3])")
def hstack(tensors: list[Node], *, dtype: DType | None = None) -> Node:
    return concatenate([with_rank(x, 1) for x in tensors], int(bool(tensors) and tensors[0].ndim > 1), dtype=dtype)


@family.function("Tensors joined along the third axis.", example="dstack([[1, 2], [3, 4]])")
def dstack(tensors: list[Node]) -> Node:
    return concatenate([with_rank(x, 3) for x in tensors], 2)


@family.function(
    "Tensors joined along the second axis; vectors count as columns.", example="column_stack([[1, 2], [3, 4]])"
)
def column_stack(tensors: list[Node]) -> Node:
    return concatenate([reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in tensors], 1)


@family.function("x with values after it. By default both count as flat.", example="append([1, 2], [[3], [4]])")
def append(x: Node, values: Node, axis: int | None = None) -> Node:
    return concatenate([as_array(x), as_array(values)], axis)


def _require_few(parts: int) -> None:
    if parts > _MOST_PARTS:
        raise LimitError(f"this makes {parts:,} parts, and the limit is {_MOST_PARTS:,}", hint="reshape instead")


@family.function("The slices along an axis, as a tuple.", example="unstack([[1, 2], [3, 4]], axis=1)")
def unstack(x: Node, axis: int = 0) -> tuple[Node, ...]:
    axis = checked_axis(axis, x.ndim)
    _require_few(x.shape[axis])
    return tuple(take_item(x, at, axis) for at in range(x.shape[axis]))


@family.function("split, where the first parts may be one longer than the rest.", example="array_split([1, 2, 3], 2)")
def array_split(context: Context, x: Node, indices_or_sections: Node, axis: int = 0) -> tuple[Node, ...]:
    axis = checked_axis(axis, x.ndim)
    if indices_or_sections.ndim > 1:
        raise ShapeError("expected a number of parts, or a vector of the indices to cut at", operands=[1])
    _require_few(indices_or_sections.size)
    cuts, length = forced_integers(context, indices_or_sections, "split").tolist(), x.shape[axis]
    if isinstance(cuts, int):
        if cuts < 1:
            raise ShapeError(f"cannot split into {cuts} parts", operands=[1])
        _require_few(cuts)
        cuts = [at * (length // cuts) + min(at, length % cuts) for at in range(1, cuts)]
    return tuple(take_slice(x, axis, a, b) for a, b in itertools.pairwise([0, *cuts, length]))


@family.function("x cut into a number of equal parts, or at these indices.", example="split([1, 2, 3, 4], [1, 3])")
def split(context: Context, x: Node, indices_or_sections: Node, axis: int = 0) -> tuple[Node, ...]:
    parts = array_split(context, x, indices_or_sections, axis)
    if not indices_or_sections.ndim and parts[0].shape != parts[-1].shape:
        message = f"an axis of length {x.shape[axis]} does not split into {len(parts)} equal parts"
        raise ShapeError(message, operands=(0, 1), hint="array_split allows unequal ones")
    return parts


def _define_split(name: str, axis: int, which: str) -> None:
    @family.function(f"split along the {which} axis.", example=f"{name}(ones((2, 2, 2)), 2)[0].shape", name=name)
    def split_along(context: Context, x: Node, indices_or_sections: Node) -> tuple[Node, ...]:
        return split(context, x, indices_or_sections, 0 if name == "hsplit" and x.ndim == 1 else axis)


_define_split("vsplit", 0, "first")
_define_split("hsplit", 1, "second")
_define_split("dsplit", 2, "third")


def _chosen(context: Context, obj: Node | slice, length: int, function: str) -> Array:
    """An index, a vector of them, a slice or a mask, as indices."""
    if isinstance(obj, slice):
        return np.arange(length)[obj]
    if obj.ndim > 1 or (obj.dtype.kind == "b" and obj.shape != (length,)):
        raise ShapeError(f"indices or a mask of shape {obj.shape} do not fit an axis of length {length}", operands=[1])
    return np.flatnonzero(context.force(obj)) if obj.dtype.kind == "b" else forced_integers(context, obj, function)


@family.function("x without the slices at these indices. By default x counts as flat.", example="delete([5, 6, 7], 1)")
def delete(context: Context, x: Node, obj: Node | slice, axis: int | None = None) -> Node:
    x, axis = flat_or_along(x, axis)
    length = x.shape[axis]
    dropped = valid_positions(np, _chosen(context, obj, length, "delete"), length, f"axis {axis}")
    return take(x, index_tensor(np.delete(np.arange(length), dropped)), axis, distinct=True)


@family.function(
    "x with values put before these indices. By default x counts as flat.", example="insert([5, 6, 7], [1, 3], 0)"
)
def insert(context: Context, x: Node, obj: Node | slice, values: Node, axis: int | None = None) -> Node:
    x, axis = flat_or_along(x, axis)
    length = x.shape[axis]
    places = _chosen(context, obj, length, "insert")
    if np.any(outside := abs(places) > length):
        raise ShapeError(f"index {places[outside][0]} is out of range for axis {axis} of length {length}", operands=[1])
    values = reshape(values, padded(values.shape, x.ndim))
    values = values if places.ndim else moveaxis(values, (0,), (axis,))
    count = values.shape[axis - x.ndim] if places.size == 1 else places.size
    values = as_element_of(x, values, "insert")
    joined = concatenate([x, broadcast_to(values, (*x.shape[:axis], count, *x.shape[axis + 1 :]))], axis)
    order = np.insert(np.arange(length), places.reshape(-1), length + np.arange(count))
    return take(joined, index_tensor(order), axis, distinct=True)
