"""How far two tensors of one shape are apart, before any tolerance is applied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.diagnose.scan import Index, converted, count_of, index_in, is_traced, statistics, surely, unit_near
from tcalc.dtypes import Array, DType
from tcalc.storage import Box, Store

_LARGEST = np.finfo(np.float64).max


class Distance(NamedTuple):
    """The maxima are over the pairs of finite elements."""

    max_abs: float = 0
    max_rel: float = 0.0
    """Where ref is not 0, unless no other elements differ."""
    max_ulp: int = 0
    farthest: Index | None = None
    both_nan: int = 0
    not_finite: int = 0
    """The pairs that differ and hold a NaN or inf."""
    differing: int = 0
    """The finite pairs that are still apart once both are rounded to the coarser dtype."""
    needed_atol: float = 0.0
    """The least that lets the finite pairs pass, beside the given rtol."""
    rel_l2: float = 0.0
    """The relative L2 error, `norm(got - ref) / norm(ref)`."""
    cosine: float | None = 1.0
    """The cosine similarity. None if only one side is all zeros."""
    rms_error: float = 0.0
    directions: tuple[int, ...] = (0, 0, 0, 0)
    """How often got is smaller and larger than ref in magnitude, and how often above and below it."""


def coarser(a: DType, b: DType) -> DType:
    """The real dtype with the larger steps."""
    return max(a.real, b.real, key=lambda dtype: dtype.epsilon)


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def magnitude(array: Array) -> Array:
    """0 for what is not finite, so that a tolerance made from it is always finite."""
    is_complex = array.dtype.kind == "c"
    sizes = np.minimum(np.abs(widened(array)), _LARGEST) if is_complex else np.abs(array, dtype=np.float64)
    return sizes if surely(finite := np.isfinite(array)) else np.where(finite, sizes, 0)


def gaps(got: Array, ref: Array) -> Array:
    """|got - ref|, exact for integers. The same infinity and two NaNs are 0 apart, other such pairs infinitely."""
    if got.dtype.kind in "biu" and ref.dtype.kind in "biu":
        return _integer_gaps(got, ref)
    gap = np.subtract(got, ref, dtype=np.complex128 if "c" in (got.dtype.kind, ref.dtype.kind) else np.float64)
    if not isinstance(lost := _lost_in_widening(got) - _lost_in_widening(ref), int):
        gap += lost
    gap = np.abs(gap)
    if surely(gap.max() < np.inf):
        return gap
    same = (np.isinf(got) & (got == ref)) | (np.isnan(got) & np.isnan(ref))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _lost_in_widening(array: Array) -> Array | int:
    """float64 holds only 53 bits of an integer, but each half of it exactly."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return 0
    low = array & 0xFFFFFFFF
    return widened(array - low) - widened(array) + widened(low)


def _integer_gaps(got: Array, ref: Array) -> Array:
    """Differences modulo 2^64 are right unless a large uint64 meets a negative number."""
    a, b = got.astype(np.uint64), ref.astype(np.uint64)
    gap = np.where(got > ref, a - b, b - a)
    if np.result_type(got.dtype, ref.dtype).kind == "f":
        return np.where(np.abs(widened(got) - widened(ref)) > 2.0 * gap + 4096, np.uint64(2**64 - 1), gap)
    return gap


def measure(got: Store, ref: Store, dtype: DType, rtol: float, threads: int) -> Distance:
    """ULPs and rounding are those of `dtype`."""

    def located(box: Box, part: Distance) -> Distance:
        if part.max_abs:
            return part._replace(farthest=index_in(box, part.farthest))
        return Distance(both_nan=part.both_nan, not_finite=part.not_finite)

    parts = statistics([got, ref], lambda a, b: _measure_tile(a, b, dtype, rtol), threads, located)
    if not parts:
        return Distance()
    farthest = min(parts, key=lambda part: (-part.max_abs, part.farthest or ()))
    distance = Distance(
        max_abs=farthest.max_abs,
        max_rel=max(part.max_rel for part in parts) or (math.inf if farthest.max_abs else 0.0),
        max_ulp=int(max(part.max_ulp for part in parts)),
        farthest=farthest.farthest,
        both_nan=sum(part.both_nan for part in parts),
        not_finite=sum(part.not_finite for part in parts),
        differing=sum(part.differing for part in parts),
        needed_atol=max(part.needed_atol for part in parts),
    )
    return _with_norms(distance, statistics([got, ref], _norms_of_tile, threads)) if distance.max_abs else distance


def _norms_of_tile(got: Array, ref: Array) -> tuple[Any, ...]:
    """Its size, the root mean squares of got, ref and the error, its cosine, and the counts of the directions."""
    if not surely(finite := np.isfinite(got) & np.isfinite(ref)):
        got, ref = np.where(finite, got, 0), np.where(finite, ref, 0)
    a, b, error = magnitude(got), magnitude(ref), np.minimum(widened(gaps(got, ref)), _LARGEST)
    norms = [root_mean_square(part) for part in (a, b, error)]
    units = [np.where(norm > 0, norm, 1.0) for norm in norms]
    cosine = (widened(got) / units[0] * (widened(ref) / units[1]).conj()).real.mean()
    return got.size, *norms, cosine, *map(count_of, (a < b, a > b, got.real > ref.real, got.real < ref.real))


def _with_norms(distance: Distance, parts: Sequence[tuple[Any, ...]]) -> Distance:
    sizes, gots, refs, errors, cosines, *directions = zip(*parts, strict=True)
    got, ref, error = (pooled_rms(list(zip(norms, sizes, strict=True))) for norms in (gots, refs, errors))
    cosine = None
    if got and ref:
        products = [c * (a / got) * (b / ref) * n for c, a, b, n in zip(cosines, gots, refs, sizes, strict=True)]
        cosine = max(-1.0, min(math.fsum(products) / sum(sizes), 1.0))
    rel_l2 = error / ref if ref else math.inf
    return distance._replace(rel_l2=rel_l2, cosine=cosine, rms_error=error, directions=tuple(map(sum, directions)))


def _measure_tile(got: Array, ref: Array, dtype: DType, rtol: float) -> Distance:
    """Its `farthest` is a flat position."""
    if got.dtype == ref.dtype and surely(got == ref):
        return Distance()
    gap, odd = gaps(got, ref), Distance()
    if not surely(finite := np.isfinite(got) & np.isfinite(ref)):
        both_nan, not_finite = np.isnan(got) & np.isnan(ref), ~finite & (gap != 0)
        odd = Distance(both_nan=count_of(both_nan), not_finite=count_of(not_finite))
        got, ref, gap = (np.where(finite, array, 0) for array in (got, ref, gap))
    if surely((max_abs := gap.max()) == 0):
        return odd
    sizes = magnitude(ref)
    steps = _steps_apart(got, ref, dtype) if dtype.is_inexact else gap
    if not surely(np.isfinite(max_rel := (gap / sizes).max())):
        max_rel = np.where(max_abs < np.inf, (gap / np.where(sizes > 0, sizes, np.inf)).max(), np.inf)
    found = {"max_abs": max_abs, "max_rel": max_rel, "max_ulp": steps.max(), "farthest": gap.argmax()}
    return odd._replace(**found, differing=count_of(steps), needed_atol=(gap - rtol * sizes).max())


def _steps_apart(got: Array, ref: Array, dtype: DType) -> Array:
    """How many numbers of `dtype` lie between the two, once both are rounded to it."""
    if "c" in (got.dtype.kind, ref.dtype.kind):
        return np.maximum(_steps_apart(got.real, ref.real, dtype), _steps_apart(got.imag, ref.imag, dtype))
    a, b = _ranks(got, dtype), _ranks(ref, dtype)
    return (np.maximum(a, b) - np.minimum(a, b)).view(f"u{dtype.itemsize}")


def _ranks(array: Array, dtype: DType) -> Array:
    bits = converted(array, dtype).view(f"i{dtype.itemsize}")
    sign = bits >> (8 * dtype.itemsize - 1)
    return ((bits & np.iinfo(bits.dtype).max) ^ sign) - sign


def root_mean_square(sizes: Any) -> Any:
    if is_traced(sizes):
        return sizes.root_mean_square()
    if not (top := float(sizes.max(initial=0))):
        return 0.0
    unit = unit_near(top)
    scaled = sizes * (1 / unit)
    # Rounding up from the largest float would give an infinite atol.
    return min(math.sqrt(float(np.square(scaled, scaled).sum()) / sizes.size) * unit, top)


def pooled_rms(parts: Sequence[tuple[float, int]]) -> float:
    """From the root mean square and the count of each part."""
    if not (total := sum(count for _, count in parts)):
        return 0.0
    unit = unit_near(top := max(rms for rms, _ in parts))
    return min(math.sqrt(math.fsum((rms / unit) ** 2 * count for rms, count in parts) / total) * unit, top)
