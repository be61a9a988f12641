"""The one table renderer. A table fits the terminal, and no number is ever cut."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from tcalc.display.page import Page, Words, text_of

Item = TypeVar("Item")

_GAP = 2
_DEEPEST_INDENT = 24


def write_row(
    page: Page, cells: Sequence[Words], widths: Sequence[int], right: Collection[int] = (), indent: str = ""
) -> None:
    """A column of width 0 is left out. Those in `right` are aligned that way."""
    line: list[Words] = [indent]
    for at, (cell, width) in enumerate(zip(cells, widths, strict=False)):
        if width:
            padding = " " * (width - _width(page, cell))
            line += [padding, cell, " " * _GAP] if at in right else [cell, padding + " " * _GAP]
    page.line(*line)


def write_table(
    page: Page,
    titles: Sequence[str],
    rows: Sequence[Sequence[Words]],
    right: Collection[str] = (),
    leads: Sequence[str] | None = None,
    droppable: Sequence[int] = (),
) -> None:
    """Where the table is too wide, the `droppable` columns go, and then those that cost least move out of it.

    Their cells follow each row on a further line, which begins with its entry of `leads`. A faint cell is left out
    there, and what all rows share is said once. Without `leads`, the first cells may also get lines of their own.
    The last cell of a short row runs on over the columns that the row lacks.
    """
    table = [[(title, "faint") for title in titles], *rows]
    counted = [row if len(row) == len(titles) else row[:-1] for row in table]
    widths = [max(_width(page, cell) for cell in column) for column in itertools.zip_longest(*counted, fillvalue="")]
    for at in droppable:
        if page.width and sum(width + _GAP for width in widths if width) - _GAP > page.width:
            widths[at] = 0
    full = [row for row in rows if len(row) == len(titles)]
    shared = {at: full[0][at] for at in range(1, len(titles)) if len({text_of(row[at]) for row in full}) == 1}
    costs = [1 + sum(at not in shared and _is_notable(row[at]) for row in full) for at in range(len(titles))]
    moved = _cheapest_to_move(widths, costs, page.width, first_stays=leads is not None) if page.width else ()
    kept = [0 if at in moved else width for at, width in enumerate(widths)]
    for row, lead in zip(table, ["", *(leads or ["  "] * len(rows))], strict=True):
        if 0 in moved:
            page.line(row[0])
        own = kept if len(row) == len(titles) else [*kept[: len(row) - 1], 1]
        write_row(page, row, own, [at for at, title in enumerate(titles) if title in right], "  " if 0 in moved else "")
        if row is not table[0] and len(row) == len(titles):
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
        if line and page.width and sum(_width(page, each) for each in (lead, *line, *words)) > page.width:
            page.line(lead, *line)
            line = []
        line += [*words, "  "]
    if line:
        page.line(lead, *line)


def _is_notable(cell: Words) -> bool:
    return bool(text_of(cell)) and not (isinstance(cell, tuple) and cell[1] == "faint")


def _width(page: Page, cell: Words) -> int:
    text = text_of(page.shown(cell))
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def branched(page: Page, root: Item, children_of: Callable[[Item], Sequence[Item]]) -> Iterator[tuple[str, Item]]:
    """The items of a tree from the top down, each after the branches that lead to it."""
    fork, corner, stem = ("├─ ", "└─ ", "│  ") if page.pretty else ("|- ", "`- ", "|  ")
    pending: list[tuple[Item, str, list[str]]] = [(root, "", [])]
    while pending:
        item, twig, stems = pending.pop()
        yield "".join(stems[-_DEEPEST_INDENT:]) + twig, item
        below = [*stems, stem if twig == fork else "   "] if twig else []
        pending += [(child, fork if at else corner, below) for at, child in enumerate(reversed(children_of(item)))]


def write_labelled(page: Page, facts: Sequence[tuple[Words, Words]]) -> None:
    """Long texts are broken between words, and go on in their own column."""
    margin = max(_width(page, label) for label, _ in facts)
    for label, cell in facts:
        text, style = text_of(cell), cell[1] if isinstance(cell, tuple) else ""
        room = page.width and max(page.width - margin - _GAP * (1 + bool(margin)), 20)
        for at, line in enumerate(textwrap.wrap(text, room, break_long_words=False) if room else [text]):
            write_row(page, ["" if at else label, (line, style)], [margin, 1], indent=" " * _GAP)
