"""Powers and roots."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_FLOAT, Array, promote
from tcalc.errors import DTypeError
from tcalc.graph.kinds import Library, Selected
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked
from tcalc.ops.leaves import as_node, scalar_value
from tcalc.ops.pointwise.arithmetic import abs_, family, maximum, sign
from tcalc.ops.pointwise.complex_numbers import real
from tcalc.ops.pointwise.elementwise import Elementwise, cast, number
from tcalc.ops.pointwise.exponential import log
from tcalc.ops.pointwise.formulas import in_double, limits
from tcalc.ops.pointwise.logic import equal, isfinite, not_equal, where

_INTEGER_POWER = """
TC_INLINE $T tc_pow_$N($T base, $T exponent) {
    $U result = 1, factor = ($U)base;
    for (; exponent > 0; exponent >>= 1, factor *= factor)
        if (exponent & 1) result *= factor;
    return ($T)result;
}"""


def _as_products(x: Node, y: Node) -> Node | None:
    """Small constant exponents as products and roots, where that stays within 2 ULP and keeps every special value."""
    exponent = scalar_value(y)
    if exponent is None:
        return None
    if exponent == 0:
        return cast(1, x.dtype)
    if exponent in (1, 2, 3, 4):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x if exponent == 3 else (x * x) * (x * x)
    if exponent == -1:
        return 1 / x
    if exponent in (0.5, -0.5, 1.5) and x.dtype.kind == "f":
        # pow takes -0 and -inf as positive, and sqrt does not.
        base = where(equal(x, -np.inf), np.inf, x + 0.0)
        return sqrt(base) if exponent == 0.5 else 1 / sqrt(base) if exponent == -0.5 else base * sqrt(base)
    return None


_LIBRARY_POWER = Elementwise("complex_pow", operands="x y", ufunc="power", cost=20, textbook=lambda x, y: x**y)


@in_double
def _complex_power(x: Node, y: Node) -> Node:
    """Libraries take exp(y*log(x)), which magnifies rounding and knows nothing of x = 0."""
    return where(equal(y, 0), 1, where(equal(x, 0) & (real(y) > 0), 0, _LIBRARY_POWER(x, y)))


def _expand_power(x: Node, y: Node) -> Node | None:
    return _as_products(x, y) or (_complex_power(x, y) if x.dtype.kind == "c" else None)


def _exact_power(x: Array, y: Array) -> Any:
    if any(base.bit_length() * exponent > 4096 and abs(base) > 1 for base, exponent in np.broadcast(x, y)):
        raise OverflowError
    return x**y


def _exponent_slope(x: Node, y: Node, power: Node) -> Selected:
    """The power is constant at a base of 0, and at an infinite base while the exponent is negative."""
    varies = not_equal(x, 0) & (not_equal(x, math.inf) | not_equal(power, 0))
    return Selected(_POW_SLOPE(x, y, in_base=0, in_exponent=1), varies)


_POW: Elementwise = Elementwise(
    "pow",
    dtype=number,
    ufunc="power",
    c={"f": "pow$f($a, $b)", "iu": "tc_pow_$N($a, $b)"},
    c_helper={"iu": _INTEGER_POWER},
    c_vector=("tc_pow_$N($a, $b)", "tc_pow_holds_$N($a, $b)"),
    cost=20,
    expand=_expand_power,
    exact=_exact_power,
    slope=(lambda x, y, out: _POW_SLOPE(x, y, in_base=1, in_exponent=0), _exponent_slope),
)


@family.function("x to the power y.", example="pow([1, 2, 3], 2.1)", aliases="power", operators=("**", "^"))
def pow_(x: Operand, y: Operand) -> Node:
    x, y = as_node(x), as_node(y)
    dtype = number(promote(x.dtype, y.dtype))
    negative = None if y.exact is None else bool(np.any(y.exact < 0))
    if dtype.is_bare_int and negative is not False:
        return _POW(cast(x, BARE_FLOAT), y)
    if dtype.is_integer and y.dtype.counts_as == "i":
        problem, hint = "an integer cannot be raised to a negative integer power", "cast the base, as in float64(x)"
        if negative:
            raise DTypeError(problem, operands=(0, 1), hint=hint)
        if negative is None:
            y = checked(y, y < 0, problem, hint)
    return _POW(x, y)


def _slope_from_power(xp: Library, x: Any, y: Any, power: Any) -> Any:
    slope = y * (power / x)
    quick = (xp.abs(power) >= np.finfo(power.dtype).tiny) & xp.isfinite(slope)
    return slope if quick.all() else xp.where(quick, slope, xp.where(y == 0, y, y * xp.power(x, y - 1)))


_QUICK_SLOPE = "$b * ($c / $a)"
_QUICK_HOLDS = f"(fabs$f($c) >= TC_TINY_$N) & (fabs$f({_QUICK_SLOPE}) < ($T)TC_INFINITY)"
_C_SLOPE = """
TC_INLINE $T tc_pow_slope_$N($T x, $T y, $T quick, int holds) {
    $T plain = y * pow$f(x, y == 0 ? y : y - 1); /* not in a branch, where it would not vectorise */
    return holds ? quick : plain;
}"""
# Dividing the power by x saves a second pow, and the rounding of y - 1, which a large log(x) would magnify. It fails
# only where the power has left the normal range.
_SLOPE_FROM_POWER = Elementwise(
    "pow_slope_from_power",
    operands="x y power",
    compute=_slope_from_power,
    c=f"tc_pow_slope_$N($a, $b, {_QUICK_SLOPE}, {_QUICK_HOLDS})",
    c_helper=_C_SLOPE,
    c_quick=dict.fromkeys(("float32", "float64"), (_QUICK_SLOPE, _QUICK_HOLDS)),
    cost=8,
    textbook=lambda x, y, power: y * x ** (y - 1),
)


def _lowered_power(x: Node, y: Node, steps: int) -> Node:
    """x^(y - steps), without the rounding of y - steps where the power itself is in range."""
    exponent = scalar_value(y)
    if exponent is not None and (2 * exponent.real).is_integer():
        return _POW(x, y - steps)
    quotient = power = _POW(x, y)
    for _ in range(steps):
        quotient = quotient / x
    return where((abs_(power) >= float(limits(x).tiny)) & isfinite(quotient), quotient, _POW(x, y - steps))


def _slope_terms(x: Node, y: Node, in_base: int, in_exponent: int) -> list[tuple[Node, Node | None]]:
    """A derivative of x^y is x^(y - in_base) times a sum of these: a polynomial in y, and any power of log(x)."""
    # The derivatives of y*(y - 1)*...*(y - in_base + 1), by the product rule.
    falling = [y, as_node(1)] if in_base else [as_node(1)]
    for step in range(1, in_base):
        raised = [falling[j] * (y - step) + j * falling[j - 1] for j in range(1, len(falling))]
        falling = [falling[0] * (y - step), *raised, len(falling) * falling[-1]]
    return [
        (math.comb(in_exponent, j) * factor if j else factor, log(x) ** (in_exponent - j) if j < in_exponent else None)
        for j, factor in enumerate(falling[: in_exponent + 1])
    ]


def _textbook_slope(x: Node, y: Node, in_base: int, in_exponent: int) -> Node:
    if not in_base:
        return x**y * (log(x) ** in_exponent if in_exponent > 1 else log(x))
    first, *rest = (factor * logs if logs else factor for factor, logs in _slope_terms(x, y, in_base, in_exponent))
    return sum(rest, first) * x ** (y - in_base)


def _expand_slope(x: Node, y: Node, in_base: int, in_exponent: int) -> Node:
    if not in_base:
        return _textbook_slope(x, y, in_base, in_exponent)
    if (in_base, in_exponent) == (1, 0):
        if scalar_value(y) in (0.5, 1, 1.5, 2, 2.5, 3, 4, 5):
            return y * _POW(x, y - 1)
        if x.dtype.kind == "f":
            return _SLOPE_FROM_POWER(x, y, _POW(x, y))
    # A polynomial that is 0 wins over an infinite power, and a power that is 0 over an infinite logarithm.
    terms = _slope_terms(x, y, in_base, in_exponent)
    first, *rest = (where(equal(c, 0) & ~(real(x) < 0), 0, c * logs) if logs else c for c, logs in terms)
    factor, power = sum(rest, first), _lowered_power(x, y, in_base)
    return where(equal(factor, 0) | (equal(power, 0) & equal(abs_(factor), math.inf)), 0, factor * power)


_POW_SLOPE: Elementwise = Elementwise(
    "pow_slope",
    expand=_expand_slope,
    textbook=_textbook_slope,
    slope=(
        lambda x, y, out, in_base, in_exponent: _POW_SLOPE(x, y, in_base=in_base + 1, in_exponent=in_exponent),
        lambda x, y, out, in_base, in_exponent: _POW_SLOPE(x, y, in_base=in_base, in_exponent=in_exponent + 1),
    ),
)

reciprocal = family.elementwise(
    "reciprocal",
    "1/x.",
    example="reciprocal([2, 8])",
    expand=lambda x: 1 / x,
    formula=lambda x: 1 / x,
    slope=lambda x, out: -out * out,
)
square = family.elementwise(
    "square",
    "x*x.",
    example="square([2, -3])",
    dtype=number,
    expand=lambda x: x * x,
    formula=lambda x: x**2,
    exact=lambda x: _exact_power(x, np.array(2, object)),
    slope=lambda x, out: 2 * x,
    keeps_zero=True,
)
sqrt = family.elementwise(
    "sqrt",
    "The square root.",
    example="sqrt([4, 2])",
    c="sqrt$f($a)",
    cost=3,
    slope=lambda x, out: 1 / (2 * out),
    keeps_zero=True,
)
rsqrt = family.elementwise(
    "rsqrt",
    "1/sqrt(x).",
    example="rsqrt([4, 2])",
    expand=lambda x: 1 / sqrt(x),
    textbook=lambda x: 1 / sqrt(x),
    slope=lambda x, out: -0.5 * out / x,
)
_CBRT_SLOPE = Elementwise(
    "cbrt_slope",
    expand=lambda x: where(isfinite(x) & not_equal(x, 0), cbrt(x) / x / 3, 1 / abs_(x)),
    textbook=lambda x: 1 / (3 * cbrt(x) ** 2),
    slope=lambda x, out: -2 * out / 3 / x,
)
_LIBRARY_CBRT = Elementwise("library_cbrt", ufunc="cbrt", accepts="f", c="cbrt$f($a)", cost=15)


def _refined_cbrt(x: Node) -> Node:
    """A step of Newton's method. The root of 27 in some math libraries is not 3."""
    root = _LIBRARY_CBRT(x)
    return where(isfinite(x) & not_equal(x, 0), root - (root - x / (root * root)) / 3, root)


cbrt: Elementwise = family.elementwise(
    "cbrt",
    "The real cube root.",
    example="cbrt([8, -27])",
    accepts="f",
    expand=_refined_cbrt,
    slope=lambda x, out: _CBRT_SLOPE(x),
    keeps_zero=True,
)


def scaled_legs(x: Node, y: Node) -> tuple[Node, Node, Node]:
    """x/m, the sum of the squares of x/m and y/m, and m, the greater magnitude. None of them can overflow."""
    longer = maximum(abs_(x), abs_(y))
    a, b = (where(equal(abs_(leg), longer), sign(leg), leg / longer) for leg in (x, y))
    return a, a * a + b * b, longer


def _expand_cosine(x: Node, y: Node) -> Node:
    leg, squares, _ = scaled_legs(x, y)
    return leg / sqrt(squares)


# The quotient rule would give 1/h - x^2/h^3, which cancels when y is small.
_HYPOT_SLOPE: Elementwise = Elementwise(
    "hypot_slope",
    expand=_expand_cosine,
    textbook=lambda x, y: x / hypot(x, y),
    slope=(
        lambda x, y, out: _HYPOT_SLOPE(y, x) * (_HYPOT_SLOPE(y, x) / hypot(x, y)),
        lambda x, y, out: -out * (_HYPOT_SLOPE(y, x) / hypot(x, y)),
    ),
)
hypot: Elementwise = family.elementwise(
    "hypot",
    "sqrt(x^2 + y^2), without overflow.",
    example="hypot(3e200, 4e200)",
    accepts="f",
    c="hypot$f($a, $b)",
    half_square_slope=lambda node, position: node.args[position],
    cost=15,
    slope=(
        lambda x, y, out: Selected(_HYPOT_SLOPE(x, y), not_equal(x, 0) | not_equal(y, 0)),
        lambda x, y, out: Selected(_HYPOT_SLOPE(y, x), not_equal(x, 0) | not_equal(y, 0)),
    ),
)
