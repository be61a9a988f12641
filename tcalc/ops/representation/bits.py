"""The bits of a number: `view` reinterprets them, and the functions of IEEE 754 take them apart or step them."""

from __future__ import annotations

import math
from typing import NamedTuple

from tcalc.dtypes import BFLOAT16, DTYPES, FLOAT16, FLOAT32, INT64, DType, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import broadcast_shape
from tcalc.graph.kinds import ELEMENTS, Composite, Selected
from tcalc.graph.node import Node
from tcalc.ops.pointwise import casts, float_parts, logic
from tcalc.ops.pointwise.arithmetic import abs_, family, sign
from tcalc.ops.pointwise.casts import as_machine
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, as_is, boolean, cast, in_wide, require_kind
from tcalc.ops.pointwise.logic import as_integers, equal, isnan, left_shift, not_equal, right_shift, where
from tcalc.ops.reduce.reductions import SUM, reduce
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import reshape, stack, take_range


def _unsigned(dtype: DType) -> DType:
    return DTYPES[f"uint{8 * dtype.itemsize}"]


# Both are for 32 and 64 bits. The half types go through float32.
_FLOAT_BITS = Elementwise(
    "float_bits",
    result=_unsigned,
    accepts="f",
    compute=lambda xp, x: xp.asarray(x).view(f"u{x.itemsize}"),
    c="tc_bits_of_$N($a)",
    c_helper="TC_INLINE $U tc_bits_of_$N($T x) { $U bits; memcpy(&bits, &x, sizeof x); return bits; }",
)
_FLOAT_FROM_BITS = Elementwise(
    "float_from_bits",
    dtype=as_is,
    result=lambda dtype: DTYPES[f"float{8 * max(dtype.itemsize, 4)}"],
    accepts="u",
    compute=lambda xp, x: xp.asarray(x).view(f"f{x.itemsize}"),
    c={"u": "sizeof $a == 8 ? tc_double_of($a) : tc_float($a)"},
    c_helper={"u": "TC_INLINE double tc_double_of(unsigned long long u) { double x; memcpy(&x, &u, 8); return x; }"},
)
_FLOAT16_BIAS = 2.0**112
"""Dividing by this lines the exponent and mantissa of a float16 up with those of a float32, subnormals too."""


def _to_bits(x: Node) -> Node:
    if x.dtype is FLOAT16:
        bits = _FLOAT_BITS(cast(x, FLOAT32) * (1 / _FLOAT16_BIAS))
        bits = (right_shift(bits, 16) & 0x8000) | (right_shift(bits, 13) & 0x7FFF)
    elif x.dtype.kind == "f":
        bits = right_shift(_FLOAT_BITS(cast(x, FLOAT32)), 16) if x.dtype is BFLOAT16 else _FLOAT_BITS(x)
    else:
        bits = x
    return cast(bits, _unsigned(x.dtype))


def _from_bits(bits: Node, dtype: DType) -> Node:
    if not dtype.is_half:
        return _FLOAT_FROM_BITS(bits) if dtype.kind == "f" else cast(bits, dtype)
    bits = cast(bits, DTYPES["uint32"])
    if dtype is BFLOAT16:
        return _FLOAT_FROM_BITS(left_shift(bits, 16))
    moved = left_shift(bits & 0x8000, 16) | left_shift(bits & 0x7FFF, 13)
    return _FLOAT_FROM_BITS(where(equal(bits & 0x7C00, 0x7C00), moved | 0x7F800000, moved)) * _FLOAT16_BIAS


def _refuse_gradient(g: Node, node: Node, position: int) -> None:
    raise DTypeError("there is no gradient through the bits of a number", at=node.span, hint="astype converts values")


# Dtypes go by name in these params, so that they stay as they are when a graph is rebuilt in double precision.
_SAME_BITS = Composite(
    "same_bits",
    expand=lambda x, source, target: _from_bits(_to_bits(cast(x, DTYPES[source])), DTYPES[target]),
    adjoint=_refuse_gradient,
    local=True,
    over=ELEMENTS,
    formula=lambda x, source, target: f"view({source}({{}}), '{target}')",
)


def _same_bits(x: Node, dtype: DType) -> Node:
    return x if x.dtype is dtype else _SAME_BITS.node([x], x.shape, dtype, source=x.dtype.name, target=dtype.name)


def _grouped(x: Node, count: int, dtype: DType) -> Node:
    if not x.ndim or x.shape[-1] % count:
        message = f"one {dtype} takes {count} elements of {x.dtype} along the last axis, and the shape is {x.shape}"
        raise ShapeError(message, operands=[0])
    return reshape(x, (*x.shape[:-1], x.shape[-1] // count, count))


def _merged(parts: Node) -> Node:
    return reshape(parts, (*parts.shape[:-2], math.prod(parts.shape[-2:])))


@casts.family.function(
    "The same bits as another dtype, low byte first. Another size changes the length of the last axis.",
    example="view(float16([1, -2]), uint16)",
)
def view(x: Node, dtype: DType) -> Node:
    x = as_machine(cast(x, INT64 if x.dtype.is_bare_int else x.dtype.concrete))
    if x.dtype.kind == "c":
        return view(_merged(stack([real(x), imag(x)], -1)), dtype)
    if dtype.kind == "c":
        pairs = _grouped(view(x, dtype.real), 2, dtype)
        return reshape(complex_(*(take_range(pairs, x.ndim, range(at, at + 1)) for at in (0, 1))), pairs.shape[:-1])
    if x.dtype.itemsize == dtype.itemsize:
        return _same_bits(x, dtype)
    narrow, wide = sorted((_unsigned(x.dtype), _unsigned(dtype)), key=lambda each: each.itemsize)
    shifts = cast(counting(wide.itemsize // narrow.itemsize), wide) * (8 * narrow.itemsize)
    bits = _same_bits(x, _unsigned(x.dtype))
    if bits.dtype is wide:
        return _same_bits(_merged(cast(right_shift(reshape(bits, (*x.shape, 1)), shifts), narrow)), dtype)
    parts = left_shift(cast(_grouped(bits, shifts.size, dtype), wide), shifts)
    return _same_bits(cast(reshape(reduce(SUM, parts, (x.ndim,), wide.accumulator), parts.shape[:-1]), wide), dtype)


signbit = family.elementwise(
    "signbit",
    "Whether the sign bit is set, as it is in -0.0.",
    example="signbit([-2, -0.0, 0])",
    result=boolean,
    accepts="f",
    keeps_zero=True,
    c="copysign$f(1, $a) < 0",
)
copysign = family.elementwise(
    "copysign",
    "The magnitude of x with the sign of y.",
    example="copysign([3, -4], [-1, 0])",
    accepts="f",
    c="copysign$f($a, $b)",
    slope=(lambda x, y, out: Selected(sign(x) * sign(out), not_equal(x, 0)), lambda x, y, out: None),
)


def _expand_nextafter(x: Node, y: Node, within: str) -> Node:
    """Floats of one sign are in the order of their bits."""
    dtype = DTYPES[within]
    x, y = cast(x, dtype), cast(y, dtype)
    bits = _to_bits(where(equal(x, 0), copysign(x, y), x))
    outwards = equal(x, 0) | equal(x < y, x > 0)
    stepped = _from_bits(where(outwards, bits + 1, bits - 1), dtype)
    return where(isnan(x) | isnan(y), math.nan, where(equal(x, y), y, stepped))


_NEXT = Composite(
    "next_float",
    expand=_expand_nextafter,
    adjoint=lambda g, node, position: None if position else g,
    local=True,
    over=ELEMENTS,
    formula=lambda x, y, within: f"nextafter({within}({{}}), {within}({{}}))",
)


@family.function("The float next to x, towards y.", example="nextafter(float32(1), [0, 2]) - 1")
def nextafter(x: Node, y: Node) -> Node:
    dtype = promote(x.dtype, y.dtype).floating
    require_kind("nextafter", dtype, "f", [x, y])
    return _NEXT.node([cast(x, dtype), cast(y, dtype)], broadcast_shape([x, y]), dtype, within=dtype.name)


@family.function("The distance from x to the next float away from 0: one ULP.", example="spacing(float16([1, -1000]))")
def spacing(x: Node) -> Node:
    require_kind("spacing", x.dtype, "biuf", [x])
    x = cast(x, x.dtype.floating)
    return nextafter(x, cast(where(x < 0, -math.inf, math.inf), x.dtype)) - x


class Frexp(NamedTuple):
    mantissa: Node
    exponent: Node


@family.function("(m, n) with x = m*2^n, and abs(m) from 1/2 up to 1.", example="frexp([8, 0.3])")
def frexp(x: Node) -> Frexp:
    require_kind("frexp", x.dtype, "biuf", [x])
    return Frexp(float_parts.mantissa(x), cast(float_parts.exponent(x), DTYPES["int32"]))


@family.function("x*2^y for whole numbers y, also where 2^y alone is out of range.", example="ldexp(1e-300, [1, 1100])")
def ldexp(x: Node, y: Node) -> Node:
    require_kind("ldexp", x.dtype, "biuf", [x])
    return in_wide(lambda v: float_parts.ldexp(v, cast(as_integers(y, "ldexp"), v.dtype)), x)


@logic.family.function("How many bits of abs(x) are set.", example="bitwise_count([7, 8, 255])", keeps_zero=True)
def bitwise_count(x: Node) -> Node:
    bits = cast(abs_(as_machine(as_integers(x, "bitwise_count"))), DTYPES["uint64"])
    for width, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + (right_shift(bits, width) & mask)
    return cast(right_shift(bits * 0x0101010101010101, 56), DTYPES["uint8"])
