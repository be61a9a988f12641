"""`--explain`, `--why`, and the note that a NaN gets unasked."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from tcalc.cli.options import Arguments
from tcalc.cli.output import print_message
from tcalc.display.progress import Bar
from tcalc.interpreter import Value
from tcalc.interpreter.values import as_tensor
from tcalc.job import Job


def explain_before_running(job: Job, arguments: Arguments, upstream: Value, *, stdout_is_taken: bool) -> None:
    """Afterwards, an output may have replaced an input."""
    if arguments.explain:
        from tcalc.cli.reports import print_page
        from tcalc.diagnose.explain import explain
        from tcalc.display.reports.explain import write_tree

        root = explain(job.session, job.statements, None if upstream is None else as_tensor(upstream))
        with Bar.out_of_the_way():
            stderr = stdout_is_taken or arguments.prints_data
            print_page(arguments, lambda page: write_tree(page, root), stderr=stderr)
    if arguments.why and job.results:
        from tcalc.display.reports.why import why_text

        print_message(arguments, "why: ", why_text(job.session, job.results, job.statements))


def note_new_nan(job: Job, names: Sequence[str], arguments: Arguments) -> None:
    """`names` are the results that hold a NaN."""
    if names and not (arguments.why or arguments.quiet):
        from tcalc.display.reports.why import nan_note

        sys.stdout.flush()
        if note := nan_note(job.session, {name: job.results[name] for name in names}, job.statements):
            job.session.notify(note)
