"""The normalised sinc function, with derivatives that hold at 0."""

from __future__ import annotations

import math

from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import abs_, mod, rint
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.pointwise.formulas import in_double, polynomial
from tcalc.ops.pointwise.logic import isinf, where
from tcalc.ops.pointwise.trigonometric import cos, sin
from tcalc.ops.special.error_function import family

_TERMS = 32


def _by_recurrence(x: Node, sine: Node, cosine: Node, order: int) -> Node:
    """From differentiating pi*x*f = sin(pi*x) again and again. It cancels near 0."""
    result = sine / math.pi / x
    for n in range(1, order + 1):
        result = (math.pi ** (n - 1) * (1, 1, -1, -1)[n % 4] * (sine, cosine)[n % 2] - n * result) / x
    return result


@in_double
def _expand(x: Node, order: int = 0) -> Node:
    """The distance to the nearest whole number is exact, where pi*x would not be."""
    angle, parity = math.pi * (x - rint(x)), 1 - 2 * mod(rint(x), 2)
    far = _by_recurrence(x, parity * sin(angle), parity * cos(angle), order)
    first = order % 2
    series = [
        (-1) ** ((k + order) // 2) / (k + order + 1) * math.pi ** (k + order) / math.factorial(k)
        for k in range(first, _TERMS, 2)
    ]
    near = polynomial(x * x, series) * (x if first else 1)
    return where(abs_(x) < (1 if order else 0.5), near, where(isinf(x), 0, far))


_DERIVATIVE: Elementwise = Elementwise(
    "sinc_slope",
    expand=_expand,
    textbook=lambda x, order: _by_recurrence(x, sin(math.pi * x), cos(math.pi * x), order),
    slope=lambda x, out, order: _DERIVATIVE(x, order=order + 1),
)
sinc = family.elementwise(
    "sinc",
    "sin(pi*x)/(pi*x), and 1 at 0.",
    example="sinc([0, 0.5, 1])",
    accepts="f",
    expand=_expand,
    slope=lambda x, out: _DERIVATIVE(x, order=1),
)
