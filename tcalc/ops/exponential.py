"""Exponentials and logarithms."""

from __future__ import annotations

import math
from typing import Any

from tcalc.graph import Node
from tcalc.ops.arithmetic import abs_, maximum
from tcalc.ops.elementwise import Elementwise, elementwise
from tcalc.ops.logic import equal, where
from tcalc.ops.registry import Family

family = Family("exponential")


def from_libm(family: Family, name: str, summary: str, *, ufunc: str = "", **definition: Any) -> Elementwise:
    """A unary function that C's math library has under this name."""
    return elementwise(family, name, summary, ufunc=ufunc or name, c=f"{name}$f($a)", cost=10, **definition)


exp = from_libm(family, "exp", "e to the power x.", example="exp([0, 1])", slope=lambda x, out: out)
exp2 = from_libm(family, "exp2", "2 to the power x.", example="exp2([3, 0.5])", slope=lambda x, out: out * math.log(2))
expm1 = from_libm(
    family,
    "expm1",
    "exp(x) - 1, accurate near 0.",
    example="expm1([1e-10, 1])",
    slope=lambda x, out: exp(x),  # out + 1 cancels to 0 for very negative x
    keeps_zero=True,
)
log = from_libm(
    family, "log", "The natural logarithm.", example="log([1, e])", aliases="ln", slope=lambda x, out: 1 / x
)
log2 = from_libm(
    family, "log2", "The logarithm to base 2.", example="log2([8, 0.5])", slope=lambda x, out: math.log2(math.e) / x
)
log10 = from_libm(
    family,
    "log10",
    "The logarithm to base 10.",
    example="log10([1000, 0.1])",
    slope=lambda x, out: math.log10(math.e) / x,
)
log1p = from_libm(
    family,
    "log1p",
    "log(1 + x), accurate near 0.",
    example="log1p([1e-10, 1])",
    slope=lambda x, out: 1 / (1 + x),
    keeps_zero=True,
)


def gap(x: Node, y: Node) -> Node:
    """x - y, and 0 for equal infinities."""
    return where(equal(x, y), 0, x - y)


logaddexp = elementwise(
    family,
    "logaddexp",
    "log(exp(x) + exp(y)), without overflow.",
    example="logaddexp(1000, 1000)",
    operands="x y",
    accepts="f",
    expand=lambda x, y: maximum(x, y) + log1p(exp(-abs_(gap(x, y)))),
    textbook=lambda x, y: log(exp(x) + exp(y)),
    slope=(lambda x, y, out: exp(x - out), lambda x, y, out: exp(y - out)),
)
