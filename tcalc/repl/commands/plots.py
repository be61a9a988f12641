"""The commands :plot and :hist."""

from __future__ import annotations

from tcalc.display.plots.charts import figure_of, histogram_of
from tcalc.display.plots.figure import Figure
from tcalc.display.plots.subjects import source_of, subjects_of
from tcalc.display.plots.terminal import figure_lines
from tcalc.errors import Span
from tcalc.interpreter.values import as_tensor
from tcalc.repl.residence import store_of
from tcalc.repl.turn import Turn


def plot(turn: Turn, argument: Span) -> None:
    session, steps = turn.try_out(argument)
    title, labels, nodes = subjects_of(steps[-1])
    stores = [store_of(session, node) for node in nodes]
    _show(turn, figure_of(title, list(zip(labels, stores, strict=True)), session.settings.thread_count))


def hist(turn: Turn, argument: Span) -> None:
    session, steps = turn.try_out(argument)
    store = store_of(session, as_tensor(steps[-1].value))
    _show(turn, histogram_of(source_of(steps[-1]), store, session.settings.thread_count))


def _show(turn: Turn, figure: Figure) -> None:
    turn.work.figure = figure
    for line in figure_lines(figure, turn.screen.width, turn.screen.colored):
        turn.say(line)
