"""The size of a tensor's typical element: a trimmed root mean square that neither outliers nor a mask can raise.

It is taken from a histogram of binades, the ranges between one power of two and the next.
"""

from __future__ import annotations

import math
import threading

import numpy as np

from tcalc.diagnose.diff.distance import magnitude
from tcalc.diagnose.scan import rounded, statistics
from tcalc.dtypes import Array, DType
from tcalc.storage import Box, Store

_BINADES, _BINADE_OF_ONE = 2100, 1075
# Masks are -1e4 or lower. They fill a few binades, and leave empty ones below them.
_LOWEST_MASK, _WIDEST_MASK, _GAP = _BINADE_OF_ONE + 13, 3, 4
_OUTLIER = 4
"""Binades above the median."""
_FIXED_POINT = 2.0**24
_DOUBLE_NOISE, _SINGLE_NOISE = 48, 2.0**-19


def typical_size(got: Store, ref: Store, dtype: DType, threads: int) -> float:
    """Of the finite elements of ref that are not zero. Where a good part differs from got and is smaller, of those."""

    def look(got: Array, ref: Array) -> tuple[Array, Array]:
        coarse = [rounded(part, dtype.complex if part.dtype.kind == "c" else dtype) for part in (got, ref)]
        fractions, exponents = np.frexp(magnitude(ref).ravel())
        bins = (exponents + (_BINADE_OF_ONE - 1) + _BINADES * np.not_equal(*coarse).ravel()) * (fractions > 0)
        counts, squares = (np.bincount(bins, each, 2 * _BINADES) for each in (None, fractions * fractions))
        # Whole numbers add up exactly, so the order in which threads arrive changes nothing.
        return counts, np.rint(squares * _FIXED_POINT)

    histogram, lock = np.zeros((2, 2 * _BINADES)), threading.Lock()

    def add(box: Box, counts: tuple[Array, Array]) -> None:
        with lock:
            histogram[...] += counts

    statistics([got, ref], look, threads, add)
    histogram[:, 0] = 0
    equal, differing = np.split(histogram, 2, axis=1)
    everything = equal + differing
    if not everything.any():
        return 0.0
    kept = _ordinary_binades(everything[0])
    # Beside nothing but a mask, zeros may be off by what rounding leaves of ordinary numbers.
    size = _trimmed_rms(*everything * kept) or 1.0
    if 16 * (differing[0] @ kept) >= everything[0] @ kept:
        own = _trimmed_rms(*differing * kept)
        return own if size * _SINGLE_NOISE < own < size else size
    return size


def is_ordinary(sizes: Array) -> Array:
    """For a vector of magnitudes."""
    binades = np.frexp(sizes)[1] + (_BINADE_OF_ONE - 1)
    if not (is_counted := sizes > 0).any():
        return is_counted
    return is_counted & _ordinary_binades(np.bincount(binades[is_counted], minlength=_BINADES))[binades]


def _ordinary_binades(counts: Array) -> Array:
    """Leaves out masks, and what float64 leaves of an exact zero."""
    used = np.flatnonzero(counts)
    clusters = np.split(used, np.flatnonzero(np.diff(used) > _GAP) + 1)
    while clusters and clusters[-1][0] >= _LOWEST_MASK and np.ptp(clusters[-1]) < _WIDEST_MASK:
        clusters.pop()
    binades = np.arange(_BINADES)
    top = clusters[-1][-1] if clusters else -1
    return (binades <= top) & (binades > min(top, _BINADE_OF_ONE) - _DOUBLE_NOISE)


def _trimmed_rms(counts: Array, squares: Array) -> float:
    if not counts.any():
        return 0.0
    end = int(np.searchsorted(counts.cumsum(), counts.sum() / 2)) + _OUTLIER + 1
    top = int(np.flatnonzero(counts[:end])[-1])
    total = np.ldexp(squares[:end], 2 * np.minimum(np.arange(_BINADES)[:end] - top, 0)).sum() / _FIXED_POINT
    return math.ldexp(min(math.sqrt(total / counts[:end].sum()), 1 - 2.0**-53), top - (_BINADE_OF_ONE - 1))
