"""Walks over all that a scope can reach: to copy it for a line of the REPL or a trial pass, or to change it."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet

from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.iterators import Lazy
from tcalc.interpreter.premises import Premise
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import Builtin, UserFunction, Value, rebuilt
from tcalc.io import Container
from tcalc.libraries.mutable import Memory, Mutable
from tcalc.libraries.state import Libraries

Copied = TypeVar("Copied")
_CHANGING = {
    Scope: ("held", "last_result", "libraries", "outer", "caller"),
    Libraries: ("overwritten", "replaced"),
    Mutable: ("base", "memory", "grad"),
    Memory: ("overwritten", "member"),
    Checkpoint: ("tensors", "written"),
    Lazy: ("sources", "premises"),
    Premise: ("sources", "scope"),
    UserFunction: ("defaults", "enclosing"),
    Builtin: ("owner",),
}
"""What can change, each with its fields that hold more of that."""
_KINDS, _FIELDS = tuple(_CHANGING), {name for names in _CHANGING.values() for name in names}
_WALKED = (*_KINDS, Container)


def deep_copied(root: Copied) -> tuple[Copied, list[Any]]:
    """The copy, and every scope, tensor and function in it. A chain of views can be too long for `deepcopy`."""
    twins, changes = _exchanged(root, lambda value: copy.copy(value) if isinstance(value, _KINDS) else value)
    for each, fields in changes:
        vars(each).update(fields)
    made = [each for each, _ in changes]
    for each in made:
        if isinstance(each, Libraries):
            each.watched = WeakSet(twins[id(tensor)] for tensor in each.watched if id(tensor) in twins)
    return twins[id(root)], made


def open_containers(scope: Scope) -> None:
    """At the first import each becomes one checkpoint wherever it is held, so that a change reaches all its names."""
    twins, changes = _exchanged(scope, lambda value: Checkpoint(value) if isinstance(value, Container) else value)
    for each, fields in changes if any(isinstance(twin, Checkpoint) for twin in twins.values()) else ():
        vars(each).update(fields)


def _exchanged(root: Any, make: Callable[[Any], Any]) -> tuple[dict[int, Any], list[tuple[Any, dict[str, Value]]]]:
    """What `make` gave for each thing, by that one's id, and for each of those the fields that lead to the others."""
    twins: dict[int, Any] = {}
    collections: dict[int, Value] = {}
    changes: list[tuple[Any, dict[str, Value]]] = []

    def twin(value: Value) -> Value:
        if isinstance(value, _WALKED) and id(value) not in twins:
            twins[id(value)] = new = make(value)
            changes.extend([(new, {})] if isinstance(new, _KINDS) else [])
        return twins.get(id(value), value)

    twin(root)
    for each, fields in changes:
        fields.update({name: rebuilt(x, twin, collections) for name, x in vars(each).items() if name in _FIELDS})
    return twins, changes
