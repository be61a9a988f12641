"""A single evaluation, from the arguments to what is printed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

from tcalc.cli.explain import explain_before_running, note_new_nan
from tcalc.cli.options import Arguments, bindings_of
from tcalc.cli.output import (
    chosen_format,
    notifier,
    print_refutation,
    print_results,
    print_types,
    printer,
    require_printable,
)
from tcalc.display.progress import Bar
from tcalc.errors import Notify, Script
from tcalc.interpreter import Value
from tcalc.job import STDIN, CommandSession, Job, Request, explaining_file_names, holds_nan, open_kept, takes_stdout
from tcalc.repl.pasting import as_typed
from tcalc.syntax import read_script


def evaluate(arguments: Arguments, request: Request, bind: Callable[[CommandSession], Value]) -> int:
    """One evaluation. `bind` gives the session its inputs, and returns the upstream gradient."""
    stdout_is_taken = takes_stdout([path for _, path in request.outputs])
    if arguments.plot is not None:
        from tcalc.cli import plot

        plot.require_plot_target(arguments, stdout_is_taken=stdout_is_taken)
        request = request._replace(prints_value=arguments.prints_data)
    with Bar(wanted=not arguments.quiet) as bar:
        session = open_session(arguments, {})
        if bar.is_live:
            session.settings = session.settings._replace(progress=bar.update)
        is_data = stdout_is_taken or arguments.prints_data
        session.printer = printer(arguments, to_stdout=not is_data)
        is_only_printed = not (request.outputs or request.grad or request.asserts or arguments.plot or arguments.shapes)
        request = request._replace(prints_prose=is_only_printed and not (is_data or arguments.explain or arguments.why))
        request = request._replace(outlines_container=is_only_printed and chosen_format(arguments) == "pretty")
        upstream = bind(session)
        if arguments.keep:
            request = request._replace(kept=open_kept(session, arguments.keep, [path for _, path in request.outputs]))
        with explaining_file_names(request.scripts[0].text, session.scope.names):
            job = Job(session, request, upstream)
        _note_unused(arguments, job)
        if not arguments.shapes:
            require_printable(job, arguments)
            explain_before_running(job, arguments, upstream, stdout_is_taken=stdout_is_taken)
            figure = None if arguments.plot is None else plot.figure_of_job(job, plot.style_of(arguments))
            outcome = job.run(on_nan=lambda names: note_new_nan(job, names, arguments))
    if arguments.shapes:
        if request.outputs:
            session.notify("--shapes writes no files")
        print_types(job, arguments)
        return 0
    if figure:
        plot.deliver(figure, arguments)
    if job.container and request.outlines_container:
        from tcalc.cli.reports import print_page
        from tcalc.display.reports.tree import write_container

        print_page(arguments, partial(write_container, name="", container=job.container))
    elif not stdout_is_taken:
        print_results(outcome.printed, arguments, named=[*job.results, *job.texts] != ["out"])
    note_new_nan(job, [name for name, result in outcome.printed.items() if holds_nan(result)], arguments)
    if outcome.refuted:
        print_refutation(outcome.refuted)
    return int(bool(outcome.refuted))


def _note_unused(arguments: Arguments, job: Job) -> None:
    notify = job.session.notify
    if (arguments.outputs or arguments.plot) and not (job.printed or arguments.explain or arguments.shapes):
        arguments.note_unused("--precision --format", "when every result goes to a file", notify)
    if not job.session.draws:
        arguments.note_unused("--seed", "on a program that draws no random numbers", notify)


def program_and_bindings(arguments: Arguments) -> tuple[list[Script], dict[str, str]]:
    if paths := script_paths(arguments):
        return [as_typed(read_script(path)) for path in paths], bindings_of(arguments.plain)
    return [as_typed(Script(arguments.plain[0]))], bindings_of(arguments.plain[1:])


def script_paths(arguments: Arguments) -> list[str]:
    """With no program at all, it comes from stdin."""
    return arguments.scripts or ([] if arguments.plain else ["-"])


def open_session(arguments: Arguments, bindings: Mapping[str, str], notify: Notify | None = None) -> CommandSession:
    session = CommandSession(arguments.settings, notify or notifier(arguments), arguments.seed)
    session.shapes_only = arguments.shapes
    session.printer = printer(arguments, to_stdout=False)
    session.scripts = script_paths(arguments)
    session.stdin_taken = any(path in STDIN for path in session.scripts)
    session.bind_all(bindings)
    return session


def cluster_connection(arguments: Arguments) -> contextlib.AbstractContextManager[object]:
    if not arguments.cluster or arguments.shapes or arguments.dry_run:
        return contextlib.nullcontext()
    from tcalc.engine.cluster.connection import connected

    return connected(arguments.settings.checked(), notifier(arguments))
