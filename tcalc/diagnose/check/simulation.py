"""Running the simulated kernel several times, for the standard deviation of an honest one's error at each element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tcalc.autodiff.vmap import dependents
from tcalc.diagnose.check.models import Model
from tcalc.diagnose.check.noise import Noise
from tcalc.diagnose.check.steps import Steps
from tcalc.diagnose.check.subject import Subject
from tcalc.dtypes import FLOAT64
from tcalc.engine import Program
from tcalc.engine.residence import device_stores
from tcalc.errors import FileError, LimitError, Span, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.arithmetic import abs_, floor, maximum, sign
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.exponential import log
from tcalc.ops.pointwise.logic import equal, isfinite, isinf, isnan, where
from tcalc.ops.pointwise.power import hypot
from tcalc.ops.reduce.reductions import any_, mean, sum_
from tcalc.session import Session
from tcalc.storage import ArrayStore, Store
from tcalc.storage.spill import spill_store

FIRST_RUNS, RUNS, MOST_RUNS = 2, 8, 32
_PROBE_COARSENESS = 4
_STOCHASTIC = math.sqrt(3)
"""Going to either neighbour is so much further from the nearest one than that is from the number."""
_GOLDEN = (math.sqrt(5) - 1) / 2


def _stretch(run: int) -> Store:
    """Spread evenly over a binade. The first is 1, the true grid, whose errors differ where inputs lie on it."""
    return ArrayStore(np.array(2.0 ** (run * _GOLDEN % 1)))


class Runs:
    """The runs of one model. Results that share a graph share them, and each run adds to what those before it found.

    That is each element's norm over the runs, or for `probes`, which have larger errors, its largest error.
    """

    def __init__(self, session: Session, subjects: Sequence[Subject], model: Model, *, probes: bool = False) -> None:
        self._session, self._probes = session, probes
        self.stretch = stored(_stretch(0))
        noise = Noise(self.stretch, _PROBE_COARSENESS if probes else 1)
        self.steps = Steps([each.result for each in subjects], subjects[0].reference, model, noise, breaks_ties=probes)
        errors = {subject: self._error(subject, noise) for subject in subjects}
        self.errors = {subject: error for subject, error in errors.items() if dependents(error, {self.stretch})}
        """Of the results that rounding can change."""
        self.count = 0
        self.found: dict[Subject, Store] = {}
        self.totals: dict[Subject, list[tuple[float, float]]] = {subject: [] for subject in subjects}
        """For each run: the sum of its relative errors in the direction of the result, and that of their logs."""
        self.broken: set[Subject] = set()
        """Where a run met a NaN or inf of its own."""

    def _error(self, subject: Subject, noise: Noise) -> Node:
        ref = subject.ref
        value = cast(self.steps.values[subject.result], ref.dtype)
        value = noise.rounded(value, subject.stored) if subject.stored else value
        agrees = equal(value, ref) | (isnan(value) & isnan(ref))
        if subject.stored:
            agrees |= isinf(value) & (abs_(ref) > 0.9 * subject.stored.largest)
        error, dtype = where(agrees, 0, value - ref), subject.result.dtype
        if dtype.is_integer and dtype.itemsize < 8:
            # A step past the end of a dtype is one step. A kernel that wraps there is off by all of them.
            span = 2.0 ** (8 * dtype.itemsize)
            return error - floor(error / span + 0.5) * span
        return error

    def _outputs(self, subject: Subject, before: Node) -> list[Node]:
        error, before = self.errors[subject], where(equal(self.stretch, 1), 0, before)  # the first run has none
        finite = where(is_finite := isfinite(error), error, 0)
        if self._probes:
            return [maximum(before, abs_(finite))]
        size = subject.size
        weights = where(size > 0, conj(sign(subject.ref)), 0) / maximum(size, subject.geometric_mean)
        logs = log(abs_(finite) + subject.last_rounding + (0 if subject.stored else 1))
        norm = where(is_finite, hypot(before, abs_(finite)), math.inf)
        return [norm, sum_(real(finite * weights)), sum_(logs), sum_(cast(~is_finite, FLOAT64))]

    @cached_property
    def _program(self) -> tuple[Program, list[Store]]:
        """That of one run, and its inputs for what was found before."""
        before = [self._sink(subject.size) for subject in self.errors]
        outputs = itertools.chain(*map(self._outputs, self.errors, map(stored, before)))
        settings = self._session.settings._replace(runs=FIRST_RUNS)
        return Program(list(outputs), settings, lambda note: None, self._session.known), before

    def run_until(self, count: int) -> TcalcError | None:
        """Gives what stopped a run, such as a matrix that rounding made singular."""
        try:
            while self.errors and self.count < count:
                self._run()
        except (FileError, LimitError):
            raise
        except TcalcError as error:
            return error
        self.count = max(self.count, count)
        return None

    def _run(self) -> None:
        program, before = self._program
        sinks = {subject: self._sink(subject.size) for subject in self.errors}
        feeds = dict(zip(before, self.found.values(), strict=False))
        feeds[self.stretch.params["store"]] = _stretch(self.count)
        in_memory = () if self._probes else (None, None, None)
        arrays = program.run(feeds, [part for sink in sinks.values() for part in (sink, *in_memory)])
        self.found, self.count = sinks, self.count + 1
        numbers = (float(array) for array in arrays if array is not None)
        for subject in () if self._probes else sinks:
            bias, logs, breaks = itertools.islice(numbers, 3)
            self.totals[subject].append((bias, logs))
            self.broken.update([subject] if breaks else ())

    def _sink(self, like: Node) -> Store:
        on_host = ArrayStore.empty if self._session.is_small(like.nbytes) else spill_store
        return next(iter(device_stores([like], self._session.settings)), None) or on_host(like.shape, FLOAT64)


class Simulation:
    """One result under one model. Without `runs`, nothing is rounded but the result itself."""

    def __init__(self, session: Session, subject: Subject, model: Model, runs: Runs | None) -> None:
        self._session, self.subject, self.model = session, subject, model
        self._runs = runs
        self._probes: Runs | None = None
        self.failure: TcalcError | None = None

    @property
    def runs(self) -> int:
        return self._runs.count if self._runs else 0

    @property
    def totals(self) -> list[tuple[float, float]]:
        return self._runs.totals[self.subject] if self._runs else []

    @property
    def jumps(self) -> bool:
        return bool(self._runs and self._runs.steps.jumps)

    @property
    def has_broken(self) -> bool:
        return bool(self.failure or (self._runs and self.subject in self._runs.broken))

    @property
    def is_coarse(self) -> bool:
        """Whether some step is narrower than float32."""
        model = self.model
        return bool(model.coarsest.digits < 24 or model.accumulator or (self._runs and self._runs.steps.cuts_bytes))

    @property
    def is_exact(self) -> bool:
        return self.subject not in self._runs.errors if self._runs else not self.subject.stored

    def refine(self, count: int) -> None:
        assert self._runs
        if not (error := self._runs.run_until(count)):
            return
        if len(self._runs.totals) > 1:  # it may be another result's
            self._runs = Runs(self._session, [self.subject], self.model)
            self.refine(count)
        else:
            self.failure, self._runs.count = error, count

    def probe(self) -> None:
        """A round with larger errors, which cross the ties and kinks that an honest kernel may cross by bad luck."""
        self._probes = self._probes or Runs(self._session, [self.subject], self.model, probes=True)
        self._probes.run_until(self._probes.count + RUNS)

    def _smooth(self) -> Node:
        deviation = self.subject.last_rounding * (_STOCHASTIC if self.model.is_stochastic else 1)
        if self._runs and (norm := self._runs.found.get(self.subject)):
            deviation = maximum(deviation, stored(norm) / math.sqrt(self.runs))
        return deviation + math.inf if self.failure else deviation

    def deviations(self) -> tuple[Store, float, list[Store]]:
        """Each element's, which is infinite where a run met a NaN or inf of its own, and the typical element's.

        After a probe, the list says where that jumped. After few runs, it has the deviation of each element's row.
        """
        smooth = self._smooth()
        reach = self._probes and self._probes.found.get(self.subject)
        by_rows = 0 < self.runs < RUNS and smooth.ndim > 1
        rows = [mean(where(isfinite(smooth), smooth, 0), (-1,), keepdims=True)] if by_rows else []
        deviation, *more = self._session.stores([smooth, *rows])
        typical = self.subject.at_typical_element(deviation) if self.subject.stored else 0.0
        if reach and not self.subject.stored:
            (deviation,) = self._session.stores([maximum(stored(deviation), stored(reach))])
        elif reach:
            # Smooth errors reach two or three times the coarseness in deviations. What lies beyond is a jump.
            plain, far, most = stored(deviation), stored(reach), 3 * _PROBE_COARSENESS
            jump = where(isfinite(plain), far - most * plain, 0)
            deviation, *more = self._session.stores([maximum(plain, maximum(far / most, jump)), jump > most * plain])
        return deviation, typical if typical < math.inf else 0.0, more

    def first_to_break(self) -> Span | None:
        """The first operation that is finite in the reference, and not in some run."""
        if self.failure or not self._runs:
            return next(iter(self.failure.spans), None) if self.failure else None
        values, reference = self._runs.steps.values, self.subject.reference
        steps = [node for node in ancestry([self.subject.result]) if node in values and node.dtype.is_inexact]
        broken = [any_(isfinite(reference.of(node)) & ~isfinite(values[node])) for node in steps]
        program, source = self._session.program(broken), self._runs.stretch.params["store"]
        for run in range(self.runs):
            if found := [at for at, flag in enumerate(program.run({source: _stretch(run)})) if flag]:
                return steps[found[0]].span
        return None
