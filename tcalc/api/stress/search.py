"""Trying the cases of a plan, and sorting their failures into findings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from typing import NamedTuple

from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case, Step
from tcalc.api.stress.causes import Cause, minimise, smallest
from tcalc.api.stress.plan import Plan
from tcalc.api.stress.trials import Outcome, Trials

_MOST_CAUSES, _MOST_WORK = 6, 100_000_000
"""The search goes on after a finding, up to either."""


class Found(NamedTuple):
    """One kind of failure."""

    causes: list[str]
    """What matters in the case, and then in the others of its kind."""
    case: Case
    outcome: Outcome


class Search:
    def __init__(self, trials: Trials, first: Outcome) -> None:
        """`first` is that of the example itself."""
        self._trials, self._example, self._first = trials, trials.example.case, first
        self.seen = {self._example: first}
        self.findings: dict[Collection[str], Found] = {}
        self._causes: list[Cause] = []

    def run(self, families: Collection[str], count: int, seed: int, progress: Callable[[int], None]) -> None:
        if self._first.status == "failed":
            self.findings[()] = Found(["the example itself"], self._example, self._first)
            return
        plan = Plan(self._trials, families, seed, self.seen)
        for done, case in enumerate(itertools.islice(plan.cases(), count)):
            progress(done)
            if self._is_explained(case):
                continue
            self.seen[case] = outcome = self._trials.outcome(case)
            is_hopeless = outcome.status == "failed" and not self._study(case, plan.base_case)
            has_enough = len(self._causes) >= _MOST_CAUSES or (self._causes and self._trials.spent > _MOST_WORK)
            if is_hopeless or has_enough or self._trials.fatality:
                break
        if self._trials.fatality:
            self.findings["fatal",] = Found(["a case after which the CUDA context is lost"], *self._trials.fatality)
        elif not self.findings:
            self._note_one_shape()

    def _is_explained(self, case: Case) -> bool:
        return any(cause.explains(case) for cause in self._causes)

    def _study(self, case: Case, base_case: Case) -> bool:
        """Gives whether more can be learnt. Once a kernel is seen to keep state or to race, any case may fail."""
        trials = self._trials
        if not (reliable := self._reliably_failing(case, base_case)):
            text = "a case that passed when repeated: look for a race, or state from an earlier call"
            self.findings["once",] = Found([text], case, trials.failures[case])
            return False
        case, cause = minimise(trials, reliable, base_case)
        if self._is_explained(case):
            return True
        text = cause.text or "other values than the example's"
        if known := self.findings.get(cause.families):
            known.causes.extend({text} - {*known.causes})
        else:
            case = smallest(trials, case, cause, self._causes)
            self.findings[cause.families] = Found([text], case, trials.failures[case])
        self._causes.append(cause)
        return bool(cause.text) and not any(map(case.has, variations.CALLS))

    def _reliably_failing(self, case: Case, base_case: Case) -> Case | None:
        """The case, or the one that brings about the state or the race that made it fail."""
        trials = self._trials

        def always_fails(case: Case) -> bool:
            return all(trials.fails(case) for _ in range(3))

        is_stale = not case.steps and trials.failures[case].digest == self._first.digest
        if is_stale or always_fails(self._example):
            suspect = base_case._replace(seed=base_case.seed or 0).plus(Step(variations.EARLIER_CALL))
        elif always_fails(case):
            return case
        else:
            suspect = case if case.has(variations.REPEATED_CALLS) else case.plus(Step(variations.REPEATED_CALLS))
        return suspect if trials.fails(suspect) else None

    def _note_one_shape(self) -> None:
        """A kernel may say that it takes one shape only. One that just breaks on every other has it hard-wired."""
        resized = {case: each for case, each in self.seen.items() if case.lengths != self._example.lengths}
        refused = [(case, each) for case, each in resized.items() if each.status == "refused" and all(case.lengths)]
        if refused and not any(each.status == "passed" or each.is_deliberate for each in resized.values()):
            case = refused[0][0]._replace(steps=())
            self.findings["sizes",] = Found(["any shape but the example's"], case, self._trials.outcome(case))
