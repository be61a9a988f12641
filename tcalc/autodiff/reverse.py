"""Reverse-mode differentiation, from graph to graph. A gradient is an ordinary node, so it nests to any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tcalc.dtypes import FLOAT32, DType, Shape
from tcalc.errors import DTypeError, LimitError
from tcalc.graph.broadcasting import broadcast_shapes, padded
from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.logic import truth, where
from tcalc.ops.reduce.reductions import SUM, any_, reduce
from tcalc.ops.shape.views import broadcast_to, reshape
from tcalc.ops.variables import variable

_MOST_STEPS = 1 << 17
# A long program may go beyond that, as long as its gradient stays in proportion to its source.
_MOST_STEPS_FOR_A_PLACE = 64


class _Flow(NamedTuple):
    """The gradient for a node, in any shape that broadcasts to the node's.

    Where `mask` is false the node was not selected, and the gradient is 0 whatever `value` holds, unless that is
    `zeroed` already. Keeping the mask apart is what stops an infinite slope there from making a NaN.
    """

    value: Node
    mask: Node | None = None
    zeroed: bool = False

    def total(self) -> Node:
        return self.value if self.mask is None or self.zeroed else where(self.mask, self.value, 0)


def gradients(
    output: Node, targets: Sequence[Node], upstream: Node | None = None, selected: Node | None = None
) -> list[Node | None]:
    """The gradient of `sum(output * upstream)` for each target, or None where `output` does not depend on it.

    With `selected`, only those elements of `output` count, as if by `where`.
    """
    oldest = min(target.serial for target in targets)
    order = ancestry([output], lambda node: node.serial > oldest and node.op.adjoint is not None)
    _refuse_runaway(order)
    sources = _dependents(order, targets)
    seed = conj(as_node(1.0) if upstream is None else upstream)
    flows = {output: _Flow(_in_dtype(seed, _flow_dtype(output)), selected)}
    for node in reversed(order):
        if node not in flows or not sources.get(node):
            continue
        if node.dtype.is_integer:
            hint = "compute in floats instead, with float64(x)"
            raise DTypeError(f"there is no gradient through {node.dtype} arithmetic", at=node.span, hint=hint)
        with originating(node.origin._replace(backward=True) if node.origin else None):
            for position in sources[node]:
                if flow := _flow_to_operand(flows[node], node, position):
                    operand = node.args[position]
                    flows[operand] = _add(flows[operand], flow) if operand in flows else flow
    return [
        _result(target, flows.get(target)) if output in sources and target in sources else None for target in targets
    ]


def tangent(output: Node, target: Node, direction: Node | None, selected: Node | None = None) -> Node:
    """How `output` moves as the `selected` elements of the target move in a direction.

    A gradient is linear in its upstream gradient, so differentiating by that turns the backward pass around.
    """
    zeros = broadcast_to(cast(0, output.dtype.floating.accumulator), output.shape)
    upstream = variable(zeros + 1, "upstream", parameter=True)
    (backward,) = gradients(output, [target], upstream)
    return (backward and gradients(backward, [upstream], direction, selected)[0]) or zeros


def _refuse_runaway(order: list[Node]) -> None:
    """Each order can double a derivative's size, so that the twentieth would take all memory, slowly."""
    places = [node.origin.span for node in order if node.origin and node.origin.backward]
    if len(places) > _MOST_STEPS and len(places) > _MOST_STEPS_FOR_A_PLACE * len(set(places)):
        raise LimitError(f"this order of derivative is too high: the one before has more than {_MOST_STEPS:,} steps")


def _dependents(order: list[Node], targets: Sequence[Node]) -> dict[Node, list[int]]:
    """The nodes that vary with a target, each with the positions of its operands that do."""
    wanted = set(targets)
    sources: dict[Node, list[int]] = {}
    for node in order:
        passes = node.op.adjoint is not None and node.dtype.kind != "b"
        positions = [position for position, arg in enumerate(node.args) if arg in sources] if passes else []
        if positions or node in wanted:
            sources[node] = positions
    return sources


def _flow_to_operand(flow: _Flow, node: Node, position: int) -> _Flow | None:
    op, operand = node.op, node.args[position]
    g = flow.value if op.local else broadcast_to(flow.total(), node.shape)
    result = op.adjoint(g, node, position, gradients) if op.takes_walker else op.adjoint(g, node, position)
    if result is None:
        return None
    value, mask = (as_node(result.value), result.mask) if isinstance(result, Selected) else (result, None)
    if op.local:
        zeroed = flow.zeroed and value is flow.value and mask is None
        mask = flow.mask if mask is None else mask if flow.mask is None else flow.mask & mask
        return _fit(_Flow(value, mask, zeroed), operand, broadcast_shapes([node.shape, operand.shape]))
    if op.drops or (op.routes and flow.mask is not None):
        ones = broadcast_to(cast(1 if flow.mask is None else flow.mask, FLOAT32), node.shape)
        return _fit(_Flow(value, truth(op.adjoint(ones, node, position)), zeroed=True), operand, value.shape)
    return _fit(_Flow(value, mask), operand, value.shape)


def _fit(flow: _Flow, operand: Node, shape: Shape) -> _Flow:
    """Undoes broadcasting from the operand to `shape`, and any cast. This is the only place where that happens."""
    dtype = _flow_dtype(operand)
    shape = broadcast_shapes([shape, operand.shape])
    if shape == operand.shape:
        return flow._replace(value=_in_dtype(flow.value, dtype))
    axes = tuple(axis for axis, extent in enumerate(padded(operand.shape, len(shape))) if extent != shape[axis])
    terms = flow.total() if dtype.kind == "c" else real(flow.total())
    total = reduce(SUM, broadcast_to(terms, shape), axes, dtype if terms.dtype.kind == dtype.kind else None)
    mask = None if flow.mask is None else reshape(any_(broadcast_to(flow.mask, shape), axes, True), operand.shape)
    return _Flow(_in_dtype(reshape(total, operand.shape), dtype), mask, zeroed=True)


def _flow_dtype(node: Node) -> DType:
    """Gradients stay wide until they reach their target: float32 for a half type, float64 for a bare value."""
    source = node.args[0] if node.op is CAST and node.args[0].dtype.bare else node
    return source.dtype.floating.wide


def _in_dtype(value: Node, dtype: DType) -> Node:
    return cast(value if dtype.kind == "c" else real(value), dtype)


def _add(a: _Flow, b: _Flow) -> _Flow:
    if a.mask is b.mask:
        return _Flow(a.value + b.value, a.mask, a.zeroed and b.zeroed)
    return _Flow(a.total() + b.total(), None if a.mask is None or b.mask is None else a.mask | b.mask, zeroed=True)


def _result(target: Node, flow: _Flow | None) -> Node:
    value = as_node(0.0) if flow is None else conj(flow.total())
    return broadcast_to(cast(value, target.dtype.floating), target.shape)
