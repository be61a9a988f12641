"""Reductions, and work along an axis."""

import math
from fractions import Fraction

import mpmath
import numpy as np

from tests.ops.samples import ANY, HUGE, LONG, OTHER, TINY, VECTOR, WIDE, Extreme, Row, pasted

GAPS = np.array([[False, True, False], [False, False, False]])
WITH_ZEROS = np.array([[1.5, 0, -2.25], [0, 1.25, 0]])


def gapped(function):
    """The row of a function that skips NaN."""
    source = f"{function.__name__}(where(gaps, nan, x), axis=1)"
    return Row(source, lambda x, gaps: function(np.where(gaps, np.nan, x), axis=1), x=ANY, gaps=GAPS, kinds="f")


def masked(name, options="", kinds="f"):
    keywords = {"initial": 2} if options else {}
    source = f"{name}(x, axis=1, where=keep, {options})"
    return Row(
        source,
        lambda x, keep: getattr(np, name)(x, 1, where=keep, **keywords),
        x=ANY,
        keep=[True, False, True],
        kinds=kinds,
    )


ROWS = [
    Row("sum(x, axis=0)", lambda x: x.sum(0), x=ANY, kinds="biufc"),
    Row("mean(x, axis=-1, keepdims=True)", lambda x: x.mean(-1, keepdims=True), x=ANY, kinds="biufc"),
    Row("prod(x, axis=1)", lambda x: x.prod(1), x=ANY, kinds="biufc"),
    Row("prod(x, axis=0)", lambda x: x.prod(0), x=WITH_ZEROS),
    Row("max(x, axis=0)", lambda x: x.max(0), x=ANY, kinds="biuf"),
    Row("min(x)", lambda x: x.min(), x=ANY, kinds="biuf"),
    Row("var(x, axis=1, ddof=1)", lambda x: x.var(1, ddof=1), x=ANY, kinds="biufc"),
    Row("std(x)", lambda x: x.std(), x=ANY, kinds="biufc"),
    Row("norm(x, axis=1)", lambda x: np.linalg.norm(x, axis=1), x=ANY, kinds="biufc"),
    Row("norm(x, 3, axis=0)", lambda x: np.linalg.norm(x, 3, axis=0), x=ANY),
    Row("argmax(x, axis=1)", lambda x: x.argmax(1), x=ANY, kinds="biuf"),
    Row("argmin(x)", lambda x: x.argmin(), x=ANY, kinds="biuf"),
    Row("count_nonzero(x, axis=0)", lambda x: np.count_nonzero(x, axis=0), x=WITH_ZEROS, kinds="biufc"),
    Row("median(x)", lambda x: np.median(x), x=ANY, kinds="iuf"),
    Row("quantile(x, [0, 0.3], axis=1)", lambda x: np.quantile(x, [0, 0.3], axis=1), x=ANY, kinds="iuf"),
    *map(gapped, (np.nansum, np.nanmean, np.nanmax, np.nanmin)),
    Row("cumsum(x, axis=1)", lambda x: x.cumsum(1), x=ANY, kinds="biufc"),
    Row("cumprod(x, axis=0)", lambda x: x.cumprod(0), x=ANY, kinds="biufc"),
    Row("cumprod(x, axis=1)", lambda x: x.cumprod(1), x=WITH_ZEROS, kinds="f"),
    Row("sort(x)", lambda x: np.sort(x), x=ANY, kinds="biufc"),
    Row("argsort(x, axis=0)", lambda x: np.argsort(x, 0, kind="stable"), x=ANY, kinds="biufc"),
    Row("flip(x, 1)", lambda x: np.flip(x, 1), x=ANY, kinds="bfc"),
    Row("roll(x, -2)", lambda x: np.roll(x, -2), x=ANY, kinds="bfc"),
    Row("any(x, axis=0)", lambda x: x.any(0), x=WITH_ZEROS, kinds="biufc"),
    Row("all(x, axis=0)", lambda x: x.all(0), x=ANY, kinds="biufc"),
    *(masked(name, "initial=2", kinds="if") for name in ("sum", "prod", "max", "min")),
    *(masked(name) for name in ("mean", "var", "std")),
    Row(
        "any(x, 0, where=m) & all(x, 0, where=m)",
        lambda x, m: x.any(0, where=m) & x.all(0, where=m),
        x=WITH_ZEROS,
        m=~GAPS,
    ),
    Row("sort(x, descending=True, stable=True)", lambda x: -np.sort(-x), x=ANY, kinds="if"),
    Row("argsort(x, descending=True)", lambda x: np.argsort(-x, kind="stable"), x=WITH_ZEROS, kinds="f"),
    Row(
        "cumulative_sum(x, 1, include_initial=True)",
        lambda x: np.cumulative_sum(x, axis=1, include_initial=True),
        x=ANY,
        kinds="if",
    ),
    Row("cumulative_prod(x, axis=0)", lambda x: np.cumprod(x, 0), x=ANY, kinds="f"),
    pasted("average(x, 1, w)", x=ANY, w=abs(VECTOR), kinds="ifc", empty=False),
    pasted("ptp(x, 0)", x=ANY, kinds="if"),
    pasted("percentile(x, [10, 60], 1) + quantile(x, 0.3, 1, method='midpoint')", x=ANY, orders=1),
    *map(gapped, (np.nanvar, np.nanstd, np.nanprod, np.nanmedian, np.nancumsum, np.nancumprod)),
    *map(gapped, (np.nanargmax, np.nanargmin)),
    pasted(
        "nanquantile(where(gaps, nan, x), [0.2, 1], 1) + nanpercentile(x, 30, method='higher')",
        x=ANY,
        gaps=GAPS,
        orders=1,
        empty=False,
    ),
    pasted("stack([array_equal(x, x), array_equal(x, x[:, :1]), array_equal(x, -x)])", x=ANY),
    Row("allclose(x, y, atol=3)", lambda x, y: np.allclose(x, y, atol=3), x=ANY, y=OTHER),
    pasted(
        "nanmax(x, 1, initial=1, where=x < 2) + nansum(x, 1, where=x < 2) + nanmean(x, where=x > 0)", x=ANY, orders=1
    ),
]


def deviations(x):
    return x - x.sum() / Fraction(len(x))


def root(square):
    return mpmath.sqrt(mpmath.mpf(square.numerator) / square.denominator)


def length(x):
    return root((x * x).sum())


def direction(x):
    return [root(v * v / (x * x).sum()) * (1 if v > 0 else -1) for v in x]


def others(x):
    products = [math.prod(np.delete(x, at)) for at in range(len(x))]
    return [math.inf if product > 2**1024 else product for product in products]


SWINGING = np.array([1e200, 1e200, 1e-300, 1e-300, 3])
HUGE_SINGLE = np.float32([3e38, -3e38, -3e38, -2e38])

EXTREMES = [
    *(Extreme("mean(x)", lambda x: x.sum() / Fraction(4), x=x) for x in (abs(HUGE), TINY, WIDE, HUGE_SINGLE)),
    Extreme("nanmean(x)", 1.6e308, x=[1.5e308, np.nan, 1.7e308]),
    Extreme("mean([2^70 + 1, -2^70])", 0.5),
    *(Extreme("std(x)", lambda x: length(deviations(x)) / 2, x=x) for x in (HUGE, TINY, LONG, WIDE)),
    Extreme("var([2^70, 2^70 + 2])", 1),
    Extreme("grad(var(x), x)", lambda x: deviations(x) / 2, x=HUGE),
    *(
        Extreme("grad(std(x), x) * 2", lambda x: direction(deviations(x)), x=x, ulp=16)
        for x in (HUGE, TINY, HUGE_SINGLE)
    ),
    *(Extreme("grad(norm(x), x)", direction, x=x) for x in (HUGE, TINY, HUGE_SINGLE)),
    Extreme("grad(norm(x, 3), x)", [4 ** (-1 / 3)] * 2, x=[1.7e308, 1.7e308]),
    Extreme("average(x, weights=abs(x))", lambda x: (x * abs(x)).sum() / abs(x).sum(), x=HUGE),
    Extreme("average([1, 2, 3, 4], weights=x)", lambda x: (x * [1, 2, 3, 4]).sum() / x.sum(), x=TINY),
    Extreme("nanstd(append(x, nan))", lambda x: length(deviations(x)) / 2, x=HUGE),
    Extreme("nanmedian(x, 1)", [0, np.nan], x=[[1.7e308, np.nan, -1.7e308], [np.nan] * 3]),
    Extreme("nanargmax(x)", 1, x=[np.nan, -np.inf]),
    Extreme("prod(x)", lambda x: math.prod(x), x=SWINGING),
    Extreme("grad(prod(x), x)", others, x=SWINGING),
    Extreme("prod(x)", 3, x=np.float32([2.0**100] * 1100 + [3] + [2.0**-100] * 1100)),
    Extreme("grad(prod(x), x)[:3]", [0, 0, 1], x=[2.0**900, 2.0**900, 0, 2.0**-900, 2.0**-900] + [1] * 1000),
    Extreme("prod(x)", 2j, x=[2.0**900 * 1j, 2.0**900, 2.0**-900, 2.0**-899]),
    Extreme("int64(sort([2^60 + 1, 2^60]))", [2**60, 2**60 + 1]),
    Extreme("[argmax([2^60, 2^60 + 1]), argsort([2^60 + 1, 2^60])[0]]", [1, 1]),
    Extreme("cumprod([3^30, 3^10])[1] % 7", 3**40 % 7),
    Extreme("quantile(x, [0.4, 1], method='lower')", LONG[[0, 1]], x=LONG),
    Extreme("var(x, where=x > 0)", 2352.25, x=[-(2**62), *LONG[:2]]),
]
