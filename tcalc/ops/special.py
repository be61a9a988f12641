"""Special functions."""

from __future__ import annotations

import math

from tcalc.ops.exponential import exp, from_libm
from tcalc.ops.registry import Family

family = Family("special")

erf = from_libm(
    family,
    "erf",
    "The error function.",
    example="erf([0, 1])",
    ufunc="special.erf",
    accepts="f",
    slope=lambda x, out: 2 / math.sqrt(math.pi) * exp(-x * x),
    keeps_zero=True,
)
erfc = from_libm(
    family,
    "erfc",
    "1 - erf(x), accurate for large x.",
    example="erfc([0, 10])",
    ufunc="special.erfc",
    accepts="f",
    slope=lambda x, out: -2 / math.sqrt(math.pi) * exp(-x * x),
)
