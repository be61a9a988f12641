"""What a loop's names hold between two passes, in a form that later changes in place leave alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tcalc.graph.node import Node
from tcalc.interpreter.values import Value, mapped
from tcalc.libraries.mutable import Mutable

_LONGEST_WALKED = 200


class Held(NamedTuple):
    """A library's tensor at one moment."""

    node: Node
    grad: Held | None
    kind: str
    is_view: bool


def snapshot(value: Value) -> Value:
    """Equal to an earlier one unless something has changed."""
    return mapped(value, _held)


def snapshots(names: Mapping[str, Value]) -> dict[str, Value]:
    """A long list, such as a log of losses, is copied without a look at its items."""
    return {
        name: list(value) if isinstance(value, list) and len(value) > _LONGEST_WALKED else snapshot(value)
        for name, value in names.items()
    }


def _held(leaf: Value) -> Value:
    if not isinstance(leaf, Mutable):
        return leaf
    kind = f"{leaf.library} {leaf.is_scalar} {leaf.requires_grad} {bool(leaf.leaf)} {leaf.has_history}"
    grad = Held(leaf.grad.node, None, "", bool(leaf.grad.base)) if leaf.grad else None
    return Held(leaf.node, grad, kind, bool(leaf.base))
