"""Text in columns."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Protocol

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

_GAP = 2


class Lines(Protocol):
    def lines(self, width: int) -> list[Text]: ...


class Columns:
    """Unlike in a rich table, no number is ever cut: in a narrow terminal the `droppable` columns go, first to last.

    The last cell of a short row runs on over the columns that the row lacks.
    """

    def __init__(self, header: Sequence[str], rows: Sequence[Sequence[Text]], droppable: Sequence[int] = ()) -> None:
        self._rows = [[Text(title, "faint") for title in header], *rows]
        self._droppable = droppable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        count = len(self._rows[0])
        counted = [row if len(row) == count else row[:-1] for row in self._rows]
        widths = {at: max(row[at].cell_len for row in counted if at < len(row)) for at in range(count)}
        widths = {at: width for at, width in widths.items() if width}
        for at in self._droppable:
            if sum(widths.values()) + _GAP * (len(widths) - 1) > options.max_width:
                widths.pop(at, None)
        for row in self._rows:
            line = Text()
            for at, width in widths.items():
                if at < len(row):
                    line += row[at] + Text(" " * (width - row[at].cell_len + _GAP))
            line.rstrip()
            yield line


class Beside:
    """Pairs, side by side. Where one pair does not fit, its right part is shown alone."""

    def __init__(self, pairs: Sequence[tuple[Lines | None, Lines]]) -> None:
        self._pairs = pairs

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.max_width
        lefts = [left.lines(room) if left else [] for left, _ in self._pairs]
        margin = max((_width(lines) + 2 * _GAP for lines in lefts if 0 < _width(lines) < room // 2), default=0)
        for lines, (_, right) in zip(lefts, self._pairs, strict=True):
            if not 0 < _width(lines) < margin:
                yield from right.lines(room)
                continue
            for first, second in itertools.zip_longest(lines, right.lines(room - margin), fillvalue=Text()):
                yield first + Text(" " * (margin - first.cell_len)) + second if second else first


def _width(lines: Sequence[Text]) -> int:
    return max((line.cell_len for line in lines), default=0)
