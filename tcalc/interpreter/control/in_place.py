"""Calls that change a tensor in place in Python: `x.mul_(2)`, `np.fill_diagonal(x, 0)`, `np.exp(x, out=x)`.

Here they compute a new tensor, and bind it as `x[...] = v` would.
"""

from __future__ import annotations

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import aliasing
from tcalc.interpreter.control.assignments import assign, bind
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import Value, as_tensor
from tcalc.ops.pointwise.casts import narrowed_to
from tcalc.ops.pointwise.logic import where
from tcalc.ops.shape.views import broadcast_to
from tcalc.syntax import Syntax


def into(out: Value, result: Value, mask: Value) -> Node:
    """What `out=` holds after the call, under its `where=`."""
    out, result = as_tensor(out), as_tensor(result)
    try:
        result = broadcast_to(result, out.shape)
    except ShapeError:
        raise ShapeError(f"the result has shape {result.shape}, and out has {out.shape}") from None
    return result if mask is None else where(as_tensor(mask), result, out)


def in_dtype_of(old: Node, new: Node) -> Node:
    if old.dtype.bare:
        return new
    if "buifc".index(new.dtype.counts_as) > "buifc".index(old.dtype.kind) and not new.dtype.is_bare_int:
        raise DTypeError(f"the tensor keeps its dtype, {old.dtype}, and the result is {new.dtype}")
    return narrowed_to(new, old.dtype)


def write_back(run: Run, call: Syntax, place: Syntax, old: Value, new: Value, frame: Frame) -> Evaluation:
    """`place` is the expression that gave `old`."""
    span = frame.span(call)
    run.effect = call
    while owner := _owner_in_place(place):
        place = owner
    root = place
    while root.kind == "subscript":
        root = root.children[0]
    with originating(Origin(span, "assignment")):
        new = in_dtype_of(as_tensor(old), as_tensor(new))
    if root.kind != "name":
        if not aliasing.is_copy(place, frame.scope):
            aliasing.mark_stale(frame.scope, "", old, span)
    elif root is not place:
        yield from bind(run, place, new, frame)
    else:
        aliasing.mark_stale(frame.scope, place.value, old, span)
        with originating(Origin(span, "assignment")), aliasing.copying(True):
            return assign(run, frame.scope, place.value, new)
    return new


def _owner_in_place(place: Syntax) -> Syntax | None:
    """x, in `x.mul_(2)` and `x.data`."""
    member = place.children[0] if place.kind == "call" else place
    is_itself = member.kind == "attribute" and (member.value == "data" or member.value.endswith("_"))
    return member.children[0] if is_itself else None
