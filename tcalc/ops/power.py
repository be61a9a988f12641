"""Powers and roots."""

from __future__ import annotations

from typing import Any

import numpy as np

from tcalc.dtypes import BARE_FLOAT, BARE_INT, Array, promote
from tcalc.errors import DTypeError
from tcalc.graph import Node, Operand
from tcalc.ops.arithmetic import family
from tcalc.ops.checks import checked
from tcalc.ops.elementwise import Elementwise, cast, elementwise, number
from tcalc.ops.exponential import log
from tcalc.ops.kinds import Library, Selected
from tcalc.ops.leaves import as_node, scalar_value
from tcalc.ops.logic import equal, not_equal, where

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
    if exponent is None or x.dtype.kind == "c":
        return None
    if exponent == 0:
        return cast(1, x.dtype)
    if exponent in (1, 2, 3, 4):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x if exponent == 3 else (x * x) * (x * x)
    if exponent == -1:
        return 1 / x
    if exponent in (0.5, -0.5, 1.5):
        # pow takes -0 and -inf as positive, and sqrt does not.
        base = where(equal(x, -np.inf), np.inf, x + 0.0)
        return sqrt(base) if exponent == 0.5 else 1 / sqrt(base) if exponent == -0.5 else base * sqrt(base)
    return None


def _exact_power(x: Array, y: Array) -> Any:
    if any(base.bit_length() * exponent > 4096 and abs(base) > 1 for base, exponent in np.broadcast(x, y)):
        raise OverflowError
    return x**y


def _exponent_slope(x: Node, power: Node) -> Selected:
    return Selected(power * log(x), not_equal(x, 0))


_POW = Elementwise(
    "pow",
    operands="x y",
    dtype=number,
    ufunc="power",
    c={"f": "pow$f($a, $b)", "iu": "tc_pow_$N($a, $b)"},
    c_helper={"iu": _INTEGER_POWER},
    cost=20,
    expand=_as_products,
    exact=_exact_power,
    slope=(lambda x, y, out: _POW_SLOPE(x, y), lambda x, y, out: _exponent_slope(x, out)),
)


@family.function("x to the power y.", example="pow([1, 2, 3], 2.1)", aliases="power", operators=("**", "^"))
def pow_(x: Operand, y: Operand) -> Node:
    x, y = as_node(x), as_node(y)
    dtype = number(promote(x.dtype, y.dtype))
    negative = None if y.exact is None else bool(np.any(y.exact < 0))
    if dtype is BARE_INT and negative is not False:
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
# Dividing the power by x saves a second pow, and the rounding of y - 1, which a large log(x) would magnify. It fails
# only where the power has left the normal range.
_SLOPE_FROM_POWER = Elementwise(
    "pow_slope_from_power",
    operands="x y power",
    compute=_slope_from_power,
    c=f"{_QUICK_HOLDS} ? {_QUICK_SLOPE} : $b == 0 ? ($T)0 : $b * pow$f($a, $b - 1)",
    c_quick=(_QUICK_SLOPE, _QUICK_HOLDS),
    cost=8,
)


def _expand_slope(x: Node, y: Node) -> Node:
    exponent = scalar_value(y)
    if exponent == 0:
        return y
    if exponent in (0.5, 1, 1.5, 2, 2.5, 3, 4, 5):
        return y * _POW(x, y - 1)
    return _SLOPE_FROM_POWER(x, y, _POW(x, y))


def _slope_in_exponent(x: Node, y: Node, out: Node) -> Node:
    return _POW(x, y - 1) + where(equal(x, 0), 0, out * log(x))


_POW_SLOPE: Elementwise = Elementwise(
    "pow_slope",
    operands="x y",
    expand=_expand_slope,
    textbook=lambda x, y: y * x ** (y - 1),
    slope=(
        # The guard makes every derivative of x^0 vanish at 0, and leaves the mixed derivatives alone.
        lambda x, y, out: y * _POW_SLOPE(x, where(equal(x, 0) & equal(y, 0), y, y - 1)),
        _slope_in_exponent,
    ),
)

reciprocal = elementwise(
    family,
    "reciprocal",
    "1/x.",
    example="reciprocal([2, 8])",
    expand=lambda x: 1 / x,
    slope=lambda x, out: -out * out,
)
square = elementwise(
    family,
    "square",
    "x*x.",
    example="square([2, -3])",
    dtype=number,
    expand=lambda x: x * x,
    exact=lambda x: _exact_power(x, np.array(2, object)),
    slope=lambda x, out: 2 * x,
    keeps_zero=True,
)
sqrt = elementwise(
    family,
    "sqrt",
    "The square root.",
    example="sqrt([4, 2])",
    ufunc="sqrt",
    c="sqrt$f($a)",
    cost=3,
    slope=lambda x, out: 1 / (2 * out),
    keeps_zero=True,
)
rsqrt = elementwise(
    family,
    "rsqrt",
    "1/sqrt(x).",
    example="rsqrt([4, 2])",
    expand=lambda x: 1 / sqrt(x),
    slope=lambda x, out: -0.5 * out / x,
)
cbrt = elementwise(
    family,
    "cbrt",
    "The real cube root.",
    example="cbrt([8, -27])",
    accepts="f",
    ufunc="cbrt",
    c="cbrt$f($a)",
    cost=15,
    slope=lambda x, out: 1 / (3 * out * out),
    keeps_zero=True,
)
hypot = elementwise(
    family,
    "hypot",
    "sqrt(x^2 + y^2), without overflow.",
    example="hypot(3e200, 4e200)",
    operands="x y",
    accepts="f",
    ufunc="hypot",
    c="hypot$f($a, $b)",
    cost=15,
    slope=(
        lambda x, y, out: Selected(x / out, not_equal(out, 0)),
        lambda x, y, out: Selected(y / out, not_equal(out, 0)),
    ),
)
