"""The same graph again: making it, with some nodes replaced or in double precision, and recognising it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tcalc.dtypes import DType
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.variables import VARIABLE
from tcalc.storage.generated import Counting


def double(dtype: DType) -> DType:
    """float64 or complex128 for an inexact dtype; any other as it is."""
    return dtype.accumulator if dtype.is_inexact and not dtype.bare else dtype


def rebuilt(
    roots: Iterable[Node], replacements: Mapping[Node, Node] | None = None, *, widen: bool = False
) -> dict[Node, Node]:
    """The counterpart of every node from the roots down to the replaced ones. An unaffected node is its own.

    A replacement has the shape of the node that it replaces, and is cast to its dtype. With `widen`, every inexact
    value is held in `double` precision, so that casts between floats no longer round. Origins are kept.
    """
    replacements = replacements or {}
    new: dict[Node, Node] = {}

    def counterpart(param: Any) -> Any:
        if isinstance(param, Node):
            return new.get(param, param)
        return double(param) if widen and isinstance(param, DType) else param

    for node in ancestry(roots, lambda node: node not in replacements):
        dtype = counterpart(node.dtype)
        with originating(node.origin):
            if node in replacements or not node.args:
                new[node] = cast(replacements.get(node, node), dtype)
                continue
            args = tuple(new[arg] for arg in node.args)
            if args == node.args and dtype is node.dtype:
                new[node] = node
            elif node.op is CAST:
                new[node] = cast(args[0], dtype)
            else:
                params = {name: counterpart(param) for name, param in node.params.items()}
                new[node] = Node(node.op, args, node.shape, dtype, params)
    return new


def is_same_formula(first: Node, second: Node) -> bool:
    """Whether two nodes are the same operations on the very same variables."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if (a.op, a.shape, a.dtype, len(a.args)) != (b.op, b.shape, b.dtype, len(b.args)):
            return False
        if a.op is VARIABLE and not a.params["parameter"]:
            return False
        if not all(_is_same_param(param, b.params.get(name)) for name, param in a.params.items()):
            return False
        pending += zip(a.args, b.args, strict=True)
    return True


def _is_same_param(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b)
    return a == b or (isinstance(a, Counting) and isinstance(b, Counting))
