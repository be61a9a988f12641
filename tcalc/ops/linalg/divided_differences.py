"""(w[i] - w[j])/(s[i] - s[j]), for eigenvalues or singular values s and a function's gradient w in them.

Second derivatives need these quotients also where values repeat. A function that is smooth there is symmetric in the
repeats, so a step whose sum over them is 0 moves their w by the quotient's limit times the step, and does nothing else.
Where a trial step shows otherwise, as in sum(eigvalsh(a) * eigvalsh(2*a)), the limit is unknown and NaN.
"""

from __future__ import annotations

import math
import sys
from functools import reduce

from tcalc.graph.kinds import Walker
from tcalc.graph.node import Node, Op, ancestry
from tcalc.ops.linalg.products import as_column, as_row
from tcalc.ops.pointwise.arithmetic import abs_, maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.pointwise.trigonometric import sin
from tcalc.ops.rebuild import is_same_formula
from tcalc.ops.reduce.reductions import any_, max_, sum_
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import reshape
from tcalc.ops.variables import detach

# Closer than this, a divided difference has lost more digits than its limit is off by.
_CLOSE = sys.float_info.epsilon**0.5
ROUNDING = 256 * sys.float_info.epsilon
"""How far rounding may part equal values, relative to the largest."""
# Values that are merely close leave a symmetric function this far from symmetric.
_ASYMMETRY = 100 * _CLOSE


class DividedDifferences:
    """`spectrum` is the op that gives such values. `singular` values also count with their signs reversed."""

    def __init__(self, w: Node, s: Node, spectrum: Op, gradients: Walker, *, singular: bool) -> None:
        self._w, self._s, self._gradients = w, s, gradients
        rounding = ROUNDING * max_(abs_(s), (-1,), keepdims=True)
        self._repeated = abs_(as_column(s) - as_row(s)) <= as_column(rounding + _CLOSE * abs_(s))
        self._zero = (s <= rounding) & singular
        found = [node for node in ancestry([w], lambda node: node.op is not spectrum) if node.op is spectrum]
        # Each call of eigvalsh is a node of its own, so s may be among them several times.
        self._copies = [node for node in found if is_same_formula(node, s)]
        self._others = [node for node in found if node not in self._copies]

        index = counting(s.shape[-1])
        step = self._balanced(cast(~any_(self._repeated & (as_row(index) < as_column(index)), (-1,)), s.dtype))
        self._limit = where(abs_(step) > 0, self._response(step)[0] / step, 0)
        self._slack = _CLOSE * (abs_(w) + abs_(self._limit * s)) + abs_(self._limit) * rounding
        self._unknown = self._is_asymmetric()

    def between_values(self) -> Node:
        """A matrix with the quotient for each pair."""
        rise, run = (as_column(x) - as_row(x) for x in (self._w, self._s))
        return self._quotient(rise, run, self._repeated)

    def across_zero(self) -> Node:
        """The same, with the signs of w[j] and s[j] reversed."""
        rise, run = (as_column(x) + as_row(x) for x in (self._w, self._s))
        return self._quotient(rise, run, as_column(self._zero) & as_row(self._zero))

    def from_zero(self) -> Node:
        """w/s, as a row."""
        column = self._quotient(as_column(self._w), as_column(self._s), as_column(self._zero))
        return as_row(reshape(column, self._s.shape))

    def _quotient(self, rise: Node, run: Node, close: Node) -> Node:
        limit, slack, unknown = map(as_column, (self._limit, self._slack, self._unknown))
        return where(close & unknown, math.nan, where(close & (abs_(rise - limit * run) <= slack), limit, rise / run))

    def _balanced(self, step: Node) -> Node:
        """With a sum of 0 over each value's repeats. Those of a singular value of 0 have both signs already."""
        shares = cast(self._repeated, step.dtype)
        return detach(where(self._zero, 1 + step, step - sum_(shares * as_row(step), (-1,)) / sum_(shares, (-1,))))

    def _response(self, step: Node) -> list[Node]:
        """The gradient of sum(w * step) in s, and then those in other values."""
        targets, count = [*self._copies, *self._others], len(self._copies)
        slopes = self._gradients(self._w, targets, step) if targets else []
        return [sum(filter(None, slopes[:count]), 0 * step), *filter(None, slopes[count:])]

    def _is_asymmetric(self) -> Node:
        """For each matrix, whether a second step, with no pattern that could cancel, belies the limit."""
        uneven = reshape(1.5 + sin(counting(self._s.size) ** 2), self._s.shape)
        trial = self._balanced(uneven)
        own, *others = self._response(trial)
        error, scale = self._largest([own - self._limit * trial, *others]), self._largest(self._response(uneven))
        return error > _ASYMMETRY * scale

    def _largest(self, parts: list[Node]) -> Node:
        """For each matrix; of a part that belongs to another stack, the largest of all."""
        stack = self._s.shape[:-1]
        sizes = [max_(abs_(x), (-1,), True) if x.shape[:-1] == stack else max_(abs_(x)) for x in parts if x.size]
        return reduce(maximum, sizes)
