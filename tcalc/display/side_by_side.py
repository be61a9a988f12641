"""Blocks of lines side by side, as `:grad` shows a variable and its gradient."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Protocol

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

_GAP = 2


class Block(Protocol):
    def lines(self, width: int) -> list[Text]: ...


class Beside:
    """Pairs, side by side. Where one pair does not fit, its right part is shown alone."""

    def __init__(self, pairs: Sequence[tuple[Block | None, Block]]) -> None:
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
