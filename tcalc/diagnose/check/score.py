"""A kernel's error in standard deviations of the simulated one, and the limits that an honest kernel keeps."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.simulation import RUNS, Simulation, Subject
from tcalc.diagnose.diff.distance import gaps, magnitude, pooled_rms, root_mean_square, widened
from tcalc.diagnose.diff.mismatches import Standard
from tcalc.diagnose.scan import count_of, statistics, surely
from tcalc.dtypes import Array
from tcalc.storage import Store

_OUTLYING = 4.0
_DOUBTFUL = 1.4
"""Up to this multiple of a limit, an error is too large to pass and too small to condemn."""


class Score(NamedTuple):
    typical: float
    """The root mean square of error over deviation, where rounding can have an effect or there is an error."""
    typical_limit: float
    worst: float
    worst_limit: float
    bias: float
    """The mean error in the direction of the result, relative to the result. Truncation makes it negative."""
    bias_limit: float
    judged: int
    outliers: int
    unbounded: int
    """The elements at which a run met a NaN or inf of its own. They are not judged."""
    expected: float
    """The relative L2 error of an honest kernel."""

    @property
    def is_biased(self) -> bool:
        return abs(self.bias) > self.bias_limit

    @property
    def excess(self) -> float:
        """The size of the error as a multiple of its limit."""
        return max(self.typical / self.typical_limit, self.worst / self.worst_limit)

    @property
    def passes(self) -> bool:
        return self.excess <= 1 and not self.is_biased

    @property
    def is_clear(self) -> bool:
        """Whether it passes beyond doubt. A handful of elements has a wide limit, which more runs would narrow."""
        return self.passes and (self.judged > 16 or self.typical < self.typical_limit / 2)

    @property
    def is_close(self) -> bool:
        """Whether more runs are likely to make it pass."""
        return self.passes or self.outliers <= self.judged / 200

    @property
    def is_doubtful(self) -> bool:
        return self.excess <= _DOUBTFUL and not self.is_biased


class _Tally(NamedTuple):
    judged: int
    typical: float
    worst: float
    outliers: int
    unbounded: int
    bias: float
    weighted_size: float
    weighted_deviation: float
    deviation: float
    size: float


class WithinRounding(Standard):
    """An element may be off by `limit` deviations."""

    def __init__(self, subject: Subject, deviation: Store, threads: int, limit: float = _OUTLYING) -> None:
        super().__init__([subject.values, deviation], threads)
        self.subject, self.limit = subject, limit

    def scores(self, got: Array, ref: Array, deviation: Array) -> Array:
        gap = widened(gaps(got, ref))
        if (stored := self.subject.stored) and "c" not in (got.dtype.kind, ref.dtype.kind):
            # An overflow stands for any value from the largest on. Formats of a byte or less saturate, or give NaN.
            is_tiny, ref = stored.digits < 8, widened(ref)
            overflowed = np.isinf(got) & np.isfinite(ref) if not is_tiny else ~(np.abs(got) < stored.largest)
            if not surely(~overflowed):
                beyond = np.where(np.isnan(got), np.abs(ref), np.sign(got) * ref)
                gap = np.where(overflowed, np.fmin(gap, np.maximum(stored.largest - beyond, 0)), gap)
        return np.where((gap == 0) | (deviation == np.inf), 0, gap / deviation)

    def excess(self, got: Array, ref: Array, *others: Array) -> Array:
        return self.scores(got, ref, *others) - self.limit


def score_of(got: Store, simulation: Simulation, standard: WithinRounding, *jumped: Store) -> Score:
    subject = simulation.subject
    is_wide, may_break = (subject.stored or simulation.model.compute).digits >= 24, _is_unbounded(standard)
    # Kernels in a wide format differ by their algorithms, and faults dwarf that. A fused one can only round its result.
    slack = 1.0 if simulation.model.compute.digits < 24 else 1.8 if is_wide else 0.75
    is_wide &= slack > 1

    def look(got: Array, ref: Array, deviation: Array, jumped: Array | np.bool_ = np.False_) -> _Tally:
        bounded, sizes, scores = deviation < np.inf, magnitude(ref), standard.scores(got, ref, deviation)
        if may_break:
            scores = np.where(np.isfinite(got), scores, 0)
        finest = subject.stored.finest_gap if subject.stored else 0.0
        judged = (scores > 0) | (bounded & ((deviation > finest) | (bool(subject.stored) & (sizes > 0))))
        counts = bounded & (sizes > 0) & (scores > 0)
        # A kernel takes the same side of every kink, which is no bias.
        weights = np.where(bounded & (sizes > 0) & ~jumped, 1 / np.maximum(sizes, subject.typical_size), 0)
        deviation = np.where(bounded, deviation, 0)
        along = ((widened(got) - ref) * np.conj(np.sign(widened(ref)))).real
        # A few elements that crossed a kink are no bias.
        along = np.where(counts & np.isfinite(along), along * np.minimum(_OUTLYING / scores, 1), 0)
        count = count_of(judged)
        return _Tally(
            count,
            root_mean_square(np.minimum(scores, 1e300)) * np.sqrt(scores.size / np.maximum(count, 1)),
            scores.max(),
            count_of(scores > _OUTLYING * max(slack, 1)),
            count_of(~bounded),
            *((weights * part).sum() for part in (along, sizes, deviation)),
            *(root_mean_square(part) * math.sqrt(part.size) for part in (deviation, sizes)),
        )

    parts = statistics([got, *standard.stores, *jumped], look, standard.threads)
    total = _Tally(*map(sum, zip(*parts, strict=True))) if parts else _Tally(*[0] * len(_Tally._fields))
    judged, worst = max(total.judged, 1), max((part.worst for part in parts), default=0.0)
    # Where few roundings decide all the errors, whole runs differ in size, and so may the kernel's.
    swing = float(np.std(simulation.log_errors or [0])) / judged
    typical_limit = 1.7 * math.exp(1.5 * min(swing, 0.6)) + 2 / math.sqrt(judged)
    typical_limit = typical_limit if simulation.runs == RUNS else min(typical_limit, _OUTLYING)
    # A deviation from few runs may be far too low, as in Student's t.
    worst_limit = max((1e5 * judged) ** (1 / RUNS), 6.0) if simulation.runs == RUNS else 10.0
    usual_bias = math.sqrt(float(np.mean(np.square(simulation.biases or [0]))))
    bias_limit = max(
        usual_bias * (6 if simulation.runs == RUNS else 5), total.weighted_deviation * (1.5 if is_wide else 0.3)
    )
    deviation, size = (math.hypot(*(getattr(part, name) for part in parts)) for name in ("deviation", "size"))
    return Score(
        pooled_rms([(part.typical, part.judged) for part in parts]) if worst < math.inf else math.inf,
        typical_limit * slack,
        worst,
        worst_limit * max(slack, 1),
        total.bias / total.weighted_size if total.weighted_size and subject.stored else 0.0,
        bias_limit / (total.weighted_size or 1),
        total.judged,
        total.outliers,
        total.unbounded,
        deviation / size if size else 0.0,
    )


def _is_unbounded(standard: WithinRounding) -> bool:
    return any(
        found for (found,) in statistics(standard.stores[1:], lambda x: ((x == np.inf).any(),), standard.threads)
    )
