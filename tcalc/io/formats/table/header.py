"""Tells a table's titles and header from its data, by the first rows."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from tcalc.errors import Notify
from tcalc.io.container import spelling_in
from tcalc.io.formats.table.notation import Row, extent, has_text, is_number_like, is_text, numbers_in

# What people and programs put where a value is missing. Alone above the numbers, it is no header.
_PLACEHOLDER = re.compile(r"[-–—?.]{1,3}|n\.[ad]\.?|nil|nat|undefined", re.IGNORECASE)


class Head:
    """The first rows, each with its line number. At least one holds a number, and `key` is a column that is wanted.

    `header` is the position in `rows` of the one that names the columns, if any, and `first` that of the first data.
    """

    def __init__(self, rows: list[tuple[int, Row]], key: str | None, notify: Notify) -> None:
        self._key, self._notify = key, notify
        votes: Counter[int] = Counter()
        for _, row in rows:
            votes[len(row)] += numbers_in(row)
        self.length = max(votes, key=lambda length: (votes[length], length))
        """The cells of a row of data, and `width` those before the empty ones at its end."""
        self.width = max(extent(row) for _, row in rows if len(row) == self.length and numbers_in(row))
        # Until the first row without text, even rows with numbers may be titles: `seed,3`.
        leading = list(itertools.takewhile(lambda entry: has_text(entry[1]) or not any(entry[1]), rows))
        # Between a title and the header, a row of empty cells is a blank line.
        last_text = max((line for line, row in leading if self._is_header(row)), default=0)
        kept = [(line, row) for line, row in rows if any(row) or line > last_text]
        self.lines, self.rows = [line for line, _ in kept], [row for _, row in kept]
        above = self.rows[: len(leading) - len(rows) + len(kept)]
        candidates = [at for at, row in enumerate(above) if self._is_header(row) and not self._is_data(row)]
        self.header, self.first = self._under(self._top_of(candidates)) if candidates else self._without_text_header()

    def _is_header(self, row: Row) -> bool:
        named = row[1 : self.width] if self.width > 1 else row[:1]
        return self.width <= extent(row) <= self.length and all(map(is_text, named)) and not numbers_in(row)

    def _is_data(self, row: Row) -> bool:
        if not has_text(row):
            return any(row)
        like = sum(map(is_number_like, row))
        if len(row) == self.length and extent(row) >= self.width:
            gaps = sum(bool(_PLACEHOLDER.fullmatch(cell)) for cell in row) if row is self.rows[0] else 0
            return like + gaps >= extent(row) or bool(numbers_in(row))
        return bool(numbers_in(row)) and (len(row) == self.length or 2 * like > extent(row))

    def _holds_key(self, row: Row) -> bool:
        return self._key is not None and spelling_in(row, self._key) in row

    def _top_of(self, candidates: list[int]) -> int:
        """Where the header starts. Above two columns a setting looks like one, `Model,Q7`, and so does a typo below."""
        if keyed := [at for at in candidates if self._holds_key(self.rows[at])]:
            return keyed[0]
        top = last = candidates[-1]
        while top - 1 in candidates:
            top -= 1
        below = self.rows[last + 1 :]
        is_same = self.rows[top] == self.rows[candidates[0]]
        return candidates[0] if is_same or not below or any(map(has_text, below)) else top

    def _under(self, top: int) -> tuple[int, int]:
        """Of several lines without numbers the last names the columns, unless it holds units."""
        rows = self.rows
        later = (at for at in range(top + 1, len(rows)) if self._is_data(rows[at]) or not self._is_header(rows[at]))
        first = next(later, len(rows))
        is_stacked = first - top > 1 and self.lines[first - 1] - self.lines[first - 2] == 1
        header = top if self._holds_key(rows[top]) else first - 1
        if header < first - 1 and (self.width == 1 or any(map(has_text, rows[first:]))):
            return header, header + 1  # Where rows hold text anyway, this is a row with a typo.
        if is_stacked and self.width == 1 and self._key is None and re.search(r"\d[.,]\d", rows[header][0]):
            return header - 1, header  # `about 0.5` under a header is a typo, not a second header.
        if header < first - 1 or is_stacked:
            self._notify(f"line {self.lines[first - 1]} has no numbers, and is skipped as part of the header")
        elif not any(map(str.isalpha, "".join(rows[header]))):
            self._notify(f"line {self.lines[header]} has neither numbers nor names, and is skipped as a header")
        return header, first

    def _without_text_header(self) -> tuple[int | None, int]:
        first = next(at for at, row in enumerate(self.rows) if self._is_data(row))
        if self._is_numbered_header(self.rows[first], self.rows[first + 1 :]):
            return first, first + 1
        if first and all(map(is_number_like, self.rows[first - 1] or [""])):
            self._notify(f"line {self.lines[first - 1]} could be a damaged row, but is skipped as a title")
        return None, first if any(map(any, self.rows[:first])) else 0

    def _is_numbered_header(self, row: Row, below: list[Row]) -> bool:
        """Whether the first row with numbers names the columns all the same: `,0,1,2` or `layer,2023,2024`."""
        if not below:
            return False
        if row[0]:
            if len(row) > 1 and row == _counting(0, len(row)) and any("." in cell for cell in below[0]):
                self._notify("the first row counts from 0 and is read as data; remove it if it is a header")
            return self._holds_key(row) and has_text(row)
        labels = [cells[0] for cells in below]
        names_count = row[1 : extent(row)] == _counting(0, extent(row) - 1)
        if all(map(is_text, labels)) or (names_count and labels == _counting(0, len(labels))):
            return True
        if is_index := names_count or labels in (_counting(0, len(labels)), _counting(1, len(labels))):
            self._notify(
                "the first cell is empty, so the first row is read as a header and the first column as an index"
            )
        return is_index


def _counting(start: int, length: int) -> Row:
    return [str(count) for count in range(start, start + length)]
