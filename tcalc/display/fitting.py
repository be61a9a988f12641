"""Tables and facts that fit the terminal, with nothing cut."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Collection, Sequence

from tcalc.display.page import Page, Words, headings
from tcalc.errors import printable

_GAP = 2


def text_of(cell: Words) -> str:
    return cell if isinstance(cell, str) else cell[0]


def write_table(
    page: Page,
    titles: Sequence[str],
    rows: Sequence[Sequence[Words]],
    right: Collection[str] = (),
    leads: Sequence[str] | None = None,
) -> None:
    """Where the table is too wide, the columns that cost least move out of it.

    Their cells follow each row on a further line, which begins with its entry of `leads`. A faint cell is left out
    there, and what all rows share is said once. Without `leads`, the first cells may also get lines of their own.
    """
    table = [headings(*titles), *rows]
    widths = [max(map(_width, column)) if page.pretty else 0 for column in zip(*table, strict=True)]
    shared = {at: rows[0][at] for at in range(1, len(titles)) if len({text_of(row[at]) for row in rows}) == 1}
    costs = [1 + sum(at not in shared and _is_notable(row[at]) for row in rows) for at in range(len(titles))]
    moved = _cheapest_to_move(widths, costs, page.width, first_stays=leads is not None) if page.width else None
    if not moved:
        page.table(table, [at for at, title in enumerate(titles) if title in right], fold=False)
        return
    for row, lead in zip(table, ["", *(leads or ["  "] * len(rows))], strict=True):
        if 0 in moved:
            page.line(row[0])
        cells: list[Words] = ["  " * (0 in moved)]
        for at in (at for at in range(len(titles)) if at not in moved and widths[at]):
            padding = " " * (widths[at] - _width(row[at]))
            cells += [padding, row[at], "  "] if titles[at] in right else [row[at], padding, "  "]
        page.line(*cells)
        if row is not table[0]:
            rest = [at for at in moved if at and at not in shared and _is_notable(row[at])]
            _write_run(page, lead, [(titles[at], row[at]) for at in rest])
    common = [(titles[at], shared[at]) for at in moved if at in shared and text_of(shared[at])]
    _write_run(page, "in every row: " if len(rows) > 1 else "  ", common)


def _cheapest_to_move(widths: list[int], costs: list[int], room: int, *, first_stays: bool) -> Sequence[int]:
    movable = range(first_stays, len(widths))
    choices = (moved for count in range(len(movable)) for moved in itertools.combinations(movable[::-1], count))

    def fits(moved: Sequence[int]) -> bool:
        kept = [width for at, width in enumerate(widths) if width and at not in moved]
        return sum(kept) + _GAP * (len(kept) - 1 + (0 in moved)) <= room

    fitting = [sorted(moved) for moved in choices if fits(moved)]
    return min(fitting, key=lambda moved: sum(costs[at] for at in moved)) if fitting else ()


def _write_run(page: Page, lead: str, cells: Sequence[tuple[str, Words]]) -> None:
    """Cells after their titles, on as few lines as hold them."""
    line: list[Words] = []
    for title, cell in cells:
        words: list[Words] = [(f"{title} " if title else "", "faint"), cell]
        if line and page.width and sum(map(_width, [lead, *line, *words])) > page.width:
            page.line(lead, *line)
            line = []
        line += [*words, "  "]
    if line:
        page.line(lead, *line)


def _is_notable(cell: Words) -> bool:
    return bool(text_of(cell)) and (isinstance(cell, str) or cell[1] != "faint")


def _width(cell: Words) -> int:
    from rich.cells import cell_len

    return cell_len(printable(text_of(cell)))


def write_labelled(page: Page, facts: Sequence[tuple[Words, Words]]) -> None:
    """Long texts are broken between words, and go on in their own column."""
    margin = 2 * _GAP + max(len(text_of(label)) for label, _ in facts)
    rows: list[list[Words]] = []
    for label, cell in facts:
        text, style = (cell, "") if isinstance(cell, str) else cell
        lines = textwrap.wrap(text, max(page.width - margin, 20), break_long_words=False) if page.width else [text]
        rows += [["" if at else label, (line, style)] for at, line in enumerate(lines)]
    page.table(rows, indent=" " * _GAP, fold=False)
