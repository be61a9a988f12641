"""The commands :plot and :hist."""

from __future__ import annotations

from tcalc.display.plots.charts import figure_of, histogram_of
from tcalc.display.plots.figure import Figure
from tcalc.display.plots.style import split_style
from tcalc.display.plots.subjects import subjects_of, title_of
from tcalc.display.plots.terminal import figure_lines
from tcalc.errors import Span
from tcalc.interpreter.values import as_tensor
from tcalc.repl.materialize import store_of
from tcalc.repl.transaction import Transaction


def plot(transaction: Transaction, argument: Span) -> None:
    end, style = split_style(argument.text)
    session, statements = transaction.try_out(argument._replace(end=argument.start + end))
    title, labels, nodes = subjects_of(statements[-1])
    stores = [store_of(session, node) for node in nodes]
    named = list(zip(labels, stores, strict=True))
    _show(transaction, figure_of(title, named, session.settings.thread_count, style))


def hist(transaction: Transaction, argument: Span) -> None:
    end, style = split_style(argument.text)
    session, statements = transaction.try_out(argument._replace(end=argument.start + end))
    store = store_of(session, as_tensor(statements[-1].value))
    _show(transaction, histogram_of(title_of(statements[-1]), store, session.settings.thread_count, style))


def _show(transaction: Transaction, figure: Figure) -> None:
    transaction.work.figure = figure
    for line in figure_lines(figure, transaction.screen.width, transaction.screen.colored):
        transaction.say(line)
