"""Shapes, indexing, creation and sparse tensors."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.samples import ANY, OTHER, VECTOR, Extreme, Row

PLACES = np.array([[1, 0], [0, 1], [1, 0]])


def scattered(x, places):
    out = np.zeros((2, 2), x.dtype)
    np.add.at(out, tuple(places.T), x)
    return out


def sparse_row(source, reference, **options):
    """`S` is a sparse matrix of the values x, two of them at one place."""
    source = source.replace("S", "sparse(places, x, (2, 2))")
    return Row(
        source, lambda x, places: reference(scattered(x, places)), x=VECTOR, places=PLACES, empty=False, **options
    )


ROWS = [
    Row("reshape(x, (-1, 2))", lambda x: x.reshape(-1, 2), x=ANY),
    Row("flatten(transpose(x))", lambda x: x.T.flatten(), x=ANY, kinds="bifc"),
    Row("swapaxes(expand_dims(x, (0, -1)), 1, 2)", lambda x: np.expand_dims(x, (0, -1)).swapaxes(1, 2), x=ANY),
    Row("index_add(x, 1, [2, 2, -3], y, alpha=2)", lambda x, y: x + 2 * y @ np.eye(3)[[2, 2, 0]], x=ANY, y=OTHER),
    Row("squeeze(x[:, :1], 1)", lambda x: x[:, :1].squeeze(1), x=ANY),
    Row("broadcast_to(x, (2, 3))", lambda x: np.broadcast_to(x, (2, 3)), x=VECTOR),
    Row("concatenate([x, y], 1)", lambda x, y: np.concatenate([x, y], 1), x=ANY, y=OTHER, kinds="bifc"),
    Row("stack([x, y], -1)", lambda x, y: np.stack([x, y], -1), x=ANY, y=OTHER),
    Row("tile(x, (2, 1, 2))", lambda x: np.tile(x, (2, 1, 2)), x=ANY, kinds="bfc"),
    Row("pad(x, ((1, 0), (0, 2)))", lambda x: np.pad(x, ((1, 0), (0, 2))), x=ANY, kinds="biufc"),
    Row("sliding_window_view(x, 2, 1)", lambda x: sliding_window_view(x, 2, 1), x=ANY, kinds="bifc"),
    Row("sliding_window_view(x, (2, 2))", lambda x: sliding_window_view(x, (2, 2)), x=ANY),
    Row("diag(x, -1)", lambda x: np.diag(x, -1), x=VECTOR, kinds="bifc"),
    Row("diagonal(x, 1)", lambda x: np.diagonal(x, 1), x=ANY, kinds="bifc"),
    Row("tril(x)", lambda x: np.tril(x), x=ANY, kinds="bifc"),
    Row("triu(x, 1)", lambda x: np.triu(x, 1), x=ANY),
    Row("x[i, ::-1]", lambda x, i: x[i, ::-1], x=ANY, i=np.array([1, -2, 1]), kinds="biufc"),
    Row("x[:, keep]", lambda x, keep: x[:, keep], x=ANY, keep=np.array([True, False, True]), kinds="bfc"),
    Row("zeros((2, 1)) + ones(3, dtype=float32)", lambda: np.ones((2, 3))),
    Row("full((2, 3), x, x.dtype)", lambda x: np.full((2, 3), x), x=VECTOR, empty=False),
    Row(
        "stack([zeros_like(x), ones_like(x)])", lambda x: np.stack([np.zeros_like(x), np.ones_like(x)]), x=ANY, orders=0
    ),
    Row("eye(2, 4, k=1)", lambda: np.eye(2, 4, k=1)),
    Row("arange(1, 2, 0.3)", lambda: np.arange(1, 2, 0.3)),
    Row("linspace(x, y, 4)", lambda x, y: np.linspace(x, y, 4), x=ANY, y=OTHER),
    # Random numbers are checked by their moments.
    Row("abs(mean(rand(30, 30)^2) - 1/3) < 0.04", lambda: True),
    Row("abs(std(randn(900)) - 1) < 0.1", lambda: True),
    Row("sort(randint(2, 5, 200))[::199]", lambda: np.array([2, 4])),
    sparse_row("dense(S)", lambda a: a, kinds="biufc"),
    sparse_row("values(S)", lambda a: a[[0, 1], [1, 0]]),
    sparse_row("indices(S)", np.argwhere),
    sparse_row("nnz(S) == 2 & issparse(S)", lambda a: True),
    sparse_row("sum(S, axis=0)", lambda a: a.sum(0), kinds="biufc"),
    sparse_row("S @ dense(S)", lambda a: a @ a, kinds="biufc"),
]

EXTREMES = [
    Extreme("linspace(-1.5e308, 1.5e308, 5)", [-1.5e308, -0.75e308, 0, 0.75e308, 1.5e308]),
    Extreme("linspace(0, 1e-323, 9)[::4]", [0, 5e-324, 1e-323], ulp=0),
    Extreme("linspace([inf, 0, -inf], inf, 3).T", [[np.inf] * 3, [0, np.inf, np.inf], [-np.inf, np.nan, np.inf]]),
    Extreme("linspace(2^63 - 1, -2^63, 4, dtype=int64)", [2**63 - 1 + (1 - 2**64) * at // 3 for at in range(4)]),
    Extreme("linspace(2^60 + 9, 2^60 + 1, 4, dtype=int64) - 2^60", [9, 6, 3, 1]),
    Extreme("arange(2^60 + 1, 2^60 + 4)", [2**60 + 1, 2**60 + 2, 2**60 + 3]),
    Extreme("arange(2^64 - 2, 2^64, dtype=uint64)", [2**64 - 2, 2**64 - 1]),
    Extreme("full(1, 2^60 + 1)", [2**60 + 1]),
    Extreme("int64([5, 2^60 + 1][[1, 0]])", [2**60 + 1, 5]),
]
