"""Running the simulated kernel several times, for the standard deviation of an honest one's error at each element."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tcalc.autodiff.vmap import batched, dependents
from tcalc.diagnose.check.formats import Format
from tcalc.diagnose.check.models import Model
from tcalc.diagnose.check.noise import Noise
from tcalc.diagnose.check.reference import Reference
from tcalc.diagnose.check.steps import Steps
from tcalc.dtypes import FLOAT64, Array, promote
from tcalc.engine import Program
from tcalc.engine.residence import device_stores
from tcalc.errors import FileError, LimitError, Span, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.arithmetic import abs_, floor, maximum, sign
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.exponential import exp2, log, log2
from tcalc.ops.pointwise.logic import equal, isfinite, isinf, isnan, where
from tcalc.ops.pointwise.power import hypot, sqrt
from tcalc.ops.reduce.reductions import any_, max_, sum_
from tcalc.ops.shape.views import reshape
from tcalc.session import Session
from tcalc.storage import ArrayStore, Store
from tcalc.storage.spill import spill_store

RUNS = 8
"""In one round."""
_PROBE_COARSENESS = 4
_SMALL = 1 << 16
_GOLDEN = (math.sqrt(5) - 1) / 2


class Subject(NamedTuple):
    """What is checked."""

    result: Node
    reference: Reference
    values: Store
    """Of the reference."""
    typical_size: float
    stored: Format | None
    """The format of the kernel's output, or None if that is exact."""

    @property
    def ref(self) -> Node:
        return cast(stored(self.values), promote(self.values.dtype, FLOAT64))

    @property
    def size(self) -> Node:
        return where(isfinite(self.ref), abs_(self.ref), 0)

    @property
    def last_rounding(self) -> Node:
        """Its standard deviation: the error is even over the gap between two neighbours."""
        if not self.stored:
            return self.size * 0
        binade = exp2(floor(log2(self.size)))
        return maximum(binade * self.stored.epsilon, self.stored.finest_gap) / math.sqrt(12)


class _Runs:
    """The runs of one graph. They share a program, and where weights outweigh activations also each product."""

    def __init__(self, session: Session, subject: Subject, model: Model, coarseness: float) -> None:
        self._session, self._subject, self._probes, self._done = session, subject, coarseness > 1, 0
        self.stretch = stored(ArrayStore(np.ones(())))
        noise = Noise(self.stretch, coarseness)
        self.steps = Steps(subject.result, subject.reference, model, noise, breaks_ties=self._probes)
        ref = subject.ref
        value = cast(self.steps.value, ref.dtype)
        value = noise.rounded(value, subject.stored) if subject.stored else value
        agrees = equal(value, ref) | (isnan(value) & isnan(ref))
        if subject.stored:
            agrees |= isinf(value) & (abs_(ref) > 0.9 * subject.stored.largest)
        self._error = where(agrees, 0, value - ref)
        self.is_exact = not (varying := dependents(self._error, {self.stretch}))
        room = max(_SMALL, *(node.size for node in ancestry([self._error])))
        largest = max((node.size for node in varying), default=0)
        at_once = next(count for count in (RUNS, 4, 2, 1) if count * largest <= room)
        self._stretches = ArrayStore(np.ones(at_once))

    @cached_property
    def _outputs(self) -> list[Node]:
        """Each element's norm over the runs, then each run's bias and sum of log errors. Of probes, the reach."""
        subject, shape = self._subject, self._error.shape
        errors = batched(self._error, {self.stretch: stored(self._stretches)})
        finite, elements = where(isfinite(errors), errors, 0), tuple(range(1, errors.ndim))
        sizes = abs_(finite)
        if self._probes:
            return [max_(sizes, (0,))]
        largest = max_(where(isfinite(errors), sizes, math.inf), (0,), keepdims=True)
        shares = sizes / (largest + 5e-324)
        norm = largest * sqrt(sum_(shares * shares, (0,), keepdims=True))
        weights = where(subject.size > 0, conj(sign(subject.ref)), 0) / maximum(subject.size, subject.typical_size)
        logs = log(sizes + subject.last_rounding + (0 if subject.stored else 1))
        norm = reshape(where(isnan(norm), math.inf, norm), shape)
        return [norm, sum_(real(finite * weights), elements), sum_(logs, elements)]

    @cached_property
    def _program(self) -> Program:
        settings = self._session.settings._replace(runs=RUNS // self._stretches.shape[0])
        return Program(self._outputs, settings, lambda note: None, self._session.known)

    def round(self) -> Iterator[tuple[Store, list[Array]]]:
        if self.is_exact:
            return
        count, first = self._stretches.shape[0], self._outputs[0]
        for _ in range(RUNS // count):
            on_host = ArrayStore.empty if self._session.is_small(first.nbytes) else spill_store
            sink = next(iter(device_stores([first], self._session.settings)), None) or on_host(first.shape, FLOAT64)
            feeds: dict[Store, Store] = {self._stretches: ArrayStore(stretches(self._done, count))}
            arrays = self._program.run(feeds, [sink, *[None] * (len(self._outputs) - 1)])
            self._done += count
            yield sink, [array for array in arrays if array is not None]


def stretches(first: int, count: int) -> Array:
    """Spread evenly over a binade. The first is 1, the true grid, whose errors differ where inputs lie on it."""
    return 2.0 ** (np.arange(first, first + count) * _GOLDEN % 1)


class Simulation:
    def __init__(self, session: Session, subject: Subject, model: Model) -> None:
        self._session, self.subject, self.model = session, subject, model
        self._plain = _Runs(session, subject, model, 1)
        self.runs = 0
        self.biases: list[float] = []
        """For each run, the sum of its errors in the direction of the result, each relative to it."""
        self.log_errors: list[float] = []
        self.failure: TcalcError | None = None
        """What stopped a run, such as a matrix that rounding made singular."""
        self._norm: Store | None = None
        self._reach: Store | None = None
        self.refine()

    @property
    def jumps(self) -> bool:
        return self._plain.steps.jumps

    @property
    def is_exact(self) -> bool:
        return self._plain.is_exact

    def refine(self) -> None:
        """Another round of runs."""
        self.runs += RUNS
        try:
            for norm, (biases, logs) in self._plain.round():
                self._norm = self._session.stores([hypot(stored(self._norm), stored(norm))])[0] if self._norm else norm
                self.biases += biases.tolist()
                self.log_errors += logs.tolist()
        except (FileError, LimitError):
            raise
        except TcalcError as error:
            self.failure = error

    @cached_property
    def _probes(self) -> _Runs:
        return _Runs(self._session, self.subject, self.model, _PROBE_COARSENESS)

    def probe(self) -> None:
        """A round with larger errors, which cross the ties and kinks that an honest kernel may cross by bad luck."""
        try:
            for reach, _ in self._probes.round():
                merged = self._reach and self._session.stores([maximum(stored(self._reach), stored(reach))])[0]
                self._reach = merged or reach
        except (FileError, LimitError):
            raise
        except TcalcError:
            return

    def deviations(self) -> list[Store]:
        """Each element's, infinite where a run met a NaN or inf of its own. After a probe, also where that jumped."""
        deviation = self.subject.last_rounding + (math.inf if self.failure else 0)
        if self._norm:
            deviation = maximum(deviation, stored(self._norm) / math.sqrt(self.runs))
        if not self._reach:
            return self._session.stores([deviation])
        # Smooth errors reach two or three times the coarseness in deviations. What lies beyond is a jump.
        reach, smooth = stored(self._reach), 3 * _PROBE_COARSENESS
        jump = where(isfinite(deviation), reach - smooth * deviation, 0)
        return self._session.stores([maximum(deviation, maximum(reach / smooth, jump)), jump > smooth * deviation])

    def first_to_break(self) -> Span | None:
        """The first operation that is finite in the reference, and not in some run."""
        if self.failure:
            return next(iter(self.failure.spans), None)
        values, reference, stretch = self._plain.steps.values, self.subject.reference, self._plain.stretch
        steps = [node for node in ancestry([self.subject.result]) if node in values and node.dtype.is_inexact]
        broken = [any_(isfinite(reference.of(node)) & ~isfinite(values[node])) for node in steps]
        program, source = self._session.program(broken), stretch.params["store"]
        for each in stretches(0, self.runs):
            if found := [at for at, flag in enumerate(program.run({source: ArrayStore(np.array(each))})) if flag]:
                return steps[found[0]].span
        return None
