"""What a loop's names hold between two passes, in a form that later changes in place leave alone."""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from tcalc.graph.node import Node
from tcalc.interpreter.values import Value, mapped, nodes_in
from tcalc.libraries.mutable import Mutable

_LONGEST_WALKED, _LONGEST_COPIED, _RECENT = 200, 1000, 8


class Held(NamedTuple):
    """A library's tensor at one moment."""

    node: Node
    grad: Held | None
    kind: str
    is_view: bool


class Log(NamedTuple):
    """A list or a dict that is too long to copy at each pass, or soon will be, such as one of losses."""

    identity: int
    length: int
    last: list[Value]
    """A few of its items."""


def snapshot(value: Value) -> Value:
    """Equal to an earlier one unless something has changed."""
    return mapped(value, _held)


def snapshots(names: Mapping[str, Value], growing: Container[str]) -> dict[str, Value]:
    return {name: _glance(value, is_growing=name in growing) for name, value in names.items()}


def _glance(value: Value, *, is_growing: bool) -> Value:
    """A long list is copied without a look at its items."""
    if isinstance(value, list | dict) and (is_growing or len(value) > _LONGEST_COPIED):
        return Log(id(value), len(value), snapshot(_last(value, _RECENT)))
    return list(value) if isinstance(value, list) and len(value) > _LONGEST_WALKED else snapshot(value)


def _last(items: list[Value] | dict[Any, Value], count: int) -> list[Value]:
    return [*itertools.islice(reversed(items.values() if isinstance(items, dict) else items), count)][::-1]


def _growth(new: Value, old: Value) -> int:
    """By how many items a list or a dict is longer than an earlier snapshot."""
    if not (isinstance(new, list | dict) and isinstance(old, list | dict | Log)):
        return 0
    return max(len(new) - (old.length if isinstance(old, Log) else len(old)), 0)


def appended(new: Value, old: Value) -> list[Value]:
    """Snapshots of the items that it has gained at its end, unless the item before those has changed too."""
    if not (count := _growth(new, old)):
        return []
    items, before = snapshot(_last(new, count + 1)), _last(old.last if isinstance(old, Log) else old, 1)
    return items[-count:] if nodes_in(items[:-count]) == nodes_in(before) else []


def _held(leaf: Value) -> Value:
    if not isinstance(leaf, Mutable):
        return leaf
    kind = f"{leaf.library} {leaf.is_scalar} {leaf.requires_grad} {bool(leaf.leaf)} {leaf.has_history}"
    grad = Held(leaf.grad.node, None, "", bool(leaf.grad.base)) if leaf.grad else None
    return Held(leaf.node, grad, kind, bool(leaf.base))
