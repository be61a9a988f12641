"""The constants of vector_math.h, which ops call through their `c_vector`."""

from __future__ import annotations

import functools
import platform

from numpy._core._multiarray_umath import __cpu_features__

from tcalc.dtypes import FLOAT32, FLOAT64, DType
from tcalc.engine.kernels import scalar_code
from tcalc.engine.plan.region import Instruction
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.pointwise.formulas import LGAMMA_AT_TWO

# Chebyshev fits, highest power first: of (exp(z) - 1 - z)/z^2 for |z| <= log(2)/2, and of (2*atanh(s) - 2*s)/s^3 in
# z = s^2 for |s| <= 3 - sqrt(8).
_EXP_SERIES = {
    FLOAT32: "0.00019891017 0.0013933674 0.0083333105 0.041666463 0.16666667 0.5",
    FLOAT64: "2.0914707069612355e-09 2.510524515390137e-08 2.7557273594799413e-07 2.755725533255441e-06 "
    "2.480158732558584e-05 0.00019841269874873975 0.0013888888888883737 0.00833333333332612 0.04166666666666667 "
    "0.1666666666666667 0.5",
}
_LOG_SERIES = {
    FLOAT32: "0.23330574 0.28550816 0.40000123 0.6666667",
    FLOAT64: "0.1308675766695207 0.13268760562036724 0.15386240172447838 0.18181795631498243 0.22222222391794727 "
    "0.28571428570803253 0.4000000000000088 0.6666666666666666",
}
# log(2) is its rounded value plus LOW, and also SHORT, whose product with any exponent is exact, plus REST.
_CONSTANTS = {
    "MANTISSA": {FLOAT32: "23", FLOAT64: "52"},
    "BIAS": {FLOAT32: "127", FLOAT64: "1023"},
    "LOG2_LOW": {FLOAT32: "(-1.9046542e-09f)", FLOAT64: "2.3190468138462996e-17"},
    "LOG2_SHORT": {FLOAT32: "0.693145751953125f", FLOAT64: "0.6931471805592082"},
    "LOG2_REST": {FLOAT32: "1.4286068e-06f", FLOAT64: "7.371002565167799e-13"},
}
_HAS_FMA = bool(__cpu_features__.get("FMA3")) or platform.machine().lower() in ("arm64", "aarch64")


def replacement(step: Instruction) -> tuple[str, str] | None:
    """Our own form of an instruction's call of the math library."""
    return step.op.c_vector if _HAS_FMA and step.dtype in _EXP_SERIES and isinstance(step.op, Elementwise) else None


@functools.cache
def source(dtype: DType) -> str:
    lgamma = " ".join(repr(float(term)) for term in reversed(LGAMMA_AT_TWO))
    series = {"EXP_SERIES": _EXP_SERIES[dtype], "LOG_SERIES": _LOG_SERIES[dtype], "LGAMMA_SERIES": lgamma}
    names = {name: values[dtype] for name, values in _CONSTANTS.items()}
    names |= {name: scalar_code.filled(_horner(terms), dtype) for name, terms in series.items()}
    return scalar_code.filled(scalar_code.header("c/vector_math.h"), dtype, **names)


def _horner(coefficients: str) -> str:
    terms = [f"{coefficient}$f" for coefficient in coefficients.split()]
    return functools.reduce(lambda inner, term: f"fma$f({inner}, z, {term})", terms)
