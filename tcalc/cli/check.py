"""`tcalc check PROGRAM NAME=VALUE ... --got [NAME=]FILE ...`"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from tcalc import io
from tcalc.cli.evaluate import open_session, program_and_bindings
from tcalc.cli.options import DIFF_OPTIONS, Arguments, split_name
from tcalc.cli.reports import EVALUATION_OPTIONS, print_report
from tcalc.diagnose.check.checker import Inquiry
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.check.targets import Targets
from tcalc.diagnose.check.verdict import check
from tcalc.display.progress import Bar
from tcalc.display.reports.check import CHECK_COLUMNS, check_records, check_totals, write_findings
from tcalc.errors import FileError, TcalcError, printable
from tcalc.graph.node import Node, ancestry
from tcalc.io.container import listing
from tcalc.job import Job, Request
from tcalc.ops.guards import machine_arithmetic
from tcalc.session import Session

_USAGE = "tcalc check 'softmax(x)' x=x.npy --got out.npy"
_RESULT_NAME = re.compile(r"out(_\d+)?|grad_\w+")


def run(arguments: Arguments) -> int:
    arguments.refuse(EVALUATION_OPTIONS, "in check")
    arguments.refuse(DIFF_OPTIONS, "in check, which works out the tolerance from the formula")
    if not arguments.got or not (arguments.plain or arguments.scripts):
        raise TcalcError("check needs a program, and a kernel's output after --got", hint=_USAGE)
    if arguments.plot is not None:
        from tcalc.cli import plot

        plot.require_plot_target(arguments)
    allowance = Allowance.named(arguments.compute, arguments.allow)
    scripts, bindings = program_and_bindings(arguments)
    expressions = [text for text in (arguments.upstream or "", *bindings.values()) if not io.is_path(text)]
    strays = _results_among(bindings, [*(script.text for script in scripts), *expressions])
    words = [*arguments.got, *(f"{name}={bindings.pop(name)}" for name in strays)]
    with machine_arithmetic():
        session = open_session(arguments, bindings)
        session.keeps_history = True  # The reference has to do every step again.
        upstream = None if arguments.upstream is None else session.read_value(arguments.upstream)
        job = Job(session, Request(scripts))
    targets = Targets(session, job.bindings, job.results)
    got = [output for word in words for output in _outputs(session, word, targets.results, targets.inputs)]
    _note_replaced(job, targets.assigned)
    _require_use(arguments, [targets.gradients[name] for name, _ in got if name in targets.gradients])
    results = targets.nodes([name for name, _ in got], upstream)
    with Bar(wanted=not arguments.quiet):
        is_mapped = arguments.plot is not None and len(got) <= plot.MOST_MAPPED
        verdicts = check(session, results, got, Inquiry(allowance), targets.forward, keeps_stores=is_mapped)
    records, totals = check_records(verdicts.findings), check_totals(verdicts)
    print_report(
        arguments, lambda page: write_findings(page, verdicts, as_flags=True), CHECK_COLUMNS, records, **totals
    )
    if arguments.plot is not None:
        plot.deliver_errors(session, verdicts.findings, arguments)
    return 0 if totals["equal"] else 1


def _results_among(bindings: Collection[str], sources: Sequence[str]) -> list[str]:
    """In `--got out=a.npy grad_x=b.npy`, the last word looks like an input, but nothing reads it."""
    mentioned = {word for source in sources for word in re.findall(r"\w+", re.sub("#.*", "", source))}
    return [name for name in bindings if _RESULT_NAME.fullmatch(name) and name not in mentioned]


def _note_replaced(job: Job, assigned: Collection[str]) -> None:
    """The same slip with a name that the program assigns cannot be told from an input for certain."""
    read = set(ancestry(value for value in job.session.scope.names.values() if isinstance(value, Node)))
    for name, value in job.bindings.items():
        if name in assigned and isinstance(value, Node) and value not in read:
            job.session.notify(f"the program replaces the input {name}: to check it instead, write --got {name}=FILE")


def _outputs(
    session: Session, word: str, known: Collection[str], inputs: Collection[str]
) -> Iterator[tuple[str, io.Stored]]:
    """A container with no name before it holds results under their names, as -o writes them."""
    name, text = split_name(word)
    path, key = io.split_key(text)
    keys = io.keys_of(path) if name is None and key is None and io.is_container_path(path) else []
    if len(keys) > 1:
        if not (results := [key for key in keys if key in known]):
            example = next((key for key in keys if key not in inputs), "KEY")
            hint = f"take one, as in --got out={path}:{example}"
            raise FileError(path, f"none of its tensors is named like a result: it holds {listing(keys)}", hint=hint)
        if others := [key for key in keys if key not in known and key not in inputs]:
            # A note may have several lines, so a line break in a key has to be escaped here.
            session.notify(printable(f"{path}: not checked, since the program has no such results: {listing(others)}"))
        yield from ((key, _tensor(session, path, key)) for key in results)
    else:
        own = keys[0] if keys else key if key and _RESULT_NAME.fullmatch(key) else ""
        yield name or (own if own in known else "out"), _tensor(session, path, key)


def _tensor(session: Session, path: str, key: str | None) -> io.Stored:
    if isinstance(found := session.open(path, key), io.Container):
        raise FileError(path, f"it holds {listing(found.keys())}", hint=f"take one tensor, as in {path}:KEY")
    return found


def _require_use(arguments: Arguments, targets: Collection[str]) -> None:
    for name in arguments.grad:
        if name not in targets:
            raise TcalcError(f"there is nothing to check grad_{name} against", hint=f"add --got grad_{name}=FILE")
    if not targets:
        arguments.refuse("--upstream", "without a gradient to check, such as --got grad_x=FILE")
