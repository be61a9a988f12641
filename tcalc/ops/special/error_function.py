"""The error function and its kin."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT32
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.arithmetic import abs_, clip
from tcalc.ops.pointwise.elementwise import Elementwise, ElementwiseFamily
from tcalc.ops.pointwise.exponential import exp
from tcalc.ops.pointwise.formulas import polynomial
from tcalc.ops.pointwise.logic import where

family = ElementwiseFamily("special")

# Chebyshev fits of ((1 + 2x)*erfc(x)*exp(x^2) - 1)/u in powers of 2u - 1, where u = x/(x + pivot). They reach as far
# as erfc stays above 0: to 11 in float32, with a pivot of 2, and to 28 in float64, with a pivot of 4.
# fmt: off
_SINGLE_FIT = (
    0.55395675, -0.739485, 0.4074243, -0.079306155, -0.029120129, 0.0129495915, 0.0043521514, -0.001594,
    -0.00086069235, -5.3668147e-05,
)
_DOUBLE_FIT = (
    0.465990237251105, -0.7452324709322302, 0.7759917751374706, -0.6397976666280594, 0.4377195345554047,
    -0.2502538645596081, 0.11759313293597198, -0.04325810184647119, 0.010862633725407323, -0.0007986938989819818,
    -0.0007168526751761288, 0.00031833998278657787, -1.7096454992885094e-05, -3.1704317637505294e-05,
    9.259103855592433e-06, 2.1652580954874446e-06, -1.5740789618667658e-06, -8.273968037788598e-08,
    2.2598658982747923e-07, -2.4493994042639577e-09, -2.8016413675015326e-08, -1.5968399067769786e-10,
    1.8568190642048206e-09,
)
# fmt: on
_ERF_PEAK = 2 / math.sqrt(math.pi)


def scaled_erfc(x: Node) -> Node:
    """erfc(x)*exp(x^2) for a finite x from 0 up. For expansions."""
    pivot, fit = (2, _SINGLE_FIT) if x.dtype is FLOAT32 else (4, _DOUBLE_FIT)
    u = x / (x + pivot)
    return (1 + u * polynomial(2 * u - 1, fit)) / (1 + 2 * x)


cut_off = Elementwise(
    "gaussian_cut_off", expand=lambda x: clip(x, bare(-40), bare(40)), textbook=lambda x: x, slope=lambda x, out: 1
)
"""x as a factor of a Gaussian, which is 0 from 40 on, where x itself might overflow."""


def _expand_gaussian(x: Node, rate: float) -> Node:
    """The exponential would magnify the rounding of x^2 by x^2. Splitting x in halves recovers what was rounded off."""
    x = cut_off(x)
    spread = x * (2**12 + 1 if x.dtype is FLOAT32 else 2**27 + 1)
    high, square = spread - (spread - x), x * x
    lost = (high * high - square) + (x - high) * (x + high)
    rough = exp(-rate * square)
    return rough - rough * (rate * lost)


GAUSSIAN = Elementwise(
    "gaussian",
    expand=_expand_gaussian,
    textbook=lambda x, rate: exp(-(x**2) if rate == 1 else -rate * x**2),
    slope=lambda x, out, rate: -2 * rate * cut_off(x) * out,
)


def _expand_erfc(x: Node) -> Node:
    tail = scaled_erfc(abs_(cut_off(x))) * GAUSSIAN(x, rate=1)
    return where(x < 0, 2 - tail, tail)


erf = family.from_libm(
    "erf",
    "The error function.",
    "erf([0, 1])",
    lambda x, out: _ERF_PEAK * GAUSSIAN(x, rate=1),
    ufunc="special.erf",
    accepts="f",
    keeps_zero=True,
)
erfc = family.elementwise(
    "erfc",
    "1 - erf(x), accurate for large x.",
    example="erfc([0, 10])",
    accepts="f",
    expand=_expand_erfc,
    slope=lambda x, out: -_ERF_PEAK * GAUSSIAN(x, rate=1),
)


def _expand_erfinv_slope(x: Node) -> Node:
    """exp(y^2) would magnify the rounding of y = erfinv(|x|), and erfc(y) is known: it is 1 - |x|."""
    return scaled_erfc(abs_(cut_off(erfinv(x)))) / (1 - abs_(x)) / _ERF_PEAK


_ERFINV_SLOPE: Elementwise = Elementwise(
    "erfinv_slope",
    expand=_expand_erfinv_slope,
    textbook=lambda x: exp(erfinv(x) ** 2) / _ERF_PEAK,
    slope=lambda x, out: 2 * erfinv(x) * out * out,
)
erfinv = family.elementwise(
    "erfinv",
    "The inverse of erf.",
    example="erfinv([0, 0.5, 1])",
    accepts="f",
    ufunc="special.erfinv",
    cuda=lambda: ("erfinv$f($a)", ""),
    cost=40,
    slope=lambda x, out: _ERFINV_SLOPE(x),
    keeps_zero=True,
)
