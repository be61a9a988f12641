"""The gamma function, its logarithm, and that one's derivatives."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from tcalc.errors import DTypeError
from tcalc.graph.node import Node
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.arithmetic import abs_, rint
from tcalc.ops.pointwise.elementwise import Elementwise, require_kind
from tcalc.ops.pointwise.exponential import log, log1p
from tcalc.ops.pointwise.formulas import LGAMMA_AT_TWO, in_double, polynomial
from tcalc.ops.pointwise.logic import equal, isinf, where
from tcalc.ops.pointwise.trigonometric import tan
from tcalc.ops.special.error_function import family

_FAR_TERMS = 36
_HIGHEST_ORDER = 170  # whose factorial is the last that float64 holds


# From 0 up, as the difference from its value at the root, which leaves nothing to cancel. The series has B(k)/k. With
# loops in it, it would not vectorise.
_C_DIGAMMA = """
#define TC_TERM(c) at_root = at_root * v * v + c; quotient = quotient * u * u + at_root;
#define TC_POLE(k) total += d / (x + k) / (root + k);
TC_INLINE double tc_digamma(double x) {
    const double root = 1.4616321449683622, d = (x - root) - 9.549995429965697e-17;
    const double u = 1 / (x + 10), v = 1 / (root + 10);
    double at_root = 0, quotient = 0, total = 0;
    TC_TERM(-3617.0 / 8160) TC_TERM(1.0 / 12) TC_TERM(-691.0 / 32760) TC_TERM(1.0 / 132)
    TC_TERM(-1.0 / 240) TC_TERM(1.0 / 252) TC_TERM(-1.0 / 120) TC_TERM(1.0 / 12)
    TC_POLE(9) TC_POLE(8) TC_POLE(7) TC_POLE(6) TC_POLE(5) TC_POLE(4) TC_POLE(3) TC_POLE(2) TC_POLE(1)
    total = total + d / x / root + (log1p(d * v) + d * u * v * (0.5 + (u + v) * quotient));
    return x == TC_INFINITY ? x : total;
}"""


@cache
def _cuda_zeta() -> tuple[str, str]:
    """From 0 up: the first terms, and Euler-Maclaurin for the rest."""
    series = ", ".join(repr(float(b / math.factorial(k))) for k, b in list(enumerate(_bernoulli()))[2:25:2])
    helper = f"""
TC_INLINE double tc_zeta(double s, double x) {{
    const double series[] = {{{series}}};
    const int count = x < s + 12 ? (int)(s + 13 - x) : 0;
    const double a = x + count;
    double factor = s / a / a, total = 1 / (s - 1) + 0.5 / a;
    for (int k = 0; k < 12; k++) {{ total += series[k] * factor; factor *= (s + 2 * k + 1) / a * (s + 2 * k + 2) / a; }}
    total *= pow(a, 1 - s);
    for (int k = count - 1; k >= 0; k--) total += pow(x + k, -s);
    return total;
}}"""
    return "tc_zeta($a, $b)", helper


_GAMMALN = Elementwise(
    "library_lgamma",
    ufunc="special.gammaln",
    c="lgamma($a)",
    c_vector=("tc_lgamma_$N($a)", "($a > 0) & ($a < 1e300)"),
    cost=40,
)
"""Its value between 0 and 2.5 is not used."""
_PSI = Elementwise("library_digamma", ufunc="special.digamma", c="tc_digamma($a)", c_helper=_C_DIGAMMA, cost=40)
_ZETA = Elementwise("hurwitz_zeta", operands="s x", ufunc="special.zeta", cuda=_cuda_zeta, cost=100)


@in_double
def _expand_lgamma(x: Node) -> Node:
    """Around the zeros at 1 and 2, SciPy keeps only its absolute accuracy, and it overflows for subnormal numbers."""
    nearest = rint(x)
    t = x - nearest
    at_two = polynomial(t, LGAMMA_AT_TWO)
    at_one = at_two - log1p(t)
    near = where(equal(nearest, 2), at_two, where(equal(nearest, 1), at_one, at_one - log(abs_(t))))
    return where(abs_(nearest - 1) <= 1, near, where(isinf(x), math.inf, _GAMMALN(x)))


# Left of 0, both reflect about 1/2. The distance to the nearest pole is exact, where pi*x would not be.


@in_double
def _expand_digamma(x: Node) -> Node:
    offset = x - rint(x)
    cotangent = where(equal(offset, 0), math.nan, 1 / tan(math.pi * offset))
    right = _PSI(where(x < 0, 1 - x, x))
    return where(x < 0, right - math.pi * where(equal(abs_(offset), 0.5), 0, cotangent), right)


@cache
def _bernoulli() -> list[Any]:
    """As fractions: SciPy's have only 12 digits."""
    from fractions import Fraction

    numbers = [Fraction(1)]
    for m in range(1, 2 * _FAR_TERMS):
        numbers.append(-sum((math.comb(m + 1, k) * b for k, b in enumerate(numbers)), Fraction(0)) / (m + 1))
    return numbers


def _far_polygamma(x: Node, n: int) -> Node:
    """The magnitude, by Euler-Maclaurin. It serves where the zeta function underflows before n! makes up for that."""
    series = polynomial(1 / (x * x), [float(b * math.comb(k + n - 1, k)) for k, b in enumerate(_bernoulli())][::2])
    root = x ** (-n / 2)
    return math.factorial(n - 1) * root * root * (series + n / 2 / x)


@in_double
def _expand_polygamma(x: Node, n: int) -> Node:
    """A multiple of the sum of (x + k)^-(n + 1) over k from 0 up: that over all k, less that over the negative ones."""
    offset, sign = x - rint(x), (-1) ** (n + 1)
    right = _ZETA(n + 1, where(x < 0, 1 - x, x))
    both_ways = _ZETA(n + 1, abs_(offset)) + sign * _ZETA(n + 1, 1 - abs_(offset))
    left = where(offset < 0, sign * both_ways, both_ways) - sign * right
    size = math.factorial(n) * where(x < 0, left, right)
    return sign * (where(x > 2.0 ** (990 / (n + 1)), _far_polygamma(x, n), size) if n > 2 else size)


_POLYGAMMA: Elementwise = Elementwise(
    "polygamma",
    accepts="f",
    expand=_expand_polygamma,
    slope=lambda x, out, n: _POLYGAMMA(x, n=n + 1),
    formula=lambda x, n: f"polygamma({n}, {{}})",
)
digamma = family.elementwise(
    "digamma",
    "The derivative of lgamma.",
    example="digamma([1, -0.5])",
    accepts="f",
    expand=_expand_digamma,
    slope=lambda x, out: _POLYGAMMA(x, n=1),
)
lgamma = family.elementwise(
    "lgamma",
    "log(abs(gamma(x))), without overflow.",
    example="lgamma([1, 5, 0])",
    accepts="f",
    expand=_expand_lgamma,
    slope=lambda x, out: digamma(x),
)

_GAMMA = Elementwise(
    "library_gamma", ufunc="special.gamma", cuda=lambda: ("tgamma($a)", ""), cost=40, formula="gamma({})"
)
gamma = family.elementwise(
    "gamma",
    "The gamma function. gamma(n) is the factorial of n - 1.",
    example="gamma([5, 0.5, 0])",
    accepts="f",
    expand=in_double(lambda x: where(equal(x, 0), 1 / x, where((x < 0) & equal(x, rint(x)), math.nan, _GAMMA(x)))),
    slope=lambda x, out: out * digamma(x),
)


@family.function("The nth derivative of digamma.", example="polygamma(1, [1, 0.5])")
def polygamma(n: int, x: Node) -> Node:
    if not 0 <= n <= _HIGHEST_ORDER:
        raise DTypeError(f"the order of polygamma must be from 0 to {_HIGHEST_ORDER}, not {n}", operands=[0])
    require_kind("polygamma", x.dtype.floating, "f", [as_node(n), x])
    return _POLYGAMMA(x, n=n) if n else digamma(x)
