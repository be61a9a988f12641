"""Finds the tensors in a pickle's nested dicts, lists and tuples."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from tcalc.errors import LimitError, shorten
from tcalc.io.formats.pytorch.pickles import Object

_DEEPEST, _MOST_KEY_TEXT = 100, 1 << 25
_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor")
_NUMBERS = re.compile("b1|[iu][1248]|f[248]|c8|c16")

Leaf = Object | str
"""The call that builds a tensor, or what lies there instead."""


def tensor_in(value: Any) -> Object | None:
    """The call that builds a tensor, without the wrappers of parameters and of tensors with attributes."""
    if isinstance(value, Object) and value.name.startswith("numpy."):
        return _array_in(value)
    for _ in range(_DEEPEST):
        if not (isinstance(value, Object) and value.arguments and value.name.startswith("torch._")):
            return None
        match value.name.rpartition(".")[2], value.arguments:
            case name, (inner, *_) if name in _WRAPPERS:
                value = inner
            case "_rebuild_from_type" | "_rebuild_from_type_v2", (Object(name=function), _, tuple(arguments), *_):
                value = Object(function, arguments)
            case name, _:
                return value if name.startswith("_rebuild_") else None
    return None


def _array_in(value: Object) -> Object | None:
    """A NumPy array of numbers, in one form whatever the protocol."""
    match value.name.rpartition(".")[2], value.arguments, value.state:
        case "_reconstruct", _, (_, shape, dtype, is_fortran, data):
            pass
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order), _:
            is_fortran = order == "F"
        case _:
            return None
    match dtype:
        case Object(arguments=(str(code), *_), state=(_, "<" | ">" | "|" as ends, *_)) if _NUMBERS.fullmatch(code):
            return Object("ndarray", (shape, ends + code, is_fortran, data))
    return None


def described(value: Any) -> str:
    is_instance = isinstance(value, Object) and "." in value.name and not value.items
    return f"an object of {shorten(value.name)}" if is_instance else "a Python value"


class Flattening:
    """A pickle can refer to one part many times, or to itself."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._seen: dict[int, dict[str, Leaf]] = {}
        self._room = _MOST_KEY_TEXT

    def leaves(self, value: Any, depth: int) -> dict[str, Leaf]:
        """By dotted key. A part without any tensor has none."""
        value = _as_tuple(value)
        items: Iterable[tuple[Any, Any]] = enumerate(value) if isinstance(value, tuple) else getattr(value, "items", ())
        if not items or id(value) in self._seen:
            return self._seen.get(id(value), {})
        self._seen[id(value)] = {}
        found: dict[str, Leaf] = {}
        for key, item in items:
            name = _key_text(key)
            inner = {} if (tensor := tensor_in(item)) else self.leaves(item, self._deeper(depth))
            named = [(f"{name}.{rest}", leaf) for rest, leaf in inner.items()] or [(name, tensor or described(item))]
            for whole, leaf in named:
                self._room -= len(whole) + 32 * bool(inner)
                if self._room < 0:
                    raise LimitError(f"{self._label}: its parts refer to each other so often that its keys have no end")
                if not isinstance(found.get(whole), Object):
                    found[whole] = leaf
                elif isinstance(leaf, Object):
                    found[whole] = Object("twice")
        self._seen[id(value)] = found = found if any(isinstance(leaf, Object) for leaf in found.values()) else {}
        return found

    def _deeper(self, depth: int) -> int:
        if depth == _DEEPEST:
            raise LimitError(f"{self._label}: its dicts and lists are nested more than {_DEEPEST} deep")
        return depth + 1


def _as_tuple(value: Any) -> Any:
    """The fields of a named tuple, such as `topk` gives. The pickle does not hold their names."""
    match value:
        case Object(is_new=True, items=[], arguments=tuple(fields)):
            return fields
        case Object(name=name, arguments=(tuple(fields), *_)) if name.startswith("torch.return_types."):
            return fields
    return value


def _key_text(key: Any) -> str:
    parts = key[:16] if isinstance(key, tuple) else (key,)
    return ".".join(str(part) if isinstance(part, str | int | float | None) else "?" for part in parts)
