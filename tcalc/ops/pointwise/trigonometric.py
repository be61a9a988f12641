"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from typing import Any

from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node
from tcalc.ops.pointwise import complex_numbers
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.complex_numbers import imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, ElementwiseFamily, Slope, in_wide
from tcalc.ops.pointwise.exponential import decay
from tcalc.ops.pointwise.formulas import bounded, one_minus, plus_one, times_i
from tcalc.ops.pointwise.logic import not_equal, where
from tcalc.ops.pointwise.power import hypot, scaled_legs, sqrt, square

family = ElementwiseFamily("trigonometric")


def _inverse(name: str, called: str, points: str, slope: Slope, **definition: Any) -> Elementwise:
    long_name, summary = "arc" + name[1:], f"The inverse {called}."
    return family.from_libm(name, summary, f"{name}({points})", slope, ufunc=long_name, aliases=long_name, **definition)


def _expand_tanh_slope(x: Node) -> Node:
    small, total = decay(x + x)
    return 4 * small / (total * total)


def _expand_asin_slope(x: Node) -> Node:
    if x.dtype.kind == "c":
        return 1 / sqrt(one_minus(x)) / sqrt(plus_one(x))
    return 1 / sqrt((1 - x) * (1 + x))


def _expand_atan_slope(x: Node) -> Node:
    if x.dtype.kind == "c":
        return _ATANH_SLOPE(times_i(x))
    return where(abs_(x) < 1e9, 1 / (1 + x * x), 1 / x / x)


def _expand_atan2_slope(y: Node, x: Node) -> Node:
    leg, squares, longer = scaled_legs(x, y)
    return leg / squares / longer


# These slopes are ops of their own because the textbook formula, or its derivative, cancels or overflows. In each
# product, x meets a small factor first.
_TANH_SLOPE: Elementwise = Elementwise(
    "tanh_slope",
    expand=_expand_tanh_slope,
    textbook=lambda x: 1 - tanh(x) ** 2,
    slope=lambda x, out: -2 * tanh(x) * out,
)
_TAN_SLOPE: Elementwise = Elementwise(
    "tan_slope",
    expand=lambda x: _TANH_SLOPE(times_i(x)) if x.dtype.kind == "c" else 1 + square(tan(x)),
    textbook=lambda x: 1 + tan(x) ** 2,
    slope=lambda x, out: 2 * tan(x) * out,
)
_ASIN_SLOPE = Elementwise(
    "asin_slope",
    expand=_expand_asin_slope,
    textbook=lambda x: 1 / sqrt(1 - x**2),
    slope=lambda x, out: x * out * out * out,
)
_ASINH_SLOPE = Elementwise(
    "asinh_slope",
    expand=lambda x: _ASIN_SLOPE(times_i(x)) if x.dtype.kind == "c" else 1 / hypot(1, x),
    textbook=lambda x: 1 / sqrt(1 + x**2),
    slope=lambda x, out: -bounded(x) * out * out * out,
)
_ACOSH_SLOPE = Elementwise(
    "acosh_slope",
    expand=lambda x: 1 / sqrt(x - 1) / sqrt(plus_one(x)),
    textbook=lambda x: 1 / (sqrt(x - 1) * sqrt(x + 1)),
    slope=lambda x, out: -bounded(x) * out * out * out,
)
_ATANH_SLOPE = Elementwise(
    "atanh_slope",
    expand=lambda x: 1 / (1 - x) / (1 + x),
    textbook=lambda x: 1 / (1 - x**2),
    slope=lambda x, out: 2 * (bounded(x) * out) * out,
)
_ATAN_SLOPE = Elementwise(
    "atan_slope",
    expand=_expand_atan_slope,
    textbook=lambda x: 1 / (1 + x**2),
    slope=lambda x, out: -2 * (bounded(x) * out) * out,
)
_ATAN2_SLOPE: Elementwise = Elementwise(
    "atan2_slope",
    expand=_expand_atan2_slope,
    textbook=lambda y, x: x / (x**2 + y**2),
    slope=(
        lambda y, x, out: -2 * out * _ATAN2_SLOPE(x, y),
        lambda y, x, out: square(_ATAN2_SLOPE(x, y)) - square(out),
    ),
)

sin = family.from_libm("sin", "The sine, of radians.", "sin([0, pi/2])", lambda x, out: cos(x), keeps_zero=True)
cos: Elementwise = family.from_libm("cos", "The cosine, of radians.", "cos([0, pi])", lambda x, out: -sin(x))
tan = family.from_libm(
    "tan", "The tangent, of radians.", "tan([0, pi/4])", lambda x, out: _TAN_SLOPE(x), keeps_zero=True
)
asin = _inverse("asin", "sine", "[0, 1]", lambda x, out: _ASIN_SLOPE(x), keeps_zero=True)
acos = _inverse("acos", "cosine", "[0, 1]", lambda x, out: -_ASIN_SLOPE(x))
atan = _inverse("atan", "tangent", "[0, 1]", lambda x, out: _ATAN_SLOPE(x), keeps_zero=True)
atan2 = family.elementwise(
    "atan2",
    "The angle of the point (x, y), from -pi to pi.",
    example="atan2(1, [1, -1])",
    aliases="arctan2",
    accepts="f",
    ufunc="arctan2",
    c="atan2$f($a, $b)",
    cost=20,
    slope=(lambda y, x, out: _ATAN2_SLOPE(y, x), lambda y, x, out: -_ATAN2_SLOPE(x, y)),
)
sinh = family.from_libm("sinh", "The hyperbolic sine.", "sinh([0, 1])", lambda x, out: cosh(x), keeps_zero=True)
cosh: Elementwise = family.from_libm("cosh", "The hyperbolic cosine.", "cosh([0, 1])", lambda x, out: sinh(x))
tanh = family.from_libm(
    "tanh",
    "The hyperbolic tangent.",
    "tanh([0, 1])",
    lambda x, out: _TANH_SLOPE(x),
    c_vector=("tc_tanh_$N($a)", ""),
    keeps_zero=True,
)
asinh = _inverse("asinh", "hyperbolic sine", "[0, 1]", lambda x, out: _ASINH_SLOPE(x), keeps_zero=True)
acosh = _inverse("acosh", "hyperbolic cosine", "[1, 2]", lambda x, out: _ACOSH_SLOPE(x))
atanh = _inverse("atanh", "hyperbolic tangent", "[0, 0.5]", lambda x, out: _ATANH_SLOPE(x), keeps_zero=True)

_ANGLE = Elementwise(
    "angle",
    result=lambda dtype: dtype.real,
    expand=lambda x: atan2(imag(x), real(x)),
    slope=lambda x, out: Selected(-1j / x, not_equal(x, 0)) if x.dtype.kind == "c" else None,
)


@complex_numbers.family.function(
    "The angle of a complex number, from -pi to pi. Its gradient at 0 is 0.",
    example="angle([1j, -1], deg=True)",
    keeps_zero=True,
)
def angle(x: Node, deg: bool = False) -> Node:
    return in_wide(lambda z: _ANGLE(z) * (180 / math.pi) if deg else _ANGLE(z), x)
