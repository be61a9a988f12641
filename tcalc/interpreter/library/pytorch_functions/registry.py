"""The table of these functions, and what they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tcalc.dtypes import INT64
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.values import Value
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import Context

TABLE: dict[str, Callable[..., Value]] = {}
"""By dotted path. A function of `torch` is also a method."""


def spelled(*paths: str) -> Callable[[Any], Any]:
    """By default it is `torch.` and its own name. `F.` and `x.` are short for functional and for a method."""

    def register(call: Any) -> Any:
        for path in paths or (call.__name__.strip("_"),):
            path = path.replace("F.", "nn.functional.") if not path.startswith("x.") else f"Tensor{path[1:]}"
            TABLE[f"torch.{path}"] = call
        return call

    return register


class Selection(NamedTuple):
    values: Node
    indices: Node


def selected(context: Context, x: Node, indices: Node, dim: int, *, keepdim: bool) -> Selection:
    parts = own(context, "take_along_axis", x, indices, axis=dim), cast(indices, INT64)
    return Selection(*(part if keepdim else own(context, "squeeze", part, dim) for part in parts))


def listed(tensors: tuple[Value, ...]) -> tuple[Value, ...]:
    """Several tensors may come one by one, or in one list."""
    return tuple(tensors[0]) if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
