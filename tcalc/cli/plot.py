"""`--plot FILE`"""

from __future__ import annotations

from tcalc.cli.options import Arguments
from tcalc.diagnose.check.findings import Finding
from tcalc.diagnose.diff.model import Diff
from tcalc.display.plots import export
from tcalc.display.plots.charts import figure_of
from tcalc.display.plots.errors import MOST_MAPPED as MOST_MAPPED
from tcalc.display.plots.errors import figure_of_check, figure_of_diff
from tcalc.display.plots.figure import Figure
from tcalc.display.plots.style import Style
from tcalc.display.plots.subjects import subjects_of
from tcalc.errors import TcalcError
from tcalc.job import Job
from tcalc.session import Session


def require_plot_target(arguments: Arguments, *, stdout_is_taken: bool = False) -> None:
    """Refuses before the work."""
    assert arguments.plot is not None
    if arguments.plot != "-":
        export.require_drawable(arguments.plot)
    elif stdout_is_taken or arguments.prints_data:
        raise TcalcError("stdout carries data, so --plot - has nowhere to draw", hint="use --plot figure.png")


def style_of(arguments: Arguments) -> Style:
    return Style(arguments.xlabel, arguments.ylabel, arguments.log, arguments.markers)


def figure_of_job(job: Job, style: Style) -> Figure:
    title, labels, nodes = subjects_of(job.last_statement)
    stores = job.session.stores(nodes)
    return figure_of(title, list(zip(labels, stores, strict=True)), job.session.settings.thread_count, style)


def deliver(figure: Figure, arguments: Arguments) -> None:
    assert arguments.plot is not None
    if arguments.plot != "-":
        export.save_figure(figure, arguments.plot)
        return
    from tcalc.display.console import has_color_scale, make_console
    from tcalc.display.plots.terminal import figure_lines

    console = make_console(arguments.color)
    for line in figure_lines(figure, console.width, has_color_scale(console)):
        console.print(line, soft_wrap=True)


def deliver_errors(session: Session, found: Diff | list[Finding], arguments: Arguments) -> None:
    """After the report of a diff or a check."""
    figure = figure_of_diff(session, found) if isinstance(found, Diff) else figure_of_check(session, found)
    if figure is None:
        session.notify("nothing was plotted, since no elements could be compared")
        return
    if arguments.plot == "-":
        print()
    deliver(figure, arguments)
