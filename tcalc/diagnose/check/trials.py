"""Holding a kernel's error against one model after another, with no more runs than it takes to be sure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tcalc.diagnose.check.coverage import Blindness, blindness
from tcalc.diagnose.check.models import Model
from tcalc.diagnose.check.score import Score, WithinRounding, score_of
from tcalc.diagnose.check.simulation import FIRST_RUNS, MOST_RUNS, RUNS, Runs, Simulation
from tcalc.diagnose.check.subject import Subject
from tcalc.errors import Span
from tcalc.graph.node import ancestry
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.logic import isfinite
from tcalc.ops.reduce.reductions import any_
from tcalc.session import Session
from tcalc.storage import Store

_MOST_PROBE_ROUNDS = 8
_MANY = 256
"""Elements, for two runs to say much."""


class Doubt(NamedTuple):
    """Why a verdict is `inconclusive`."""

    kind: str
    """`borderline`, `blind`, `overflow`, `vacuous` where all is NaN, or `unbounded` where a run met a NaN."""
    span: Span | None = None
    blindness: Blindness | None = None


class Trial(NamedTuple):
    simulation: Simulation
    standard: WithinRounding
    score: Score
    doubt: Doubt | None = None
    """Why a model that explains the error is no evidence."""
    tiny_rows: Blindness | None = None

    @property
    def is_evidence(self) -> bool:
        return self.score.passes and not self.doubt


class Trials:
    """For the results of one program that have the same formats."""

    def __init__(self, session: Session) -> None:
        self._session, self._threads = session, session.settings.thread_count
        self.open: list[Subject] = []
        """Those that are still to be explained. They share the runs of any model that one of them needs."""
        self._runs: list[tuple[Model, Runs]] = []
        self._simulations: list[Simulation] = []

    def simulation(self, subject: Subject, model: Model, runs: int) -> Simulation:
        found = next((each for each in self._simulations if each.subject is subject and each.model == model), None)
        if not found:
            shared = next((runs for own, runs in self._runs if own == model and subject in runs.totals), None)
            if not shared:
                shared = Runs(self._session, self.open if subject in self.open else [subject], model)
                self._runs.append((model, shared))
            self._simulations.append(found := Simulation(self._session, subject, model, shared))
        found.refine(runs)
        return found

    def unsimulated(self, got: Store, subject: Subject, model: Model) -> Trial:
        """Against the rounding of the result alone. What passes here passes under any model, and most kernels do."""
        trial = self._scored(got, Simulation(self._session, subject, model, None))
        return self._weighed(got, trial) if trial.score.is_clear else trial._replace(doubt=Doubt("borderline"))

    def explanation(self, got: Store, subject: Subject, models: Sequence[Model], *, needs_more: bool) -> Trial:
        """The tightest model that explains the error, or else the loosest. One that is far off waits its turn.

        With `needs_more`, the first is known to be.
        """
        waiting = list(models[:1]) if needs_more and len(models) > 1 else []
        for model in models[len(waiting) :]:
            trial = self._first_round(got, subject, model)
            score = trial.score
            is_promising = score.passes or (
                score.is_close and not score.is_biased and score.typical < score.typical_limit
            )
            if model is not models[-1] and not is_promising:
                waiting.append(model)
            elif (trial := self._settled(got, trial)).score.passes:
                break
        # A looser model can be too loose to be evidence, and its runs can break where a tighter one's do not.
        for model in waiting if trial.doubt or trial.score.unbounded else ():
            if (tighter := self.under(got, subject, model)).score.passes:
                return tighter
        return trial

    def under(self, got: Store, subject: Subject, model: Model, *, is_guess: bool = False) -> Trial:
        """A guess that is far off after the first runs gets no more."""
        trial = self._first_round(got, subject, model)
        return trial if is_guess and trial.score.typical > 2 * trial.score.typical_limit else self._settled(got, trial)

    def _first_round(self, got: Store, subject: Subject, model: Model) -> Trial:
        runs = FIRST_RUNS if subject.stored and got.layout.size >= _MANY else RUNS
        trial = self._scored(got, self.simulation(subject, model, runs))
        if trial.score.unbounded and not model.is_guarded:
            return self._first_round(got, subject, model._replace(is_guarded=True))
        return trial

    def _scored(self, got: Store, simulation: Simulation) -> Trial:
        deviation, floor, more = simulation.deviations()
        standard = WithinRounding(simulation.subject, deviation, floor, self._threads)
        return Trial(simulation, standard, score_of(got, simulation, standard, *more))

    def _settled(self, got: Store, trial: Trial) -> Trial:
        """Few runs settle most cases. A near miss gets more, and so do errors that jumps may explain."""
        simulation, fruitless = trial.simulation, 0
        if not trial.score.is_clear and simulation.runs < RUNS:
            simulation.refine(RUNS)
            trial = self._first_round(got, simulation.subject, simulation.model)
            simulation = trial.simulation
        if trial.score.is_clear or (simulation.is_exact and not simulation.jumps):
            return self._weighed(got, trial)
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
        if not trial.score.is_clear and is_near and simulation.subject.stored:
            simulation.refine(MOST_RUNS)
            trial = self._scored(got, simulation)
        return self._weighed(got, trial)

    def _weighed(self, got: Store, trial: Trial) -> Trial:
        """With what speaks against a pass."""
        simulation, score = trial.simulation, trial.score
        if not score.passes:
            return trial
        if score.unbounded:
            span = self.first_to_overflow(simulation)
            doubt = Doubt("overflow", span) if span else Doubt("unbounded", simulation.first_to_break())
            return trial._replace(doubt=doubt)
        blind, tiny = blindness(self._session, got, simulation, trial.standard, score)
        return trial._replace(doubt=blind and Doubt("blind", blindness=blind), tiny_rows=tiny)

    def first_to_overflow(self, simulation: Simulation) -> Span | None:
        subject, model = simulation.subject, simulation.model
        steps = [node for node in ancestry([subject.result]) if node.args and node.dtype.kind == "f" and node.size > 1]
        values = [(subject.reference.of(node), model.format_for(node).largest) for node in steps]
        flags = self._session.arrays([any_(isfinite(value) & (abs_(value) > largest)) for value, largest in values])
        return next((node.span for node, flag in zip(steps, flags, strict=True) if flag), None)
