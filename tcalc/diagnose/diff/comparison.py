"""Comparing two tensors under a tolerance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.diff.distance import Distance, coarser, gaps, magnitude, measure, pooled_rms, root_mean_square
from tcalc.diagnose.diff.hints import Hint, hints_for_shapes, hints_for_values
from tcalc.diagnose.diff.mismatches import Mismatches, Standard, locate
from tcalc.diagnose.scan import Index, element, scan
from tcalc.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, Shape, dtype_of
from tcalc.io import Stored
from tcalc.session import Session
from tcalc.storage import ArrayStore, Layout, SparseArray, Store

DEFAULT_RTOL = {BFLOAT16: 1.6e-2, FLOAT16: 1e-3, FLOAT32: 1.3e-6, FLOAT64: 1e-7}


class Type(NamedTuple):
    dtype: DType
    shape: Shape


class Tolerance(NamedTuple):
    rtol: float
    atol: float


class Comparison(NamedTuple):
    """What is None does not apply."""

    name: str
    got: Type | None
    ref: Type | None
    tolerance: Tolerance | None = None
    distance: Distance | None = None
    mismatches: Mismatches | None = None
    worst_values: tuple[Array, Array] | None = None
    needed_rtol: float | None = None
    """The least --rtol that lets the finite pairs pass."""
    hints: tuple[Hint, ...] = ()

    @property
    def status(self) -> str:
        if self.got is None or self.ref is None:
            return "missing"
        return "shape" if self.got.shape != self.ref.shape else "different" if self.mismatches else "ok"

    @property
    def worst_index(self) -> Index | None:
        return self.mismatches.worst if self.mismatches else self.distance.farthest if self.distance else None


class _WithinTolerance(Standard):
    """A tolerance whose atol follows the data, unless one is `chosen`."""

    def __init__(self, ref: Store, dtype: DType, rtol: float, chosen: float | None, threads: int) -> None:
        super().__init__([ref], threads)
        self.dtype, self.rtol, self.chosen = dtype, rtol, chosen
        self.atol = 0.0

    def atol_for(self, rms: float) -> float:
        return self.rtol * rms if self.chosen is None else self.chosen

    def distance(self, got: Store) -> Distance:
        distance = measure(got, self.ref, self.dtype, self.rtol, self.threads)
        if distance.needed_atol > 0 and not distance.differing:
            # All of got is ref rounded, and a few subnormals must not fail it for want of an atol.
            return distance._replace(rms=_rms_of(self.ref, self.threads))
        return distance

    def excess(self, got: Array, ref: Array, *others: Array) -> Array:
        gap = gaps(got, ref)
        return np.where(gap == np.inf, np.inf, gap - self.rtol * magnitude(ref) - self.atol)

    def accepts(self, got: Store) -> bool:
        """A rearranged got has an atol of its own, so what survives the quick test is compared afresh."""
        if not super().accepts(got):
            return False
        distance = self.distance(got)
        return not distance.not_finite and distance.needed_atol <= self.atol_for(distance.rms)


def _rms_of(ref: Store, threads: int) -> float:
    return pooled_rms(scan([ref], lambda box, part: (root_mean_square(magnitude(part)), part.size), threads))


def type_of(tensor: Stored) -> Type:
    return Type(dtype_of(tensor.values) if isinstance(tensor, SparseArray) else tensor.dtype, tensor.shape)


def compare(
    session: Session, name: str, got: Stored, ref: Stored, rtol: float | None = None, atol: float | None = None
) -> Comparison:
    if got.shape != ref.shape and SparseArray in (type(got), type(ref)):
        return Comparison(name, type_of(got), type_of(ref))
    if isinstance(got, SparseArray) and isinstance(ref, SparseArray):
        return _compare_sparse(session, name, got, ref, rtol, atol)
    got, ref, threads = as_dense(got), as_dense(ref), session.settings.thread_count
    dtype = coarser(got.dtype, ref.dtype)
    standard = _WithinTolerance(ref, dtype, DEFAULT_RTOL.get(dtype, 0.0) if rtol is None else rtol, atol, threads)
    if got.shape != ref.shape:
        standard.atol = standard.atol_for(_rms_of(ref, threads))
        return Comparison(name, type_of(got), type_of(ref), hints=tuple(hints_for_shapes(session, got, standard)))
    distance = standard.distance(got)
    standard.atol = standard.atol_for(distance.rms)
    result = Comparison(name, type_of(got), type_of(ref), Tolerance(standard.rtol, standard.atol), distance)
    if not distance.not_finite and distance.needed_atol <= standard.atol and distance.max_abs < math.inf:
        return result
    return with_mismatches(result, got, standard)._replace(needed_rtol=_needed_rtol(got, standard, distance.rms))


def with_mismatches(result: Comparison, got: Store, standard: Standard) -> Comparison:
    if not (mismatches := locate(got, standard)):
        return result
    return result._replace(
        mismatches=mismatches,
        worst_values=(element(got, mismatches.worst), element(standard.ref, mismatches.worst)),
        hints=tuple(hints_for_values(got, standard, mismatches)),
    )


def _needed_rtol(got: Store, standard: _WithinTolerance, rms: float) -> float:
    def needed(box: object, got: Array, ref: Array) -> float:
        gap = np.where(np.isfinite(got) & np.isfinite(ref), gaps(got, ref), 0) - (standard.chosen or 0.0)
        return float(np.where(gap > 0, gap / (magnitude(ref) + (rms if standard.chosen is None else 0)), 0).max())

    return max(scan([got, standard.ref], needed, standard.threads))


def _compare_sparse(
    session: Session, name: str, got: SparseArray, ref: SparseArray, rtol: float | None, atol: float | None
) -> Comparison:
    """The elements that either one stores, as two vectors. A map and hints of those would mislead."""
    indices, places = np.unique(np.concatenate([got.indices, ref.indices]), axis=0, return_inverse=True)
    vectors = [np.zeros(len(indices), side.values.dtype) for side in (got, ref)]
    vectors[0][places[: len(got.values)]], vectors[1][places[len(got.values) :]] = got.values, ref.values
    result = compare(session, name, ArrayStore(vectors[0]), ArrayStore(vectors[1]), rtol, atol)
    distance, mismatches = result.distance, result.mismatches
    if distance and distance.farthest:
        distance = distance._replace(farthest=tuple(indices[distance.farthest].tolist()))
    if mismatches:
        worst = tuple(indices[mismatches.worst].tolist())
        mismatches = mismatches._replace(worst=worst, bounds=tuple(map(range, got.shape)), map=None)
    hints = tuple(hint for hint in result.hints if hint.kind == "scaled")
    return result._replace(got=type_of(got), ref=type_of(ref), distance=distance, mismatches=mismatches, hints=hints)


class _Filled(Store):
    """A sparse tensor with its zeros, a run at a time."""

    def __init__(self, tensor: SparseArray) -> None:
        super().__init__(dtype_of(tensor.values), Layout.contiguous(tensor.shape))
        self._values = tensor.values
        self._positions = tensor.indices @ np.array(self.layout.strides, np.int64)

    def read_run(self, start: int, out: Array) -> None:
        first, last = np.searchsorted(self._positions, [start, start + len(out)])
        out.view(np.uint8)[...] = 0
        out[self._positions[first:last] - start] = self._values[first:last]


def as_dense(tensor: Stored) -> Store:
    return _Filled(tensor) if isinstance(tensor, SparseArray) else tensor
