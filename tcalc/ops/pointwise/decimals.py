"""Rounding to a number of decimals. A value that is already round never moves, and integers stay exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT32, FLOAT64
from tcalc.errors import DTypeError
from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.arithmetic import abs_, family, floor_divide, mod, rint, sign
from tcalc.ops.pointwise.casts import narrowed_to
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, cast, in_wide, number
from tcalc.ops.pointwise.logic import equal, isfinite, where
from tcalc.ops.variables import detach

_EXACT_POWERS_OF_TEN = {FLOAT32: 10, FLOAT64: 22}
_SPARE_BITS = 8
"""While x*scale has this many bits after the point, its own rounding decides near a tie, as it does in NumPy."""


def _product_error(a: Any, b: Any, product: Any, digits: int) -> Any:
    """a*b - product, exactly, by Dekker's splitting."""
    spread = [factor * (2 ** ((digits + 1) // 2) + 1) for factor in (a, b)]
    a_high, b_high = (wide - (wide - factor) for wide, factor in zip(spread, (a, b), strict=True))
    a_low, b_low = a - a_high, b - b_high
    return ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _round_scaled(xp: Library, x: Any, scale: Any) -> Any:
    digits, product = np.finfo(x.dtype).nmant + 1, x * scale
    whole, size = np.rint(product), np.abs(product)
    if not (coarse := size >= 2.0 ** (digits - _SPARE_BITS)).any():
        return whole / scale
    rest, error = product - whole, _product_error(x, scale, product, digits)
    missed = coarse & (np.abs(rest) == 0.5) & (rest * error > 0)
    return np.where(size < 2.0**digits, np.where(missed, whole + 2 * rest, whole) / scale, x)


_C_ROUND = f"""
TC_INLINE $T tc_round_scaled_$N($T x, $T scale) {{
    const $T limit = sizeof x == 4 ? 16777216.0 : 9007199254740992.0;
    $T product = x * scale, whole = rint$f(product), rest = product - whole, error = fma$f(x, scale, -product);
    int missed = (fabs$f(product) >= limit / {2**_SPARE_BITS}) & (fabs$f(rest) == ($T)0.5) & (rest * error > 0);
    $T rounded = (missed ? whole + 2 * rest : whole) / scale;
    return fabs$f(product) < limit ? rounded : x;
}}"""
# rint(x*scale)/scale for a power of ten that the dtype holds exactly. Rounding the product can make a false tie, which
# the product's error undoes. Once the product has no fraction, x has no digits that far down.
_ROUND_SCALED = Elementwise(
    "round_scaled",
    compute=_round_scaled,
    c="tc_round_scaled_$N($a, $b)",
    c_helper=_C_ROUND,
    cost=4,
    formula=lambda x, scale: rint(x * scale) / scale,
    slope=(lambda x, scale, out: None, lambda x, scale, out: None),
)


def _to_multiple(x: Node, step: Node) -> Node:
    """The nearest multiple of an even step, from the remainder, which is exact."""
    rest, half = mod(x, step), floor_divide(step, 2)
    up = (rest > half) | (equal(rest, half) & equal(mod(floor_divide(x, step), 2), 1))
    if x.dtype.is_integer:
        return (floor_divide(x, step) + up) * step  # No step overflows unless the result does.
    return x + where(up, step - rest, -rest)


def _round_integer(x: Node, decimals: int) -> Node:
    step = 10**-decimals
    if x.dtype.bare:
        return _to_multiple(x, bare(step))
    wide = cast(x, x.dtype.accumulator)
    nearest = _to_multiple(wide, bare(step)) if step <= np.iinfo(wide.dtype.storage).max else wide * 0
    return narrowed_to(nearest, x.dtype, "round")


def _round_float(x: Node, decimals: int) -> Node:
    dtype, scale = x.dtype, 10.0 ** abs(decimals)
    if 0 < decimals <= _EXACT_POWERS_OF_TEN[dtype.concrete]:
        return _ROUND_SCALED(x, scale)
    x = cast(x, FLOAT64)
    if abs(decimals) <= _EXACT_POWERS_OF_TEN[FLOAT64]:
        rounded = _ROUND_SCALED(x, scale) if decimals > 0 else _to_multiple(abs_(x), bare(scale)) * sign(x)
        return cast(where(isfinite(x), rounded, detach(x)), dtype)
    # The scale is itself rounded, so a move of a few ULP means that x was round already.
    count = rint(x * scale if decimals > 0 else x / scale)
    rounded = count / scale if decimals > 0 else count * scale
    return cast(where(isfinite(count) & (abs_(rounded - x) > abs_(x) * 2.0**-51), rounded, detach(x)), dtype)


@family.function(
    "x rounded to a number of decimals; halves go to even.",
    example="round([0.5, 1.5, 2.675], 1)",
    aliases="around",
    keeps_zero=True,
)
def round_(x: Node, decimals: int = 0) -> Node:
    if x.dtype.kind == "c":
        return complex_(round_(real(x), decimals), round_(imag(x), decimals))
    if decimals == 0 or (decimals > 0 and x.dtype.counts_as != "f"):
        return rint(x)
    if abs(decimals) > 308:
        raise DTypeError(f"cannot round to {decimals} decimals: float64 reaches only 308")
    if x.dtype.counts_as != "f":
        return _round_integer(rint(cast(x, number(x.dtype))), decimals)
    return in_wide(lambda v: _round_float(v, decimals), x)
