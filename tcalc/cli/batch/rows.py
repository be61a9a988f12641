"""Where the rows of a batch go: to stdout, or with `-o rows.csv` into a table."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

from tcalc import io
from tcalc.batch.pairing import Item
from tcalc.cli.options import Arguments
from tcalc.cli.output import chosen_format
from tcalc.display.progress import Bar
from tcalc.display.reports.batch import Cell, Rows
from tcalc.io.destination import writing

RowWriter = Callable[[Mapping[str, str], Mapping[str, Cell]], None]


@contextlib.contextmanager
def row_writer(
    path: str | None, outputs: io.Outputs, names: Sequence[str], items: Sequence[Item], arguments: Arguments
) -> Iterator[RowWriter]:
    if path is None:
        rows = Rows(chosen_format(arguments), names, (item.values for item in items), arguments.precision)

        def print_row(values: Mapping[str, str], results: Mapping[str, Cell]) -> None:
            with Bar.out_of_the_way():
                sys.stdout.write(rows.text(values, results))

        yield print_row
        return
    from tcalc.io.formats.table.writing import compressing, separator_for

    rows = Rows("csv", names, (), arguments.precision, separator="," if separator_for(path) == "," else "\t")
    with writing(path), open(outputs.add_empty(path).path, "wb") as file, compressing(file, path) as stream:

        def write_row(values: Mapping[str, str], results: Mapping[str, Cell]) -> None:
            stream.write(rows.text(values, results).encode())

        yield write_row
