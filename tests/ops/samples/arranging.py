"""NumPy's ways to join, split, pad and create. Each source is also its own reference, run by NumPy."""

import numpy as np

from tests.ops.samples import ANY, LONG, OTHER, POSITIVE, VECTOR, Extreme, Row, pasted

ROWS = [
    pasted("moveaxis(atleast_3d(x), (0, 2), (-1, 1)) + atleast_2d(atleast_1d(x.sum()))", x=ANY),
    pasted("stack([rot90(x), rot90(x, -1), rot90(x.T, 2), fliplr(x.T), flipud(copy(x).T)])", x=ANY),
    pasted("stack(broadcast_arrays(x, x[:, :1]))", x=ANY),
    pasted("ones(broadcast_shapes(shape([[1], [2]]), size([1, 2, 3])) + (ndim([0]),))"),
    pasted("reshape(x, (-1, 2), order='F').ravel('F')", x=ANY),
    pasted("hstack([vstack([x, v]), column_stack([v, x.T])])", x=ANY, v=VECTOR, empty=False),
    pasted("append(dstack([x, y]), x)", x=ANY, y=OTHER, kinds="if"),
    pasted("array_split(x, 2, 1)[0] * split(x, [1, 2], 1)[2] + hsplit(x, 3)[1]", x=ANY),
    pasted("dsplit(vsplit(x[..., None], 2)[1], 1)[0] * unstack(x)[0]", x=ANY),
    pasted("delete(insert(x, [0, 3], y[:, :2], 1), [1, -2], 1)", x=ANY, y=OTHER, kinds="if"),
    pasted("insert(x, 1, x[:, 0] * 2, axis=1)", x=ANY),
    *(
        pasted(f"pad(x, ((1, 0), (2, 5)), {mode!r})", x=ANY, orders=1)
        for mode in ("edge", "reflect", "symmetric", "wrap", "maximum", "mean")
    ),
    pasted("pad(x, 2, 'linear_ramp', end_values=(1, -3))", x=VECTOR, kinds="if", orders=1),
    pasted("pad(x, 2, 'reflect', reflect_type='odd')", x=VECTOR, kinds="if", orders=1),
    pasted(
        "identity(3) + tri(3, k=-1) + diagflat([[1, 2]], 1) + 0 * empty(3)[:0].sum() + empty_like(eye(3))[:0].sum()"
    ),
    pasted("full_like(x, 2.5)", x=ANY, kinds="if", orders=0),
    pasted("x[triu_indices(2, 1, 3)] + x[tril_indices(2)]", x=ANY, empty=False),
    pasted("x[ix_([1, 0], [2, 2, 0])]", x=ANY, empty=False),
    pasted("stack(meshgrid(x, x[:2])) + stack(meshgrid(x[:2], x, indexing='ij'))", x=VECTOR),
    pasted("logspace(x, 1, 3, base=2, axis=-1)", x=VECTOR),
    pasted("geomspace(-x[0], -x[1], 4)", x=POSITIVE, dtype="float64"),
    pasted("linspace(x, 3, 4, retstep=True, axis=1)[1]", x=VECTOR),
    pasted("stack([hanning(5), hamming(5), blackman(5), bartlett(5)])"),
    # Random numbers are checked by their moments.
    Row("abs(std(normal([[3], [3]], 2, (2, 900)) - 3) - 2) < 0.15", lambda: True),
    Row("abs(mean(uniform(-1, 3, 900)) - 1) + abs(mean(exponential(2, 900)) - 2) < 0.3", lambda: True),
    Row("sort(permutation(5)) + sort(choice(5, 5, replace=False))", lambda: 2 * np.arange(5)),
    Row("abs(mean(choice([0, 5, 1], 900, p=[0.25, 0, 0.75])) - 0.75) < 0.06", lambda: True),
    pasted("pad(x, 1, 'mean', stat_length=((1, 2), (2, 1)))", x=ANY, orders=1),
    pasted("hstack([x, vstack([x[0], x[1]], dtype=float64)])", x=ANY, dtype="float64", empty=False, orders=1),
    pasted("np.linalg.diagonal(x[None], offset=1) + np.linalg.trace(x[None])", x=ANY),
]

EXTREMES = [
    Extreme("geomspace(1e-300, 1e300, 3)", [1e-300, 1, 1e300]),
    Extreme("insert(x, 1, 2^60 + 1)", [1, 2**60 + 1], x=[1]),
    Extreme("pad(x, (0, 1), 'mean')", [1.5e308, 1.7e308, 1.6e308], x=[1.5e308, 1.7e308]),
    Extreme("pad(x, 2, 'linear_ramp', end_values=250)", [250, 127, 4, 127, 250], x=np.uint8([4])),
    Extreme("append(x, 300)", [200, 300], x=np.uint8([200])),
    Extreme("linspace(-1.5e308, 1.5e308, 4, retstep=True)[1]", 1e308),
    Extreme("linspace(x[0], x[1], 2, retstep=True)[1]", 97, x=LONG),
]
