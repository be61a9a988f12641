"""From the trials of a result to its finding: the verdict, where the errors are, and what explains them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.causes import hints_for_rounding
from tcalc.diagnose.check.coverage import untested
from tcalc.diagnose.check.findings import Finding
from tcalc.diagnose.check.formats import NumberFormat, format_held_by, format_of
from tcalc.diagnose.check.indices import with_ties_forgiven
from tcalc.diagnose.check.models import Formats, Model
from tcalc.diagnose.check.reference import ExactRun
from tcalc.diagnose.check.score import OUTLYING, Score, WithinRounding
from tcalc.diagnose.check.shortcuts import STOCHASTIC, Allowance
from tcalc.diagnose.check.simulation import RUNS
from tcalc.diagnose.check.subject import Subject
from tcalc.diagnose.check.trials import Doubt, Trial, Trials
from tcalc.diagnose.diff.comparison import Comparison, Type, type_of, with_mismatches
from tcalc.diagnose.diff.distance import coarser, magnitude, measure
from tcalc.diagnose.diff.hints import hints_for_shapes
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.diagnose.scan import element
from tcalc.dtypes import numeric
from tcalc.errors import Span
from tcalc.graph.node import Node, ancestry
from tcalc.ops.pointwise.elementwise import CAST
from tcalc.session import Session
from tcalc.storage import Store

LARGEST_SHORTCUT = 0.1
"""As a relative error. What is further off is no result, whatever made it so."""
_WORTH_COMPILING = 10**7
"""Elements computed in one evaluation. A check has many kernels, and runs each only a few times."""
_EXPLAINED = 0.15
"""In deviations. A shortcut must explain an error, and not merely allow it."""


class Inquiry(NamedTuple):
    allowance: Allowance = Allowance()
    explains: bool = True
    """Whether a failure gets the place of its errors and their likely cause."""
    is_honest: bool = False
    """Whether the kernel is known to have no fault, so that any shortcut which allows its error is the cause."""
    is_brief: bool = False
    """Whether nobody will read about a pass, which then needs no measuring."""


class Case(NamedTuple):
    name: str
    got: Store
    result: Node

    @property
    def stored(self) -> NumberFormat | None:
        return format_held_by(self.got)


class Checker:
    """Judges outputs of one format. They share the reference, and the runs of each model."""

    def __init__(
        self, session: Session, cases: Sequence[Case], inquiry: Inquiry, forward: Sequence[Node], *, saturates: bool
    ) -> None:
        results, first = [case.result for case in cases], cases[0]
        order, dtype = ancestry(results), first.result.dtype
        self._session, self._threads = session.fork(quiet=True), session.settings.thread_count
        work = sum(node.size for node in order if node.args and node.op is not CAST and not node.op.routes)
        if session.settings.jit == "auto" and work < _WORTH_COMPILING:
            self._session.settings = session.settings._replace(jit="never")
        self._formats = Formats(order, format_of(dtype) if dtype.is_inexact else None, first.stored)
        self._inquiry, self._models = inquiry, inquiry.allowance.models(self._formats)
        self._forward, self._trials = forward, Trials(self._session)
        self._has_fault = False
        self._untested: dict[tuple[Node, ...], tuple[Span, ...]] = {}
        reference = ExactRun(first.got.dtype, saturates=saturates)
        values = self._session.stores(list(map(reference.of, results)))
        self._cases = [
            (case, Subject(case.result, reference, own, case.stored)) for case, own in zip(cases, values, strict=True)
        ]

    def findings(self) -> list[Finding]:
        trials, plainest = self._trials, Model(self._models[0].compute.wide, {})
        quick = {
            subject: trials.unsimulated(case.got, subject, plainest)
            for case, subject in self._cases
            if case.got.shape == subject.values.shape
        }
        trials.open = [subject for subject, trial in quick.items() if not trial.is_evidence]
        findings = []
        for case, subject in self._cases:
            findings.append(finding := self._finding(case, subject, quick.pop(subject, None)))
            trials.open = [each for each in trials.open if each is not subject]
            self._has_fault |= finding.verdict == "wrong" and not finding.needs
        is_unread = self._inquiry.is_brief and all(finding.verdict == "rounding" for finding in findings)
        return findings if is_unread else list(map(self._described, findings, self._cases))

    def _described(self, finding: Finding, judged: tuple[Case, Subject]) -> Finding:
        case, subject = judged
        comparison = self._measured(finding.comparison, case.got, subject) if finding.score else finding.comparison
        return finding._replace(comparison=comparison, untested=self._branches_left_out(subject))

    def _measured(self, comparison: Comparison, got: Store, subject: Subject) -> Comparison:
        dtype = coarser(got.dtype, subject.values.dtype)
        return comparison._replace(
            distance=comparison.distance or measure(got, subject.values, dtype, 0.0, self._threads)
        )

    def _branches_left_out(self, subject: Subject) -> tuple[Span, ...]:
        is_gradient = any(node.origin and node.origin.backward for node in ancestry([subject.result]))
        sources = tuple(self._forward) if is_gradient and self._forward else (subject.result,)
        if sources not in self._untested:
            self._untested[sources] = tuple(untested(self._session, sources, subject.reference))
        return self._untested[sources]

    def _finding(self, case: Case, subject: Subject, quick: Trial | None) -> Finding:
        (name, got, _), ref, trials, models = case, subject.values, self._trials, self._models
        comparison = Comparison(name, type_of(got), Type(ref.dtype, ref.shape))
        if not quick:
            deviation, floor, _ = trials.simulation(subject, models[-1], RUNS).deviations()
            hints = hints_for_shapes(self._session, got, WithinRounding(subject, deviation, floor, self._threads, 20))
            return Finding(comparison._replace(hints=tuple(hints)), "wrong", subject.stored)
        if quick.is_evidence:
            trial = quick
        elif forgiven := with_ties_forgiven(self._session, trials, got, subject, models[-1]):
            trial = trials.unsimulated(got := forgiven, subject, models[-1])._replace(doubt=None)
        else:
            # Wide steps add little to the rounding of a narrow result.
            is_fused = subject.stored and models[0].compute.digits > subject.stored.digits
            is_beyond = quick.score.typical > quick.score.typical_limit and not self._inquiry.allowance.compute
            trial = trials.explanation(got, subject, models, needs_more=bool(is_fused and is_beyond))
        comparison = comparison._replace(stores=(case.got, *trial.standard.stores))
        if not (trial.score.passes and trial.score.judged):
            comparison = self._measured(comparison, case.got, subject)
        is_all_nan = comparison.distance and comparison.distance.both_nan == ref.layout.size > 0
        doubt = Doubt("vacuous") if is_all_nan else trial.doubt
        finding = Finding(comparison, "wrong", subject.stored, trial.simulation.model.coarsest, trial.score)
        if _is_stochastic(quick.score, trial.score) and STOCHASTIC not in self._inquiry.allowance.allow:
            hint = Hint("precision", "each element is one of the two neighbours, as under stochastic rounding")
            needs = self._inquiry.allowance.joined(Allowance(None, (STOCHASTIC,)))
            return finding._replace(comparison=comparison._replace(hints=(hint,)), score=quick.score, needs=needs)
        if trial.score.passes:
            verdict = "inconclusive" if doubt else "rounding"
            return finding._replace(verdict=verdict, doubt=doubt, tiny_rows=trial.tiny_rows)
        if not self._inquiry.explains:
            return finding
        finding = self._located(finding, got, trial)
        is_borderline = trial.score.is_doubtful and subject.stored and not finding.needs
        if doubt := Doubt("borderline") if is_borderline else self._overflow(got, finding, trial):
            finding = finding._replace(verdict="inconclusive", doubt=doubt)
        return finding

    def _located(self, finding: Finding, got: Store, trial: Trial) -> Finding:
        score, standard = trial.score, trial.standard
        # Where the error is too large only on the whole, these elements are the ones to show.
        standard.limit = score.worst_limit if score.worst > 2 * score.worst_limit else min(OUTLYING, score.worst_limit)
        comparison = with_mismatches(self._session, finding.comparison, got, standard)
        hints, needs, mismatches = comparison.hints, None, comparison.mismatches
        if found := self._shortcut(got, comparison, trial):
            needs, hints = found[0], (Hint("precision", f"{found[1]} would give this error"),)
        elif not any(hint.kind != "slice" for hint in hints):
            hints += hints_for_rounding(got, comparison, trial, self._threads)
        deviation = max(float(element(standard.stores[1], mismatches.worst)), standard.floor) if mismatches else 0.0
        return finding._replace(comparison=comparison._replace(hints=hints), deviation_at_worst=deviation, needs=needs)

    def _shortcut(self, got: Store, comparison: Comparison, trial: Trial) -> tuple[Allowance, str] | None:
        """The finest one that explains the error. Rounding of any kind spares few elements."""
        subject, score, error = trial.simulation.subject, trial.score, comparison.rel_l2 or 0
        is_widespread = score.typical > score.typical_limit / 2 or score.is_biased
        stands_out = score.worst > score.worst_limit and score.outliers < score.judged / 10
        is_local = stands_out and any(hint.kind == "slice" for hint in comparison.hints)
        if self._has_fault or not subject.stored or error > LARGEST_SHORTCUT or not is_widespread or is_local:
            return None
        tried = list(self._models)
        for looser, cause in self._inquiry.allowance.next_steps(self._formats):
            for model in [model for model in looser.models(self._formats) if model not in tried]:
                tried.append(model)
                found = self._trials.under(got, subject, model, is_guess=True)
                if found.is_evidence and (self._inquiry.is_honest or _explains(found.score, error)):
                    return looser, cause
        return None

    def _overflow(self, got: Store, finding: Finding, trial: Trial) -> Doubt | None:
        """A kernel that follows the formula may overflow on the way, and end in NaN, inf or 0."""
        comparison, model, subject = finding.comparison, trial.simulation.model, trial.simulation.subject
        if not comparison.worst_values or magnitude(np.atleast_1d(numeric(comparison.worst_values[0]))).any():
            return None
        span = self._trials.first_to_overflow(trial.simulation)
        if span and self._trials.under(got, subject, model._replace(overflows=True)).score.passes:
            return Doubt("overflow", span)
        return None


def _is_stochastic(alone: Score, simulated: Score) -> bool:
    """Its error is root 2 times that of rounding to nearest, and below one place. So can that of two roundings be."""
    is_a_neighbour = alone.judged >= 512 and alone.worst < 1.001 * math.sqrt(12)
    return (
        is_a_neighbour
        and alone.typical_limit < alone.typical < 1.55
        and simulated.typical > 1.1
        and not alone.is_biased
    )


def _explains(score: Score, error: float) -> bool:
    """Whether the model's errors are of the size of this one, and of its kind where that is one factor for all."""
    is_a_factor = score.judged >= 64 and abs(score.bias) > 0.8 * error
    return score.typical > _EXPLAINED and not (is_a_factor and score.expected_bias < score.expected / 5)
