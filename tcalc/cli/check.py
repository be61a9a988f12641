"""`tcalc check PROGRAM NAME=VALUE ... --got [NAME=]FILE ...`"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from tcalc import io
from tcalc.cli.arguments import DIFF_OPTIONS, Arguments, split_name
from tcalc.cli.oneshot import open_session, program_and_bindings
from tcalc.cli.reports import EVALUATION_OPTIONS, print_report
from tcalc.diagnose.check.verdict import Checker
from tcalc.display.progress import Bar
from tcalc.display.reports.check import finding_record, write_findings
from tcalc.display.reports.comparison import COLUMNS
from tcalc.errors import FileError, TcalcError, printable, suggest
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import Value
from tcalc.io.container import listing
from tcalc.job import Job, Request
from tcalc.ops.sparse.tensor import dense
from tcalc.session import Session, as_result

_USAGE = "tcalc check 'softmax(x)' x=x.npy --got out.npy"
_RESULT_NAME = re.compile(r"out(_\d+)?|grad_\w+")


def run(arguments: Arguments) -> int:
    arguments.refuse(EVALUATION_OPTIONS, "in check")
    arguments.refuse(DIFF_OPTIONS, "in check, which works out the tolerance from the formula")
    if not arguments.got or not (arguments.plain or arguments.scripts):
        raise TcalcError("check needs a program, and a kernel's output after --got", hint=_USAGE)
    scripts, bindings = program_and_bindings(arguments)
    expressions = [text for text in (arguments.upstream or "", *bindings.values()) if not io.is_path(text)]
    strays = _results_among(bindings, [*(script.text for script in scripts), *expressions])
    words = [*arguments.got, *(f"{name}={bindings.pop(name)}" for name in strays)]
    session = open_session(arguments, bindings)
    upstream = None if arguments.upstream is None else session.read_value(arguments.upstream)
    job = Job(session, Request(scripts))
    variables = session.scope.names
    named: dict[str, Value] = {**variables, **job.results}
    # A name that the program assigns means itself, also if it looks like a gradient's.
    assigned = {name for name, value in variables.items() if job.bindings.get(name) is not value}
    gradients = {f"grad_{name}": name for name in variables if f"grad_{name}" not in assigned}
    # An input would always match itself, so a container's copy of it must not count as a result.
    inputs = variables.keys() - assigned - job.results.keys() - gradients.keys()
    outputs = [output for word in words for output in _outputs(session, word, {*named, *gradients} - inputs, inputs)]
    _note_replaced(job, assigned)
    targets = list(dict.fromkeys(gradients[name] for name, _ in outputs if name in gradients))
    _require_use(arguments, targets)
    if targets:
        named |= session.gradients(job.last_statement.value, targets, upstream, job.bindings)
    results = [dense(as_result(_look_up(name, named, gradients))) for name, _ in outputs]
    with Bar(wanted=not arguments.quiet):
        findings = [Checker(session, result).check(*output) for output, result in zip(outputs, results, strict=True)]
    equal = all(finding.verdict == "rounding" for finding in findings)
    if equal and not any(result.size for result in results):
        session.notify("there are no elements, so only shapes were compared")
    records = list(map(finding_record, findings))
    print_report(arguments, lambda page: write_findings(page, findings), (*COLUMNS, "verdict"), records, equal=equal)
    return 0 if equal else 1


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


def _look_up(name: str, named: Mapping[str, Value], gradients: Collection[str]) -> Value:
    if name not in named:
        hint = "name each part of a tuple: --got out_0=FILE" if name == "out" else suggest(name, [*named, *gradients])
        raise TcalcError(f"there is no result, variable or gradient {name} to check", hint=hint)
    return named[name]
