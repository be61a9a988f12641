"""Functions of several steps as kernels compute them. tcalc's own formulas are more careful, and round less."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.exponential import exp, log
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.reductions import MAX, SUM, count_along, reduce

Axes = tuple[int, ...]


def _mean(x: Node, axes: Axes) -> Node:
    return reduce(SUM, x, axes) / count_along(x, axes)


def _variance(x: Node, axes: Axes, ddof: float) -> Node:
    size = abs_(x - _mean(x, axes))
    return reduce(SUM, size * size, axes) / max(count_along(x, axes) - ddof, 0)


def _norm(x: Node, axes: Axes, ord: float) -> Node:
    total = reduce(SUM, abs_(x) ** ord, axes)
    return sqrt(total) if ord == 2 else total ** (1 / ord)


def _softmax(x: Node, axis: Axes) -> Node:
    terms = exp(x - reduce(MAX, x, axis))
    return terms * (1 / reduce(SUM, terms, axis))


def _logsumexp(x: Node, axis: Axes, keepdims: bool = True) -> Node:
    peak = reduce(MAX, x, axis)
    return peak + log(reduce(SUM, exp(x - peak), axis))


_FORMULAS: dict[str, Callable[..., Node]] = {
    "mean": _mean,
    "deviation": lambda x, axes: x - _mean(x, axes),
    "var": _variance,
    "std": lambda x, axes, ddof: sqrt(_variance(x, axes, ddof)),
    "norm": _norm,
    "softmax": _softmax,
    "logsumexp": _logsumexp,
    "log_softmax": lambda x, axis: x - _logsumexp(x, axis),
    "rsqrt": lambda x: 1 / sqrt(x),
}


def textbook_of(op: Any) -> Callable[..., Node] | None:
    """Takes the operands and the params of a node."""
    return getattr(op, "textbook", None) or _FORMULAS.get(op.name)
