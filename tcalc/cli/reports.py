"""What show, diff and check share: printing a report in the chosen format."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tcalc.cli.options import BATCH_OPTIONS, PLOT_OPTIONS, Arguments
from tcalc.cli.output import chosen_format
from tcalc.display.page import Page, csv_lines, json_line

EVALUATION_OPTIONS = f"-i -o --store --keep --shapes --assert --explain --why {BATCH_OPTIONS} {PLOT_OPTIONS} --cluster"
PROGRAM_OPTIONS = "-f --grad --upstream --got --compute --seed --engine --jit"


def print_report(
    arguments: Arguments,
    write: Callable[[Page], None],
    columns: Sequence[str],
    records: Sequence[dict[str, Any]],
    **totals: Any,
) -> None:
    """`write` is for people; the `records`, one a tensor, and the `totals` are for programs."""
    if arguments.format == "json":
        sys.stdout.write(json_line({**totals, "tensors": records}))
    elif arguments.format == "csv":
        sys.stdout.write(csv_lines(columns, records))
    elif records:
        print_page(arguments, write)


def print_page(arguments: Arguments, write: Callable[[Page], None], *, stderr: bool = False) -> None:
    page = Page(shutil.get_terminal_size().columns if chosen_format(arguments) == "pretty" else None)
    page.precision = arguments.precision
    write(page)
    if page.pretty:
        from tcalc.display.console import make_console

        make_console(arguments.color, stderr=stderr).print(page, soft_wrap=True)
    else:
        (sys.stderr if stderr else sys.stdout).write(page.plain())
