"""A kernel's error in standard deviations of the simulated one, and the limits that an honest kernel keeps."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from tcalc.diagnose.check.simulation import RUNS, Simulation
from tcalc.diagnose.check.subject import Subject
from tcalc.diagnose.diff.distance import gaps, magnitude, pooled_rms, root_mean_square, widened
from tcalc.diagnose.diff.mismatches import Standard
from tcalc.diagnose.scan import count_of, statistics, surely
from tcalc.dtypes import BOOL, Array
from tcalc.storage import Store

OUTLYING = 4.0
_DOUBTFUL = 1.4
"""Up to this multiple of a limit, an error is too large to pass and too small to condemn."""
_WIDE_SLACK = 3.5
"""Honest algorithms in a wide format differ by about so much, and faults dwarf that."""
_FUSED_SLACK = 0.75
"""A fused kernel can only round its result."""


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
    faint: int
    """The elements that rounding could hide altogether."""
    expected: float
    """The relative L2 error of an honest kernel."""
    expected_bias: float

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
    faint: int
    bias: float
    weighted_size: float
    weighted_deviation: float
    deviation: float
    size: float


class WithinRounding(Standard):
    """An element may be off by `limit` deviations: its own, or the `floor`, which is that of the typical element."""

    def __init__(self, subject: Subject, deviation: Store, floor: float, threads: int, limit: float = OUTLYING) -> None:
        super().__init__([subject.values, deviation], threads)
        self.subject, self.floor, self.limit = subject, floor, limit

    def scores(self, got: Array, ref: Array, deviation: Array, floor: Any = None) -> Array:
        gap, stored = widened(gaps(got, ref)), self.subject.stored
        if stored and "c" not in (got.dtype.kind, ref.dtype.kind):
            # An overflow stands for any value from the largest on. Formats of a byte or less saturate, or give NaN.
            is_tiny, ref = stored.digits < 8, widened(ref)
            overflowed = np.isinf(got) & np.isfinite(ref) if not is_tiny else ~(np.abs(got) < stored.largest)
            if not surely(~overflowed):
                beyond = np.where(np.isnan(got), np.abs(ref), np.sign(got) * ref)
                gap = np.where(overflowed, np.fmin(gap, np.maximum(stored.largest - beyond, 0)), gap)
        scores = gap / np.maximum(deviation, self.floor if floor is None else floor)
        if stored and stored.digits < 24:
            # A mistyped constant shows only in the small elements of a half type, so many of those still add up.
            scores = np.maximum(scores, np.where(ref == 0, 0, np.minimum(gap / deviation, OUTLYING)))
        return np.where((gap == 0) | (deviation == np.inf), 0, scores)

    def excess(self, got: Array, ref: Array, *others: Array) -> Array:
        return self.scores(got, ref, *others) - self.limit


def score_of(got: Store, simulation: Simulation, standard: WithinRounding, *more: Store) -> Score:
    """`more` is what `Simulation.deviations` lists."""
    subject, model = simulation.subject, simulation.model
    is_wide = (subject.stored or model.compute).digits >= 24 and not simulation.is_coarse
    slack = _WIDE_SLACK if is_wide else 1.0 if simulation.is_coarse else _FUSED_SLACK
    outlying = OUTLYING * max(slack, 1) if subject.stored else 1

    def look(got: Array, ref: Array, deviation: Array, extra: Any = None) -> _Tally:
        has_jumped = extra is not None and more[0].dtype is BOOL
        floor = None if extra is None or has_jumped else np.maximum(extra / 2, standard.floor)
        bounded, sizes, scores = deviation < np.inf, magnitude(ref), standard.scores(got, ref, deviation, floor)
        if simulation.has_broken:
            scores = np.where(np.isfinite(got), scores, 0)
        finest = subject.stored.finest_gap if subject.stored else 0.0
        judged = (scores > 0) | (bounded & ((deviation > finest) | (bool(subject.stored) & (sizes > 0))))
        weighed = bounded & (sizes > 0)
        deviation = np.where(bounded, deviation, 0)
        faint = (deviation > finest) | (sizes > 0)
        faint &= sizes <= 2 * outlying * np.maximum(deviation, standard.floor)
        # A kernel takes the same side of every kink, which is no bias.
        weights = np.where(
            weighed & ~extra if has_jumped else weighed, 1 / np.maximum(sizes, subject.geometric_mean), 0
        )
        along = ((widened(got) - ref) * np.conj(np.sign(widened(ref)))).real
        # A few elements that crossed a kink are no bias.
        along = np.where(weighed & (scores > 0) & np.isfinite(along), along * np.minimum(outlying / scores, 1), 0)
        count = count_of(judged)
        return _Tally(
            count,
            root_mean_square(np.minimum(scores, 1e300)) * np.sqrt(scores.size / np.maximum(count, 1)),
            scores.max(),
            *map(count_of, (scores > outlying, ~bounded, faint)),
            *((weights * part).sum() for part in (along, sizes, np.maximum(deviation, standard.floor * is_wide))),
            *(root_mean_square(part) * math.sqrt(part.size) for part in (deviation, sizes)),
        )

    extras = [copy.copy(store) for store in more]
    for store in extras:
        store.layout = store.layout.broadcast(got.shape)
    parts = statistics([got, *standard.stores, *extras], look, standard.threads)
    total = _Tally(*map(sum, zip(*parts, strict=True))) if parts else _Tally(*[0] * len(_Tally._fields))
    judged, worst = max(total.judged, 1), max((part.worst for part in parts), default=0.0)
    deviation, size = (math.hypot(*(getattr(part, name) for part in parts)) for name in ("deviation", "size"))
    # An error of some percent in a wide format comes from jumps, which are the same for every algorithm.
    slack = slack / 2 if is_wide and deviation > size / 50 else slack
    typical_limit, worst_limit = _limits(simulation, judged, slack)
    biases = np.array([bias for bias, _ in simulation.totals] or [0])
    usual_bias = math.sqrt(np.mean(biases**2))
    # What all runs share, as a tensor core's shrinking, needs no margin for chance, and excuses only its own direction.
    shared = max(math.copysign(2, total.bias) * biases.mean(), 0)
    by_chance = min(usual_bias * (5 if simulation.runs > RUNS else 6), shared + 10 * biases.std())
    # Where there is a single rounding, algorithms cannot differ, and a bias is truncation.
    is_one_rounding = subject.stored and not model.wider and deviation < size * subject.stored.epsilon / 3
    bias_limit = max(by_chance, total.weighted_deviation * (0.3 if not is_wide else 0.8 if is_one_rounding else slack))
    return Score(
        pooled_rms([(part.typical, part.judged) for part in parts]) if worst < math.inf else math.inf,
        typical_limit,
        worst,
        worst_limit,
        total.bias / total.weighted_size if total.weighted_size and subject.stored else 0.0,
        bias_limit / (total.weighted_size or 1),
        total.judged,
        total.outliers,
        total.unbounded,
        total.faint,
        deviation / size if size else 0.0,
        usual_bias / (total.weighted_size or 1),
    )


def _limits(simulation: Simulation, judged: int, slack: float) -> tuple[float, float]:
    """For the typical score and for the worst."""
    if not simulation.subject.stored:
        return 1.0, 1.0  # A whole number's deviation is the farthest that any run took it.
    typical = 1.7 + 2 / math.sqrt(judged)
    if simulation.runs < RUNS:
        return min(typical, 2) * slack, 8 * max(slack, 1)
    # Where few roundings decide all the errors, whole runs differ in size, and so may the kernel's.
    swing = float(np.std([logs for _, logs in simulation.totals] or [0])) / judged
    typical += 1.7 * math.expm1(1.5 * min(swing, 0.6))
    if simulation.runs > RUNS:
        return min(typical, OUTLYING) * slack, 10 * max(slack, 1)
    # A deviation from few runs may be far too low, as in Student's t.
    return typical * slack, max((1e5 * judged) ** (1 / RUNS), 6.0) * max(slack, 1)
