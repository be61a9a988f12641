"""Bug or rounding: a kernel's error, held against the errors of simulated honest ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.causes import hints_for_rounding
from tcalc.diagnose.check.coverage import Blindness, untested
from tcalc.diagnose.check.formats import FORMATS, Format, format_of
from tcalc.diagnose.check.indices import with_ties_forgiven
from tcalc.diagnose.check.models import Formats, Model
from tcalc.diagnose.check.reference import Reference
from tcalc.diagnose.check.score import OUTLYING, Score, WithinRounding
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.check.simulation import RUNS
from tcalc.diagnose.check.subject import Subject
from tcalc.diagnose.check.trials import Doubt, Trial, Trials
from tcalc.diagnose.diff.comparison import Comparison, Type, as_dense, type_of, with_mismatches
from tcalc.diagnose.diff.distance import coarser, magnitude, measure
from tcalc.diagnose.diff.hints import hints_for_shapes
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.diagnose.scan import element
from tcalc.dtypes import numeric
from tcalc.errors import Span
from tcalc.graph.node import Node, ancestry
from tcalc.io import Stored
from tcalc.ops.pointwise.elementwise import CAST
from tcalc.ops.representation.narrow_floats import NARROW
from tcalc.session import Session
from tcalc.storage import Store

VERDICTS = ("rounding", "inconclusive", "wrong")
"""From the best to the worst."""
_WORTH_COMPILING = 10**7
"""Elements computed in one evaluation. A check has many kernels, and runs each only a few times."""
_MOST_TOGETHER = 1 << 28
"""Elements of results that share their reference and their runs."""
_LARGEST_SHORTCUT = 0.1
"""As a relative error. What is further off is no result, whatever made it so."""
_EXPLAINED = 0.15
"""In deviations. A shortcut must explain an error, and not merely allow it."""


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
    tiny_rows: Blindness | None = None
    needs: Allowance | None = None
    """That under which it would pass, if a shortcut explains the error."""
    breach: str = ""
    """What is wrong, where that is not the values."""

    @property
    def is_explained(self) -> bool:
        return bool(self.score and self.score.passes)


class Verdicts(NamedTuple):
    findings: list[Finding]
    needs: Allowance | None = None
    """That under which every finding would pass, if some do not."""

    @property
    def passes(self) -> bool:
        return all(finding.verdict == "rounding" for finding in self.findings)


def check(
    session: Session,
    results: Sequence[Node],
    got: Sequence[tuple[str, Stored]],
    allowance: Allowance,
    forward: Sequence[Node] = (),
    *,
    keeps_stores: bool = False,
) -> Verdicts:
    """A finding for each named tensor in `got`, against the result at its position.

    `forward` has what the gradients among the results are taken of, for the branches that went untested.
    """
    cases = [_Case(name, as_dense(tensor), result) for result, (name, tensor) in zip(results, got, strict=True)]

    def judged(allowance: Allowance, *, explains: bool) -> list[Finding]:
        found: dict[int, Finding] = {}
        for group in _groups(cases):
            findings = _judged_together(session, [cases[at] for at in group], allowance, forward, explains=explains)
            for at, finding in zip(group, findings, strict=True):
                found[at] = (
                    finding if keeps_stores else finding._replace(comparison=finding.comparison._replace(stores=()))
                )
        return [found[at] for at in range(len(cases))]

    verdicts = Verdicts(judged(allowance, explains=True))
    if verdicts.passes and not any(result.size for result in results):
        session.notify("there are no elements, so only shapes were compared")
    wanted = [finding.needs for finding in verdicts.findings if finding.verdict != "rounding"]
    if not wanted or None in wanted:
        return verdicts
    needs = (
        allowance._replace(compute=None)
        if any(each and each.compute is not allowance.compute for each in wanted)
        else allowance
    )
    for each in filter(None, wanted):
        needs = needs.joined(each)
    is_known = all(finding.needs == needs for finding in verdicts.findings)
    return verdicts._replace(needs=needs) if is_known or Verdicts(judged(needs, explains=False)).passes else verdicts


class _Case(NamedTuple):
    name: str
    got: Store
    result: Node

    @property
    def stored(self) -> Format | None:
        return FORMATS.get(self.got.stored_as) or (format_of(self.got.dtype) if self.got.dtype.is_inexact else None)


def _groups(cases: Sequence[_Case]) -> Iterator[list[int]]:
    alike: dict[object, list[int]] = {}
    for at, case in enumerate(cases):
        group = alike.setdefault(kind := (case.stored, case.got.dtype, case.result.dtype), [])
        group.append(at)
        if sum(cases[each].result.size for each in group) >= _MOST_TOGETHER:
            yield alike.pop(kind)
    yield from alike.values()


def _judged_together(
    session: Session, cases: Sequence[_Case], allowance: Allowance, forward: Sequence[Node], *, explains: bool
) -> list[Finding]:
    findings = _Checker(session, cases, forward, saturates=False).findings(allowance, explains=explains)
    for at, (case, finding) in enumerate(zip(cases, findings, strict=True)):
        distance = finding.comparison.distance
        if distance and distance.not_finite and any(node.op is NARROW for node in ancestry([case.result])):
            (other,) = _Checker(session, [case], forward, saturates=True).findings(allowance, explains=explains)
            findings[at] = (
                other if (other.comparison.distance or distance).not_finite < distance.not_finite else finding
            )
    return findings


class _Checker:
    """Judges outputs of one format. They share the reference, and the runs of each model."""

    def __init__(self, session: Session, cases: Sequence[_Case], forward: Sequence[Node], *, saturates: bool) -> None:
        results, first = [case.result for case in cases], cases[0]
        order = ancestry(results)
        self._session, self._threads = session.fork(quiet=True), session.settings.thread_count
        work = sum(node.size for node in order if node.args and node.op is not CAST and not node.op.routes)
        if session.settings.jit == "auto" and work < _WORTH_COMPILING:
            self._session.settings = session.settings._replace(jit="never")
        self._formats = Formats(
            order, format_of(first.result.dtype) if first.result.dtype.is_inexact else None, first.stored
        )
        self._forward, self._trials = forward, Trials(self._session)
        reference = Reference(first.got.dtype, saturates=saturates)
        values = self._session.stores(list(map(reference.of, results)))
        self._cases = [
            (case, Subject(case.result, reference, own, case.stored)) for case, own in zip(cases, values, strict=True)
        ]

    def findings(self, allowance: Allowance, *, explains: bool) -> list[Finding]:
        """With `explains`, one that does not pass gets the place of its errors and their likely cause."""
        trials, tightest = self._trials, allowance.models(self._formats)[0]
        quick = {
            subject: trials.unsimulated(case.got, subject, Model(tightest.compute.wide, {}))
            for case, subject in self._cases
            if case.got.shape == subject.values.shape
        }
        trials.open = [subject for subject, trial in quick.items() if not trial.is_evidence]
        findings = []
        for case, subject in self._cases:
            finding = self._finding(case, subject, quick.pop(subject, None), allowance, explains=explains)
            findings.append(finding._replace(untested=self._branches_left_out(subject)))
            trials.open = [each for each in trials.open if each is not subject]
        return findings

    def _branches_left_out(self, subject: Subject) -> tuple[Span, ...]:
        is_gradient = any(node.origin and node.origin.backward for node in ancestry([subject.result]))
        sources = (subject.result, *(self._forward if is_gradient else ()))
        return tuple(untested(self._session, sources, subject.reference))

    def _finding(
        self, case: _Case, subject: Subject, quick: Trial | None, allowance: Allowance, *, explains: bool
    ) -> Finding:
        (name, got, _), ref, trials = case, subject.values, self._trials
        comparison, models = Comparison(name, type_of(got), Type(ref.dtype, ref.shape)), allowance.models(self._formats)
        if not quick:
            deviation, floor, _ = trials.simulation(subject, models[-1], RUNS).deviations()
            hints = hints_for_shapes(self._session, got, WithinRounding(subject, deviation, floor, self._threads, 20))
            return Finding(comparison._replace(hints=tuple(hints)), "wrong", subject.stored)
        distance = measure(got, ref, coarser(got.dtype, ref.dtype), 0.0, self._threads)
        if quick.is_evidence:
            trial = quick
        elif forgiven := with_ties_forgiven(self._session, trials, got, subject, models[-1]):
            trial = trials.unsimulated(got := forgiven, subject, models[-1])._replace(doubt=None)
        else:
            needs_more = (
                bool(subject.stored) and quick.score.typical > quick.score.typical_limit and not allowance.compute
            )
            trial = trials.explanation(
                got, subject, models, needs_more=needs_more and models[0].compute.digits > subject.stored.digits
            )
        doubt = Doubt("vacuous") if distance.both_nan == ref.layout.size > 0 else trial.doubt
        comparison = comparison._replace(distance=distance, stores=(case.got, *trial.standard.stores))
        finding = Finding(comparison, "wrong", subject.stored, trial.simulation.model.coarsest, trial.score)
        if trial.score.passes:
            return finding._replace(
                verdict="inconclusive" if doubt else "rounding", doubt=doubt, tiny_rows=trial.tiny_rows
            )
        if not explains:
            return finding
        finding = self._located(finding, got, trial, allowance)
        is_borderline = trial.score.is_doubtful and subject.stored and not finding.needs
        if doubt := Doubt("borderline") if is_borderline else self._overflow(got, finding, trial):
            finding = finding._replace(verdict="inconclusive", doubt=doubt)
        return finding

    def _located(self, finding: Finding, got: Store, trial: Trial, allowance: Allowance) -> Finding:
        score, standard = trial.score, trial.standard
        # Where the error is too large only on the whole, these elements are the ones to show.
        standard.limit = score.worst_limit if score.worst > 2 * score.worst_limit else min(OUTLYING, score.worst_limit)
        comparison = with_mismatches(self._session, finding.comparison, got, standard)
        hints, needs = comparison.hints, None
        if found := self._shortcut(got, comparison, trial, allowance):
            needs, hints = found[0], (Hint("precision", f"{found[1]} would give this error"),)
        elif not any(hint.kind != "slice" for hint in hints):
            hints += hints_for_rounding(got, comparison, trial, self._threads)
        worst = comparison.mismatches and max(
            float(element(standard.stores[1], comparison.mismatches.worst)), standard.floor
        )
        return finding._replace(
            comparison=comparison._replace(hints=hints), deviation_at_worst=worst or 0.0, needs=needs
        )

    def _shortcut(
        self, got: Store, comparison: Comparison, trial: Trial, allowance: Allowance
    ) -> tuple[Allowance, str] | None:
        """The finest one that explains the error. Rounding of any kind spares few elements."""
        subject, score = trial.simulation.subject, trial.score
        is_widespread = score.typical > score.typical_limit / 2 or score.is_biased
        is_local = any(hint.kind == "slice" for hint in comparison.hints) and score.outliers < score.judged / 10
        if not subject.stored or (comparison.rel_l2 or 0) > _LARGEST_SHORTCUT or not is_widespread or is_local:
            return None
        tried = allowance.models(self._formats)
        for looser, cause in allowance.next_steps(self._formats):
            for model in [model for model in looser.models(self._formats) if model not in tried]:
                tried.append(model)
                found = self._trials.under(got, subject, model, is_guess=True)
                if found.is_evidence and found.score.typical > _EXPLAINED:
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
