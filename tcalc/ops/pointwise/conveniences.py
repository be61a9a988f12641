"""NumPy's lesser elementwise functions. Nearly all are short formulas over the others."""

from __future__ import annotations

import math

from tcalc.dtypes import BFLOAT16, FLOAT64, promote
from tcalc.graph.node import Node, Operand
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise import logic, trigonometric
from tcalc.ops.pointwise.arithmetic import abs_, family, floor_divide, maximum, minimum, mod, sign, trunc
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, cast, in_wide, number
from tcalc.ops.pointwise.formulas import limits
from tcalc.ops.pointwise.logic import equal, isinf, isnan, not_equal, on_integers, where


@trigonometric.family.function("Degrees as radians.", example="deg2rad(180)", aliases="radians", keeps_zero=True)
def deg2rad(x: Node) -> Node:
    return in_wide(lambda v: v * (math.pi / 180), x)


@trigonometric.family.function("Radians as degrees.", example="rad2deg(pi)", aliases="degrees", keeps_zero=True)
def rad2deg(x: Node) -> Node:
    return in_wide(lambda v: v * (180 / math.pi), x)


@family.function("maximum, where a number wins over NaN.", example="fmax([1, 5, nan], 3)")
def fmax(x: Node, y: Node) -> Node:
    return where(isnan(x), y, where(isnan(y), x, maximum(x, y)))


@family.function("minimum, where a number wins over NaN.", example="fmin([1, 5, nan], 3)")
def fmin(x: Node, y: Node) -> Node:
    return where(isnan(x), y, where(isnan(y), x, minimum(x, y)))


fmod: Elementwise = family.elementwise(
    "fmod",
    "The remainder with the sign of x, as in C.",
    example="fmod([7, -7], 3)",
    dtype=number,
    accepts="iuf",
    c={"f": "fmod$f($a, $b)", "u": "$b ? $a % $b : 0", "i": "$b == 0 || $b == -1 ? 0 : $a % $b"},
    cost=4,
    exact=lambda x, y: abs(x) % abs(y) * (1 - 2 * (x < 0)),
    wraps=False,
    slope=(lambda x, y, out: 1, lambda x, y, out: -floor_divide(abs_(x), abs_(y)) * sign(x) * sign(y)),
)


@family.function("(x // y, x % y).", example="divmod([7, -7], 3)")
def divmod_(x: Node, y: Node) -> tuple[Node, Node]:
    return floor_divide(x, y), mod(x, y)


@family.function("The fraction and the whole part, both with the sign of x.", example="modf([1.5, -2.25])")
def modf(x: Node) -> tuple[Node, Node]:
    whole = trunc(x := cast(x, x.dtype.floating))
    return where(isinf(x), 0, x - whole), whole


@family.function("x to the power y, in at least float64.", example="float_power(int8([2, 100]), -2)")
def float_power(x: Node, y: Node) -> Node:
    dtype = promote(x.dtype, y.dtype, FLOAT64)
    return cast(x, dtype) ** cast(y, dtype)


@family.function("0 below 0, 1 above it, and y at 0.", example="heaviside([-2, 0, 3], 0.5)")
def heaviside(x: Node, y: Node) -> Node:
    return in_wide(lambda a, b: where(equal(a, 0), b, maximum(sign(a), 0)), x, y)


_C_GCD = """
TC_INLINE $T tc_gcd_$N($T x, $T y) {
    $U a = x < 0 ? 0 - ($U)x : ($U)x, b = y < 0 ? 0 - ($U)y : ($U)y;
    while (b) { $U rest = a % b; a = b; b = rest; }
    return ($T)a;
}"""
_GCD = Elementwise(
    "gcd", operands="x y", dtype=number, accepts="iu", c={"iu": "tc_gcd_$N($a, $b)"}, c_helper={"iu": _C_GCD}, cost=4
)


@family.function("The greatest common divisor.", example="gcd([12, -18], 8)")
def gcd(x: Node, y: Node) -> Node:
    return on_integers(_GCD, cast(x, number(x.dtype)), cast(y, number(y.dtype)))


@family.function("The least common multiple.", example="lcm([12, -18], 8)")
def lcm(x: Node, y: Node) -> Node:
    divisor = maximum(gcd(x, y), 1)
    return floor_divide(abs_(cast(x, divisor.dtype)), divisor) * abs_(cast(y, divisor.dtype))


@family.function(
    "x with a number for each NaN and infinity: by default 0, and the largest that the dtype holds.",
    example="nan_to_num(float16([nan, -inf, 2]))",
    ignores="copy",
    keeps_zero=True,
)
def nan_to_num(x: Node, *, nan: Operand = 0.0, posinf: Node | None = None, neginf: Node | None = None) -> Node:
    if x.dtype.kind == "c":
        return complex_(*(nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (real(x), imag(x))))
    if x.dtype.counts_as != "f":
        return x
    largest = (2 - 2.0**-7) * 2.0**127 if x.dtype is BFLOAT16 else float(limits(x).max)
    result = x
    for found, value in ((isnan(x), nan), (isposinf(x), posinf or largest), (isneginf(x), neginf or -largest)):
        result = where(found, astype(as_node(value), x.dtype), result)
    return result


@logic.family.function("Whether x is inf.", example="isposinf([inf, -inf, 1])")
def isposinf(x: Node) -> Node:
    return x >= math.inf


@logic.family.function("Whether x is -inf.", example="isneginf([inf, -inf, 1])")
def isneginf(x: Node) -> Node:
    return x <= -math.inf


@logic.family.function("Whether the imaginary part is 0.", example="isreal([1, 2j])")
def isreal(x: Node) -> Node:
    return equal(imag(x), 0)


@logic.family.function("Whether the imaginary part is other than 0.", example="iscomplex([1, 2j])")
def iscomplex(x: Node) -> Node:
    return not_equal(imag(x), 0)
