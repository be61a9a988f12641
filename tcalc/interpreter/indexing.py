"""What `value[index]` means."""

from __future__ import annotations

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph import Node
from tcalc.interpreter.values import Value, as_tensor, describe, from_stored, whole_number
from tcalc.io import Container
from tcalc.ops.registry import Context
from tcalc.ops.shape import reshape, take_box


def subscript(owner: Value, index: Value, context: Context) -> Value:
    if isinstance(owner, Container):
        if not isinstance(index, str):
            raise DTypeError(f"a container is indexed by a key in quotes, not {describe(index)}", operands=[1])
        return from_stored(owner.get(index))
    if isinstance(owner, tuple):
        taken = _taken(index, len(owner), "a tuple", context)
        return tuple(owner[at] for at in taken) if isinstance(index, slice) else owner[taken.start]
    return _index_tensor(as_tensor(owner), index if isinstance(index, tuple) else (index,), context)


def _taken(index: Value, length: int, what: str, context: Context) -> range:
    if isinstance(index, slice):
        bounds = (index.start, index.stop, index.step)
        start, stop, step = (None if bound is None else whole_number(bound, context) for bound in bounds)
        if step == 0:
            raise ShapeError("the step of a slice cannot be 0", operands=[1])
        return range(length)[start:stop:step]
    position = whole_number(index, context)
    if not -length <= position < length:
        raise ShapeError(f"index {position} is out of range for {what} of length {length}", operands=[1])
    return range(position % length, position % length + 1)


def _index_tensor(x: Node, items: tuple[Value, ...], context: Context) -> Node:
    used = sum(item is not None and item is not ... for item in items)
    if used > x.ndim:
        raise ShapeError(f"{used} indices are too many for shape {x.shape}", operands=[1])
    ellipses = [at for at, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise ShapeError("an index can hold ... only once", operands=[1])
    at = ellipses[0] if ellipses else len(items)
    box: list[range] = []
    shape = []
    for item in (*items[:at], *[slice(None)] * (x.ndim - used), *items[at + 1 :]):
        if item is None:
            shape.append(1)
            continue
        box.append(_taken(item, x.shape[len(box)], f"axis {len(box)}", context))
        if isinstance(item, slice):
            shape.append(len(box[-1]))
    return reshape(take_box(x, tuple(box)), tuple(shape))
