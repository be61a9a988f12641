"""What `show` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tcalc.diagnose.scan import Index
from tcalc.diagnose.summary import Summary
from tcalc.display.page import Page, Words, index_text
from tcalc.display.table import write_table
from tcalc.display.tensors.sparkline import sparkline

COLUMNS = ("name", "dtype", "shape", "min", "max", "mean", "std", "nan", "inf", "first_nan", "first_inf")


def summary_record(name: str, summary: Summary) -> dict[str, Any]:
    fields = {**summary._asdict(), "name": name, "dtype": summary.dtype.name}
    return {column: fields[column] for column in COLUMNS} | {"stored": summary.stored_as or summary.dtype.name}


def write_summaries(page: Page, summaries: Sequence[tuple[str, Summary]]) -> None:
    titles = ("name", "dtype", "shape", "min", "max", "mean", "std", "histogram", "NaN", "inf")
    rows: list[list[Words]] = []
    for name, summary in summaries:
        rows.append(
            [
                (name, "name"),
                (summary.dtype.name + (f" from {summary.stored_as}" if summary.stored_as else ""), "dtype"),
                (str(summary.shape), "shape"),
                *map(page.number, (summary.min, summary.max, summary.mean, summary.std)),
                (sparkline(summary.histogram, ascii_only=not page.pretty), "chart"),
                _count(summary.nan, summary.first_nan),
                _count(summary.inf, summary.first_inf),
            ]
        )
    write_table(page, titles, rows, right=titles[3:7])
    if any(summary.dtype.kind == "c" for _, summary in summaries):
        page.line(("The statistics of complex numbers are those of their magnitudes.", "faint"))


def _count(count: int, first: Index | None) -> Words:
    if not count:
        return "0", "faint"
    place = f" at {index_text(first)}" if first else ""
    return f"{count:,}, first{place}" if count > 1 else f"1{place}", "bad"
