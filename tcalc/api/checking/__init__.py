"""`check`, `assert_correct`, `stress` and `locate`, and the ways into the bridge from PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tcalc.api.checking.judge import KernelTest
from tcalc.api.checking.omissions import final_verdicts
from tcalc.api.checking.runs import Arguments, require_torch
from tcalc.api.reports import Report
from tcalc.api.sessions import by_name, open_session, warn
from tcalc.diagnose.check.findings import Verdicts
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.display.progress import Bar
from tcalc.display.reports.check import check_records, check_totals, write_findings
from tcalc.engine import Settings
from tcalc.errors import DTypeError, TcalcError

if TYPE_CHECKING:
    from tcalc.api.stress.report import StressReport

_CASES = 300


def from_torch(function: Callable[..., Any], *inputs: Any, **keywords: Any) -> tuple[str, dict[str, Any]]:
    """A PyTorch function or module as a tcalc program, and the tensors that it reads, parameters included."""
    require_torch("from_torch")
    from tcalc.api.pytorch.holding import SIGNED, distrusted
    from tcalc.api.pytorch.listing import source_of
    from tcalc.api.pytorch.tracing import trace
    from tcalc.api.pytorch.translation import Translation

    traced = trace(function, inputs, keywords)
    if traced.hidden_backward:
        warn(f"the program has the gradients of the operators, and not those of {traced.hidden_backward}")
    made = Translation(traced.tape, open_session(Settings(), notify=lambda note: None))
    source_of(made.lines, made.names, made.variables)  # for its errors, which take no computing
    # The formula of a backward operator may have the right value and another gradient.
    has_backward = any("backward" in str(entry.func) for entry in traced.tape.entries)
    if steps := distrusted(made, traced, backward=has_backward, free=SIGNED):
        made = Translation(traced.tape, made.session, steps)
    source, read = source_of(made.lines, made.names, made.variables)
    return source, {name: x for name, x in traced.tape.inputs.items() if name in read or name in traced.arguments}


def record(module: Any) -> AbstractContextManager[dict[str, Any]]:
    """Inside, each submodule's output is copied into a mapping, in the order in which they finish."""
    require_torch("record")
    from tcalc.api.pytorch.recording import recording

    return recording(module)


def check(
    reference: str | Callable[..., Any],
    inputs: Any,
    got: Any,
    *,
    upstream: Any = None,
    compute: Any = None,
    allow: Sequence[str] = (),
    where: Any = None,
    engine: str | None = None,
    threads: int | None = None,
) -> Report:
    """Whether a kernel's error is a bug or rounding, as `tcalc check` judges it.

    `reference` is a program with a mapping of inputs, or a PyTorch function or module with a tuple of them. `got` is a
    tensor, a tuple, or a mapping from `out`, `out_0`, `grad_x` and so on.
    """
    test = KernelTest(None, reference, False, _allowance(compute, allow), where, (), engine, threads)
    if isinstance(reference, str) or isinstance(inputs, Mapping):
        call = Arguments((), dict(by_name(inputs)))
    else:
        call = Arguments(tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {})
    with Bar():
        return _report(test.judging(lambda judge: judge.verdicts_on_results(got, upstream), call, got))


def assert_correct(
    kernel: Callable[..., Any],
    reference: str | Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    compute: Any = None,
    allow: Sequence[str] = (),
    where: Any = None,
    scratch: Sequence[str] = (),
    stress: bool | Sequence[str] = False,
    fixed: Sequence[str] = (),
    engine: str | None = None,
) -> None:
    """Runs `kernel` on copies of the inputs, and raises `AssertionError` unless its error is only rounding.

    With `backward`, its gradients are checked too, under a seeded random upstream gradient. A reference that is a
    program reads the inputs under the names of the kernel's parameters. What the reference changes in place is a
    result, and the kernel may change nothing else but what `scratch` names. With `stress`, or the names of what that
    is to vary, other inputs like these must pass too.
    """
    __tracebackhide__ = True
    test, call = _test(kernel, reference, backward, compute, allow, where, scratch, engine), _call(inputs, kwargs)
    if stress:
        from tcalc.api.stress import stressed

        report, found = stressed(test, call, _names(fixed), None if stress is True else _names(stress), _CASES, 0)
        if not report and not found.failures:
            raise AssertionError(f"stress broke the kernel\n{report}")
    elif fixed:
        raise TcalcError("fixed has no meaning without stress")
    else:
        with Bar():
            found = test.judging(lambda judge: final_verdicts(judge, judge.verified_run()), call)
    if found.failures:
        raise AssertionError(f"the kernel's error is not shown to be rounding\n{_report(found)}")


def stress(
    kernel: Callable[..., Any],
    reference: str | Callable[..., Any],
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    compute: Any = None,
    allow: Sequence[str] = (),
    where: Any = None,
    scratch: Sequence[str] = (),
    fixed: Sequence[str] = (),
    vary: Sequence[str] | None = None,
    cases: int = _CASES,
    seed: int = 0,
    engine: str | None = None,
) -> StressReport:
    """Looks for inputs on which `assert_correct` fails, by varying these. The report is true if it finds none.

    A function from sizes to inputs may stand in for them. `fixed` names the inputs to leave alone, and `vary` some of
    `sizes`, `dtypes`, `layouts`, `values`, `nonfinite` and `circumstances`.
    """
    from tcalc.api.stress import stressed

    test = _test(kernel, reference, backward, compute, allow, where, scratch, engine)
    return stressed(test, _call(inputs, kwargs), _names(fixed), None if vary is None else _names(vary), cases, seed)[0]


def locate(
    model: Any,
    reference: Any,
    *inputs: Any,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    compute: Any = None,
    allow: Sequence[str] = (),
    engine: str | None = None,
) -> Report:
    """Judges each submodule of `model` on the inputs that it gets, against its namesake in `reference`.

    The report is true if all pass. Its `json["culprits"]` has those that are wrong while their children are not.
    """
    require_torch("locate")
    from tcalc.api.locate import located

    return located(_test(model, reference, backward, compute, allow, None, (), engine), _call(inputs, kwargs))


def _call(inputs: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Arguments:
    return Arguments(inputs, dict(by_name(kwargs)))


def _test(
    kernel: Any,
    reference: Any,
    backward: bool,
    compute: Any,
    allow: Sequence[str],
    where: Any,
    scratch: Sequence[str],
    engine: str | None,
) -> KernelTest:
    if not callable(kernel):
        raise DTypeError(f"a kernel is a function or a module, not {type(kernel).__name__}", hint="check takes results")
    return KernelTest(kernel, reference, backward, _allowance(compute, allow), where, _names(scratch), engine)


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _allowance(compute: Any, allow: Sequence[str]) -> Allowance:
    steps = None if compute is None else getattr(compute, "__name__", str(compute)).removeprefix("torch.")
    return Allowance.named(steps, _names(allow))


def _report(verdicts: Verdicts) -> Report:
    totals = check_totals(verdicts)
    data = {**totals, "tensors": check_records(verdicts.findings)}
    return Report(lambda page: write_findings(page, verdicts, as_flags=False), totals["equal"], data)
