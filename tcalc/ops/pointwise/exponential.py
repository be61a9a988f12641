"""Exponentials and logarithms."""

from __future__ import annotations

import math

from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import abs_, negative
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, ElementwiseFamily, cast
from tcalc.ops.pointwise.formulas import plus_one
from tcalc.ops.pointwise.logic import where

family = ElementwiseFamily("exponential")


def _complex_expm1(z: Node) -> Node | None:
    if z.dtype.kind != "c":
        return None
    a, sine = real(z), imag(_half_turn(z))
    return complex_(where(a < 1, expm1(a) - 2 * sine * sine * exp(a), real(exp(z)) - 1), imag(exp(z)))


def _half_turn(z: Node) -> Node:
    """The cosine and sine of half the imaginary part."""
    return exp(complex_(0, imag(z) / 2))


def _complex_log1p(z: Node) -> Node | None:
    if z.dtype.kind != "c":
        return None
    a, b, plain = real(z), imag(z), log(plus_one(z))
    return complex_(where((abs_(z) < 2) & (a > -0.5), log1p(a * (2 + a) + b * b) / 2, real(plain)), imag(plain))


def decay(x: Node) -> tuple[Node, Node]:
    """Whichever of exp(x) and exp(-x) cannot overflow, and 1 plus that. For expansions: it has no derivative at 0."""
    if x.dtype.kind != "c":
        small = exp(-abs_(x.args[0] if x.op is negative else x))
        return small, 1 + small
    z = where(real(x) < 0, x, -x)
    a, cosine = real(z), real(_half_turn(z))
    # Two terms of one sign, where 1 + exp(z) would cancel near z = pi*i.
    return exp(z), complex_(2 * cosine * cosine * exp(a) - expm1(a), imag(exp(z)))


def _expand_exp2_slope(x: Node) -> Node:
    """The slope is less than the value, so it overflows later."""
    shift = cast(real(x) > 64, x.dtype)
    return exp2(x - shift) * ((1 + shift) * math.log(2))


_C_COMPLEX_EXP = """
TC_INLINE $T tc_exp_$N($T z) {
    /* In up to three factors, since the modulus may overflow where a part does not. */
    const $R step = sizeof z == 8 ? 80 : 700;
    const $R factor = ($R)(sizeof z == 8 ? 5.54062238439351e34 : 1.0142320547350045e304);
    const $R once = z.x > step ? factor : 1, twice = z.x > 2 * step ? factor : 1;
    const $R size = exp$f(z.x - (z.x > 2 * step ? 2 * step : z.x > step ? step : 0)), infinity = ($R)TC_INFINITY;
    const $R x = cos$f(z.y) * once * size * twice, y = sin$f(z.y) * once * size * twice;
    const int has_no_angle = (fabs$f(z.x) == infinity) & !(fabs$f(z.y) < infinity);
    return $C(has_no_angle ? size : x, z.y == 0 ? z.y : has_no_angle & (z.x < 0) ? 0 : y);
}"""
exp = family.from_libm(
    "exp",
    "e to the power x.",
    "exp([0, 1])",
    lambda x, out: out,
    c={"f": "exp$f($a)", "c": "tc_exp_$N($a)"},
    c_helper={"c": _C_COMPLEX_EXP},
    c_vector=("tc_exp_$N($a)", ""),
)
_EXP2_SLOPE = Elementwise(
    "exp2_slope",
    expand=_expand_exp2_slope,
    textbook=lambda x: exp2(x) * math.log(2),
    slope=lambda x, out: out * math.log(2),
)
exp2: Elementwise = family.from_libm("exp2", "2 to the power x.", "exp2([3, 0.5])", lambda x, out: _EXP2_SLOPE(x))
expm1 = family.from_libm(
    "expm1",
    "exp(x) - 1, accurate near 0.",
    "expm1([1e-10, 1])",
    lambda x, out: exp(x),  # out + 1 cancels to 0 for very negative x
    expand=_complex_expm1,
    keeps_zero=True,
)
log = family.from_libm(
    "log",
    "The natural logarithm.",
    "log([1, e])",
    lambda x, out: 1 / x,
    aliases="ln",
    c_vector=("tc_log_$N($a)", "tc_log_holds_$N($a)"),
)
log2 = family.from_libm("log2", "The logarithm to base 2.", "log2([8, 0.5])", lambda x, out: math.log2(math.e) / x)
log10 = family.from_libm(
    "log10", "The logarithm to base 10.", "log10([1000, 0.1])", lambda x, out: math.log10(math.e) / x
)
log1p = family.from_libm(
    "log1p",
    "log(1 + x), accurate near 0.",
    "log1p([1e-10, 1])",
    lambda x, out: 1 / (1 + x),
    expand=_complex_log1p,
    keeps_zero=True,
)
