"""Bug or rounding: a kernel's error, held against what the model expects of an honest one."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.precision import UNBOUNDED, Precision
from tcalc.diagnose.check.rounding import REACH, Hazard, Model
from tcalc.diagnose.diff.comparison import Comparison, Type, as_dense, type_of, with_mismatches
from tcalc.diagnose.diff.distance import coarser, gaps, magnitude, measure, pooled_rms, root_mean_square, widened
from tcalc.diagnose.diff.hints import hints_for_shapes
from tcalc.diagnose.diff.mismatches import Standard
from tcalc.diagnose.scan import scan
from tcalc.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, convert, numeric
from tcalc.graph.node import Node, ancestry
from tcalc.io import Stored
from tcalc.ops.leaves import STORED
from tcalc.ops.reduce.reductions import any_
from tcalc.session import Session
from tcalc.storage import Box, Store

# In deviations. Honest kernels have a root mean square near 0.7, and the model leaves no element beyond its reach.
TYPICAL_LIMIT, WORST_LIMIT = 1.8, REACH + 0.5
_TYPICAL_IF_WRONG, _WORST_IF_WRONG = 2.5, 10.0
# Where the error is too large only on the whole, these elements are the ones to show.
_SUSPICIOUS = 3.5


class Score(NamedTuple):
    """The error in deviations, over the `judged` elements: those that rounding can affect, or that are off."""

    typical: float
    worst: float
    judged: int
    resolution: float
    """The deviation relative to the value, as a geometric mean."""
    unbounded: int

    @property
    def luck(self) -> float:
        """What the limits on `typical` grow by, since a few elements may all be unlucky."""
        return 2.5 / math.sqrt(max(self.judged, 1))

    @property
    def verdict(self) -> str:
        if self.typical > _TYPICAL_IF_WRONG + self.luck or self.worst > _WORST_IF_WRONG:
            return "wrong"
        return "inconclusive" if self.typical > TYPICAL_LIMIT + self.luck or self.worst > WORST_LIMIT else "rounding"


class Finding(NamedTuple):
    comparison: Comparison
    verdict: str
    dtype: DType
    """What the kernel is taken to round to."""
    score: Score | None = None
    doubt: Hazard | str | None = None
    """Why a large error is not called wrong: a hazard, `drift`, or `unbounded`."""
    fits_in: DType | None = None
    """A coarser dtype that may be the kernel's real one."""


class _Tally(NamedTuple):
    judged: int
    typical: float
    worst: float
    unbounded: int
    counted: int
    log_noise: float
    """The sum of log(deviation / value) over the `counted` elements."""


class _WithinRounding(Standard):
    def __init__(self, session: Session, result: Node, precision: Precision, is_rounded: bool) -> None:
        model = Model(result, precision)
        super().__init__(session.stores([model.value, model.deviation]), session.settings.thread_count)
        self.precision, self.hazards, self.is_rounded = precision, model.hazards, is_rounded
        self.limit = WORST_LIMIT

    def deviations(self, ref: Array, modelled: Array) -> Array:
        if not self.is_rounded:
            return modelled
        return np.maximum(modelled, np.maximum(magnitude(ref) * self.precision.unit, self.precision.floor))

    def scores(self, got: Array, ref: Array, modelled: Array) -> Array:
        gap, precision = widened(gaps(got, ref)), self.precision
        if self.is_rounded:
            gap = np.where((got == 0) & (gap < precision.flushed), 0, gap)
            if "c" not in (got.dtype.kind, ref.dtype.kind):
                # An overflow stands for any value from the largest on.
                overflowed = np.isinf(got) & np.isfinite(ref)
                gap = np.where(overflowed, np.maximum(precision.largest - np.sign(got) * widened(ref), 0), gap)
        return np.where(gap == 0, 0, gap / self.deviations(ref, modelled))

    def excess(self, got: Array, ref: Array, *others: Array) -> Array:
        return self.scores(got, ref, *others) - self.limit

    def spoilt_by_overflow(self, got: Array, ref: Array, modelled: Array, as_written: Array) -> Array:
        """Where the formula itself ends in a false NaN, inf or 0, and got in one too."""
        is_opposite = np.isinf(got) & np.isinf(as_written) & (got != as_written)
        is_false = self.scores(as_written, ref, modelled) > WORST_LIMIT
        return (magnitude(got) == 0) & (magnitude(as_written) == 0) & is_false & ~is_opposite

    def score(self, got: Store, excused: Callable[..., Array] | None = None, *others: Store) -> Score:
        """Leaves out the elements that `excused(got, ref, deviation, *others)` marks."""

        def look(box: Box, got: Array, ref: Array, modelled: Array, *others: Array) -> _Tally:
            bounded, sizes = modelled < UNBOUNDED, magnitude(ref)
            scores = np.minimum(self.scores(got, ref, modelled), UNBOUNDED)
            judged = (scores > 0) | (bounded & ((modelled > 0) | (self.is_rounded & (sizes > 0))))
            if excused:
                judged &= ~excused(got, ref, modelled, *others)
            scores, noise = scores[judged], self.deviations(ref, modelled)
            counted = judged & (sizes > 0) & (noise > 0)
            logs = np.log(noise[counted]) - np.log(sizes[counted])
            worst, unbounded = float(scores.max(initial=0)), int(np.count_nonzero(~bounded))
            return _Tally(scores.size, root_mean_square(scores), worst, unbounded, logs.size, float(logs.sum()))

        parts = scan([got, *self.stores, *others], look, self.threads)
        worst, counted = max((part.worst for part in parts), default=0.0), sum(part.counted for part in parts)
        return Score(
            pooled_rms([(part.typical, part.judged) for part in parts]) if worst < UNBOUNDED else math.inf,
            worst if worst < UNBOUNDED else math.inf,
            judged=sum(part.judged for part in parts),
            resolution=math.exp(min(sum(part.log_noise for part in parts) / counted, 700)) if counted else 0.0,
            unbounded=sum(part.unbounded for part in parts),
        )


def check(
    session: Session, results: Sequence[Node], got: Sequence[tuple[str, Stored]], compute: str | None = None
) -> list[Finding]:
    """A finding for each named tensor in `got`, against the result at its position."""
    findings = [Checker(session, result).check(*named) for result, named in zip(results, got, strict=True)]
    if all(finding.verdict == "rounding" for finding in findings) and not any(result.size for result in results):
        session.notify("there are no elements, so only shapes were compared")
    return findings


class Checker:
    """Judges any number of outputs against one result. The model is worked out once for each dtype."""

    def __init__(self, session: Session, result: Node) -> None:
        self._session, self._result = session, result
        self._standard = functools.cache(
            lambda dtype, lenient, rounded: _WithinRounding(session, result, Precision(dtype, lenient=lenient), rounded)
        )

    def check(self, name: str, tensor: Stored) -> Finding:
        got, result = as_dense(tensor), self._result
        dtype = got.dtype.real if got.dtype.is_inexact else _coarsest_input(result) or FLOAT64
        standard = copy.copy(self._standard(dtype, False, got.dtype.is_inexact))
        comparison = Comparison(name, type_of(got), Type(standard.ref.dtype, result.shape))
        if got.shape != result.shape:
            hints = tuple(hints_for_shapes(self._session, got, standard))
            return Finding(comparison._replace(hints=hints), "wrong", dtype)
        steps = coarser(got.dtype, standard.ref.dtype)
        comparison = comparison._replace(distance=measure(got, standard.ref, steps, 0.0, standard.threads))
        score = standard.score(got)
        finding = Finding(comparison, score.verdict, dtype, score)
        if score.verdict == "rounding":
            is_blind = score.unbounded > score.judged
            return finding._replace(verdict="inconclusive", doubt="unbounded") if is_blind else finding
        standard.limit = WORST_LIMIT if score.worst > _WORST_IF_WRONG else min(_SUSPICIOUS, score.typical * 2)
        finding = finding._replace(comparison=with_mismatches(self._session, comparison, got, standard))
        if score.verdict == "wrong" and (doubt := self._doubt(got, dtype)):
            return finding._replace(verdict="inconclusive", doubt=doubt)
        return finding._replace(fits_in=_real_dtype(got, result, score, standard.threads))

    def _doubt(self, got: Store, dtype: DType) -> Hazard | str | None:
        """A second opinion, before anything is called wrong."""
        standard = self._standard(dtype, True, got.dtype.is_inexact)
        if standard.score(got).verdict != "wrong":
            return "drift"
        kinds = ["index"]
        if standard.score(got, lambda got, *_: magnitude(got) == 0).verdict != "wrong":
            if standard.score(got, lambda got, *_: ~np.isfinite(got)).verdict != "wrong":
                kinds.append("domain")
            # The program in its own dtypes shows where an overflow on the way ends up.
            (as_written,) = self._session.stores([self._result])
            if standard.score(got, standard.spoilt_by_overflow, as_written).verdict != "wrong":
                kinds.append("overflow")
        hazards = [hazard for hazard in standard.hazards if hazard.kind in kinds]
        occurring = self._session.arrays([any_(hazard.places()) for hazard in hazards])
        return next((hazard for hazard, occurs in zip(hazards, occurring, strict=True) if occurs), None)


def _coarsest_input(result: Node) -> DType | None:
    dtypes = [node.dtype.real for node in ancestry([result]) if node.op is STORED and node.dtype.is_inexact]
    return max(dtypes, key=lambda dtype: dtype.epsilon, default=None)


def _real_dtype(got: Store, result: Node, score: Score, threads: int) -> DType | None:
    """A dump is often widened for saving, and a kernel may round to the dtype of its inputs on the way."""
    for dtype in (BFLOAT16, FLOAT16, FLOAT32):
        ratio = dtype.epsilon / got.dtype.epsilon if got.dtype.kind == "f" else 0
        if ratio > 8 and score.typical < ratio:

            def changes(box: Box, part: Array, dtype: DType = dtype) -> bool:
                return bool(gaps(numeric(convert(part, dtype)), part).any())

            if dtype is _coarsest_input(result) or not any(scan([got], changes, threads, bool)):
                return dtype if score.typical > ratio / 1000 else None
    return None
