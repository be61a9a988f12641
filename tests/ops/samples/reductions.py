"""Reductions, and work along an axis."""

import numpy as np

from tests.ops.samples import ANY, OTHER, Row

GAPS = np.array([[False, True, False], [False, False, False]])
WITH_ZEROS = np.array([[1.5, 0, -2.25], [0, 1.25, 0]])


def gapped(function):
    """The row of a function that skips NaN."""
    source = f"{function.__name__}(where(gaps, nan, x), axis=1)"
    return Row(source, lambda x, gaps: function(np.where(gaps, np.nan, x), axis=1), x=ANY, gaps=GAPS, kinds="f")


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
    Row("allclose(x, y, atol=3)", lambda x, y: np.allclose(x, y, atol=3), x=ANY, y=OTHER),
]
