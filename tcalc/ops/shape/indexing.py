"""NumPy's indexing, as one view followed by at most one gather. And the tensor that `x[index] = v` leaves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import BARE_BOOL, BOOL, INT64, Array, Shape
from tcalc.errors import ShapeError, blaming
from tcalc.graph.broadcasting import broadcast_shape
from tcalc.graph.kinds import Call, View
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import exact_constant, is_past_float64, stored
from tcalc.ops.pointwise.arithmetic import maximum
from tcalc.ops.pointwise.elementwise import cast, quicker_on_cpu
from tcalc.ops.pointwise.logic import not_equal, where
from tcalc.ops.reduce.ordering import argsort
from tcalc.ops.registry import Context
from tcalc.ops.shape import views
from tcalc.ops.shape.gather import positions, scatter, take, valid_positions
from tcalc.ops.shape.moving import Moving, slid
from tcalc.ops.shape.views import SLICE, as_slices, broadcast_to, concatenate, flatten, reshape, take_box, transpose
from tcalc.storage import ArrayStore, Box
from tcalc.storage.generated import Counting

Item = Any
"""Of an index: a Python integer, a slice of those, a `Moving` one, None, Ellipsis, or a Node of positions or a mask."""

_MOST_INDICES_TO_CHECK_AT_ONCE = 1 << 20
_MOST_COPIED = 1 << 23
"""In elements. An assignment into a larger tensor streams."""


class _Pick(NamedTuple):
    """An array index: the `positions` that it takes from one axis of the view, and its place among the items."""

    axis: int
    positions: Node
    item: int
    distinct: bool


def taken_by(index: int | slice, length: int, what: str) -> range:
    if isinstance(index, slice):
        if index.step == 0:
            raise ShapeError("the step of a slice cannot be 0")
        return range(length)[index]
    if not -length <= index < length:
        raise ShapeError(f"index {index} is out of range for {what} of length {length}")
    return range(index % length, index % length + 1)


def flat_positions(shape: Shape) -> Node:
    """Each element's place among all, row by row."""
    return reshape(stored(Counting(math.prod(shape), INT64)), shape)


def added_at(x: Node, places: Node, terms: Node) -> Node:
    """x plus each term at its flat position. Those may repeat."""
    return x + reshape(scatter(flatten(broadcast_to(terms, places.shape)), flatten(places), x.size), x.shape)


def replaced_at(x: Node, places: Node, values: Node, context: Context) -> Node:
    with blaming():
        return reshape(replaced(flatten(x), (places,), values, context), x.shape)


def _is_mask(item: Item) -> bool:
    return isinstance(item, Node) and item.dtype.kind == "b"


def _axes_used(item: Item) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def indexed(x: Node, items: Sequence[Item], context: Context) -> Node:
    """An error names the items as operands, from 1 on."""
    used = sum(map(_axes_used, items))
    if used > x.ndim:
        message = f"the index needs {used} {'axis' if used == 1 else 'axes'}, and the shape is {x.shape}"
        raise ShapeError(message, operands=range(1, len(items) + 1))
    if len(ellipses := [place + 1 for place, item in enumerate(items) if item is ...]) > 1:
        raise ShapeError("an index can hold ... only once", operands=ellipses)
    box: list[range | None] = []  # None for a whole axis, whose length may be symbolic
    view: list[int] = []
    picks: list[_Pick] = []
    for place, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(box)
        extents = x.shape[axis : axis + (x.ndim - used if item is ... else _axes_used(item))]
        with blaming(place + 1):
            if item is None or item is ...:
                box += [None] * len(extents)
                view += extents if item is ... else [1]
            elif _is_mask(item):
                picks.append(_Pick(len(view), _where_true(item, extents, axis, context), place, distinct=True))
                box += [None] * len(extents)
                view.append(math.prod(extents))
            elif isinstance(item, Moving):
                length = len(taken_by(item.now, extents[0], f"axis {axis}"))
                x = slid(x, axis, item, length)
                box.append(None)
                view += [length] if isinstance(item.now, slice) else []
            elif isinstance(item, slice | int):
                box.append(taken := taken_by(item, extents[0], f"axis {axis}"))
                view += [len(taken)] if isinstance(item, slice) else []
            else:
                picks.append(_Pick(len(view), _positions(item, extents[0], axis, context), place, not item.ndim))
                box.append(None)
                view.append(extents[0])
    if any(taken is not None for taken in box):
        x = take_box(x, tuple(range(n) if taken is None else taken for n, taken in zip(x.shape, box, strict=True)))
    viewed = reshape(x, tuple(view))
    if not picks:
        return viewed
    # The new axes replace the old, unless something stands between the indices. A number counts as an index here.
    places = [place for place, item in enumerate(items) if isinstance(getattr(item, "now", item), Node | int)]
    return _gather(viewed, picks, in_place=places[-1] - places[0] < len(places))


def _where_true(mask: Node, extents: Shape, axis: int, context: Context) -> Node:
    if mask.shape != extents:
        where = f" from axis {axis} on" if axis else ""
        raise ShapeError(f"the mask has shape {mask.shape}, and the lengths that it must match{where} are {extents}")
    return context.true_places(mask)


def _positions(index: Node, length: int, axis: int, context: Context) -> Node:
    """Indices that were typed are checked now, and others when they are computed."""
    if index.dtype.bare and index.size <= _MOST_INDICES_TO_CHECK_AT_ONCE:
        return stored(ArrayStore(valid_positions(np, context.force(index), length, f"axis {axis}")))
    return positions(index, length, f"axis {axis}")


def _gather(x: Node, picks: list[_Pick], *, in_place: bool) -> Node:
    """Merges the indexed axes into one, and their indices into positions along that."""
    try:
        broadcast_shape([pick.positions for pick in picks])
    except ShapeError as error:
        first, second = (picks[at] for at in error.operands)
        message = f"indices of shapes {first.positions.shape} and {second.positions.shape} cannot be paired"
        hint = "for every combination, index one axis at a time, as in x[rows][:, columns]"
        raise ShapeError(message, operands=(first.item + 1, second.item + 1), hint=hint) from None
    axes, at = [pick.axis for pick in picks], picks[0].axis if in_place else 0
    flat = picks[0].positions
    for pick in picks[1:]:
        flat = flat * x.shape[pick.axis] + pick.positions
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    lengths = [x.shape[axis] for axis in rest]
    lengths.insert(at, math.prod(x.shape[axis] for axis in axes))
    merged = reshape(transpose(x, (*rest[:at], *axes, *rest[at:])), tuple(lengths))
    return take(merged, flat, at, distinct=all(pick.distinct for pick in picks))


def replaced(x: Node, items: Sequence[Item], value: Node, context: Context) -> Node:
    """x with `value`, whose dtype the result has, at the index. Where a position repeats, the last value stays."""
    dtype = value.dtype
    numbers = flat_positions(x.shape)
    if x.exact is not None and value.exact is not None and (is_past_float64(x) or is_past_float64(value)):
        targets, whole = context.force(indexed(numbers, items, context)), x.exact.copy()
        whole.flat[targets.reshape(-1)] = np.reshape(_fitted(value, targets.shape).exact, -1)  # type: ignore[arg-type]
        return exact_constant(whole, dtype)
    x, value = cast(cast(x, dtype), dtype.wide), cast(value, dtype.wide)
    mask = items[0] if len(items) == 1 and _is_mask(items[0]) else None
    if mask and mask.shape == x.shape[: mask.ndim] and value.ndim <= x.ndim - mask.ndim:
        # This needs no look at the mask, so it streams.
        chosen = reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
        value = _fitted(value, x.shape[mask.ndim :])
    else:
        part = indexed(numbers, items, context)
        value = _fitted(value, part.shape)
        if not part.size:
            return cast(x, dtype)
        made = ancestry([part], lambda node: node is not numbers)
        if all(node is numbers or isinstance(node.op, View) for node in made):
            box = next((node.params["box"] for node in made if node.op is SLICE), tuple(map(range, x.shape)))
            return cast(_with_box(x, box, reshape(value, tuple(map(len, box)))), dtype)
        if (axis := _only_indexed_axis(items)) is not None:
            index = flatten(_positions(items[axis], x.shape[axis], axis, context))
            return cast(_with_slices(x, index, reshape(value, views.resized(x.shape, axis, index.size)), axis), dtype)
        return cast(reshape(_with_slices(flatten(x), flatten(part), flatten(value), 0), x.shape), dtype)
    return cast(_merged(chosen, value, x), dtype)


def _merged(chosen: Node, value: Node, x: Node) -> Node:
    return where(cast(chosen, BARE_BOOL) if x.dtype.bare else chosen, value, x)


def _put(x: Array, index: Any, values: Array) -> Array:
    (out := x.copy())[index] = values
    return out


_PUT_BOX = Call(
    "put_box",
    compute=lambda xp, x, values, box: _put(x, as_slices(box), values),
    stacked=lambda count, box: {"box": (range(count), *box)},
)
_PUT_SLICES = Call(
    "put_slices",
    compute=lambda xp, x, index, values, axis: _put(x, (*[slice(None)] * axis, index), values),
    over="axis",
    indices=(1,),
)


def _with_box(x: Node, box: Box, values: Node) -> Node:
    chosen = views.place(broadcast_to(cast(True, BOOL), values.shape), box, x.shape)
    plain = _merged(chosen, views.place(values, box, x.shape), x)
    fuses = x.size >= views.LEAST_FUSED_JOIN and all(abs(taken.step) == 1 for taken in box)
    if fuses or x.size > _MOST_COPIED:
        return plain
    return quicker_on_cpu(plain, _PUT_BOX.node([x, values], x.shape, x.dtype, box=box))


def _with_slices(x: Node, targets: Node, values: Node, axis: int) -> Node:
    """x with a slice of the values at each target. As a gather from those, it streams and has a gradient."""
    order = argsort(targets)
    ordered = take(targets, order, distinct=True)
    is_last = concatenate([not_equal(*views.neighbours(ordered, 0)), flatten(cast(True, BOOL))])
    sources = scatter(where(is_last, order + 1, 0), ordered, x.shape[axis])
    chosen = reshape(sources > 0, (-1,) + (1,) * (x.ndim - axis - 1))
    plain = _merged(chosen, take(values, maximum(sources - 1, 0), axis), x)
    if x.size > _MOST_COPIED:
        return plain
    return quicker_on_cpu(plain, _PUT_SLICES.node([x, targets, values], x.shape, x.dtype, axis=axis))


def _fitted(value: Node, shape: Shape) -> Node:
    extra = max(value.ndim - len(shape), 0)
    try:
        return broadcast_to(reshape(value, value.shape[extra:]), shape)
    except ShapeError:
        raise ShapeError(f"a value of shape {value.shape} does not fit the indexed part, which is {shape}") from None


def _only_indexed_axis(items: Sequence[Item]) -> int | None:
    """That of an array of positions, if all else is `:`."""
    others = [at for at, item in enumerate(items) if not (isinstance(item, slice) and item == slice(None))]
    return others[0] if len(others) == 1 and isinstance(only := items[others[0]], Node) and not _is_mask(only) else None
