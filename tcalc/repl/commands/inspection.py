"""The commands that look at an expression."""

from __future__ import annotations

import time

import numpy as np

from tcalc import io
from tcalc.display.highlight import highlighted
from tcalc.dtypes import numeric
from tcalc.errors import Script, Span, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.values import as_tensor, nodes_in
from tcalc.repl.lines import unquoted
from tcalc.repl.materialize import store_of
from tcalc.repl.transaction import Prose, Transaction
from tcalc.session import Session, as_result, named_results

_TIMING_SECONDS, _MOST_RUNS = 0.3, 100
_MOST_CHECKED = 1 << 24


def formula(transaction: Transaction, argument: Span) -> None:
    from tcalc.display.formula import formula_of

    session, statements = transaction.try_out(argument)
    node = as_tensor(statements[-1].value)
    lines = formula_of(node, session.scope.names)
    for line in lines:
        transaction.say(highlighted(line))
    if doubt := _doubt(session, node, "\n".join(lines)):
        transaction.note(doubt)


def _doubt(session: Session, node: Node, source: str) -> str:
    """Runs a formula, if that is quick, and tells where it does not give the numbers that it stands for."""
    session = session.fork(quiet=True)
    try:
        written = as_tensor(session.value_of(Script(source)))
    except TcalcError as error:
        raise TcalcError(f"this has no formula that tcalc can read back: {error.message}") from None
    if written.shape != node.shape:
        raise TcalcError(f"this has no formula that tcalc can read back: it would have the shape {written.shape}")
    if sum(part.size for part in ancestry([node, written], lambda part: part not in session.known)) > _MOST_CHECKED:
        return ""
    want = numeric(session.force(node)).astype(np.complex128)
    try:
        got = numeric(session.force(written)).astype(np.complex128)
    except TcalcError as error:
        return f"this does not hold for the present values: {error.message}"
    tolerance = node.dtype.epsilon**0.5
    with np.errstate(all="ignore"):
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        differs = ~np.isclose(got, want, tolerance, node.dtype.epsilon * 100 * scale, equal_nan=True)
    if not differs.any():
        return ""
    place = f" at {np.argwhere(differs)[0].tolist()}" if node.shape else ""
    return f"for the present values this differs from tcalc's result{place}, which takes more care at the edges"


def explain(transaction: Transaction, argument: Span) -> None:
    from tcalc.diagnose.explain import explain
    from tcalc.display.page import Page
    from tcalc.display.reports.explain import write_tree

    session, statements = transaction.try_out(argument)
    named_results(statements[-1])  # refuses what is no tensor
    page = Page(transaction.screen.width if transaction.screen.pretty else None, transaction.work.precision)
    write_tree(page, explain(session, [*transaction.work.definitions.values(), *statements]))
    transaction.say(page.__rich__())


def view(transaction: Transaction, argument: Span) -> None:
    from tcalc.display.tensors.grid import Grid

    text = argument.text.strip()
    path = io.at_home(unquoted(text))
    if path != "-" and io.is_path(path):
        session = transaction.session.fork()
        value = session.read_value(path)
    else:
        session, statements = transaction.try_out(argument)
        value = statements[-1].value
    title = " ".join(text.split()) or "ans"
    transaction.say(Grid(title, store_of(session, as_tensor(value)), transaction.work.precision))


def why(transaction: Transaction, argument: Span) -> None:
    from tcalc.display.reports.why import why_text

    session, statements = transaction.try_out(argument)
    transaction.say(Prose(why_text(session, named_results(statements[-1]))))


def time_(transaction: Transaction, argument: Span) -> None:
    session, statements = transaction.try_out(argument)
    started = time.perf_counter()
    program = session.program(nodes_in([statements[-1].value]) or [as_result(statements[-1].value)])
    program.run()
    seconds = [time.perf_counter() - started]
    while sum(seconds) + seconds[-1] < _TIMING_SECONDS and len(seconds) < _MOST_RUNS:
        started = time.perf_counter()
        program.run()
        seconds.append(time.perf_counter() - started)
    if statement := transaction.run(argument):
        transaction.show_statement(statement)
    again = f", then {_duration(min(seconds[1:]))} at best in {len(seconds) - 1} more runs" if len(seconds) > 2 else ""
    transaction.remark(f"{_duration(seconds[0])}{again}")


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
