"""A copy of a scope that shares nothing which can change: for a line of the REPL, or a pass that is only tried."""

from __future__ import annotations

import copy
from typing import Any, TypeVar
from weakref import WeakSet

from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.iterators import Lazy
from tcalc.interpreter.premises import Premise
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import Builtin, UserFunction, Value, rebuilt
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


def deep_copied(root: Copied) -> tuple[Copied, list[Any]]:
    """The copy, and every scope, tensor and function in it. A chain of views can be too long for `deepcopy`."""
    twins: dict[int, Any] = {}
    containers: dict[int, Value] = {}
    made: list[Any] = []

    def twin(value: Value) -> Value:
        if isinstance(value, _KINDS) and id(value) not in twins:
            made.append(twins.setdefault(id(value), copy.copy(value)))
        return twins.get(id(value), value)

    result = twin(root)
    for each in made:
        fields = vars(each)
        fields.update({name: rebuilt(fields[name], twin, containers) for name in fields if name in _FIELDS})
    for each in made:
        if isinstance(each, Libraries):
            each.watched = WeakSet(twins[id(tensor)] for tensor in each.watched if id(tensor) in twins)
    return result, made
