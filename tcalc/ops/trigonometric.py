"""Trigonometric and hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import Any

from tcalc.graph import Node
from tcalc.ops.elementwise import Elementwise, elementwise
from tcalc.ops.exponential import from_libm
from tcalc.ops.power import hypot, sqrt, square
from tcalc.ops.registry import Family

family = Family("trigonometric")


def _inverse(name: str, summary: str, **definition: Any) -> Elementwise:
    long_name = "arc" + name[1:]
    return from_libm(family, name, summary, ufunc=long_name, aliases=long_name, **definition)


def _one_minus_square(x: Node) -> Node:
    return (1 - x) * (1 + x)


sin: Elementwise = from_libm(
    family, "sin", "The sine, of radians.", example="sin([0, pi/2])", slope=lambda x, out: cos(x), keeps_zero=True
)
cos: Elementwise = from_libm(
    family, "cos", "The cosine, of radians.", example="cos([0, pi])", slope=lambda x, out: -sin(x)
)
tan = from_libm(
    family,
    "tan",
    "The tangent, of radians.",
    example="tan([0, pi/4])",
    slope=lambda x, out: 1 + square(out),
    keeps_zero=True,
)
asin = _inverse(
    "asin",
    "The inverse sine.",
    example="asin([0, 1])",
    slope=lambda x, out: 1 / sqrt(_one_minus_square(x)),
    keeps_zero=True,
)
acos = _inverse(
    "acos", "The inverse cosine.", example="acos([0, 1])", slope=lambda x, out: -1 / sqrt(_one_minus_square(x))
)
atan = _inverse(
    "atan", "The inverse tangent.", example="atan([0, 1])", slope=lambda x, out: 1 / (1 + square(x)), keeps_zero=True
)
atan2 = elementwise(
    family,
    "atan2",
    "The angle of the point (x, y), from -pi to pi.",
    example="atan2(1, [1, -1])",
    aliases="arctan2",
    operands="y x",
    accepts="f",
    ufunc="arctan2",
    c="atan2$f($a, $b)",
    cost=20,
    slope=(lambda y, x, out: x / hypot(x, y) / hypot(x, y), lambda y, x, out: -y / hypot(x, y) / hypot(x, y)),
)
sinh: Elementwise = from_libm(
    family, "sinh", "The hyperbolic sine.", example="sinh([0, 1])", slope=lambda x, out: cosh(x), keeps_zero=True
)
cosh: Elementwise = from_libm(
    family, "cosh", "The hyperbolic cosine.", example="cosh([0, 1])", slope=lambda x, out: sinh(x)
)
tanh = from_libm(
    family,
    "tanh",
    "The hyperbolic tangent.",
    example="tanh([0, 1])",
    slope=lambda x, out: square(1 / cosh(x)),  # 1 - out^2 cancels to 0 in the tails
    keeps_zero=True,
)
asinh = _inverse(
    "asinh",
    "The inverse hyperbolic sine.",
    example="asinh([0, 1])",
    slope=lambda x, out: 1 / (sqrt(1 + square(x)) if x.dtype.kind == "c" else hypot(1, x)),
    keeps_zero=True,
)
acosh = _inverse(
    "acosh",
    "The inverse hyperbolic cosine.",
    example="acosh([1, 2])",
    slope=lambda x, out: 1 / sqrt(x - 1) / sqrt(x + 1),
)
atanh = _inverse(
    "atanh",
    "The inverse hyperbolic tangent.",
    example="atanh([0, 0.5])",
    slope=lambda x, out: 1 / _one_minus_square(x),
    keeps_zero=True,
)
