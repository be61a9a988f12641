"""Comparing two tensors under a tolerance."""

from __future__ import annotations

import copy
import math
import sys
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.diff.distance import Distance, coarser, gaps, magnitude, measure
from tcalc.diagnose.diff.hints import biased, hints_for_errors, hints_for_shapes, hints_for_values
from tcalc.diagnose.diff.mismatches import Hint, Mismatches, Standard, locate
from tcalc.diagnose.diff.quantised import allowed_error, step_of
from tcalc.diagnose.diff.typical import typical_size
from tcalc.diagnose.scan import Index, element, statistics
from tcalc.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, Shape, dtype_of
from tcalc.graph.broadcasting import squeezed
from tcalc.io import Stored
from tcalc.session import Session
from tcalc.storage import ArrayStore, Layout, SparseArray, Store

DEFAULT_RTOL = {BFLOAT16: 1.6e-2, FLOAT16: 1e-3, FLOAT32: 1.3e-6, FLOAT64: 1e-7}


class Type(NamedTuple):
    dtype: DType
    shape: Shape


class Criteria(NamedTuple):
    """The options of a diff. A tolerance that is None follows the dtype and the data."""

    rtol: float | None = None
    atol: float | None = None
    max_l2: float | None = None
    """The relative L2 error up to which a tensor matches, whatever its elements do."""
    squeeze: bool = False
    """Whether axes of length 1 are ignored."""
    keeps_stores: bool = False
    match: str = "names"
    """Or `values`, which also pairs the tensors that no name pairs."""

    @property
    def tolerances(self) -> dict[str, float]:
        """Those that are given."""
        named = {"rtol": self.rtol, "atol": self.atol, "max_l2": self.max_l2}
        return {name: value for name, value in named.items() if value is not None}


class Comparison(NamedTuple):
    """What is None does not apply."""

    name: str
    got: Type | None
    ref: Type | None
    tolerance: tuple[float, float] | None = None
    """The rtol and the atol."""
    distance: Distance | None = None
    mismatches: Mismatches | None = None
    worst_values: tuple[Array, Array] | None = None
    needed_rtol: float | None = None
    """The least --rtol that lets the finite pairs pass."""
    hints: tuple[Hint, ...] = ()
    max_l2: float | None = None
    ref_name: str | None = None
    stores: tuple[Store, ...] = ()
    """For a map of the error, if one was asked for: got, ref, and in a check the deviation."""
    got_name: str | None = None
    quantised: tuple[str, ...] = ()
    """The formats whose error is allowed on top of the tolerance."""

    @property
    def status(self) -> str:
        if self.got is None or self.ref is None:
            return "missing"
        if self.distance is None:
            return "shape"
        differs = self.mismatches if self.max_l2 is None else (self.rel_l2 or 0.0) > self.max_l2
        return "different" if differs else "ok"

    @property
    def rel_l2(self) -> float | None:
        """Infinite where a NaN or inf is on one side only."""
        return None if self.distance is None else math.inf if self.distance.not_finite else self.distance.rel_l2

    @property
    def epsilon(self) -> float:
        """That of the coarser dtype, or about the error of a quantised format."""
        dtypes = (side.dtype.epsilon for side in (self.got, self.ref) if side)
        return max((*dtypes, *(step_of(name) / 2 for name in self.quantised)))

    @property
    def mismatched(self) -> int:
        return self.mismatches.total if self.mismatches else 0

    @property
    def worst_index(self) -> Index | None:
        return self.mismatches.worst if self.mismatches else self.distance.farthest if self.distance else None


class _WithinTolerance(Standard):
    def __init__(self, stores: list[Store], rtol: float, atol: float, threads: int) -> None:
        """A store after ref has what each element is allowed beyond the tolerance."""
        super().__init__(stores, threads)
        self.rtol, self.atol = rtol, atol

    def excess(self, got: Array, ref: Array, *others: Array) -> Array:
        gap = gaps(got, ref)
        return np.where(gap == np.inf, np.inf, gap - self.rtol * magnitude(ref) - sum(others, self.atol))


def type_of(tensor: Stored) -> Type:
    return Type(dtype_of(tensor.values) if isinstance(tensor, SparseArray) else tensor.dtype, tensor.shape)


def compare(session: Session, name: str, got: Stored, ref: Stored, criteria: Criteria) -> Comparison:
    result = Comparison(name, type_of(got), type_of(ref), max_l2=criteria.max_l2)
    if criteria.squeeze and got.shape != ref.shape and squeezed(got.shape) == squeezed(ref.shape):
        got = _reshaped(as_dense(got), ref.shape)
    if got.shape != ref.shape and SparseArray in (type(got), type(ref)):
        return result
    if isinstance(got, SparseArray) and isinstance(ref, SparseArray):
        return _compare_sparse(session, name, got, ref, criteria)
    got, ref, threads = as_dense(got), as_dense(ref), session.settings.thread_count
    dtype, (rtol, atol, max_l2, *_) = coarser(got.dtype, ref.dtype), criteria
    if rtol is None:
        rtol = DEFAULT_RTOL.get(dtype, 0.0) if max_l2 is None else max_l2
    distance = measure(got, ref, dtype, rtol, threads) if got.shape == ref.shape else None
    size = 0.0
    if atol is None and (distance is None or distance.max_abs):
        size = typical_size(got if distance else ref, ref, dtype, threads)
    standard = _WithinTolerance([ref], rtol, min(rtol * size, sys.float_info.max) if atol is None else atol, threads)
    if distance is None:
        return result._replace(hints=tuple(hints_for_shapes(session, got, standard)))
    stores = (got, ref) if criteria.keeps_stores else ()
    result = result._replace(tolerance=(rtol, standard.atol), distance=distance, stores=stores)
    formats = tuple(side.stored_as for side in (got, ref) if step_of(side.stored_as))
    if formats and distance.max_abs and not criteria.tolerances:
        standard.stores = [ref, allowed_error(session, formats, got, ref, distance.rms_error)]
        return with_mismatches(session, result._replace(quantised=formats), got, standard)
    elements_pass = not distance.not_finite and distance.needed_atol <= standard.atol and distance.max_abs < math.inf
    if (elements_pass and max_l2 is None) or (max_l2 is not None and result.status == "ok"):
        return result._replace(hints=tuple(biased(distance)) if dtype.is_inexact and not distance.not_finite else ())
    result = with_mismatches(session, result, got, standard)
    hints = result.hints or tuple(hints_for_errors(got, ref, distance, dtype))
    return result._replace(needed_rtol=_needed_rtol(got, standard, atol or 0.0, size), hints=hints)


def _reshaped(store: Store, shape: Shape) -> Store:
    """With axes of length 1 added or dropped, which any layout allows."""
    view, layout = copy.copy(store), store.layout.reshaped(shape)
    assert layout
    view.layout = layout
    return view


def with_mismatches(session: Session, result: Comparison, got: Store, standard: Standard) -> Comparison:
    if not (mismatches := locate(got, standard)):
        return result
    return result._replace(
        mismatches=mismatches,
        worst_values=(element(got, mismatches.worst), element(standard.ref, mismatches.worst)),
        hints=tuple(hints_for_values(session, got, standard, mismatches)),
    )


def _needed_rtol(got: Store, standard: Standard, atol: float, size: float) -> float:
    """The atol is `atol`, and rtol times `size`."""

    def needed(got: Array, ref: Array) -> tuple[float]:
        gap = np.where(np.isfinite(got) & np.isfinite(ref), gaps(got, ref), 0) - atol
        return (np.where(gap > 0, gap / (magnitude(ref) + size), 0).max(),)

    return max(statistics([got, standard.ref], needed, standard.threads))[0]


def _compare_sparse(session: Session, name: str, got: SparseArray, ref: SparseArray, criteria: Criteria) -> Comparison:
    """The elements that either one stores, as two vectors. A map and hints of those would mislead."""
    indices, places = np.unique(np.concatenate([got.indices, ref.indices]), axis=0, return_inverse=True)
    vectors = [np.zeros(len(indices), side.values.dtype) for side in (got, ref)]
    vectors[0][places[: len(got.values)]], vectors[1][places[len(got.values) :]] = got.values, ref.values
    result = compare(session, name, ArrayStore(vectors[0]), ArrayStore(vectors[1]), criteria)
    distance, mismatches = result.distance, result.mismatches
    if distance and distance.farthest:
        distance = distance._replace(farthest=tuple(indices[distance.farthest].tolist()))
    if mismatches:
        worst = tuple(indices[mismatches.worst].tolist())
        mismatches = mismatches._replace(worst=worst, bounds=tuple(map(range, got.shape)), map=None)
    hints = tuple(hint for hint in result.hints if hint.kind == "scaled")
    if criteria.keeps_stores:
        result = result._replace(stores=(as_dense(got), as_dense(ref)))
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
