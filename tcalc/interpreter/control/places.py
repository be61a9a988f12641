"""What can be assigned to: a name, `x[i]` and `x.grad`.

Lists, dicts and the tensors of a library change in place. One of the calculator's never does, and is replaced.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator
from typing import NamedTuple

from tcalc.dtypes import BOOL, promote
from tcalc.errors import DTypeError, ShapeError, blaming, shorten
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, Origin, originating
from tcalc.interpreter import sequences
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.indexing import plain_index, subscript, tensor_index
from tcalc.interpreter.library.attributes import attribute, set_attribute
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.ownership import Operation
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.steps import afresh_if_step
from tcalc.interpreter.values import (
    Value,
    as_tensor,
    dense_or_sparse,
    describe,
    is_number,
    leaves_in,
    mutables_in,
    whole_number,
)
from tcalc.io import Container
from tcalc.libraries.mutable import PYTORCH, Mutable
from tcalc.ops.checks import checked
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import astype, stored_into
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.shape.indexing import replaced
from tcalc.ops.variables import VARIABLE, detach
from tcalc.syntax import Syntax

_MOST_ITEMS_SEARCHED = 1000


class Place(NamedTuple):
    root: Syntax
    """A name, or whatever else the first owner came from."""
    path: list[tuple[Value, Value]]
    """Each owner, with an index as a tuple or an attribute's name."""


def locate(run: Run, target: Syntax, frame: Frame) -> Generator[tuple[Syntax, Frame], Value, Place]:
    parts = []
    while target.kind in ("subscript", "attribute"):
        parts.append(target)
        target = target.children[0]
    place = Place(target, [])
    for part in reversed(parts):
        owner = read(run, place, frame) if place.path else (yield target, frame)
        index = part.value if part.kind == "attribute" else (yield part.children[1], frame)
        place.path.append((owner, index if isinstance(index, tuple) or part.kind == "attribute" else (index,)))
    return place


def read(run: Run, place: Place, frame: Frame) -> Value:
    if not place.path:
        return run.evaluate(place.root, frame)
    owner, key = place.path[-1]
    with originating(Origin(frame.span(place.root), "subscript")), blaming():
        return attribute(owner, key, run.host) if isinstance(key, str) else subscript(owner, key, run.host)


def store(run: Run, place: Place, value: Value, frame: Frame) -> Value:
    """Gives the first owner as it now is."""
    with blaming():
        for owner, key in reversed(place.path):
            if isinstance(key, str):
                value = set_attribute(owner, key, value, run.host)
            else:
                value = _with_item(run, owner, key, value)
            if value is owner:
                return place.path[0][0]
            mark_aliases(owner, value, place, frame)
    if place.root.kind != "name":
        raise DTypeError("this has no name, so an assignment into it would be lost", hint="give it one first")
    return frame.scope.holder(place.root.value).assign(place.root.value, value)


def store_if_named(run: Run, target: Syntax, value: Value, frame: Frame) -> Evaluation:
    """After a call that would have changed a tensor of the calculator's in place."""
    root = target
    while root.kind in ("subscript", "attribute"):
        root = root.children[0]
    if root.kind == "name":
        with originating(Origin(frame.span(target), "assignment")):
            place = yield from locate(run, target, frame)
            if any(isinstance(key, str) for _, key in place.path):
                message = "this is a view of a tensor of the calculator's, which never changes"
                raise DTypeError(message, hint="name it first")
            mark_aliases(read(run, place, frame), value, place, frame)
            store(run, place, value, frame)


def mark_aliases(old: Value, new: Value, place: Place, frame: Frame) -> None:
    """Python would also change the other names for a container or a tensor of the calculator's, so they are stale."""
    if (own := _source_of(old)) is None or (isinstance(new, Mutable) and new.node is old):
        return
    holder = frame.scope.holder(place.root.value)
    for scope in frame.scope.live_scopes():
        for name, value in scope.held.items():
            is_other = scope is not holder or name != place.root.value
            for x in itertools.islice(leaves_in([value]), _MOST_ITEMS_SEARCHED) if is_other else [value]:
                if isinstance(x, Checkpoint):
                    _spoil_aliases(x, own)
                elif is_other and _source_of(x) is own:
                    scope.stale = {**scope.stale, name: frame.span(place.root)}


def _spoil_aliases(checkpoint: Checkpoint, source: Node | Container) -> None:
    """Its other tensors stay good, and so does a key that is assigned to again."""
    for key in [key for key, x in checkpoint.tensors.items() if _source_of(x) is source]:
        message = f"a tensor was changed, which in Python would change the container's {shorten(key)!r} too"
        hint = "assign it to its key, or import only one of NumPy and PyTorch, so that files are that library's"
        checkpoint.assign(key, checked(checkpoint.tensors[key], bare(True), message, hint))


def _source_of(x: Value) -> Node | Container | None:
    if not (isinstance(x, Node) and x.shape):
        return x if isinstance(x, Container) else None
    while x.op is VARIABLE or isinstance(x.op, View):
        x = x.args[0]
    return x


def _with_item(run: Run, owner: Value, index: tuple[Value, ...], value: Value) -> Value:
    libraries, (key, *others) = run.scope.libraries, index or (...,)
    if isinstance(owner, dict) and not others:
        value = afresh_if_step(value, owner.get(key := sequences.as_key(key, run.host)), libraries)
        owner[key] = sequences.named(value, f"[{key!r}]", parameter=True, is_item=True)
        return sequences.limited(owner)
    if isinstance(owner, Checkpoint) and not others:
        owner.assign(key, value if isinstance(value, Mutable) else dense_or_sparse(value))
        return owner
    if isinstance(owner, Container) and not others:
        return owner.with_change(key, dense_or_sparse(value))
    if sequences.is_list(owner) and not others and isinstance(key, slice):
        items, taken = list(sequences.limited(sequences.items_of(value, libraries))), plain_index(key, run.host)
        has_step = isinstance(taken, slice) and taken.step not in (None, 1)
        if has_step and len(subscript(owner, index, run.host)) != len(items):
            raise ShapeError("a slice with a step takes as many items as it has")
        owner[taken], owner.lazy = items, None
        return sequences.limited(owner)
    if isinstance(owner, list) and not others and is_number(key):
        value = afresh_if_step(value, subscript(owner, index, run.host), libraries)
        at = whole_number(key, run.host)
        owner[at] = sequences.named(value, f"[{at}]", parameter=True, is_item=True)
        owner.is_built, owner.lazy = True, None  # type: ignore[attr-defined]
        return owner
    if not isinstance(owner, Node | Mutable | list) or getattr(owner, "is_scalar", False):
        raise DTypeError(f"only a tensor, a list or a dict can be assigned into, and this is {describe(owner)}")
    return assigned_into(owner, index, value, run.host)


def assigned_into(owner: Value, index: tuple[Value, ...], value: Value, host: Host) -> Value:
    operation = Operation(host.libraries, mutables_in([owner, value]))
    tensor, given = as_tensor(owner), as_tensor(value)
    if operation.library == PYTORCH and not tensor.dtype.is_inexact and given.dtype.counts_as in "fc":
        given = detach(given)
    new = replaced(tensor, tensor_index(index, host), _in_dtype_of(tensor, given), host)
    return operation.write(owner, new) if isinstance(owner, Mutable) else new


def _in_dtype_of(tensor: Node, value: Node) -> Node:
    """A dtype is kept. A bare tensor stays bare, and widens to hold the value."""
    dtype = tensor.dtype
    if not dtype.bare:
        return stored_into(value, dtype)
    if dtype.kind == "b" and not sequences.is_named_list(tensor):
        return cast(astype(value, BOOL), dtype)
    return cast(value, promote(dtype, value.dtype if value.dtype.bare else value.dtype.as_bare))
