"""What `show` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tcalc.diagnose.scan import Index
from tcalc.diagnose.summary import Summary
from tcalc.display.page import Page, Words
from tcalc.display.table import write_table
from tcalc.display.tensors.sparkline import sparkline

COLUMNS = ("name", "dtype", "shape", "min", "max", "mean", "std", "nan", "inf", "first_nan", "first_inf")


def summary_record(name: str, summary: Summary) -> dict[str, Any]:
    fields = {**summary._asdict(), "name": name, "dtype": summary.dtype.name}
    return {column: fields[column] for column in COLUMNS} | {"stored": summary.stored_as or summary.dtype.name}


def write_summaries(page: Page, summaries: Sequence[tuple[str, Summary]]) -> None:
    titles = ("name", "dtype", "shape", "min", "max", "mean", "std", "histogram", "NaN", "inf")
    write_table(page, titles, [_row(page, *named) for named in summaries], right=titles[3:7])
    if any(summary.dtype.kind == "c" for _, summary in summaries):
        page.line(("The statistics of complex numbers are those of their magnitudes.", "faint"))


def _row(page: Page, name: str, summary: Summary) -> list[Words]:
    dtype = summary.dtype.name + (f" from {summary.stored_as}" if summary.stored_as else "")
    figures = map(page.number, (summary.min, summary.max, summary.mean, summary.std))
    histogram = sparkline(summary.histogram, ascii_only=not page.pretty)
    counts = _count(summary.nan, summary.first_nan), _count(summary.inf, summary.first_inf)
    return [(name, "name"), (dtype, "dtype"), (str(summary.shape), "shape"), *figures, (histogram, "chart"), *counts]


def _count(count: int, first: Index | None) -> Words:
    if not count:
        return "0", "faint"
    place = f" at {list(first)}" if first else ""
    return f"{count:,}, first{place}" if count > 1 else f"1{place}", "bad"
