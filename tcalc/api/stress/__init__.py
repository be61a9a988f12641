"""`stress`: from an ordinary example to the inputs that break a kernel."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from tcalc.api.checking.judge import Judge, KernelTest
from tcalc.api.checking.omissions import final_verdicts
from tcalc.api.checking.runs import Arguments, random_state_kept, tensors_of
from tcalc.api.sessions import warn
from tcalc.api.stress import circumstances
from tcalc.api.stress.cases import FAMILIES, Case
from tcalc.api.stress.crash_reporter import crash_reporter
from tcalc.api.stress.dimensions import Axis, dimensions_of
from tcalc.api.stress.example import Example, Maker
from tcalc.api.stress.masks import narrowed
from tcalc.api.stress.report import StressReport
from tcalc.api.stress.search import Search
from tcalc.api.stress.trials import Outcome, Trials, digest_of
from tcalc.diagnose.check.findings import Verdicts
from tcalc.display.progress import Bar
from tcalc.errors import TcalcError, suggest


def stressed(
    test: KernelTest, call: Arguments, fixed: Sequence[str], families: Collection[str] | None, count: int, seed: int
) -> tuple[StressReport, Verdicts]:
    """Also the verdicts on the example itself. Without `families`, all are varied."""
    named, families = families, FAMILIES if families is None else families
    if unknown := [name for name in families if name not in FAMILIES]:
        hint = suggest(str(unknown[0]), FAMILIES) or f"those are {', '.join(FAMILIES)}"
        raise TcalcError(f"stress cannot vary {unknown[0]!r}", hint=hint)
    for name, number in (("cases", count), ("seed", seed)):
        if type(number) is not int or not 0 <= number < 2**31:
            raise TcalcError(f"{name} must be a whole number from 0 up, not {number!r}")
    maker = Maker.of(call.args[0]) if len(call.args) == 1 and callable(call.args[0]) else None
    call = call._replace(args=maker.args) if maker else call

    def begin(judge: Judge) -> tuple[Trials, Outcome]:
        left_alone = judge.tensors_named(fixed, "fixed")
        if test.where is not None:  # a mask follows from the lengths and indices of this example
            left_alone |= {n for n, x in zip(judge.names, tensors_of(call), strict=True) if "float" not in str(x.dtype)}
        example = Example(call, judge.names, left_alone, maker, indices_must_differ=_overwrites(test.reference, judge))
        judge.graph.verify(backward=test.backward)
        with circumstances.surroundings(test.kernel, example.case, call):
            run = judge.run(test.kernel, backward=test.backward)
        verdicts = final_verdicts(judge, run)
        is_wrong = any(finding.verdict == "wrong" for finding in verdicts.findings)
        status = "failed" if is_wrong else "skipped" if verdicts.failures else "passed"
        trials = Trials(test, example, run, tell)
        return trials, Outcome(status, verdicts, digest=digest_of(run), work=judge.graph.work)

    with Bar(items=count) as bar, crash_reporter() as tell, random_state_kept():
        tell("# the example itself\n")
        trials, first = test.judging(begin, call)
        if "sizes" not in families:
            trials.example.dimensions = []
        else:
            if test.where is not None and first.status == "passed":
                _loosen_mask(trials)
            if not maker:
                _find_dimensions(trials)
        search = Search(trials, first)
        search.run(families, count, seed, lambda done: bar.update(done / count, done))
        if count > 1 and not search.findings:
            _require_variety(trials, search, families, is_named=bool(named))
        return StressReport(trials, search), first.verdicts or Verdicts([])


def _loosen_mask(trials: Trials) -> None:
    """A mask keeps the lengths of its axes, so only as much of it stays as the kernel needs."""
    test, example = trials.test, trials.example.case
    trials.test = test._replace(where=None)
    # The example's own padding may be zeros, on which anything agrees.
    if any(trials.outcome(case).status != "passed" for case in (example, example._replace(seed=1))):
        where, trials.where_source = narrowed(test.where)
        trials.test = test._replace(where=where)


def _require_variety(trials: Trials, search: Search, families: Collection[str], *, is_named: bool) -> None:
    """A search that could do nothing of what it was asked to must not pass."""
    example = trials.example
    resized = [outcome.status for case, outcome in search.seen.items() if case.lengths != example.case.lengths]
    # A function from sizes to inputs knows nothing of the mask.
    has_one_size = (resized and "passed" not in resized) if example.maker else not example.dimensions
    is_pinned = has_one_size and "sizes" in families and _pinned_lengths(trials)
    hint = "the mask in where fits only these sizes; let both functions set those elements to 0" if is_pinned else ""
    if is_named and not ((resized and not is_pinned) or any(case.steps for case in search.seen)):
        raise TcalcError(f"stress finds no {' or '.join(families)} to vary in these inputs", hint=hint)
    if is_pinned:
        warn(f"untested: other sizes, since {hint}")


def _pinned_lengths(trials: Trials) -> set[int]:
    return {length for mask in tensors_of(trials.test.where) for length in mask.shape if length > 1}


def _find_dimensions(trials: Trials) -> None:
    example, pinned = trials.example, _pinned_lengths(trials)

    def runs(axes: Sequence[Axis]) -> bool:
        return trials.result_shape(Case(()), dict.fromkeys(axes, (2, 1))) is not None

    example.dimensions = list(map(example.described, dimensions_of(example.free_axes(pinned), runs)))


def _overwrites(reference: Any, judge: Judge) -> bool:
    """Whether the reference assigns by index. Which of two writes to one place wins is then undefined."""
    if not judge.graph.traced:
        return bool(re.search(r"\]\s*=[^=]|scatter_?\(|put", reference))
    return any(entry.assigns_by_index for entry in judge.graph.traced.tape.entries)
