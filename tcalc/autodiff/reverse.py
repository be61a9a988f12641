"""Reverse-mode differentiation, from graph to graph. A gradient is an ordinary node, so it nests to any order.

The cotangent of a node is the output's gradient with respect to it. An op's `adjoint` is its vector-Jacobian product.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tcalc.autodiff.cones import through_tip
from tcalc.dtypes import FLOAT32, INT64, DType, Shape
from tcalc.errors import DTypeError, LimitError
from tcalc.graph.broadcasting import broadcast_shapes, padded
from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node, originating
from tcalc.ops.history import whole_ancestry
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.logic import truth, where
from tcalc.ops.reduce.reductions import SUM, any_, reduce
from tcalc.ops.shape.views import broadcast_to, reshape
from tcalc.ops.variables import variable

_MOST_NODES = 1 << 17
# A long program may go beyond that, as long as its gradient stays in proportion to its source.
_MOST_NODES_PER_SPAN = 64


class _Cotangent(NamedTuple):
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
    output: Node,
    targets: Sequence[Node],
    upstream: Node | None = None,
    selected: Node | None = None,
    memo: dict[Any, Any] | None = None,
) -> list[Node | None]:
    """The gradient of `sum(output * upstream)` for each target, or None where `output` does not depend on it.

    With `selected`, only those elements of `output` count, as if by `where`. Calls in a row that have the same
    output, upstream and `memo` share one backward pass.
    """
    passes = {} if memo is None else memo
    if (key := (output, upstream, selected)) not in passes:
        passes.clear()
        passes[key] = _BackwardPass(output, _Cotangent(_seed(output, upstream), selected))
    return passes[key].gradients(targets)


class _BackwardPass:
    """A node's cotangent is the same for every target, so each is worked out once, when a target first needs it."""

    def __init__(self, output: Node, seed: _Cotangent) -> None:
        self._output = output
        self._cotangents: dict[Node, _Cotangent | None] = {output: seed}
        """Of the nodes that the output varies with, as far as they are known."""
        self._oldest = math.inf
        self._uses: dict[Node, list[tuple[Node, int]]] = {}
        """For a node, those that pass a gradient to it, last first, each with its position among the operands."""
        self._place: dict[Node, int] = {}

    def gradients(self, targets: Sequence[Node]) -> list[Node | None]:
        if (oldest := min(target.serial for target in targets)) < self._oldest:
            # Twice as far back each time, so that ever older targets take linear time in all.
            self._look_back(min(oldest, 2 * self._oldest - self._output.serial))
        cotangents, needed, pending = self._cotangents, set(), list(targets)
        while pending:
            if (node := pending.pop()) not in needed and node not in cotangents and node in self._uses:
                needed.add(node)
                pending += [user for user, _ in self._uses[node]]
        for node in sorted(needed, key=self._place.__getitem__, reverse=True):
            if uses := [use for use in self._uses[node] if use[0] in cotangents]:
                cotangents[node] = self._gathered(node, uses)
        return [_result(target, cotangents[target]) if target in cotangents else None for target in targets]

    def _look_back(self, oldest: float) -> None:
        def passes(node: Node) -> bool:
            return node.serial > oldest and node.op.adjoint is not None

        order = whole_ancestry([self._output], passes)
        _refuse_runaway(order)
        self._oldest, self._uses, self._place = oldest, {}, {node: at for at, node in enumerate(order)}
        for node in reversed(order):
            for position, operand in enumerate(node.args if passes(node) and node.dtype.kind != "b" else ()):
                self._uses.setdefault(operand, []).append((node, position))

    def _gathered(self, operand: Node, uses: list[tuple[Node, int]]) -> _Cotangent | None:
        total = None
        for node, position in uses:
            if ct := self._cotangents[node]:
                if node.dtype.is_integer and not _counts_as_real(node):
                    hint = "compute in floats instead, with float64(x)"
                    raise DTypeError(f"there is no gradient through {node.dtype} arithmetic", at=node.span, hint=hint)
                total = _accumulate(total, ct, node, position, operand)
        return total


def tangent(output: Node, target: Node, direction: Node | None, selected: Node | None = None) -> Node:
    """The Jacobian-vector product: how `output` moves as the `selected` elements of the target move in a direction.

    A gradient is linear in its upstream gradient, so differentiating by that turns the backward pass around.
    """
    zeros = broadcast_to(cast(0, output.dtype.floating.accumulator), output.shape)
    upstream = variable(zeros + 1, "upstream", parameter=True)
    (backward,) = gradients(output, [target], upstream)
    return (backward and gradients(backward, [upstream], direction, selected)[0]) or zeros


def _counts_as_real(node: Node) -> bool:
    """NumPy holds a whole number in int64, though to the calculator `x = 3` is a real one with a gradient."""
    return node.dtype is INT64 and not node.provenance and not is_written_cast(node)


def _refuse_runaway(order: list[Node]) -> None:
    """Each order can double a derivative's size, so that the twentieth would take all memory, slowly."""
    spans = [node.origin.span for node in order if node.origin and node.origin.backward]
    if len(spans) > _MOST_NODES and len(spans) > _MOST_NODES_PER_SPAN * len(set(spans)):
        raise LimitError(f"this order of derivative is too high: the one before has more than {_MOST_NODES:,} steps")


def _seed(output: Node, upstream: Node | None) -> Node:
    return _in_dtype(conj(as_node(1.0) if upstream is None else upstream), _cotangent_dtype(output))


def _accumulate(
    so_far: _Cotangent | None, ct: _Cotangent, node: Node, position: int, operand: Node
) -> _Cotangent | None:
    """The operand's cotangent, with the share that it gets through this node."""
    with originating(node.origin._replace(backward=True) if node.origin else None):
        share = _pull_back(ct, node, position, operand)
        return _add(so_far, share) if so_far and share else so_far or share


def _pull_back(ct: _Cotangent, node: Node, position: int, operand: Node) -> _Cotangent | None:
    op = node.op
    g = ct.value if op.local else broadcast_to(ct.total(), node.shape)
    result = op.adjoint(g, node, position, gradients) if op.takes_walker else op.adjoint(g, node, position)
    if result is None:
        return None
    if op.half_square_slope:
        result = through_tip(result, g, node, position)
    value, mask = (as_node(result.value), result.mask) if isinstance(result, Selected) else (result, None)
    if op.local:
        zeroed = ct.zeroed and value is ct.value and mask is None
        mask = ct.mask if mask is None else mask if ct.mask is None else ct.mask & mask
        return _fit(_Cotangent(value, mask, zeroed), operand, broadcast_shapes([node.shape, operand.shape]))
    if op.drops or (op.routes and ct.mask is not None):
        ones = broadcast_to(cast(1 if ct.mask is None else ct.mask, FLOAT32), node.shape)
        return _fit(_Cotangent(value, truth(op.adjoint(ones, node, position)), zeroed=True), operand, value.shape)
    return _fit(_Cotangent(value, mask), operand, value.shape)


def _fit(ct: _Cotangent, operand: Node, shape: Shape) -> _Cotangent:
    """Undoes broadcasting from the operand to `shape`, and any cast. This is the only place where that happens."""
    dtype = _cotangent_dtype(operand)
    shape = broadcast_shapes([shape, operand.shape])
    if shape == operand.shape:
        return ct._replace(value=_in_dtype(ct.value, dtype))
    axes = tuple(axis for axis, extent in enumerate(padded(operand.shape, len(shape))) if extent != shape[axis])
    terms = ct.total() if dtype.kind == "c" else real(ct.total())
    total = reduce(SUM, broadcast_to(terms, shape), axes, dtype if terms.dtype.kind == dtype.kind else None)
    mask = None if ct.mask is None else reshape(any_(broadcast_to(ct.mask, shape), axes, True), operand.shape)
    return _Cotangent(_in_dtype(reshape(total, operand.shape), dtype), mask, zeroed=True)


def _cotangent_dtype(node: Node) -> DType:
    """Gradients stay wide until they reach their target: float32 for a half type, float64 for a bare value."""
    source = node.args[0] if node.op is CAST and node.args[0].dtype.bare else node
    return source.dtype.floating.wide


def _in_dtype(value: Node, dtype: DType) -> Node:
    return cast(value if dtype.kind == "c" else real(value), dtype)


def _add(a: _Cotangent, b: _Cotangent) -> _Cotangent:
    if a.mask is b.mask:
        return _Cotangent(a.value + b.value, a.mask, a.zeroed and b.zeroed)
    return _Cotangent(a.total() + b.total(), None if a.mask is None or b.mask is None else a.mask | b.mask, zeroed=True)


def _result(target: Node, ct: _Cotangent | None) -> Node:
    value = as_node(0.0) if ct is None else conj(ct.total())
    return broadcast_to(cast(value, target.dtype.floating), target.shape)
