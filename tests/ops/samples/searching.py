"""Picking, searching, counting, and sampled data. Each source is also its own reference, run by NumPy."""

import numpy as np

from tests.ops.samples import ANY, HUGE, LONG, OTHER, TINY, VECTOR, Extreme, Row, pasted

ROWS_OF = np.array([[2, 0], [-1, 1]])
TIED = np.array([[1.5, 0, -2.25], [0, 1.5, 0]])
KNOTS = np.array([-2.0, 0.5, 1.5])
COUNTS = np.array([3, 0, 3])
EXACT = {"kinds": "if", "orders": 0}


def interp(**option):
    def reference(x, knots, y):
        if not knots.size:  # NumPy raises this too, but from 2.5 on only if there is an x.
            raise ValueError("there are no points to interpolate between")
        return np.interp(x, knots, y, **option)

    [(name, value)] = option.items()
    source = f"interp(x, knots, y, {name}={value})"
    return Row(source, reference, kinds="f", x=ANY, knots=KNOTS, y=VECTOR, dtype="float64")


ROWS = [
    pasted(
        "take(x, i, axis=1) + take(x, i * 5, mode='wrap') + take(x, i * 5, mode='clip')", x=ANY, i=ROWS_OF, empty=False
    ),
    pasted("take_along_axis(x, i, 1)", x=ANY, i=ROWS_OF, kinds="if"),
    Row("topk(x, 2)[0]", lambda x: -np.sort(-x)[:, :2], x=ANY, kinds="if"),
    Row("topk(x, 2, largest=False)[1]", lambda x: np.argsort(x, kind="stable")[:, :2], x=TIED, kinds="f"),
    pasted("argwhere(x) + stack(nonzero(x), 1) + where(x)[0][:, None] + flatnonzero(x)[:, None]", x=TIED),
    pasted("select([x < 0, x < 1], [x, x * x], 7) + choose(i, [x, -x, 2, x])", x=ANY, i=COUNTS),
    pasted("compress(i, x, axis=1)", x=ANY, i=COUNTS),
    pasted("repeat(x, 2, axis=1) + repeat(x, i, axis=1)", x=ANY, i=COUNTS, kinds="if"),
    pasted("ravel_multi_index(unravel_index([5, 22], (2, 3, 4)), (2, 3, 4), order='F')"),
    pasted(
        "searchsorted(knots, x) + 10 * searchsorted(x[0], knots, 'right', argsort(x[0]))",
        x=TIED,
        knots=KNOTS,
        kinds="if",
    ),
    pasted("digitize(x, knots) + 10 * digitize(x, knots[::-1], True)", x=TIED, knots=KNOTS, empty=False),
    pasted("isin(x, [0, 7]) & isin(x, x[:, 2], invert=True)", x=TIED, kinds="if"),
    pasted("lexsort((x[1], x[0] > 0))", x=TIED),
    pasted(
        "partition(x, 1)[:, 1] + argpartition(x, 1)[:, 1] * x[:, 0].astype(x.dtype)",
        x=ANY,
        dtype=lambda _: "float64",
        orders=1,
    ),
    pasted("unique(x) + unique_values(x)[::-1].sum()", x=ANY),
    pasted("concatenate(unique(x.T, True, True, True, 0)[1:])", x=TIED[:, [0, 1, 0]], empty=False),
    pasted("unique_all(x)[1].sum() + unique_counts(x)[1].max() + unique_inverse(x)[1].sum()", x=TIED, kinds="if"),
    pasted(
        "concatenate([union1d(x, y), intersect1d(x, y), setdiff1d(x, y), setxor1d(x, y)])", x=TIED, y=KNOTS, **EXACT
    ),
    pasted("bincount(i, x, 5) + bincount(i, minlength=5)", x=VECTOR, i=COUNTS, dtype="float64", empty=False),
    pasted("histogram(x, 3)[0] + histogram(x, [-2, 0, 1.25, 1.25])[0]", x=ANY, kinds="if"),
    pasted("histogram(x, 3, (-3, 3), weights=w)[0]", x=ANY, w=OTHER),
    pasted("histogram(x, 2, density=True)[0]", x=ANY, dtype="float64", empty=False, orders=0),
    pasted("histogram_bin_edges(float64(x), 'sturges')", x=ANY, dtype="float64"),
    pasted("histogram2d(x[0], x[1], (2, [-2, 0, 3]))[0]", x=ANY, dtype="float64", orders=0),
    pasted("diff(x, 2, prepend=x[:, :1]) + diff(x, axis=0, append=x[:1])[:, 1:]", x=ANY, kinds="ifc"),
    pasted("gradient(x, 0.5)[1] + gradient(x, axis=0)", x=ANY, kinds="ifc"),
    pasted("gradient(x, knots, axis=1, edge_order=2)", x=ANY, knots=KNOTS),
    pasted("trapezoid(x, knots) + trapezoid(x.T, dx=2, axis=0)", x=ANY, knots=KNOTS),
    pasted("unwrap(4 * x)", x=ANY, slack=4),
    interp(right=9),
    interp(period=4),
]

EXTREMES = [
    Extreme("searchsorted(sort(x), 1700000000000000002)", 1, x=LONG),
    Extreme("searchsorted(x, [nan, inf, -0.0], 'right')", [4, 2, 1], x=[0, np.inf, np.nan, np.nan]),
    Extreme("isin(x, [300, -1, 7])", [False, True, False], x=np.uint8([44, 7, 255])),
    Extreme("isin([2^60, 2^60 + 1], [2^60 + 1])", [False, True]),
    Extreme("unique([2^60 + 1, 2^60, 2^60 + 1])", [2**60, 2**60 + 1]),
    Extreme("unique(x)", [0, np.inf, np.nan], x=[np.nan, 0, -0.0, np.inf, np.nan]),
    Extreme("topk(x, 2)[1]", [1, 2], x=[1, np.nan, np.inf]),
    Extreme("topk(x, 1)[0]", [127], x=np.int8([-128, 127])),
    *(Extreme("histogram(x, 2)[0]", want, x=x) for x, want in ((HUGE, [3, 1]), (TINY, [3, 1]), ([2.0, 2], [0, 2]))),
    Extreme("histogram(x, 2, (0, 1))[0]", [0, 1], x=[np.nan, np.inf, -np.inf, 1]),
    Extreme("gradient(x)", [97, -1, -29, 41], x=LONG),
    Extreme("gradient(x, 4)[1]", -0.4e308, x=HUGE),
    Extreme("gradient(x)", [-200, -100, 0], x=np.uint8([200, 0, 0])),
    Extreme("trapezoid(x, dx=0.5)", -1.4875e308, x=HUGE),
    Extreme("trapezoid([1, 1], x[:2])", 97, x=LONG),
    Extreme("interp(x[3], x[:2], [0, 97])", 39, x=LONG),
    Extreme("interp([0, nan, inf], x, x)", [0, np.nan, 1.7e308], x=[-1.7e308, 1.7e308]),
    Extreme("diff(x, prepend=0)", [200, -197], x=np.uint8([200, 3])),
    Extreme("isin(x, y)", [False, True, False], x=[2**60, 2**60 + 1, -1], y=np.uint64([2**60 + 1, 2**64 - 1])),
    Extreme("searchsorted(x, y)", [2, 3], x=[-1, 2**60, 2**60 + 1], y=np.uint64([2**60 + 1, 2**64 - 1])),
    Extreme("searchsorted(x, y, 'right')", [0, 1], x=np.uint64([2**60, 2**60 + 1, 2**64 - 1]), y=[-1, 2**60]),
    Extreme("setxor1d(x, [1, nan])", [2, np.nan, np.nan], x=[1, 2, np.nan]),
]
