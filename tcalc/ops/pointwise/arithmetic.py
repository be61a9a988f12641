"""Arithmetic, signs, extremes and rounding."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_FLOAT, COMPLEX64, COMPLEX128, DType, promote
from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare, scalar_value
from tcalc.ops.pointwise import c_division
from tcalc.ops.pointwise.complex_numbers import complex_, conj, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, ElementwiseFamily, as_is, cast, number, same
from tcalc.ops.pointwise.logic import equal, isinf, isnan, not_equal, where

family = ElementwiseFamily("arithmetic")


def _wrapping(symbol: str) -> str:
    """Signed overflow is undefined in C, and unsigned overflow wraps."""
    return f"($U)$a {symbol} ($U)$b"


add = family.elementwise(
    "add",
    "x + y.",
    example="add([1, 2], 10)",
    operators=("+",),
    dtype=same,
    c={"f": "$a + $b", "iu": _wrapping("+"), "b": "$a | $b", "c": "$C($a.x + $b.x, $a.y + $b.y)"},
    exact=operator.add,
    slope=(lambda x, y, out: 1, lambda x, y, out: 1),
)
subtract = family.elementwise(
    "subtract",
    "x - y.",
    example="subtract([1, 2], 10)",
    aliases="sub",
    operators=("-",),
    dtype=same,
    accepts="iufc",
    c={"f": "$a - $b", "iu": _wrapping("-"), "c": "$C($a.x - $b.x, $a.y - $b.y)"},
    exact=operator.sub,
    slope=(lambda x, y, out: 1, lambda x, y, out: -1),
)


def _without_unit_factor(x: Node, y: Node) -> Node | None:
    if x.dtype.kind == "c":
        return None
    return x if scalar_value(y) == 1 else y if scalar_value(x) == 1 else None


def _exact_product(x: np.ndarray, y: np.ndarray) -> object:
    """Repeated squaring would otherwise grow without bound; float64 overflows at 1024 bits."""
    if any(value.bit_length() > 1024 for operand in (x, y) for value in operand.flat):
        raise OverflowError
    return x * y


multiply = family.elementwise(
    "multiply",
    "x * y.",
    example="multiply([1, 2], 10)",
    aliases="mul",
    operators=("*",),
    dtype=same,
    c={
        "f": "$a * $b",
        "iu": _wrapping("*"),
        "b": "$a & $b",
        "c": "$C($a.x * $b.x - $a.y * $b.y, $a.x * $b.y + $a.y * $b.x)",
    },
    expand=_without_unit_factor,
    exact=_exact_product,
    slope=(lambda x, y, out: y, lambda x, y, out: x),
)


def quotient(dtype: DType) -> DType:
    """Integers of every width divide as float64."""
    return promote(dtype, BARE_FLOAT)


_SMITH = Elementwise(
    "complex_divide",
    operands="x y",
    ufunc="divide",
    c={"c": "tc_divide_$N($a, $b)"},
    c_helper={"c": c_division.COMPLEX},
)


def _complex_quotient(x: Node, y: Node) -> Node | None:
    """Smith's method overflows beside the largest float, and under a subnormal divisor. So both are scaled first."""
    if x.dtype is not COMPLEX128:
        return _SMITH(cast(x, COMPLEX128), y) if x.dtype is COMPLEX64 else None
    x_size, y_size = (abs_(real(z)) + abs_(imag(z)) for z in (x, y))
    scale = where(y_size < 2.0**-1000, 2.0**100, where(x_size + y_size > 2.0**1022, 0.25, 1.0))
    return _SMITH(*(complex_(real(z) * scale, imag(z) * scale) for z in (x, y)))


divide = family.elementwise(
    "divide",
    "x / y. Integers give float64.",
    example="divide([1, 2], 8)",
    aliases="div true_divide",
    operators=("/",),
    dtype=quotient,
    c="$a / $b",
    cost=2,
    expand=_complex_quotient,
    slope=(lambda x, y, out: 1 / y, lambda x, y, out: -out / y),  # y*y could overflow
)


def _floored_in_c(name: str) -> dict[str, Any]:
    quick = (f"tc_quick_{name}_$N($a, $b)", "tc_divides_quickly_$N($a, $b)")
    return {
        "c": {"iuf": f"tc_{name}_$N($a, $b)"},
        "c_helper": {"f": c_division.FLOORED_FLOATS, "iu": c_division.FLOORED_INTEGERS},
        "c_quick": dict.fromkeys(("float32", "float64", "int64", "uint64"), quick),
    }


floor_divide = family.elementwise(
    "floor_divide",
    "x // y, rounded towards minus infinity.",
    example="floor_divide([7, -7], 2)",
    operators=("//",),
    dtype=number,
    accepts="iuf",
    **_floored_in_c("floor_divide"),
    cost=4,
    exact=operator.floordiv,
    slope=(lambda x, y, out: None, lambda x, y, out: None),
)
mod = family.elementwise(
    "mod",
    "x % y, with the sign of y.",
    example="mod([7, -7], 3)",
    aliases="remainder",
    operators=("%",),
    dtype=number,
    accepts="iuf",
    ufunc="remainder",
    **_floored_in_c("mod"),
    cost=4,
    exact=operator.mod,
    wraps=False,
    slope=(lambda x, y, out: 1, lambda x, y, out: -floor_divide(x, y)),
)
negative = family.elementwise(
    "negative",
    "-x.",
    example="negative([1, -2])",
    aliases="neg",
    operators=("unary -",),
    dtype=same,
    accepts="iufc",
    c={"f": "-$a", "iu": "0 - ($U)$a", "c": "$C(-$a.x, -$a.y)"},
    exact=operator.neg,
    slope=lambda x, out: -1,
    keeps_zero=True,
)


@family.function("+x, which is x.", example="positive([1, -2])", operators=("unary +",), keeps_zero=True)
def positive(x: Node) -> Node:
    return cast(x, same(x.dtype))


_C_MODULUS = """
/* Where the squares stay in range, the plain formula is within 1.3 ULP, and in complex64 far quicker than widening. */
TC_INLINE $R tc_quick_abs_$N($T z) { return sqrt$f(z.x * z.x + z.y * z.y); }
TC_INLINE int tc_abs_is_quick_$N($T z) {
    const $R square = z.x * z.x + z.y * z.y;
    return (square < ($R)1e38) & ((square > ($R)1e-30) | ((z.x == 0) & (z.y == 0)));
}
TC_INLINE $R tc_abs_$N($T z) {
    if (sizeof z == 8 && tc_abs_is_quick_$N(z)) return tc_quick_abs_$N(z);
    const double x = fabs$f(z.x), y = fabs$f(z.y), longer = x > y ? x : y;
    /* 2^600 and its reciprocal, to keep the squares of float64 in range. */
    const double up = 4.149515568880993e180, down = 2.409919865102884e-181;
    const int huge = (sizeof z > 8) & (longer > 1e150), tiny = (sizeof z > 8) & (longer < 1e-150);
    const double scale = huge ? down : tiny ? up : 1, a = x * scale, b = y * scale;
    const $R size = ($R)(sqrt(a * a + b * b) * (huge ? up : tiny ? down : 1)), infinity = ($R)TC_INFINITY;
    return (fabs$f(z.x) == infinity) | (fabs$f(z.y) == infinity) ? infinity : size;
}"""
abs_ = family.elementwise(
    "abs",
    "The magnitude of x. Its slope at 0 is 0.",
    example="abs([-2, 0, 3])",
    aliases="absolute",
    dtype=same,
    result=lambda dtype: dtype.real,
    ufunc="absolute",
    c={"f": "fabs$f($a)", "i": "$a < 0 ? 0 - ($U)$a : ($U)$a", "bu": "$a", "c": "tc_abs_$N($a)"},
    c_helper={"c": _C_MODULUS},
    c_quick={"complex64": ("tc_quick_abs_$N($a)", "tc_abs_is_quick_$N($a)")},
    exact=abs,
    slope=lambda x, out: conj(sign(x)),
    half_square_slope=lambda node, _: conj(node.args[0]),
    sides=lambda x: [x < 0, x > 0] if x.dtype.kind in "if" else [],
    keeps_zero=True,
)


def _sign_adjoint(g: Node, node: Node, position: int) -> Selected | None:
    """A complex sign turns with the part of a step that lies across it."""
    (x,) = node.args
    if x.dtype.kind != "c":
        return None
    return Selected(complex_(0, imag(g * node) / abs_(x)) * conj(node), not_equal(x, 0))


sign: Elementwise = family.elementwise(
    "sign",
    "-1, 0 or 1; for a complex number, x/abs(x).",
    example="sign([-2, 0, 3])",
    dtype=same,
    accepts="iufc",
    c={"f": "$a > 0 ? ($T)1 : $a < 0 ? ($T)-1 : $a == 0 ? ($T)0 : $a", "i": "($a > 0) - ($a < 0)", "u": "$a > 0"},
    exact=np.sign,
    adjoint=_sign_adjoint,
    keeps_zero=True,
)


def _share(wins: Node, ties: Node, out: Node) -> Selected:
    """Ties share equally. A NaN result passes its gradient on, so that it is not hidden."""
    return Selected(where(ties, cast(0.5, out.dtype), 1), wins | isnan(out))


def _extreme(name: str, summary: str, symbol: str) -> Elementwise:
    return family.elementwise(
        name,
        summary,
        example=f"{name}([1, 5, nan], 3)",
        dtype=as_is,
        accepts="biuf",
        c={"f": f"($a {symbol} $b) | ($a != $a) ? $a : $b", "biu": f"$a {symbol} $b ? $a : $b"},
        exact=getattr(np, name),
        sides=lambda x, y: [x < y, x > y],
        wraps=False,
        slope=(
            lambda x, y, out: _share(equal(x, out), equal(x, y), out),
            lambda x, y, out: _share(equal(y, out), equal(x, y), out),
        ),
    )


maximum = _extreme("maximum", "The greater of x and y, element by element. NaN wins.", ">")
minimum = _extreme("minimum", "The lesser of x and y, element by element. NaN wins.", "<")

_CLIP = Elementwise(
    "clip",
    dtype=as_is,
    accepts="biuf",
    expand=lambda x, low, high: minimum(maximum(x, low), high),
    wraps=False,
    exact=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    sides=lambda x, low, high: [(x < low) | isinf(low), (x > low) & (x < high), (x > high) | isinf(high)],
    slope=(
        lambda x, low, high, out: Selected(1, ~((x < low) | (x > high))),
        lambda x, low, high, out: Selected(1, (x < low) & (low <= high)),
        lambda x, low, high, out: Selected(1, (x > high) | (low > high)),
    ),
)


def _within_dtype(bound: Node | None, x: Node, *, lower: bool) -> Node | None:
    """A bare bound that no integer of the dtype can pass, as in clip(uint8(x), -1, 300), becomes the dtype's own."""
    if bound is None or bound.exact is None or bound.shape or not x.dtype.is_integer:
        return bound
    ends, value = np.iinfo(x.dtype.storage), bound.exact.item()
    return bare(max(value, ends.min) if lower else min(value, ends.max))


@family.function("x kept between the bounds. At a bound the gradient goes to x.", example="clip([-5, 0.5, 5], 0, 1)")
def clip(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    min, max = _within_dtype(min, x, lower=True), _within_dtype(max, x, lower=False)
    if min is not None and max is not None:
        return _CLIP(x, min, max)
    if min is not None:
        return where((x < min) | isnan(min), min, x)
    return x if max is None else where((x > max) | isnan(max), max, x)


def _rounding(name: str, summary: str, c_function: str) -> Elementwise:
    return family.elementwise(
        name,
        summary,
        example=f"{name}([-1.5, 0.5, 2.7])",
        dtype=same,
        accepts="biuf",
        c=f"{c_function}$f($a)",
        expand=lambda x: None if x.dtype.is_inexact else x,
        exact=lambda x: x,
        slope=lambda x, out: None,
        keeps_zero=True,
    )


floor = _rounding("floor", "The greatest whole number that is at most x.", "floor")
ceil = _rounding("ceil", "The least whole number that is at least x.", "ceil")
trunc = _rounding("trunc", "x rounded towards 0.", "trunc")
rint = _rounding("rint", "The nearest whole number; halves go to the even one.", "rint")
