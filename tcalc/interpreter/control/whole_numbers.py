"""Bare whole numbers in a traced pass. The interpreter knows them exactly, and a trace has only float64 placeholders.

The two agree while every one stays below 2^53, and while no function would have decided something by its value.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tcalc.dtypes import Array
from tcalc.graph.node import Node
from tcalc.ops.leaves import is_past_float64
from tcalc.ops.pointwise.arithmetic import abs_, mod, rint
from tcalc.ops.pointwise.elementwise import CAST
from tcalc.ops.pointwise.logic import equal
from tcalc.ops.reduce.reductions import all_, any_
from tcalc.ops.shape.moving import SLIDE


class WholeNumbers:
    """`made` are the nodes of the pass in order, and `placeholders` those that stand for exact values."""

    def __init__(self, made: Sequence[Node], placeholders: Collection[Node], counter: Node) -> None:
        self._exact = {*placeholders, counter}
        self._constant = {counter}
        """What the interpreter would have folded."""
        self.conditions: list[Node] = []
        """Each must be true for a replayed pass to count."""
        self.is_traceable = not any(map(is_past_float64, made))
        for node in made:
            if not self._constant.isdisjoint(node.args):
                self._follow_counter(node)
            if self._is_open_power(node):
                self.is_traceable = False
            elif node.op is SLIDE and self.is_exact(node.args[0]):
                self._exact.add(node)
            elif not self._exact.isdisjoint(node.args):
                self._follow(node)
            elif node.op is CAST and node.dtype.is_bare_int and node.args[0].dtype.is_integer:
                self.is_traceable = False  # as after a shift, which would have been Python's and not int64's

    def is_exact(self, node: Node) -> bool:
        """Whether the interpreter would know its exact value."""
        return node.exact is not None or node in self._exact

    def _is_open_power(self, node: Node) -> bool:
        """A power of whole numbers is whole or a fraction by the sign of its exponent."""
        if node.op.name != "pow":
            return False
        base, exponent = (arg.args[0] if arg.op is CAST else arg for arg in node.args)
        return base.dtype.bare and base.dtype.counts_as in "bi" and exponent in self._exact

    def _follow(self, node: Node) -> None:
        if node.dtype.bare and node.dtype.counts_as in "bi" and node.op.exact and all(map(self.is_exact, node.args)):
            self._exact.add(node)
            if node.dtype.is_bare_int and (node.op.wraps or node.op is mod):
                self.conditions.append(all_(abs_(node) < 2.0**53))
        elif node.op is CAST and node.dtype.is_integer:
            ends, (x,) = np.iinfo(node.dtype.storage), node.args
            self.conditions.append(all_((x >= float(ends.min)) & (x <= float(ends.max))))

    def _follow_counter(self, node: Node) -> None:
        if all(not arg.shape for arg in node.args):
            self._constant.add(node)
        if node.op.name in ("pow", "pow_slope") and node.args[1] in self._constant:
            # A small constant exponent becomes products and roots, which round in their own way.
            doubled = 2 * node.args[1]
            self.conditions.append(~any_(equal(doubled, rint(doubled)) & (abs_(doubled) <= 10)))


def exactly(array: Array) -> Array:
    """The values of a placeholder as Python's own."""
    return array.astype(bool if array.dtype.kind == "b" else np.int64).astype(object)
