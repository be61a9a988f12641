"""`tcalc show FILE ...`"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial

from tcalc.cli.options import DIFF_OPTIONS, Arguments
from tcalc.cli.output import notifier, print_error
from tcalc.cli.reports import EVALUATION_OPTIONS, PROGRAM_OPTIONS, print_report
from tcalc.diagnose.sources import Entry, open_source
from tcalc.diagnose.summary import BINS, Summary, summarize
from tcalc.display.progress import Bar
from tcalc.display.reports.show import COLUMNS, summary_record, write_summaries
from tcalc.errors import FileError, TcalcError, printable
from tcalc.storage import ArrayStore, Store


def run(arguments: Arguments) -> int:
    arguments.refuse(f"{EVALUATION_OPTIONS} {PROGRAM_OPTIONS} {DIFF_OPTIONS} --plot", "in show")
    if not arguments.plain:
        raise TcalcError("show needs a file or a folder", hint="tcalc show FILE ...")
    threads, bins = arguments.settings.thread_count, 0 if arguments.prints_data else BINS
    summaries: list[tuple[str, Summary]] = []
    status = 0
    with Bar(wanted=not arguments.quiet):
        for text in arguments.plain:
            try:
                entries = list(_entries(text, arguments))
            except TcalcError as error:
                print_error(error, arguments)
                status = 2
                continue
            for entry in entries:
                try:
                    summaries.append((entry.name, summarize(entry.open(), threads, bins)))
                except TcalcError as error:
                    if entry.is_excused(error):
                        notifier(arguments)(printable(f"skipping {error.message}"))
                    else:
                        print_error(error, arguments)
                        status = 2
    if summaries:
        records = [summary_record(*named) for named in summaries]
        print_report(arguments, lambda page: write_summaries(page, summaries), COLUMNS, records)
    return status


def _entries(text: str, arguments: Arguments) -> Iterator[Entry]:
    """Among several arguments, each name says where it is from."""
    source = open_source(text, notifier(arguments))
    if not source.entries:
        raise FileError(text, f"this {source.kind} holds no tensors")
    prefixes = {"container": f"{text}:", "folder": os.path.join(text, "")} if len(arguments.plain) > 1 else {}
    for entry in source.in_natural_order():
        yield entry._replace(name=prefixes.get(source.kind, "") + entry.name)
    if source.kind == "tensor" and isinstance(table := source.entries[0].open(), Store) and len(table.labels) > 1:
        for column, label in enumerate(table.labels):
            if label:
                yield Entry(f"{text}:{label}", partial(ArrayStore, table.read(table.layout)[:, column]), label)
