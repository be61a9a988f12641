"""Trying one case: what the kernel does with it, and whether that counts."""

from __future__ import annotations

import contextlib
import dis
import hashlib
import textwrap
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from tcalc.api.checking.judge import Judge, Test
from tcalc.api.checking.runs import Call, Run
from tcalc.api.stress import circumstances, variations
from tcalc.api.stress.cases import Case
from tcalc.api.stress.dimensions import Axis
from tcalc.api.stress.example import Example
from tcalc.api.stress.recipes import Recipe, name_of
from tcalc.api.tensors import stored_of
from tcalc.diagnose.check.checker import LARGEST_SHORTCUT
from tcalc.diagnose.check.findings import Finding, Verdicts
from tcalc.diagnose.diff.comparison import as_dense
from tcalc.dtypes import Array, numeric

_REPEATS = 50
_MOST_WORK = 3_000_000
_MARGIN, _MARGIN_FOR_VALUES = 2, 20
"""By how many times an error must pass its limit. Hundreds of honest cases have a few near misses, and on awkward
values honest algorithms differ more. An unstable one is far off at one of the scales that are tried."""


class Outcome(NamedTuple):
    status: str
    """`passed`, `failed`, `refused`, `fatal` for a lost CUDA context, or `skipped` where the case shows nothing."""
    verdicts: Verdicts | None = None
    error: str = ""
    is_deliberate: bool = False
    """Whether the kernel refused by a `raise` or an `assert`, and did not just run into an error."""
    digest: bytes = b""
    """Of the kernel's results."""
    work: int = 0
    seconds: float = 0.0
    """That a run of the kernel took."""
    test: str = ""
    """To paste."""


class Trials:
    def __init__(self, test: Test, example: Example, spare: Collection[str], tell: Callable[[str], None]) -> None:
        self.test, self.example, self._spare, self._tell = test, example, spare, tell
        self.most_work = _MOST_WORK
        self.failures: dict[Case, Outcome] = {}
        self.fatality: tuple[Case, Outcome] | None = None

    def reference_takes(self, case: Case, scales: Mapping[Axis, tuple[int, int]] | None = None) -> bool:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return self.test.judging(lambda judge: True, Recipe(self.example, case, scales).call)
        return False

    def fails(self, case: Case) -> bool:
        return self.outcome(case).status == "failed"

    def outcome(self, case: Case) -> Outcome:
        if self.fatality:
            return Outcome("skipped")
        text = ""
        try:
            with warnings.catch_warnings(action="ignore"):
                recipe = Recipe(self.example, case)
                self._tell(text := self._test_for(case, recipe))
                outcome = self.test.judging(lambda judge: self._judged(judge, case, recipe.call), recipe.call)
        except Exception:  # the reference does not take it
            outcome = Outcome("skipped")
        if outcome.status != "passed" and (error := _lost_context(self.example.call)):
            self.fatality = case, (outcome := Outcome("fatal", error=error, test=text))
        if outcome.status == "failed":
            self.failures[case] = outcome._replace(test=text)
        return outcome

    def _test_for(self, case: Case, recipe: Recipe) -> str:
        """A function for pytest."""
        test, (args, kwargs) = self.test, recipe.arguments
        reference = repr(test.reference) if isinstance(test.reference, str) else name_of(test.reference, "reference")
        kernel = name_of(test.kernel, "kernel")
        functions = ["kernel", "reference"] if kernel == reference else [kernel, reference]
        keywords = {"kwargs": kwargs, "backward": self._is_backward(case), **test.allowance.keywords}
        keywords |= {"scratch": list(test.scratch), "engine": test.engine, "stress": _needed_to_repeat(case)}
        words = [*functions, *map(repr, args), *(f"{name}={value!r}" for name, value in keywords.items() if value)]
        words += ["where=where"] if test.where is not None else []
        lines = [f"# with {', '.join(recipe.borrowed)} from the example"] if recipe.borrowed else []
        lines += [*recipe.lines, f"tcalc.assert_correct({', '.join(words)})"]
        return "def test_stress_finding():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"

    def _is_backward(self, case: Case) -> bool:
        return self.test.backward and not case.has(variations.NAN)  # the gradient at a NaN is anyone's choice

    def _judged(self, judge: Judge, case: Case, call: Call) -> Outcome:
        if (work := judge.work) > self.most_work and case.lengths != self.example.case.lengths:
            return Outcome("skipped", work=work)
        other = case._replace(seed=(case.seed or 0) + 1)
        kernel = circumstances.staged(self.test.kernel, case, lambda: Recipe(self.example, other).call)
        upstream = 1.0 if variations.BROADCAST in case.applied_to(variations.UPSTREAM) else None
        outcomes: dict[bytes, Outcome] = {}
        for _ in range(_REPEATS if case.has(variations.REPEATED_CALLS) else 1):
            started = time.perf_counter()
            try:
                with circumstances.surroundings(self.test.kernel, case, call):
                    run = judge.run(kernel, self.test.where, backward=self._is_backward(case), upstream=upstream)
            except Exception as error:
                return Outcome("refused", error=_first_line(error), is_deliberate=_is_deliberate(error), work=work)
            seconds, digest = time.perf_counter() - started, digest_of(run)
            if digest not in outcomes:
                outcomes[digest] = self._weighed(judge, case, run)._replace(digest=digest, work=work, seconds=seconds)
            if outcomes[digest].status != "passed":
                break
        return outcomes[digest]

    def _weighed(self, judge: Judge, case: Case, run: Run) -> Outcome:
        test = self.test
        verdicts = judge.of_run(run, test.allowance, test.where, self._spare)
        if not verdicts.failures:
            return Outcome("passed")
        if not any(_counts(finding, case) for finding in verdicts.failures):
            return Outcome("skipped")
        if run.overrun or any(finding.breach and finding.comparison.mismatches for finding in verdicts.failures):
            return Outcome("failed", verdicts)  # a stray write is a fault on any values
        if not (own := judge.like(run)) or judge.of_run(own, test.allowance, test.where, self._spare).failures:
            return Outcome("skipped")
        expected, got = _arrays(own), _arrays(run)
        if not case.has(variations.NAN) and any(np.isnan(x).any() for x in expected.values()):
            return Outcome("skipped")  # the reference has no answer, as for the softmax of an empty row
        # Algorithms differ in whether an infinity on the way ends as one or as NaN.
        telling = {
            name: np.isfinite(x) | np.isfinite(got[name]) | (np.isnan(x) == np.isnan(got[name]))
            for name, x in expected.items()
            if x.shape == got[name].shape
        }
        if test.where is None and (masks := {name: mask for name, mask in telling.items() if not mask.all()}):
            verdicts = judge.of_run(run, test.allowance, masks, self._spare)
        return Outcome("failed" if any(_counts(each, case) for each in verdicts.failures) else "skipped", verdicts)


def _counts(finding: Finding, case: Case) -> bool:
    if finding.verdict != "wrong":
        return False
    if "dtypes" in case.families:  # a kernel for a half type may well keep to its precision
        return not finding.breach and (not finding.score or (finding.comparison.rel_l2 or 0) > LARGEST_SHORTCUT)
    if not (score := finding.score) or not finding.stored:
        return True
    margin = _MARGIN_FOR_VALUES if case.families & {"values", "nonfinite"} else _MARGIN
    return score.excess > margin or abs(score.bias) > margin * score.bias_limit


def _needed_to_repeat(case: Case) -> list[str]:
    """The families of what lines of Python for the inputs cannot bring about."""
    is_staged = any(map(case.has, (*variations.CALLS, variations.POISON)))
    return [*(["layouts"] if case.applied_to(variations.UPSTREAM) else []), *(["circumstances"] if is_staged else [])]


def _arrays(run: Run) -> dict[str, Array]:
    return {name: numeric(as_dense(stored_of(name, x)).load()) for name, x in run.tensors.items()}


def digest_of(run: Run) -> bytes:
    digest = hashlib.sha1(repr((len(run.changed), len(run.overrun))).encode())
    for name, result in _arrays(run).items():
        digest.update(repr((name, result.shape)).encode() + result.tobytes())
    return digest.digest()


def _first_line(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].strip().splitlines()[0]


def _is_deliberate(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last and last.tb_next:
        last = last.tb_next
    return bool(last and frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"])


def _lost_context(call: Call) -> str:
    try:
        circumstances.synchronize(call)
    except RuntimeError as error:
        return _first_line(error)
    return ""
