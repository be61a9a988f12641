"""The modified Bessel functions of orders 0 and 1, plain and scaled by exp(-|x|).

Their derivatives are differences of nearly equal functions, as in i0e' = i1e - i0e. So each is summed from a series
of its own, in whose coefficients the cancelling is done exactly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from tcalc.dtypes import FLOAT64
from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import sign
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.special.error_function import family

_BANDS = ((0, 3, 40), (3, 10, 72), (10, 30, 140))
"""Ranges of |x|, each with the terms of the power series that it needs. Past the last, the asymptotic series serves."""
_ASYMPTOTIC_TERMS = 40
_OVERFLOWS = 1000.0


@cache
def _power_series(index: int, scaled: bool, order: int) -> list[float]:
    """The derivative of I(x), or that of exp(-x)*I(x) divided by exp(-2x): all but its first terms have one sign."""
    from fractions import Fraction

    terms = [Fraction(0)] * (_BANDS[-1][2] + order + 2)
    terms[index] = Fraction(1, 2**index)
    for k in range(index + 1, len(terms)):
        ratio = Fraction(1, k * k - index * index)
        terms[k] = terms[k - 1] * (2 * k - 1) * ratio if scaled else terms[k - 2] * ratio
    for _ in range(order):
        terms = [(k + 1) * terms[k + 1] - 2 * scaled * terms[k] for k in range(len(terms) - 1)]
    return [float(term) for term in terms]


@cache
def _asymptotic_series(index: int, scaled: bool, order: int) -> list[float]:
    """The derivative times sqrt(x), and times exp(-x) unless it is scaled already, in powers of 1/x."""
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, _ASYMPTOTIC_TERMS):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * index) / (8 * k))
    for _ in range(order):
        slopes = [0.0, *(-(k + 0.5) * term for k, term in enumerate(terms))]
        terms = slopes if scaled else [slope + term for slope, term in zip(slopes, terms, strict=False)]
    return terms


def _compute(xp: Library, x: Any, index: int, scaled: bool, order: int) -> Any:
    size = xp.abs(xp.convert(x, FLOAT64)).reshape(-1)
    result = xp.empty_like(size)
    for low, high, count in _BANDS:
        band = (size >= low) & (size < high)
        if (near := size[band]).size:
            total = xp.polynomial(near, _power_series(index, scaled, order)[:count])
            result[band] = total * xp.exp(-2 * near) if scaled else total
    band = ~(size < _BANDS[-1][1])
    if (far := size[band] if scaled else xp.minimum(size[band], _OVERFLOWS)).size:
        total = xp.polynomial(1 / far, _asymptotic_series(index, scaled, order)) / xp.sqrt(far)
        result[band] = total if scaled else total * xp.exp(far / 2) * xp.exp(far / 2)
    result = result.reshape(x.shape)
    return result * xp.sign(x) if (index + order) % 2 else result


@cache
def _cuda_form(index: int, scaled: bool, order: int) -> tuple[str, str]:
    """`_compute`, for one element."""
    name, end = f"tc_bessel_{index}_{scaled:d}_{order}", _BANDS[-1][1]
    near, far = _power_series(index, scaled, order)[: _BANDS[-1][2]], _asymptotic_series(index, scaled, order)
    terms = "".join(f"size < {high} ? {count} : " for _, high, count in _BANDS)
    helper = f"""
static __device__ const double {name}_near[] = {{{", ".join(map(repr, near))}}};
static __device__ const double {name}_far[] = {{{", ".join(map(repr, far))}}};
TC_INLINE double {name}(double x) {{
    const double size = {"" if scaled else f"fabs(x) > {_OVERFLOWS} ? {_OVERFLOWS} : "}fabs(x);
    const double *const series = size < {end} ? {name}_near : {name}_far, t = size < {end} ? size : 1 / size;
    double total = 0;
    for (int k = {terms}{len(far)}; k--;) total = total * t + series[k];
    if (size < {end}) total = total{" * exp(-2 * size)" if scaled else ""};
    else total = total / sqrt(size){" * exp(size / 2) * exp(size / 2)" if not scaled else ""};
    return total{" * ((x > 0) - (x < 0))" if (index + order) % 2 else ""};
}}"""
    return f"{name}($a)", helper


def _textbook(x: Node, index: int, scaled: bool, order: int) -> Node:
    """A derivative is p*I0 + q*I1, where p and q are polynomials in 1/x whose coefficients may hold a sign(x)."""
    # Keyed by (index, power of 1/x, whether sign(x) is a factor).
    terms = {(index, 0, False): 1}
    for _ in range(order):
        derived: dict[tuple[int, int, bool], int] = {}
        for (which, power, signed), factor in terms.items():
            for key, weight in (
                ((1 - which, power, signed), 1),
                ((which, power + 1, signed), -(power + which)),
                ((which, power, not signed), -scaled),
            ):
                derived[key] = derived.get(key, 0) + factor * weight
        terms = {key: factor for key, factor in derived.items() if factor}
    parts = []
    for (which, power, signed), factor in terms.items():
        part = factor * _FUNCTIONS[which, scaled](x)
        part = part * sign(x) if signed else part
        parts.append(part / x**power if power else part)
    return sum(parts[1:], parts[0])


_DERIVATIVE: Elementwise = Elementwise(
    "bessel_slope",
    compute=_compute,
    cuda=_cuda_form,
    cost=100,
    textbook=_textbook,
    slope=lambda x, out, index, scaled, order: _DERIVATIVE(x, index=index, scaled=scaled, order=order + 1),
)


def _define(index: int, scaled: bool) -> Callable[[Node], Node]:
    name = f"i{index}{'e' if scaled else ''}"
    return family.elementwise(
        name,
        f"exp(-abs(x))*i{index}(x), without overflow." if scaled else f"The modified Bessel function of order {index}.",
        example=f"{name}([0, 1, {1000 if scaled else 10}])",
        aliases=f"bessel_{name}" if scaled else "",
        accepts="f",
        compute=lambda xp, x: _compute(xp, x, index, scaled, 0),
        cuda=lambda: _cuda_form(index, scaled, 0),
        cost=100,
        slope=lambda x, out: _DERIVATIVE(x, index=index, scaled=scaled, order=1),
        keeps_zero=index == 1,
    )


_FUNCTIONS = {(index, scaled): _define(index, scaled) for scaled in (False, True) for index in (0, 1)}
