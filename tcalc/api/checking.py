"""`check` and `assert_correct`, and the ways into the bridge from PyTorch."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from tcalc import io
from tcalc.api.devices import is_instance, placed
from tcalc.api.parameters import parameter_names
from tcalc.api.reports import Report
from tcalc.api.sessions import by_name, open_session, script_of, warn
from tcalc.api.tensors import container_of, stored_of, value_of
from tcalc.diagnose.check import verdict
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.check.targets import Targets
from tcalc.display.reports.check import check_records, check_totals, write_findings
from tcalc.engine import Settings
from tcalc.errors import DTypeError, TcalcError, plural
from tcalc.job import Job, Request


def from_torch(function: Callable[..., Any], *inputs: Any, **keywords: Any) -> tuple[str, dict[str, Any]]:
    """A PyTorch function or module as a tcalc program, and the tensors that it reads, parameters included."""
    _require_torch("from_torch")
    from tcalc.api.pytorch.tracing import trace

    traced = trace(function, inputs, keywords)
    return traced.source, traced.inputs


def record(module: Any) -> AbstractContextManager[dict[str, Any]]:
    """Inside, each submodule's output is copied into a mapping, in the order in which they finish."""
    _require_torch("record")
    from tcalc.api.pytorch.recording import recording

    return recording(module)


def check(
    reference: str | Callable[..., Any],
    inputs: Any,
    got: Any,
    *,
    upstream: Any = None,
    compute: Any = None,
    allow=(),
    engine: str | None = None,
    threads: int | None = None,
) -> Report:
    """Whether a kernel's error is a bug or rounding, as `tcalc check` judges it.

    `reference` is a program with a mapping of inputs, or a PyTorch function or module with a tuple of them. `got` is a
    tensor, a tuple, or a mapping from `out`, `out_0`, `grad_x` and so on.
    """
    if isinstance(reference, str):
        with placed(engine, got, inputs) as engine:
            return _check(_job(reference, inputs, Settings(engine, threads=threads)), got, upstream, compute)
    _require_torch("a reference that is no program")
    from tcalc.api.pytorch.tracing import trace

    positional = () if isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple | list) else (inputs,)
    traced = trace(reference, positional, inputs if isinstance(inputs, Mapping) else {})
    with placed(engine, got := traced.in_order(got), traced.inputs) as engine:
        job = _job(traced.source, traced.inputs, Settings(engine, threads=threads), is_generated=True)
        return _check(job, got, upstream, compute, allow)


def assert_correct(
    kernel: Callable[..., Any],
    reference: str | Callable[..., Any],
    *inputs: Any,
    backward: bool = False,
    compute: Any = None,
    engine: str | None = None,
) -> None:
    """Runs `kernel` on copies of the inputs, and raises `AssertionError` unless its error is only rounding.

    With `backward`, its gradients are checked too, under a seeded random upstream gradient. A reference that is a
    program reads the inputs under the names of the kernel's parameters.
    """
    __tracebackhide__ = True
    with placed(engine, inputs) as engine:
        report = _run_and_check(kernel, reference, inputs, backward, compute, Settings(engine))
    if not report:
        raise AssertionError(f"the kernel's error is not shown to be rounding\n{report}")


def _run_and_check(
    kernel: Callable[..., Any],
    reference: str | Callable[..., Any],
    inputs: tuple[Any, ...],
    backward: bool,
    compute: Any,
    settings: Settings,
) -> Report:
    traced = None
    if isinstance(reference, str):
        named = dict(zip(parameter_names(kernel, len(inputs)), inputs, strict=True))
        job = _job(reference, named, settings)
        names = [name for name, given in named.items() if is_instance(given, "torch", "Tensor")]
    else:
        _require_torch("a reference that is no program")
        from tcalc.api.pytorch.tracing import trace

        traced = trace(reference, inputs, {})
        job, names = _job(traced.source, traced.inputs, settings, is_generated=True), traced.arguments
    if backward or names or traced:
        _require_torch("backward=True")
        from tcalc.api.pytorch.running import run_kernel

        got, upstream = run_kernel(kernel, inputs, names, traced, backward=backward)
    else:
        got, upstream = kernel(*map(copy.deepcopy, inputs)), None
    return _check(job, got, upstream, compute)


def _require_torch(what: str) -> None:
    if "torch" not in sys.modules:
        raise TcalcError(f"{what} needs PyTorch, which has not been imported", hint="a reference can also be a string")


def _job(source: str, inputs: Any, settings: Settings, *, is_generated: bool = False) -> Job:
    job: Job | None = None

    def notify(note: str) -> None:
        """Notes on how a program is written are of no use to someone who did not write it."""
        if job or not is_generated:
            warn(note)

    session = open_session(settings, by_name(inputs), notify=notify)
    session.keeps_history = True  # The reference has to do every step again.
    job = Job(session, Request([script_of(source)]))
    return job


def _check(job: Job, got: Any, upstream: Any, compute: Any, allow=()) -> Report:
    outputs = _named_outputs(job, got)
    if isinstance(upstream, tuple | list):
        weights: Any = tuple(None if part is None else value_of("upstream", part) for part in upstream)
    else:
        weights = None if upstream is None else value_of("upstream", upstream)
    targets = Targets(job)
    if upstream is not None and not any(name in targets.gradients for name, _ in outputs):
        raise TcalcError("upstream has no meaning without a gradient to check", hint='as in got={"grad_x": x.grad}')
    nodes = targets.nodes([name for name, _ in outputs], weights)
    steps = None if compute is None else getattr(compute, "__name__", str(compute)).removeprefix("torch.")
    verdicts = verdict.check(job.session, nodes, outputs, Allowance.named(steps, allow), targets.forward)
    totals = check_totals(verdicts)
    data = {**totals, "tensors": check_records(verdicts.findings)}
    return Report(lambda page: write_findings(page, verdicts, as_flags=False), totals["equal"], data)


def _named_outputs(job: Job, got: Any) -> list[tuple[str, io.Stored]]:
    if isinstance(got, Mapping):
        if missing := [key for key, tensor in (got if isinstance(got, dict) else {}).items() if tensor is None]:
            raise DTypeError(f"got[{missing[0]!r}] is None, and no tensor")
        if not got:
            raise TcalcError("got is empty, so there is nothing to check")
        members = container_of("got", got)
        return [(key, members.get(key)) for key in members.keys()]  # noqa: SIM118
    if isinstance(got, str | os.PathLike):
        raise DTypeError("got must be tensors, and is a path", hint="read it with tcalc.load")
    parts = got if isinstance(got, tuple | list) else (got,)
    if len(parts) != len(job.results):
        count = len(job.results)
        hint = 'to check only some, name them: got={"out_0": y}'
        raise TcalcError(f"the reference has {count} {plural('result', count)}, and the kernel {len(parts)}", hint=hint)
    return [(name, stored_of(name, part)) for name, part in zip(job.results, parts, strict=True)]
