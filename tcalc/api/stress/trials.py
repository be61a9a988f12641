"""Trying one case: what the kernel does with it, and whether that counts."""

from __future__ import annotations

import contextlib
import dis
import hashlib
import textwrap
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tcalc.api.checking.judge import Judge, KernelTest
from tcalc.api.checking.runs import Arguments, Run, tensors_of
from tcalc.api.stress import circumstances, variations
from tcalc.api.stress.cases import Case, Unfit
from tcalc.api.stress.dimensions import Axis
from tcalc.api.stress.evidence import CaseScales, array_of, gradient_scales, is_clear, is_fault
from tcalc.api.stress.example import Example
from tcalc.api.stress.recipes import Recipe, name_of
from tcalc.diagnose.check.findings import Verdicts
from tcalc.dtypes import Shape
from tcalc.errors import TcalcError

_REPEATS = 50
_MOST_WORK = 3_000_000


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
    def __init__(self, test: KernelTest, example: Example, first: Run, tell: Callable[[str], None]) -> None:
        """`first` is the run on the example, and `tell` hears of each case before it is run."""
        self.test, self.example, self._tell = test, example, tell
        self._usual = gradient_scales(first)
        self.where_source = "where"
        """For a test to paste."""
        self.spent = 0
        """The work of all cases so far."""
        self.most_work = _MOST_WORK
        self.failures: dict[Case, Outcome] = {}
        self.fatality: tuple[Case, Outcome] | None = None

    def result_shape(self, case: Case, scales: Mapping[Axis, tuple[int, int]] | None = None) -> Shape | None:
        """That of the reference's first result, or None if the reference does not take the case."""
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return self.test.judging(
                lambda judge: judge.graph.targets.forward[0].shape, Recipe(self.example, case, scales).call
            )
        return None

    def fails(self, case: Case) -> bool:
        return self.outcome(case).status == "failed"

    def outcome(self, case: Case) -> Outcome:
        if self.fatality:
            return Outcome("skipped")
        text, outcome, is_traced = "", Outcome("skipped"), False

        def ask(judge: Judge) -> Outcome:
            nonlocal is_traced
            is_traced = True
            return self._judged(judge, case, recipe.call)

        try:
            with warnings.catch_warnings(action="ignore"):
                recipe = Recipe(self.example, case)
                self._tell(text := self._test_for(case, recipe))
                outcome = self.test.judging(ask, recipe.call)
        except Exception as error:
            # The reference may refuse a case in any way. An error of our own must not pass for that.
            if is_traced and not isinstance(error, TcalcError | Unfit):
                raise
        if outcome.status != "passed" and (loss := _lost_context(self.example.call)):
            self.fatality = case, (outcome := Outcome("fatal", error=loss, test=text))
        outcome = outcome._replace(test=text)
        if outcome.status == "failed":
            self.failures[case] = outcome
        return outcome

    def _test_for(self, case: Case, recipe: Recipe) -> str:
        """A function for pytest."""
        test, (args, kwargs) = self.test, recipe.arguments
        reference = repr(test.reference) if isinstance(test.reference, str) else name_of(test.reference, "reference")
        kernel = name_of(test.kernel, "kernel")
        functions = ["kernel", "reference"] if kernel == reference else [kernel, reference]
        keywords = {"kwargs": kwargs, "backward": self._is_backward(case), **test.allowance.keywords}
        keywords |= {"scratch": list(test.scratch), "engine": test.engine, "stress": _needed_to_repeat(case)}
        keywords["fixed"] = [x.name for x in self.example.inputs if x.is_fixed and keywords["stress"]]
        words = [*functions, *map(repr, args), *(f"{name}={value!r}" for name, value in keywords.items() if value)]
        words += [f"where={self.where_source}"] if test.where is not None else []
        lines = [f"# with {', '.join(recipe.borrowed)} from the example"] if recipe.borrowed else []
        lines += [*recipe.lines, f"tcalc.assert_correct({', '.join(words)})"]
        return "def test_stress_finding():\n" + textwrap.indent("\n".join(lines), "    ") + "\n"

    def _is_within_example(self, case: Case) -> bool:
        return all(n <= most for n, most in zip(case.lengths, self.example.case.lengths, strict=True))

    def _is_backward(self, case: Case) -> bool:
        return self.test.backward and not case.has(variations.NAN)  # the gradient at a NaN is anyone's choice

    def _judged(self, judge: Judge, case: Case, call: Arguments) -> Outcome:
        if (work := judge.graph.work) > self.most_work and not self._is_within_example(case):
            return Outcome("skipped", work=work)
        self.spent += work
        other = case._replace(seed=(case.seed or 0) + 1)
        has_returned = False

        def on_return() -> None:
            nonlocal has_returned
            has_returned = True

        kernel = circumstances.staged(self.test.kernel, case, lambda: Recipe(self.example, other).call, on_return)
        upstream = 1.0 if variations.BROADCAST in case.applied_to(variations.UPSTREAM) else None
        outcomes: dict[bytes, Outcome] = {}
        for _ in range(_REPEATS if case.has(variations.REPEATED_CALLS) else 1):
            started, has_returned = time.perf_counter(), False
            try:
                with circumstances.surroundings(self.test.kernel, case, call):
                    run = judge.run(kernel, backward=self._is_backward(case), upstream=upstream)
            except Exception as error:
                if has_returned and isinstance(error, TcalcError):  # it gave something, but not the results
                    return Outcome("failed", error=_first_line(error), work=work)
                return Outcome("refused", error=_first_line(error), is_deliberate=_is_deliberate(error), work=work)
            seconds, digest = time.perf_counter() - started, digest_of(run)
            if digest not in outcomes:
                outcomes[digest] = self._classify(judge, case, call, run)
            if outcomes[digest].status != "passed":
                break
        return outcomes[digest]._replace(digest=digest, work=work, seconds=seconds)

    def _classify(self, judge: Judge, case: Case, call: Arguments, run: Run) -> Outcome:
        # Another call moves a module's buffers on too.
        is_called_twice = case.has(variations.EARLIER_CALL) or case.has(variations.LATER_CALL)
        verdicts_on = partial(judge.verdicts_on, scratch=judge.graph.state if is_called_twice else ())
        if not (verdicts := verdicts_on(run)).failures:
            return Outcome("passed")
        if run.overrun or any(finding.breach and finding.comparison.mismatches for finding in verdicts.failures):
            return Outcome("failed", verdicts)  # a stray write is a fault on any values
        if not any(is_clear(finding, case) for finding in verdicts.failures):
            return Outcome("skipped")
        # Holding the reference against PyTorch costs as much as a check, so of the cases only a failure gets it.
        if judge.graph.verify(backward=bool(run.upstream)) and not (verdicts := verdicts_on(run)).failures:
            return Outcome("passed")
        if not (own := judge.reference_run(run)) or verdicts_on(own).failures:
            return Outcome("skipped")
        pairs = zip(self.example.inputs, tensors_of(call), strict=False)
        scales = CaseScales(case, {x.name: (x.tensor, new) for x, new in pairs if x.kind == "float"}, self._usual)
        counts = is_fault(scales, run, own, lambda masks: verdicts_on(run, masks) if masks else verdicts)
        return Outcome("failed" if counts else "skipped", verdicts)


def _needed_to_repeat(case: Case) -> list[str]:
    """The families of what lines of Python for the inputs cannot bring about."""
    is_staged = any(map(case.has, (*variations.CALLS, variations.POISON)))
    return [*(["layouts"] if case.applied_to(variations.UPSTREAM) else []), *(["circumstances"] if is_staged else [])]


def digest_of(run: Run) -> bytes:
    digest = hashlib.sha1(repr((len(run.changed), len(run.overrun))).encode())
    for name, result in zip(run.tensors, map(array_of, run.tensors.values()), strict=True):
        digest.update(repr((name, result.shape)).encode() + result.tobytes())
    return digest.digest()


def _first_line(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].strip().splitlines()[0]


def _is_deliberate(error: BaseException) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return bool(last and last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"])


def _lost_context(call: Arguments) -> str:
    try:
        circumstances.synchronize(call)
    except RuntimeError as error:
        return _first_line(error)
    return ""
