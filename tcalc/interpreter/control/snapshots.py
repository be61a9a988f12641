"""What a loop's names hold between two passes, in a form that later changes in place leave alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tcalc.graph.node import Node
from tcalc.interpreter.values import Value, mapped, nodes_in
from tcalc.libraries.mutable import Mutable

_LONGEST_WALKED, _LONGEST_COPIED = 200, 1000


class Held(NamedTuple):
    """A library's tensor at one moment."""

    node: Node
    grad: Held | None
    kind: str
    is_view: bool


class Log(NamedTuple):
    """A list that is too long to copy at each pass, such as one of losses."""

    identity: int
    length: int
    last: Value


def snapshot(value: Value) -> Value:
    """Equal to an earlier one unless something has changed."""
    return mapped(value, _held)


def snapshots(names: Mapping[str, Value]) -> dict[str, Value]:
    """A long list is copied without a look at its items."""
    return {
        name: _glance(x) if isinstance(x, list) and len(x) > _LONGEST_WALKED else snapshot(x)
        for name, x in names.items()
    }


def _glance(items: list[Value]) -> Value:
    return Log(id(items), len(items), items[-1]) if len(items) > _LONGEST_COPIED else list(items)


def has_grown(new: Value, old: Value) -> bool:
    """Whether it is a list with more items than an earlier snapshot."""
    return isinstance(new, list) and isinstance(old, list | Log) and len(new) > _length(old)


def appended(new: Value, old: Value) -> list[Value] | None:
    """The items that a list has gained at its end since a snapshot, or None if it has changed otherwise."""
    if not has_grown(new, old) or not (count := _length(old)):
        return None
    return new[count:] if nodes_in([new[count - 1]]) == nodes_in([old[-1]]) else None


def _length(old: Log | list[Value]) -> int:
    return old.length if isinstance(old, Log) else len(old)


def _held(leaf: Value) -> Value:
    if not isinstance(leaf, Mutable):
        return leaf
    kind = f"{leaf.library} {leaf.is_scalar} {leaf.requires_grad} {bool(leaf.leaf)} {leaf.has_history}"
    grad = Held(leaf.grad.node, None, "", bool(leaf.grad.base)) if leaf.grad else None
    return Held(leaf.node, grad, kind, bool(leaf.base))
