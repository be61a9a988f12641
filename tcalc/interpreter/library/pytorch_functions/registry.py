"""Entering these functions in the table, and what they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tcalc.dtypes import INT64
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.prefixed import under
from tcalc.interpreter.values import Value
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import Context


def spelled(*paths: str) -> Callable[[Any], Any]:
    """By default it is `torch.` and its own name. `F.` and `x.` are short for functional and for a method.

    A function of `torch` is also a method.
    """
    whole = [f"Tensor{path[1:]}" if path.startswith("x.") else path.replace("F.", "nn.functional.") for path in paths]
    return under(*(f"torch.{path}" for path in whole or [""]))


class Selection(NamedTuple):
    values: Node
    indices: Node


def selected(context: Context, x: Node, indices: Node, dim: int, *, keepdim: bool) -> Selection:
    parts = own(context, "take_along_axis", x, indices, axis=dim), cast(indices, INT64)
    return Selection(*(part if keepdim else own(context, "squeeze", part, dim) for part in parts))


def listed(tensors: tuple[Value, ...]) -> tuple[Value, ...]:
    """Several tensors may come one by one, or in one list."""
    return tuple(tensors[0]) if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
