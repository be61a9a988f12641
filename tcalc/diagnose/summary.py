"""Summary statistics of a tensor: range, mean, deviation, histogram, and the counts of NaN and inf."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tcalc.diagnose.scan import Index, count_of, index_in, statistics, surely, unit_near, unit_of
from tcalc.dtypes import Array, DType, Shape
from tcalc.storage import ArrayStore, Box, SparseArray, Store

BINS = 12


class Summary(NamedTuple):
    """The statistics are over the finite values, or None without any. Of complex numbers they take the magnitudes."""

    dtype: DType
    shape: Shape
    nan: int
    inf: int
    first_nan: Index | None
    first_inf: Index | None
    stored_as: str
    """The type in the file, if that is not `dtype`."""
    min: float | None = None
    """A Python integer for an exact dtype, like `max`."""
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    histogram: tuple[int, ...] = ()
    """The counts in equal bins from `min` to `max`."""

    @property
    def not_finite(self) -> list[tuple[str, int, Index]]:
        """The name, the count and the first place of NaN and of inf, where there are any."""
        found = (("NaN", self.nan, self.first_nan), ("inf", self.inf, self.first_inf))
        return [(name, count, first) for name, count, first in found if first is not None]


class _Part(NamedTuple):
    """The statistics of one tile."""

    finite: int
    min: float = 0
    max: float = 0
    mean: float = 0.0
    std: float = 0.0
    nan: int = 0
    inf: int = 0
    first_nan: Index | None = None
    first_inf: Index | None = None


def summarize(tensor: Store | SparseArray | Array, threads: int = 1, bins: int = BINS) -> Summary:
    """Reads the tensor twice, or once where there are no `bins`. The zeros of a sparse tensor count."""
    values = tensor.values if isinstance(tensor, SparseArray) else tensor
    store = values if isinstance(values, Store) else ArrayStore(values)
    parts = statistics([store], _part, threads, _located)
    zeros = math.prod(tensor.shape) - store.layout.size
    counted = [part for part in (*parts, _Part(zeros)) if part.finite]
    nan, inf = sum(part.nan for part in parts), sum(part.inf for part in parts)
    first_nan = min((part.first_nan for part in parts if part.nan), default=None)
    first_inf = min((part.first_inf for part in parts if part.inf), default=None)
    if isinstance(tensor, SparseArray):
        first_nan, first_inf = (at and tuple(tensor.indices[at].tolist()) for at in (first_nan, first_inf))
    summary = Summary(store.dtype, tensor.shape, nan, inf, first_nan, first_inf, store.stored_as)
    if not counted:
        return summary
    low, high = min(part.min for part in counted), max(part.max for part in counted)
    mean, std = (float(low), 0.0) if low == high else _pooled(counted, unit_near(low, high))
    summary = summary._replace(min=low, max=high, mean=mean, std=std)
    if not bins:
        return summary
    counts = statistics([store], lambda array: (_histogram(array, low, high, bins),), threads, lambda _, c: _binned(*c))
    totals = [int(count) for count in sum(counts, np.zeros(bins, np.int64))]
    if zeros:
        totals[_binned(_histogram(np.zeros(1), low, high, bins)).argmax()] += zeros
    return summary._replace(histogram=tuple(totals if low < high else np.roll(totals, bins // 2).tolist()))


def _real(array: Array) -> tuple[Array, Callable[[Array, Any], Array]]:
    """The values to summarise, and a function that puts a number in place of those that are not finite."""
    if array.dtype.kind in "biu":
        return array.astype(np.uint8) if array.dtype.kind == "b" else array, lambda values, fill: values
    is_finite = surely(finite := np.isfinite(array))
    if array.dtype.kind == "c":
        array = np.minimum(np.abs(array.astype(np.complex128)), np.finfo(np.float64).max)
    array = array.astype(np.float32) if array.dtype == np.float16 else array
    return array, lambda values, fill: values if is_finite else np.where(finite, values, fill)


def _part(array: Array) -> _Part:
    """Its first NaN and inf are flat positions."""
    values, filled = _real(array)
    low, high = filled(values, np.inf).min(), filled(values, -np.inf).max()
    count: Any = array.size
    odd: list[Any] = []
    if array.dtype.kind in "fc" and not surely(finite := np.isfinite(array)):
        count, is_nan = count_of(finite), np.isnan(array)
        masks = is_nan, ~finite & ~is_nan
        odd = [*map(count_of, masks), *(mask.argmax() for mask in masks)]
    unit = unit_of(np.maximum(np.abs(low, dtype=np.float64), np.abs(high, dtype=np.float64)))
    scaled = np.multiply(filled(values, 0), 1 / unit, dtype=np.float64)
    mean = scaled.sum() / count
    scaled -= mean
    std = np.sqrt(filled(np.square(scaled, scaled), 0).sum() / count)
    return _Part(count, low, high, mean * unit, std * unit, *odd)


def _located(box: Box, part: _Part) -> _Part:
    first_nan = index_in(box, part.first_nan) if part.nan else None
    return part._replace(first_nan=first_nan, first_inf=index_in(box, part.first_inf) if part.inf else None)


def _pooled(parts: list[_Part], unit: float) -> tuple[float, float]:
    total = sum(part.finite for part in parts)
    mean = math.fsum(part.finite * (part.mean / unit) for part in parts) / total
    squares = math.fsum(part.finite * ((part.std / unit) ** 2 + (part.mean / unit - mean) ** 2) for part in parts)
    return mean * unit, math.sqrt(squares / total) * unit


def _histogram(array: Array, low: float, high: float, bins: int) -> Array:
    """With two more bins: one for the greatest value, and one for what is not finite."""
    unit, (values, filled) = unit_near(low, high), _real(array)
    width = high / unit - low / unit
    places = np.multiply(values, 1 / unit, dtype=np.float64)
    places -= low / unit
    places *= bins / width if width else 0
    return np.bincount(filled(places, bins + 1).astype(np.intp).ravel(), minlength=bins + 2)


def _binned(counts: Array) -> Array:
    return np.append(counts[:-3], counts[-3] + counts[-2])
