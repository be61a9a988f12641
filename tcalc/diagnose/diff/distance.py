"""How far two tensors of one shape are apart, before any tolerance is applied."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.scan import Index, index_in, scan, unit_near
from tcalc.dtypes import Array, DType, convert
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
    rms: float = 0.0
    """Of ref, over the `differing` finite elements, those where got is not ref rounded."""
    differing: int = 0
    needed_atol: float = 0.0
    """The least that lets the finite pairs pass, beside the given rtol."""


def coarser(a: DType, b: DType) -> DType:
    """The real dtype with the larger steps."""
    return max(a.real, b.real, key=lambda dtype: dtype.epsilon)


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def magnitude(array: Array) -> Array:
    """0 for what is not finite, so that a tolerance made from it is always finite."""
    is_complex = array.dtype.kind == "c"
    sizes = np.minimum(np.abs(widened(array)), _LARGEST) if is_complex else np.abs(array, dtype=np.float64)
    return sizes if (finite := np.isfinite(array)).all() else np.where(finite, sizes, 0)


def gaps(got: Array, ref: Array) -> Array:
    """|got - ref|, exact for integers. The same infinity and two NaNs are 0 apart, other such pairs infinitely."""
    if got.dtype.kind in "biu" and ref.dtype.kind in "biu":
        return _integer_gaps(got, ref)
    gap = np.subtract(got, ref, dtype=np.complex128 if "c" in (got.dtype.kind, ref.dtype.kind) else np.float64)
    if isinstance(lost := _lost_in_widening(got) - _lost_in_widening(ref), np.ndarray):
        gap += lost
    gap = np.abs(gap)
    if gap.max(initial=0) < np.inf:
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
    if np.result_type(got, ref).kind == "f":
        gap[np.abs(widened(got) - widened(ref)) > 2.0 * gap + 4096] = np.iinfo(np.uint64).max
    return gap


def measure(got: Store, ref: Store, dtype: DType, rtol: float, threads: int) -> Distance:
    """ULPs and rounding are those of `dtype`."""
    parts = scan([got, ref], lambda box, a, b: _measure_tile(box, a, b, dtype, rtol), threads)
    if not parts:
        return Distance()
    farthest = min(parts, key=lambda part: (-part.max_abs, part.farthest or ()))
    return Distance(
        max_abs=farthest.max_abs,
        max_rel=max(part.max_rel for part in parts) or (math.inf if farthest.max_abs else 0.0),
        max_ulp=max(part.max_ulp for part in parts),
        farthest=farthest.farthest,
        both_nan=sum(part.both_nan for part in parts),
        not_finite=sum(part.not_finite for part in parts),
        rms=pooled_rms([(part.rms, part.differing) for part in parts]),
        differing=sum(part.differing for part in parts),
        needed_atol=max(part.needed_atol for part in parts),
    )


def _measure_tile(box: Box, got: Array, ref: Array, dtype: DType, rtol: float) -> Distance:
    if got.dtype == ref.dtype and (got == ref).all():
        return Distance()
    gap, both_nan, not_finite = gaps(got, ref), 0, 0
    if not (finite := np.isfinite(got) & np.isfinite(ref)).all():
        both_nan = int(np.count_nonzero(np.isnan(got) & np.isnan(ref)))
        not_finite = int(np.count_nonzero(gap[~finite]))
        got, ref, gap = (np.where(finite, array, 0) for array in (got, ref, gap))
    farthest = gap.argmax()
    if not (max_abs := gap.flat[farthest].item()):
        return Distance(both_nan=both_nan, not_finite=not_finite)
    sizes = magnitude(ref)
    steps = _steps_apart(got, ref, dtype) if dtype.is_inexact else gap
    if not math.isfinite(max_rel := float((gap / sizes).max())):
        max_rel = float((gap / np.where(sizes, sizes, np.inf)).max()) if max_abs < math.inf else math.inf
    differing = int(np.count_nonzero(steps))
    return Distance(
        max_abs=max_abs,
        max_rel=max_rel,
        max_ulp=int(steps.max()),
        farthest=index_in(box, farthest),
        both_nan=both_nan,
        not_finite=not_finite,
        rms=root_mean_square(sizes * (steps != 0), differing),
        differing=differing,
        needed_atol=float((gap - rtol * sizes).max()),
    )


def _steps_apart(got: Array, ref: Array, dtype: DType) -> Array:
    """How many numbers of `dtype` lie between the two, once both are rounded to it."""
    if "c" in (got.dtype.kind, ref.dtype.kind):
        return np.maximum(_steps_apart(got.real, ref.real, dtype), _steps_apart(got.imag, ref.imag, dtype))
    a, b = _ranks(got, dtype), _ranks(ref, dtype)
    return (np.maximum(a, b) - np.minimum(a, b)).view(f"u{dtype.itemsize}")


def _ranks(array: Array, dtype: DType) -> Array:
    bits = convert(array, dtype).view(f"i{dtype.itemsize}")
    sign = bits >> (8 * dtype.itemsize - 1)
    return ((bits & np.iinfo(bits.dtype).max) ^ sign) - sign


def root_mean_square(sizes: Array, count: int | None = None) -> float:
    """Over `count` elements, if the others are zeros that only fill the array."""
    if not (largest := float(sizes.max(initial=0))):
        return 0.0
    unit = unit_near(largest)
    scaled = sizes * (1 / unit)
    # Rounding up from the largest float would give an infinite atol.
    return min(math.sqrt(np.square(scaled, scaled).sum() / (count or sizes.size)) * unit, largest)


def pooled_rms(parts: Sequence[tuple[float, int]]) -> float:
    """From the root mean square and the count of each part."""
    if not (total := sum(count for _, count in parts)):
        return 0.0
    unit = unit_near(largest := max(rms for rms, _ in parts))
    return min(math.sqrt(math.fsum((rms / unit) ** 2 * count for rms, count in parts) / total) * unit, largest)
