"""`tcalc diff GOT REF`"""

from __future__ import annotations

import math

from tcalc.cli.arguments import Arguments
from tcalc.cli.output import notifier, print_error
from tcalc.cli.reports import EVALUATION_OPTIONS, PROGRAM_OPTIONS, print_report
from tcalc.diagnose.diff.comparison import Comparison, compare, type_of
from tcalc.diagnose.sources import Pair, open_source, paired
from tcalc.display.progress import Bar
from tcalc.display.reports.diff import COLUMNS, diff_record, write_comparisons
from tcalc.errors import TcalcError
from tcalc.session import Session


def run(arguments: Arguments) -> int:
    arguments.refuse(f"{EVALUATION_OPTIONS} {PROGRAM_OPTIONS}", "in diff")
    if len(arguments.plain) != 2:
        raise TcalcError(f"diff takes two files or folders, not {len(arguments.plain)}", hint="tcalc diff GOT REF")
    if arguments.plain == ["-", "-"]:
        raise TcalcError("stdin can be read only once")
    if math.inf in (arguments.rtol, arguments.atol):
        raise TcalcError("a tolerance must be finite")
    session = Session(arguments.settings, notifier(arguments))
    pairs = paired(*(open_source(text, session.notify) for text in arguments.plain))
    results = []
    with Bar(wanted=not arguments.quiet, items=len(pairs)) as bar:
        for done, pair in enumerate(pairs, 1):
            try:
                results.append(_compare(session, pair, arguments))
            except TcalcError as error:
                print_error(error, arguments)
            bar.update(done / len(pairs), done)
    if not results:
        return 2
    unread = len(pairs) - len(results)
    equal = not unread and all(result.status == "ok" for result in results)
    if equal and not any(result.ref and math.prod(result.ref.shape) for result in results):
        session.notify("there are no elements, so only shapes were compared")
    records = list(map(diff_record, results))
    columns = (*COLUMNS, "rtol", "atol")
    print_report(arguments, lambda page: write_comparisons(page, results, unread), columns, records, equal=equal)
    return 2 if unread else 0 if equal else 1


def _compare(session: Session, pair: Pair, arguments: Arguments) -> Comparison:
    if pair.got and pair.ref:
        return compare(session, pair.name, pair.got.open(), pair.ref.open(), arguments.rtol, arguments.atol)
    got, ref = (type_of(entry.open()) if entry else None for entry in (pair.got, pair.ref))
    return Comparison(pair.name, got, ref)
