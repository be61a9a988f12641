"""`tcalc check PROGRAM NAME=VALUE ... --got [NAME=]FILE ...`"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from tcalc import io
from tcalc.cli.arguments import Arguments, split_name
from tcalc.cli.oneshot import open_session, program_and_bindings
from tcalc.cli.reports import EVALUATION_OPTIONS, print_report
from tcalc.diagnose.check import Checker
from tcalc.display.comparisons import COLUMNS
from tcalc.display.progress import Bar
from tcalc.display.verdicts import finding_record, write_findings
from tcalc.errors import FileError, TcalcError, suggest
from tcalc.interpreter import Value
from tcalc.io.container import listing
from tcalc.job import Job, Request
from tcalc.ops.sparse import dense
from tcalc.session import Session, as_result

_USAGE = "tcalc check 'softmax(x)' x=x.npy --got out.npy"


def run(arguments: Arguments) -> int:
    arguments.refuse(EVALUATION_OPTIONS, "in check")
    arguments.refuse("--rtol --atol", "in check, which works out the tolerance from the formula")
    if not arguments.got or (not arguments.plain and arguments.script is None):
        raise TcalcError("check needs a program, and a kernel's output after --got", hint=_USAGE)
    script, bindings = program_and_bindings(arguments)
    session = open_session(arguments, bindings)
    upstream = None if arguments.upstream is None else session.read_value(arguments.upstream)
    job = Job(session, Request(script))
    variables = session.scope.names
    named: dict[str, Value] = {**variables, **job.results}
    # A name that the program assigns means itself, also if it looks like a gradient's.
    assigned = {name for name, value in variables.items() if job.bindings.get(name) is not value}
    gradients = {f"grad_{name}": name for name in variables if f"grad_{name}" not in assigned}
    outputs = [output for word in arguments.got for output in _outputs(session, word, {*named, *gradients})]
    targets = list(dict.fromkeys(gradients[name] for name, _ in outputs if name in gradients))
    _require_use(arguments, targets)
    if targets:
        named |= session.gradients(job.step.value, targets, upstream, job.bindings)
    results = [dense(as_result(_look_up(name, named, gradients))) for name, _ in outputs]
    with Bar(wanted=not arguments.quiet):
        findings = [Checker(session, result).check(*output) for output, result in zip(outputs, results, strict=True)]
    equal = all(finding.verdict == "rounding" for finding in findings)
    records = list(map(finding_record, findings))
    print_report(arguments, lambda page: write_findings(page, findings), (*COLUMNS, "verdict"), records, equal=equal)
    return 0 if equal else 1


def _outputs(session: Session, word: str, known: Collection[str]) -> Iterator[tuple[str, io.Stored]]:
    """A container with no name before it holds results under their names, as -o writes them."""
    name, text = split_name(word)
    path, key = io.split_key(text)
    keys = io.keys_of(path) if name is None and key is None and io.is_container_path(path) else []
    if len(keys) > 1 or (keys and keys[0].startswith("grad_") and keys[0] in known):
        if not (results := [key for key in keys if key in known]):
            hint = f"take one, as in --got out={path}:{keys[0]}"
            raise FileError(path, f"none of its tensors is named like a result: it holds {listing(keys)}", hint=hint)
        if others := [key for key in keys if key not in known]:
            session.notify(f"{path}: not checked, since the program has no such results: {listing(others)}")
        yield from ((key, _tensor(session, path, key)) for key in results)
    else:
        yield name or "out", _tensor(session, path, key)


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
