"""A copy of a scope that shares nothing which can change: for a line of the REPL, or a pass that is only tried."""

from __future__ import annotations

import copy
from typing import Any, TypeVar
from weakref import WeakSet

from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import Builtin, UserFunction, Value, mapped
from tcalc.libraries.mutable import Memory, Mutable
from tcalc.libraries.state import Libraries

Copied = TypeVar("Copied")
_CHANGING = (Scope, Libraries, Mutable, Memory, UserFunction, Builtin)
_FIELDS = (
    "held",
    "last_result",
    "libraries",
    "outer",
    "caller",
    "base",
    "memory",
    "grad",
    "defaults",
    "enclosing",
    "owner",
)


def deep_copied(root: Copied) -> tuple[Copied, list[Any]]:
    """The copy, and every scope, tensor and function in it. A chain of views can be too long for `deepcopy`."""
    twins: dict[int, Any] = {}
    containers: dict[int, Value] = {}
    made: list[Any] = []

    def twin(value: Value) -> Value:
        if isinstance(value, _CHANGING) and id(value) not in twins:
            made.append(twins.setdefault(id(value), copy.copy(value)))
        return twins.get(id(value), value)

    result = twin(root)
    for each in made:
        fields = vars(each)
        fields.update({name: mapped(fields[name], twin, containers) for name in _FIELDS if name in fields})
    for each in made:
        if isinstance(each, Libraries):
            each.watched = WeakSet(twins[id(tensor)] for tensor in each.watched if id(tensor) in twins)
    return result, made
