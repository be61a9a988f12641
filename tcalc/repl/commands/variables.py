"""The commands that list and forget variables."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterable

from rich.text import Text

from tcalc.diagnose.summary import summarize
from tcalc.display.page import Page
from tcalc.display.table import write_table
from tcalc.display.tensors.pretty import statistic
from tcalc.display.tensors.sparkline import sparkline
from tcalc.errors import FileError, Span, TcalcError, byte_size, plural, printable, shorten, suggest
from tcalc.graph.node import Node
from tcalc.interpreter.library.modules import NUMBERS
from tcalc.interpreter.scope import ANSWER_NAMES
from tcalc.interpreter.values import dtype_text, nodes_in
from tcalc.io import Container
from tcalc.libraries.state import Libraries
from tcalc.ops.registry import FUNCTIONS
from tcalc.ops.sparse.tensor import Sparse
from tcalc.repl.materialize import existing_store, readable
from tcalc.repl.transaction import Transaction, words_for
from tcalc.session import AnsweringScope, Result

_MOST_SCANNED = 1 << 28


def vars_(transaction: Transaction, argument: Span) -> None:
    transaction.is_paged = True
    if transaction.work.names:
        list_variables(transaction, transaction.work.names)
    else:
        transaction.remark("there are no variables yet")


def list_variables(transaction: Transaction, names: Iterable[str]) -> None:
    rows = []
    for name in names:
        value = transaction.work.names[name]
        if isinstance(value, Container):
            count = len(value.keys())
            cells = [Text(printable(f"{value.path}, with {count:,} {plural('tensor', count)}"))]
        else:
            cells = _cells(transaction, value) if isinstance(value, Node | Sparse) else [words_for(value)]
        rows.append([Text(name, "name"), *cells])
    write_table(
        page := Page(transaction.screen.width),
        ["name", "dtype", "shape", "range", "", "memory"],
        rows,
        droppable=(4, 5),
    )
    transaction.say(page)


def _cells(transaction: Transaction, value: Result) -> list[Text]:
    nodes = nodes_in([value])
    stores = [existing_store(transaction.session, node) for node in nodes]
    size = sum(node.nbytes for node in nodes)
    place = "" if all(store and store.in_memory for store in stores) else " on disk" if all(stores) else ", lazy"
    is_on_gpu = all(store and store.device is not None for store in stores)
    place = " on the GPU" if is_on_gpu else place
    span, chart = Text("not read", "faint"), Text()
    try:
        if not place or is_on_gpu or size <= _MOST_SCANNED:
            span, chart = _range(transaction, value)
    except FileError:
        span = Text("its file has changed", "bad")
    dtype = dtype_text(value)
    return [Text(dtype, "dtype"), Text(str(value.shape), "shape"), span, chart, Text(byte_size(size) + place, "faint")]


def _range(transaction: Transaction, value: Result) -> tuple[Text, Text]:
    summary = summarize(readable(transaction.session, value), transaction.session.settings.thread_count)
    ends = [end for end in dict.fromkeys((summary.min, summary.max)) if end is not None]
    texts = [str(bool(end)) if value.dtype.kind == "b" else statistic(end, transaction.work.precision) for end in ends]
    span = " to ".join(f"|{text}|" if value.dtype.kind == "c" else text for text in texts)
    counts = [Text(f"{count:,} {what}", "bad") for what, count in (("NaN", summary.nan), ("inf", summary.inf)) if count]
    is_spread = len(ends) > 1 and sum(summary.histogram) > len(summary.histogram)
    chart = sparkline(summary.histogram) if is_spread and transaction.screen.pretty else ""
    return Text("  ").join([Text(span)] * bool(span) + counts), Text(chart, "chart")


def delete(transaction: Transaction, argument: Span) -> None:
    for name in known_names(argument.text, transaction.work.names):
        del transaction.work.names[name]
        # Only here does a later line mean something else for it.
        if name in (*FUNCTIONS, *NUMBERS, *ANSWER_NAMES):
            transaction.work.record(f":del {name}")


def reset(transaction: Transaction, argument: Span) -> None:
    session = transaction.session
    session.scope, session.opened = AnsweringScope(Libraries()), []
    if session.draws:
        # A saved script starts at the first draw of its seed, so fresh numbers need another.
        session.reseed(random.Random(f"{session.seed} {session.draws}").getrandbits(64))
    transaction.work.script = ()


def known_names(text: str, known: Collection[str]) -> list[str]:
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    for name in names:
        if name not in known:
            raise TcalcError(f"there is no variable {shorten(name)}", hint=suggest(name, known))
    return names
