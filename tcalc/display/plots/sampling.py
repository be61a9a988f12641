"""Downsampling a tensor to what a picture can show. It is scanned a tile at a time, so its size does not matter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tcalc.diagnose.scan import scan
from tcalc.display.plots.figure import Axis
from tcalc.dtypes import Array
from tcalc.storage import Box, Store

_CELLS = 512


class Envelope(NamedTuple):
    """The least and the greatest finite value in each bin of a vector, so that no spike is lost."""

    lows: Array
    highs: Array
    broken: Array
    """Whether the bin holds a value that is not finite."""


def reals(array: Array) -> Array:
    """With NaN for all that is not finite."""
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _bins(taken: range, extent: int, count: int) -> tuple[Array, Array]:
    """Which of `count` even bins the indices fall in, and where each of those starts among them."""
    return np.unique(np.arange(taken.start, taken.stop) * count // extent, return_index=True)


def bin_edges(extent: int, count: int) -> Array:
    return -(-np.arange(count + 1) * extent // count)


def envelope(vector: Store, count: int, threads: int) -> Envelope:
    def visit(box: Box, array: Array) -> tuple[Array, ...]:
        values, (bins, starts) = reals(array), _bins(box[0], vector.shape[0], count)
        return bins, *(fold.reduceat(values, starts) for fold in (np.fmin, np.fmax, np.maximum))

    lows, highs, broken = np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, bool)
    for bins, least, greatest, or_nan in scan([vector], visit, threads):
        lows[bins], highs[bins] = np.fmin(lows[bins], least), np.fmax(highs[bins], greatest)
        broken[bins] |= np.isnan(or_nan)
    return Envelope(lows, highs, broken)


def occupied_cells(xs: Store, ys: Store, x: Axis, y: Axis, threads: int) -> tuple[Array, Array]:
    """The points of a scatter plot, as one for each cell of a fine grid that holds any."""
    grid = np.zeros((_CELLS + 1, _CELLS + 1), bool)

    def visit(box: Box, across: Array, up: Array) -> None:
        shares = np.stack([x.shares(reals(across)), y.shares(reals(up))])
        grid[tuple(np.rint(shares[:, ~np.isnan(shares).any(axis=0)] * _CELLS).astype(int))] = True

    scan([xs, ys], visit, threads)
    columns, rows = np.nonzero(grid)
    return columns / _CELLS, rows / _CELLS


def pooled(store: Store, counts: tuple[int, int], threads: int = 1, *, peaks: bool = False) -> Array:
    """The mean, or the greatest, of each block on the first two axes. NaN where a block is not all finite."""
    fold = np.maximum if peaks else np.add
    sizes = np.outer(*(np.diff(bin_edges(length, n)) for length, n in zip(store.shape, counts, strict=False)))
    divisor = 1 if peaks else 1 << int(sizes.max() - 1).bit_length()  # so that no sum overflows

    def visit(box: Box, array: Array) -> tuple[tuple[Array, ...], Array]:
        (rows, downs), (columns, acrosses) = map(_bins, box, store.shape, counts)
        return np.ix_(rows, columns, *map(np.array, box[2:])), fold.reduceat(
            fold.reduceat(reals(array) / divisor, downs), acrosses, 1
        )

    totals = np.full((*counts, *store.shape[2:]), -np.inf if peaks else 0.0)
    for place, blocks in scan([store], visit, threads):
        totals[place] = fold(totals[place], blocks)
    return totals if peaks else (totals.T / sizes.T * divisor).T
