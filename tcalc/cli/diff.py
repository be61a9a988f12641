"""`tcalc diff GOT REF`"""

from __future__ import annotations

from tcalc.cli.options import Arguments
from tcalc.cli.output import notifier, print_error
from tcalc.cli.reports import EVALUATION_OPTIONS, PROGRAM_OPTIONS, print_report
from tcalc.diagnose.diff.comparison import Criteria
from tcalc.diagnose.diff.model import diff
from tcalc.diagnose.sources import open_source
from tcalc.display.progress import Bar
from tcalc.display.reports.diff import DIFF_COLUMNS, diff_records, diff_totals, write_diff
from tcalc.errors import TcalcError
from tcalc.session import Session


def run(arguments: Arguments) -> int:
    arguments.refuse(f"{EVALUATION_OPTIONS} {PROGRAM_OPTIONS}", "in diff")
    if len(arguments.plain) != 2:
        raise TcalcError(f"diff takes two files or folders, not {len(arguments.plain)}", hint="tcalc diff GOT REF")
    if arguments.plain == ["-", "-"]:
        raise TcalcError("stdin can be read only once")
    if arguments.plot is not None:
        from tcalc.cli import plot

        plot.require_plot_target(arguments)
    session = Session(arguments.settings, notifier(arguments))
    got, ref = (open_source(text, session.notify) for text in arguments.plain)
    tolerances = arguments.rtol, arguments.atol, arguments.max_l2
    criteria = Criteria(*tolerances, arguments.squeeze, keeps_stores=arguments.plot is not None, match=arguments.match)
    with Bar(wanted=not arguments.quiet, items=len(ref.entries)) as bar:
        found = diff(
            session,
            got,
            ref,
            criteria,
            on_unreadable=lambda error: print_error(error, arguments),
            on_progress=lambda done, total: bar.update(done / total, min(done, len(ref.entries))),
        )
    if not found.comparisons:
        return 2
    records, totals = diff_records(found), diff_totals(found)
    print_report(arguments, lambda page: write_diff(page, found), DIFF_COLUMNS, records, **totals)
    if arguments.plot is not None:
        plot.deliver_errors(session, found, arguments)
    return 2 if found.unread else 0 if found.equal else 1
