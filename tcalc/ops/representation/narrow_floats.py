"""Rounding to the float formats that only store numbers: float8, float4 and TF32. The result is float32."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT32, FLOAT64
from tcalc.float_formats import FLOAT_FORMATS, FloatFormat
from tcalc.graph.node import Node
from tcalc.ops.checks import noted
from tcalc.ops.guards import guarded
from tcalc.ops.pointwise.arithmetic import abs_, maximum, rint, sign
from tcalc.ops.pointwise.casts import family
from tcalc.ops.pointwise.elementwise import Elementwise, cast, require_kind
from tcalc.ops.pointwise.float_parts import exponent, ldexp
from tcalc.ops.pointwise.logic import isnan, where


def _nearest(x: Node, form: FloatFormat) -> Node:
    """Ties go to even, and there is no largest value yet."""
    spacing = ldexp(cast(1, x.dtype), maximum(exponent(x) - 1, form.min_exponent) - form.mantissa_bits)
    return rint(x / spacing) * spacing


def _expand(x: Node, to: str, saturate: bool) -> Node:
    form = FLOAT_FORMATS[to]
    rounded = _nearest(x, form)
    rounded = where(abs_(rounded) > form.largest, sign(x) * (form.largest if saturate else form.overflow), rounded)
    if not form.mantissa_bits:
        return where(x > 0, maximum(rounded, 2.0**form.min_exponent), math.nan)  # It has no sign and no zero.
    return where(isnan(x), -0.0, rounded) if form.overflow == form.largest else rounded


NARROW = Elementwise(
    "narrow",
    result=lambda dtype: FLOAT32,
    accepts="f",
    expand=_expand,
    formula=lambda x, to, saturate: f"{to}({{}})",
    slope=lambda x, out, to, saturate: 1,
)
"""Its slope is 1, as for any cast: the straight-through estimator."""


def narrowed(x: Node, to: str, *, saturate: bool = False) -> Node:
    """x rounded once to the format of that name. With `saturate`, what overflows becomes the largest value."""
    require_kind(to, x.dtype, "biuf", [x])
    return NARROW(cast(x, FLOAT32 if x.dtype.itemsize < 4 or x.dtype is FLOAT32 else FLOAT64), to=to, saturate=saturate)


def _define(name: str, summary: str, example: str) -> None:
    @family.function(summary, example=f"{name}({example})", name=name, keeps_zero=name != "float8_e8m0fnu")
    def round_to(x: Node) -> Node:
        result = narrowed(x, name)
        if name == "float8_e4m3fn":
            note = "float8_e4m3fn gave NaN for a value past 448, where PyTorch saturates; clip(x, -448, 448) first"
            return noted(result, isnan(result) & ~isnan(x), note)
        if name == "float4_e2m1fn":
            return guarded(result, isnan(x), "float4_e2m1fn has no NaN", "replace it first, with nan_to_num(x)")
        return result


_define("float8_e4m3fn", "x rounded to 3 mantissa bits, as float32. Past 448 it is NaN.", "[0.3, 100, 448]")
_define("float8_e5m2", "x rounded to 2 mantissa bits, as float32. Past 57344 it is inf.", "[0.3, 100, 1e5]")
_define("float8_e8m0fnu", "x rounded to a power of 2, as float32. It is NaN unless x is positive.", "[0.3, 100, 0]")
_define("float4_e2m1fn", "x rounded to 1 mantissa bit, as float32. Past 6 it is 6.", "[0.3, 2.4, 100]")
_define("tf32", "x rounded to the 10 mantissa bits of NVIDIA's TensorFloat-32, as float32.", "[0.3, 2049]")
