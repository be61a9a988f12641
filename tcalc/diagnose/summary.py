"""Summary statistics of a tensor: range, mean, deviation, histogram, and the counts of NaN and inf."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.scan import Index, first_in, on_host, scan, unit_near
from tcalc.dtypes import Array, DType, Shape
from tcalc.storage import ArrayStore, Box, SparseArray, Store

BINS = 12


class Summary(NamedTuple):
    """The statistics are over the finite values, or None without any. Of complex numbers they take the magnitudes."""

    dtype: DType
    shape: Shape
    min: float | None
    """A Python integer for an exact dtype, like `max`."""
    max: float | None
    mean: float | None
    std: float | None
    histogram: tuple[int, ...]
    """The counts in equal bins from `min` to `max`."""
    nan: int
    inf: int
    first_nan: Index | None
    first_inf: Index | None
    stored_as: str = ""
    """The type in the file, if that is not `dtype`."""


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
    parts = scan([store], _part, threads, on_device=True)
    zeros = math.prod(tensor.shape) - store.layout.size
    counted = [part for part in (*parts, _Part(zeros)) if part.finite]
    firsts = [_earliest(part.first_nan for part in parts), _earliest(part.first_inf for part in parts)]
    if isinstance(tensor, SparseArray):
        firsts = [first and tuple(tensor.indices[first].tolist()) for first in firsts]
    nan, inf = sum(part.nan for part in parts), sum(part.inf for part in parts)
    summary = Summary(
        store.dtype, tensor.shape, None, None, None, None, (), nan, inf, firsts[0], firsts[1], store.stored_as
    )
    if not counted:
        return summary
    low, high = min(part.min for part in counted), max(part.max for part in counted)
    mean, std = (float(low), 0.0) if low == high else _pooled(counted, unit_near(low, high))
    summary = summary._replace(min=low, max=high, mean=mean, std=std)
    if not bins:
        return summary
    counts = scan([store], lambda box, array: _histogram(_finite(array), low, high, bins), threads, on_device=True)
    totals = [int(count) for count in sum(counts, np.zeros(bins, np.int64))]
    if zeros:
        totals[_histogram(np.zeros(1), low, high, bins).argmax()] += zeros
    return summary._replace(histogram=tuple(totals))


def _earliest(indices: Iterable[Index | None]) -> Index | None:
    return min((index for index in indices if index is not None), default=None)


def _finite(array: Array) -> Array:
    if array.dtype.kind in "biu":
        return array.view(np.uint8) if array.dtype.kind == "b" else array
    if array.dtype == np.float16:
        array = array.astype(np.float32)
    if not (finite := np.isfinite(array)).all():
        array = array[finite]
    if array.dtype.kind == "c":
        return np.minimum(np.abs(array.astype(np.complex128)), np.finfo(np.float64).max)
    return array


def _part(box: Box, array: Array) -> _Part:
    finite = _finite(array)
    part = _Part(finite.size)
    if finite.size:
        low, high = finite.min().item(), finite.max().item()
        unit = unit_near(low, high)
        scaled = np.multiply(finite, 1 / unit, dtype=np.float64).reshape(-1)
        mean = scaled.mean()
        scaled -= mean
        part = _Part(finite.size, low, high, float(mean) * unit, math.sqrt(np.square(scaled, scaled).mean()) * unit)
    if finite.size == array.size:
        return part
    is_nan = np.isnan(array)
    nan = int(np.count_nonzero(is_nan))
    first_nan, first_inf = first_in(box, is_nan), first_in(box, np.isinf(array) & ~is_nan)
    return part._replace(nan=nan, inf=array.size - finite.size - nan, first_nan=first_nan, first_inf=first_inf)


def _pooled(parts: list[_Part], unit: float) -> tuple[float, float]:
    total = sum(part.finite for part in parts)
    mean = math.fsum(part.finite * (part.mean / unit) for part in parts) / total
    squares = math.fsum(part.finite * ((part.std / unit) ** 2 + (part.mean / unit - mean) ** 2) for part in parts)
    return mean * unit, math.sqrt(squares / total) * unit


def _histogram(finite: Array, low: float, high: float, bins: int) -> Array:
    unit = unit_near(low, high)
    width = high / unit - low / unit
    places = np.multiply(finite, 1 / unit, dtype=np.float64).reshape(-1)
    places -= low / unit
    places *= bins / width if width else 0
    counts = on_host(np.bincount(places.astype(np.intp), minlength=bins + 1))
    counts[bins - 1] += counts[bins]
    return counts[:bins] if width else np.roll(counts[:bins], bins // 2)
