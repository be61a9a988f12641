"""Bug or rounding: a kernel's error, held against the errors of simulated honest ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.causes import hints_for_rounding
from tcalc.diagnose.check.coverage import Blindness, blindness, untested
from tcalc.diagnose.check.formats import COMPUTE_FORMATS, FORMATS, Format, format_of
from tcalc.diagnose.check.models import Model, models_for
from tcalc.diagnose.check.reference import Reference
from tcalc.diagnose.check.score import Score, WithinRounding, score_of
from tcalc.diagnose.check.simulation import RUNS, Simulation, Subject
from tcalc.diagnose.diff.comparison import Comparison, Type, as_dense, type_of, with_mismatches
from tcalc.diagnose.diff.distance import coarser, magnitude, measure
from tcalc.diagnose.diff.hints import hints_for_shapes
from tcalc.diagnose.scan import count_of, element, statistics
from tcalc.dtypes import Array, DType, numeric
from tcalc.errors import Span, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.io import Stored
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.elementwise import CAST
from tcalc.ops.pointwise.logic import isfinite
from tcalc.ops.reduce.reductions import any_
from tcalc.ops.representation.narrow_floats import NARROW
from tcalc.session import Session
from tcalc.storage import Store

VERDICTS = ("rounding", "inconclusive", "wrong")
"""From the best to the worst."""
_MOST_RUNS, _MOST_PROBE_ROUNDS = 4 * RUNS, 8
_WORTH_COMPILING = 10**7
"""Elements computed in one evaluation. A check has many kernels, and runs each only a few times."""


class Doubt(NamedTuple):
    """Why a verdict is `inconclusive`."""

    kind: str
    """`borderline`, `blind`, `overflow`, `vacuous` where all is NaN, or `unbounded` where a run met a NaN."""
    span: Span | None = None
    blindness: Blindness | None = None


class Finding(NamedTuple):
    comparison: Comparison
    verdict: str
    stored: Format | None
    """The format of the kernel's output, or None if that is exact."""
    compute: Format | None = None
    """That of the steps in the model that explains the error, or else in the last one tried."""
    score: Score | None = None
    doubt: Doubt | None = None
    deviation_at_worst: float = 0.0
    untested: tuple[Span, ...] = ()

    @property
    def is_explained(self) -> bool:
        return bool(self.score and self.score.passes)


class _Trial(NamedTuple):
    simulation: Simulation
    standard: WithinRounding
    score: Score


def check(
    session: Session,
    results: Sequence[Node],
    got: Sequence[tuple[str, Stored]],
    compute: str | None = None,
    forward: Sequence[Node] = (),
    *,
    keeps_stores: bool = False,
) -> list[Finding]:
    """A finding for each named tensor in `got`, against the result at its position.

    `forward` has what the gradients among the results are taken of, for the branches that went untested.
    """
    findings = []
    for result, named in zip(results, got, strict=True):
        finding = Checker(session, result, compute, forward).check(*named)
        findings.append(
            finding if keeps_stores else finding._replace(comparison=finding.comparison._replace(stores=()))
        )
    if all(finding.verdict == "rounding" for finding in findings) and not any(result.size for result in results):
        session.notify("there are no elements, so only shapes were compared")
    return findings


class Checker:
    """Judges any number of outputs against one result. They share the reference."""

    def __init__(
        self, session: Session, result: Node, compute: str | None = None, forward: Sequence[Node] = ()
    ) -> None:
        if compute is not None and compute not in COMPUTE_FORMATS:
            raise TcalcError(f"compute must be one of {', '.join(COMPUTE_FORMATS)}, not {compute!r}")
        order = ancestry([result])
        self._session, self._result, self._threads = session.fork(quiet=True), result, session.settings.thread_count
        work = sum(node.size for node in order if node.args and node.op is not CAST and not node.op.routes)
        if session.settings.jit == "auto" and work < _WORTH_COMPILING:
            self._session.settings = session.settings._replace(jit="never")
        self._compute = COMPUTE_FORMATS[compute] if compute else None
        is_gradient = any(node.origin and node.origin.backward for node in order)
        self._sources = [result, *(forward if is_gradient else ())]
        self._prepared = functools.cache(self._prepare)

    def _prepare(self, dtype: DType, stored: Format | None, saturates: bool) -> tuple[Subject, tuple[Span, ...]]:
        reference = Reference(dtype, saturates=saturates)
        (values,) = self._session.stores([reference.of(self._result)])
        subject = Subject(self._result, reference, values, _geometric_mean(values, self._threads), stored)
        return subject, tuple(untested(self._session, self._sources, reference))

    def check(self, name: str, tensor: Stored) -> Finding:
        finding = self._check(name, got := as_dense(tensor), saturates=False)
        distance = finding.comparison.distance
        if distance and distance.not_finite and any(node.op is NARROW for node in ancestry([self._result])):
            other = self._check(name, got, saturates=True)
            return other if (other.comparison.distance or distance).not_finite < distance.not_finite else finding
        return finding

    def _check(self, name: str, got: Store, *, saturates: bool) -> Finding:
        stored = FORMATS.get(got.stored_as) or (format_of(got.dtype) if got.dtype.is_inexact else None)
        subject, branches = self._prepared(got.dtype, stored, saturates)
        ref, models = subject.values, models_for(self._result, stored, self._compute)
        comparison = Comparison(name, type_of(got), Type(ref.dtype, ref.shape))
        if got.shape != ref.shape:
            (deviation,) = Simulation(self._session, subject, models[-1]).deviations()
            hints = hints_for_shapes(self._session, got, WithinRounding(subject, deviation, self._threads, 20))
            return Finding(comparison._replace(hints=tuple(hints)), "wrong", stored, untested=branches)
        distance = measure(got, ref, coarser(got.dtype, ref.dtype), 0.0, self._threads)
        trial, doubt = self._explanation(got, subject, models)
        doubt = Doubt("vacuous") if distance.both_nan == ref.layout.size > 0 else doubt
        comparison = comparison._replace(distance=distance, stores=(got, *trial.standard.stores))
        finding = Finding(comparison, "wrong", stored, trial.simulation.model.compute, trial.score, untested=branches)
        if trial.score.passes:
            return finding._replace(verdict="inconclusive" if doubt else "rounding", doubt=doubt)
        finding = self._located(finding, got, trial)
        if doubt := Doubt("borderline") if trial.score.is_doubtful else self._overflow(got, finding, trial):
            finding = finding._replace(verdict="inconclusive", doubt=doubt)
        return finding

    def _explanation(self, got: Store, subject: Subject, models: Sequence[Model]) -> tuple[_Trial, Doubt | None]:
        """The tightest model that explains the error, or else the loosest. A model that is far off waits its turn."""
        waiting: list[_Trial] = []
        for model in models:
            trial = self._first_round(got, subject, model)
            if model is not models[-1] and not trial.score.is_close:
                waiting.append(trial)
            elif (trial := self._settled(got, trial)).score.passes:
                break
        doubt = self._weakness(got, trial) if trial.score.passes else None
        for tighter in waiting if doubt or not trial.score.passes else ():
            if (tighter := self._settled(got, tighter)).score.passes:
                return tighter, self._weakness(got, tighter)
        return trial, doubt

    def _trial(self, got: Store, subject: Subject, model: Model) -> _Trial:
        return self._settled(got, self._first_round(got, subject, model))

    def _first_round(self, got: Store, subject: Subject, model: Model) -> _Trial:
        trial = self._scored(got, Simulation(self._session, subject, model))
        if trial.score.unbounded and not model.is_guarded:
            return self._first_round(got, subject, model._replace(is_guarded=True))
        return trial

    def _scored(self, got: Store, simulation: Simulation) -> _Trial:
        deviation, *jumped = simulation.deviations()
        standard = WithinRounding(simulation.subject, deviation, self._threads)
        return _Trial(simulation, standard, score_of(got, simulation, standard, *jumped))

    def _settled(self, got: Store, trial: _Trial) -> _Trial:
        """One round of runs settles most cases. A near miss gets more, and so do errors that jumps may explain."""
        simulation, fruitless = trial.simulation, 0
        if trial.score.is_clear or (simulation.is_exact and not simulation.jumps):
            return trial
        for _ in range(_MOST_PROBE_ROUNDS):
            before = trial.score
            if before.passes or not before.outliers or not (simulation.jumps or before.outliers < before.judged / 3):
                break
            simulation.probe()
            trial = self._scored(got, simulation)
            # Each round crosses most of the jumps within reach, but by chance not the last few.
            fruitless = fruitless + 1 if trial.score.outliers > 0.8 * before.outliers else 0
            if trial.score.passes or fruitless >= (3 if before.outliers <= 64 else 1):
                break
        is_near = trial.score.excess < 2 and abs(trial.score.bias) < 2 * trial.score.bias_limit + 1e-300
        if not trial.score.is_clear and is_near:
            while simulation.runs < _MOST_RUNS:
                simulation.refine()
            trial = self._scored(got, simulation)
        return trial

    def _weakness(self, got: Store, trial: _Trial) -> Doubt | None:
        """Why a model that explains the error is no evidence."""
        if trial.score.unbounded:
            span = self._first_to_overflow(trial.simulation)
            return Doubt("overflow", span) if span else Doubt("unbounded", trial.simulation.first_to_break())
        blind = blindness(self._session, got, trial.simulation, trial.standard.stores[1], trial.score)
        return Doubt("blind", blindness=blind) if blind else None

    def _located(self, finding: Finding, got: Store, trial: _Trial) -> Finding:
        score, standard = trial.score, trial.standard
        # Where the error is too large only on the whole, these elements are the ones to show.
        standard.limit = score.worst_limit if score.worst > 2 * score.worst_limit else 4.0
        comparison = with_mismatches(self._session, finding.comparison, got, standard)
        hints = comparison.hints
        if not any(hint.kind != "slice" for hint in hints):
            hints += hints_for_rounding(
                got,
                comparison,
                trial.simulation,
                score,
                lambda model: self._trial(got, standard.subject, model).score,
                self._threads,
                is_told=self._compute is not None,
            )
        worst = comparison.mismatches and float(element(standard.stores[1], comparison.mismatches.worst))
        return finding._replace(comparison=comparison._replace(hints=hints), deviation_at_worst=worst or 0.0)

    def _overflow(self, got: Store, finding: Finding, trial: _Trial) -> Doubt | None:
        """A kernel that follows the formula may overflow on the way, and end in NaN, inf or 0."""
        comparison, model, subject = finding.comparison, trial.simulation.model, trial.simulation.subject
        if not comparison.worst_values or magnitude(np.atleast_1d(numeric(comparison.worst_values[0]))).any():
            return None
        span = self._first_to_overflow(trial.simulation)
        if span and self._trial(got, subject, model._replace(overflows=True)).score.passes:
            return Doubt("overflow", span)
        return None

    def _first_to_overflow(self, simulation: Simulation) -> Span | None:
        steps = [node for node in ancestry([self._result]) if node.args and node.dtype.kind == "f" and node.size > 1]
        values = [(simulation.subject.reference.of(node), simulation.model.format_for(node).largest) for node in steps]
        flags = self._session.arrays([any_(isfinite(value) & (abs_(value) > largest)) for value, largest in values])
        return next((node.span for node, flag in zip(steps, flags, strict=True) if flag), None)


def _geometric_mean(values: Store, threads: int) -> float:
    """Of the magnitudes that are finite and not 0."""

    def look(part: Array) -> tuple[float, int]:
        sizes = magnitude(part)
        return np.log(np.where(sizes > 0, sizes, 1)).sum(), count_of(sizes)

    parts = statistics([values], look, threads)
    count = sum(count for _, count in parts)
    return max(math.exp(min(sum(total for total, _ in parts) / count, 709)), 1e-300) if count else 1.0
