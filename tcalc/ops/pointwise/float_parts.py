"""A float as mantissa*2^exponent. Scaling by a power of 2 is exact, so it keeps intermediates in range for free."""

from __future__ import annotations

from typing import Any

import numpy as np

from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import abs_, maximum
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise

# libm's frexp and ldexp do not vectorise. float32 goes through these too, since float64 holds all of it.
_C_PARTS = """
TC_INLINE unsigned long long tc_normal_bits(double x) {
    double normal = fabs(x) < TC_TINY_float64 ? x * 18446744073709551616.0 : x;
    unsigned long long bits;
    memcpy(&bits, &normal, 8);
    return bits;
}
TC_INLINE double tc_from_long_bits(unsigned long long bits) { double x; memcpy(&x, &bits, 8); return x; }
TC_INLINE double tc_mantissa(double x) {
    double mantissa = tc_from_long_bits((tc_normal_bits(x) & 0x800fffffffffffffULL) | 0x3fe0000000000000ULL);
    return (x != 0) & (fabs(x) < TC_INFINITY) ? mantissa : x;
}
TC_INLINE double tc_exponent(double x) {
    double biased = (int)(tc_normal_bits(x) >> 52 & 0x7ff);
    return (x != 0) & (fabs(x) < TC_INFINITY) ? biased - (fabs(x) < TC_TINY_float64 ? 1086.0 : 1022.0) : 0.0;
}
TC_INLINE double tc_ldexp(double x, double n) {
    double total = tc_exponent(x) + n;
    int e = (int)(total > -1100.0 ? total < 1100.0 ? total : 1100.0 : -1100.0);
    double first = tc_from_long_bits((unsigned long long)(e / 2 + 1023) << 52);
    return tc_mantissa(x) * first * tc_from_long_bits((unsigned long long)(e - e / 2 + 1023) << 52);
}"""
_WIDER_THAN_ANY_RANGE = 4096


def _ldexp(xp: Library, x: Any, n: Any) -> Any:
    return np.ldexp(x, np.clip(n, -_WIDER_THAN_ANY_RANGE, _WIDER_THAN_ANY_RANGE).astype("int32"))


_LDEXP = Elementwise(
    "times_power_of_two",
    operands="x n",
    accepts="f",
    compute=_ldexp,
    c="($T)tc_ldexp($a, $b)",
    c_helper=_C_PARTS,
    cost=4,
    formula="ldexp({}, {})",
    adjoint=lambda g, node, position: None if position else ldexp(g, node.args[1]),
)
exponent = Elementwise(
    "exponent",
    accepts="f",
    compute=lambda xp, x: np.frexp(x)[1],
    c="($T)tc_exponent($a)",
    c_helper=_C_PARTS,
    cost=3,
    formula="frexp({})[1]",
    slope=lambda x, out: None,
)
"""In the dtype of x. It is 0 for 0, inf and NaN."""

mantissa = Elementwise(
    "mantissa",
    accepts="f",
    compute=lambda xp, x: np.frexp(x)[0],
    c="($T)tc_mantissa($a)",
    c_helper=_C_PARTS,
    cost=3,
    formula="frexp({})[0]",
    adjoint=lambda g, node, _: ldexp(g, -exponent(node.args[0])),
)
"""From 1/2 up to 1 in magnitude. 0, inf and NaN are their own."""


def ldexp(x: Node, n: Node) -> Node:
    """x*2^n for whole numbers n, rounded once, also where 2^n itself is out of range."""
    return complex_(_LDEXP(real(x), n), _LDEXP(imag(x), n)) if x.dtype.kind == "c" else _LDEXP(x, n)


def split_exponent(x: Node) -> tuple[Node, Node]:
    """The mantissa and the exponent. A complex number has the exponent of its larger part."""
    if x.dtype.kind != "c":
        return mantissa(x), exponent(x)
    power = exponent(maximum(abs_(real(x)), abs_(imag(x))))
    return ldexp(x, -power), power
