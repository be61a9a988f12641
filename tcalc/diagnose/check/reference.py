"""The reference: the program again in float64, with integers that do not wrap where the kernel's are wider."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tcalc.dtypes import INT64, DType
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.ops.pointwise.elementwise import CAST, Elementwise, cast
from tcalc.ops.rebuild import double
from tcalc.ops.representation.narrow_floats import NARROW


class ExactRun:
    def __init__(self, got: DType, *, saturates: bool = False) -> None:
        """With `saturates`, an 8-bit float that overflows takes its largest value, as in PyTorch."""
        self._width, self._saturates = got.itemsize, saturates
        self._values: dict[Node, Node] = {}
        self._inputs: set[Node] = set()

    def of(self, root: Node) -> Node:
        values = self._values
        for node in ancestry([root], lambda node: node not in values):
            if node not in values:
                if _only_moves(node) and all(arg in self._inputs or not arg.dtype.is_inexact for arg in node.args):
                    self._inputs.add(node)
                with originating(node.origin):
                    values[node] = self.again(node, [values[arg] for arg in node.args])
        return values[root]

    def rounds_an_input(self, node: Node) -> bool:
        """Every kernel gets the very same bits from such a cast, so the reference has them too."""
        return node.op is CAST and is_written_cast(node) and node.args[0] in self._inputs

    def again(self, node: Node, args: Sequence[Node]) -> Node:
        """The node's op on other operands."""
        op, dtype = node.op, double(node.dtype)
        if not args:
            return cast(node, dtype)
        is_widened = [
            new.dtype.is_integer and new.dtype is not old.dtype for new, old in zip(args, node.args, strict=True)
        ]
        if op is CAST:
            if is_widened[0] and self._is_narrow(dtype) and not is_written_cast(node):
                return args[0]
            return cast(cast(args[0], node.dtype) if self.rounds_an_input(node) else args[0], dtype)
        # Operations on bits depend on the width, and floats do not have them.
        is_on_bits = isinstance(op, Elementwise) and "f" not in op.accepts
        if not is_on_bits and (any(is_widened) or (op.wraps and self._is_narrow(dtype))):
            keeps = [at in op.indices or not self._is_narrow(arg.dtype) for at, arg in enumerate(args)]
            args = [arg if kept else cast(arg, INT64) for arg, kept in zip(args, keeps, strict=True)]
            is_data = any(at not in op.indices and arg.dtype is INT64 for at, arg in enumerate(args))
            dtype = INT64 if self._is_narrow(dtype) and is_data else dtype
        elif any(is_widened):
            args = [cast(new, double(old.dtype)) for new, old in zip(args, node.args, strict=True)]
        if op is NARROW and self._saturates:
            return op.node(args, node.shape, dtype, **{**node.params, "saturate": True})
        if tuple(args) == node.args and dtype is node.dtype:
            return node
        return Node(op, tuple(args), node.shape, dtype, {name: _doubled(param) for name, param in node.params.items()})

    def _is_narrow(self, dtype: DType) -> bool:
        return dtype.is_integer and dtype.itemsize < self._width


def _only_moves(node: Node) -> bool:
    if node.op is CAST:
        return is_written_cast(node) or node.dtype.epsilon <= node.args[0].dtype.epsilon
    return not node.args or node.op.same_as is not None or (node.op.routes and not node.op.adds)


def _doubled(param: Any) -> Any:
    return double(param) if isinstance(param, DType) else param
