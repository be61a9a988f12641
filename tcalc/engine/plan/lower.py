"""Lowering: from the typed graph to one of primitive ops alone, with constant folding.

Variables and weak (bare) dtypes go, composites expand, and common subexpressions merge. Merging waits until here
because, before gradients are taken, two equal values may be two variables.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType, Shape, convert
from tcalc.engine.kernels.library import HOST, apply
from tcalc.errors import TcalcError
from tcalc.graph.broadcasting import broadcast_shape
from tcalc.graph.kinds import Product, Reduction, View
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.leaves import CONSTANT, STORED, constant, exact_constant, is_past_float64
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.shape.views import BROADCAST, broadcast_to
from tcalc.storage import Store


class Inlined(Store):
    """A store that stands for a lowered graph, which takes its place in every program."""

    root: Node


def lower(outputs: Sequence[Node], known: Mapping[Node, Store], *, on_cpu: bool = False) -> list[Node]:
    """`known` holds the values of nodes that were computed before."""
    with np.errstate(all="ignore"):
        return _Lowering(known, on_cpu).lower(outputs)


def call_key(node: Node) -> tuple[Any, ...]:
    """What the nodes for the several results of one library call have in common."""
    return node.op, node.args, *(value for name, value in node.params.items() if name != "result")


class _Lowering:
    def __init__(self, known: Mapping[Node, Store], on_cpu: bool) -> None:
        self.on_cpu = on_cpu
        self.known = known
        self.lowered: dict[Node, Node] = {}
        self.unique: dict[Any, Node] = {}

    def lower(self, roots: Sequence[Node]) -> list[Node]:
        """Calls itself for each expansion, so only as deep as composites are made of other composites."""
        lowered, known = self.lowered, self.known
        for node in ancestry(roots, lambda node: node not in lowered and node not in known):
            if node in lowered:
                continue
            store = known.get(node) or (node.params["store"] if node.op is STORED and node.size else None)
            if isinstance(store, Inlined):
                lowered[node] = self.lower([store.root])[0]
            elif store:
                lowered[node] = self._merged(STORED, (), node.shape, node.dtype.concrete, {"store": store})
            else:
                with originating(node.origin):
                    lowered[node] = self._primitive(node, tuple(lowered[arg] for arg in node.args))
        return [lowered[root] for root in roots]

    def _primitive(self, node: Node, args: tuple[Node, ...]) -> Node:
        op, shape, dtype, params = node.op, node.shape, node.dtype.concrete, node.params
        if op is CONSTANT:
            return self._constant(params["value"])
        if node.exact is not None and any(map(is_past_float64, (node, *node.args))):
            return self._constant(exact_constant(node.exact, node.dtype).params["value"])
        if 0 in shape:
            return self._constant(np.empty(shape, dtype.storage))
        if isinstance(op, Reduction | Product) and 0 in args[0].shape:
            return self._fitted(self._constant(convert(np.zeros(()), dtype)), shape, dtype)
        if isinstance(op, Elementwise):
            # Work on each distinct element once, and repeat the result.
            args = tuple(arg.args[0] if arg.op is BROADCAST else arg for arg in args)
            shape = broadcast_shape(args)
        expansion = op.on_cpu(*args, **params) if self.on_cpu and op.on_cpu else None
        if expansion := expansion or (op.expand and op.expand(*args, **params)):
            result = self.lower([expansion])[0]
        elif isinstance(op, View) and args[0].op is BROADCAST and not args[0].args[0].shape:
            result = args[0].args[0]
        elif args and not shape and all(arg.op is CONSTANT for arg in args):
            try:
                result = self._constant(apply(HOST, op, [arg.params["value"] for arg in args], params, dtype))
            except TcalcError as error:
                error.locate(node.span)
                raise
        else:
            result = self._merged(op, args, shape, dtype, params)
        return self._fitted(result, node.shape, dtype)

    def _fitted(self, node: Node, shape: Shape, dtype: DType) -> Node:
        if node.shape == shape and node.dtype is dtype:
            return node
        if node.dtype is not dtype:
            return self.lower([broadcast_to(CONVERT.node([node], node.shape, dtype), shape)])[0]
        source = node.args[0] if node.op is BROADCAST else node
        return self._merged(BROADCAST, (source,), shape, node.dtype, {"shape": shape})

    def _constant(self, value: Array) -> Node:
        # By bytes, since 0.0 == -0.0 and 1 == True.
        key = (value.dtype, value.shape, value.tobytes())
        return self.unique.get(key) or self._entered(key, constant(value))

    def _merged(self, op: Any, args: tuple[Node, ...], shape: Shape, dtype: DType, params: Mapping[str, Any]) -> Node:
        key = (op, args, dtype, *params.values())
        return self.unique.get(key) or self._entered(key, Node(op, args, shape, dtype, params))

    def _entered(self, key: Any, node: Node) -> Node:
        self.unique[key] = self.lowered[node] = node
        return node
