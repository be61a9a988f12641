"""softmax and its logarithms. Every reduction keeps its axes, so that a row is read only once."""

from __future__ import annotations

import math
from typing import NamedTuple

from tcalc.dtypes import FLOAT64, INT64
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.kinds import Composite
from tcalc.graph.node import Node
from tcalc.ops.nn.activations import family
from tcalc.ops.pointwise.elementwise import careful, cast, evaluated_as, in_kernels, in_wide, require_kind
from tcalc.ops.pointwise.exponential import exp, log, log1p
from tcalc.ops.pointwise.formulas import gap
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.long_integers import has_long_integers, integer_difference
from tcalc.ops.reduce.blocks import gains_by_blocks, summaries
from tcalc.ops.reduce.reductions import MAX, SUM, count_along, kept_shape, over_axes, reduce
from tcalc.ops.variables import detach

Along = tuple[int, ...]


class _Shifted(NamedTuple):
    """Exponentials relative to the greatest element. Equal infinities count as a tie."""

    peak: Node
    gaps: Node
    terms: Node
    total: Node

    @classmethod
    def of(cls, x: Node, axis: Along) -> _Shifted:
        peak = reduce(MAX, x, axis)
        gaps = gap(x, peak)
        terms = exp(gaps)
        return cls(peak, gaps, terms, reduce(SUM, terms, axis))

    def excess(self, axis: Along, of_terms: Node | None = None) -> Node:
        """total - 1, without adding the peak's own 1, which would round away what the others contribute.

        Where each term stands for a block, `of_terms` is the excess within that.
        """
        is_below = self.gaps < 0
        parts = (self.terms, 0) if of_terms is None else (self.terms * (1 + of_terms), of_terms)
        ties = reduce(SUM, ~is_below, axis, INT64) - 1
        return reduce(SUM, where(is_below, *parts), axis) + cast(ties, self.terms.dtype)

    def log_total(self, axis: Along) -> Node:
        return careful(log1p(self.excess(axis)), log(self.total))

    def unless_masked(self, value: Node) -> Node:
        """A row of nothing but -inf has no probabilities."""
        return where(equal(self.peak, -math.inf), math.nan, value)


def _expand_softmax(x: Node, axis: Along) -> Node:
    shifted = _Shifted.of(x, axis)
    return shifted.terms / shifted.unless_masked(shifted.total)


def _expand_shares(x: Node, axis: Along) -> Node:
    shifted = _Shifted.of(x, axis)
    return shifted.terms / shifted.total


def _expand_log_softmax(x: Node, axis: Along) -> Node:
    shifted = _Shifted.of(x, axis)
    return shifted.gaps - shifted.unless_masked(shifted.log_total(axis))


def _expand_logsumexp(x: Node, axis: Along, keepdims: bool) -> Node:
    if count_along(x, axis) == 0:
        return cast(-math.inf, x.dtype)
    if not gains_by_blocks(x, axis):
        shifted = _Shifted.of(x, axis)
        return shifted.peak + shifted.log_total(axis)

    def summarise(block: Node, along: Along) -> tuple[Node, ...]:
        shifted = _Shifted.of(block, along)
        return shifted.peak, shifted.excess(along)

    peaks, excesses = (cast(part, FLOAT64) for part in summaries(summarise, x))
    merged = _Shifted.of(peaks, axis)
    return merged.peak + log1p(merged.excess(axis, excesses))


def _softmax_adjoint(g: Node, y: Node, position: int) -> Node:
    """A constant added to g changes nothing. Taking away its value at the peak leaves nothing to cancel there."""
    x, axis = y.args[0], y.params["axis"]

    def formula(g: Node) -> Node:
        return y * (g - reduce(SUM, g * y, axis))

    at_peak = reduce(MAX, where(equal(x, reduce(MAX, x, axis)), g, -math.inf), axis)
    return careful(formula(g - detach(at_peak)), formula(g))


def _log_softmax_adjoint(g: Node, node: Node, position: int) -> Node:
    """The gradient sums to 0, so the others give that of a probability near 1, for which the formula cancels."""
    x, axis = node.args[0], node.params["axis"]
    y = _along(SOFTMAX, x, axis)
    plain = g - y * reduce(SUM, g, axis)
    dominant = y > 0.75
    return careful(where(dominant, 0 - reduce(SUM, where(dominant, 0, plain), axis), plain), plain)


def _logsumexp_adjoint(g: Node, node: Node, position: int) -> Node:
    x, axis = node.args[0], node.params["axis"]
    return g * in_kernels(careful(_along(_SHARES, x, axis), _along(SOFTMAX, x, axis)), exp(x - node))


def _textbook_softmax(x: Node, axis: Along) -> Node:
    terms = exp(x - reduce(MAX, x, axis))
    return terms * (1 / reduce(SUM, terms, axis))


def _textbook_logsumexp(x: Node, axis: Along, keepdims: bool = True) -> Node:
    peak = reduce(MAX, x, axis)
    return peak + log(reduce(SUM, exp(x - peak), axis))


SOFTMAX = Composite(
    "softmax", expand=_expand_softmax, adjoint=_softmax_adjoint, over="axis", textbook=_textbook_softmax
)
LOG_SOFTMAX = Composite(
    "log_softmax",
    expand=_expand_log_softmax,
    adjoint=_log_softmax_adjoint,
    over="axis",
    textbook=lambda x, axis: x - _textbook_logsumexp(x, axis),
)
LOGSUMEXP = Composite(
    "logsumexp",
    expand=_expand_logsumexp,
    adjoint=_logsumexp_adjoint,
    local=True,
    over="axis",
    textbook=_textbook_logsumexp,
)
# softmax, but a row of nothing but -inf is a tie, as it is for max.
_SHARES = Composite("logsumexp_slope", expand=_expand_shares, adjoint=_softmax_adjoint, over="axis")


def _along(op: Composite, x: Node, axis: Axes) -> Node:
    require_kind(op.name, x.dtype.floating, "f", [x])
    axes = tuple(sorted(checked_axes(axis, x.ndim)))
    plain = in_wide(lambda v: op.node([v], v.shape, v.dtype, axis=axes), x)
    if x.size and has_long_integers(x):
        return evaluated_as(plain, _along(op, integer_difference(x, reduce(MAX, x, axes)), axes))
    return plain


@family.function("exp(x), scaled to sum to 1 along the axis.", example="softmax([1000, 1001, -inf])")
def softmax(x: Node, axis: Axes = -1) -> Node:  # type: ignore[assignment]
    return _along(SOFTMAX, x, _default(axis, x))


@family.function("log(softmax(x)), accurate in both tails.", example="log_softmax([0, 50, -1000])")
def log_softmax(x: Node, axis: Axes = -1) -> Node:  # type: ignore[assignment]
    return _along(LOG_SOFTMAX, x, _default(axis, x))


def _default(axis: Axes | int, x: Node) -> Axes:
    """The last axis, which for a scalar is none."""
    return (axis,)[: x.ndim] if isinstance(axis, int) else axis


@family.function("log(sum(exp(x))), without overflow.", example="logsumexp([[1000, 1000], [0, -inf]], axis=1)")
def logsumexp(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    def fold(x: Node, axes: Along) -> Node:
        return in_wide(lambda v: LOGSUMEXP.node([v], kept_shape(v.shape, axes), v.dtype, axis=axes, keepdims=True), x)

    require_kind("logsumexp", x.dtype.floating, "f", [x])
    return over_axes(fold, x, axis, keepdims)
