"""Tells a table's titles and header from its data, by the first rows."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from tcalc.errors import FileError, Notify
from tcalc.io.container import spelling_in
from tcalc.io.formats.table.notation import Row, extent, has_text, is_number, is_number_like, is_text, numbers_in

# What people and programs put where a value is missing. Alone above the numbers, it is no header.
_PLACEHOLDER = re.compile(r"[-–—?.]{1,3}|n\.[ad]\.?|nil|nat|undefined", re.IGNORECASE)
_ONE_UNIT = (
    r"[pnuµμmcdhkKMG]?(?:[mgsAKVWJNTFΩlLB]|Hz|Pa|eV|Wh|Ah|mol|bar|rad|[Oo]hm|Gy|Sv)"
    r"|[°\ufffd]?[CF]|deg ?[CF]?|sec|min|hr?|yr|days?|dBm?|pp[mb]|rpm|psi|atm|px|ft|in|lbs?|mph|Nm|a\.?u\.?|USD|EUR"
    r"|[-%‰°$€£]"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|(?:1/)?(?:(?:{_ONE_UNIT})(?:\^?-?[1-4]|[²³])?(?:[/*· ]|\Z))+")


class Head:
    """The first rows, each with its line number. At least one holds a number, and `key` is a column that is wanted.

    `header` is the position in `rows` of the one that names the columns, if any, and `first` that of the first data.
    """

    def __init__(self, rows: list[tuple[int, Row]], key: str | None, label: str, notify: Notify) -> None:
        self._key, self._label, self._notify = key, label, notify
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
        candidates = [at for at in candidates if not (at - 1 in candidates and self._holds_units(at))]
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

    def _holds_units(self, at: int) -> bool:
        """Whether a row right under another has nothing but units above the numbers of the next."""
        row, below = self.rows[at], self.rows[at + 1] if at + 1 < len(self.rows) else []
        cells = [cell for cell, under in zip(row, below, strict=False) if cell and is_number(under)]
        is_next = self.lines[at] - self.lines[at - 1] - "".join(row).count("\n") == 1
        # Beside a label, dashes are gaps in a row of data.
        has_gaps = set(cells) <= {"-"} and len(cells) < sum(map(bool, row))
        return is_next and bool(cells) and not has_gaps and all(map(_UNIT.fullmatch, cells))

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
        units = first if first < len(rows) and self._holds_units(first) else first - 1
        if units > top and self._holds_units(units):
            self._notify(f"line {self.lines[units]} has units, and is skipped as part of the header")
            return top if self._holds_key(rows[top]) else units - 1, units + 1
        is_stacked = first - top > 1 and self.lines[first - 1] - self.lines[first - 2] == 1
        # A name that both lines have, above different columns, means what it does in the upper one.
        is_torn = any(a != b and b in rows[top] for a, b in zip(rows[top], rows[first - 1], strict=False))
        header = top if is_torn or self._holds_key(rows[top]) else first - 1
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
            problem = f"line {self.lines[first - 1]} could be a title or a damaged row"
            raise FileError(self._label, problem, hint="put '# ' before a title")
        return None, first if any(map(any, self.rows[:first])) else 0

    def _is_numbered_header(self, row: Row, below: list[Row]) -> bool:
        """Whether the first row with numbers names the columns all the same: `,0,1,2` or `layer,2023,2024`."""
        if not below:
            return False
        if row[0]:
            if len(row) > 1 and row == _counting(0, len(row)) and any("." in cell for cell in below[0]):
                problem = "the first row counts from 0, so it could be data or the header that pandas writes"
                raise FileError(self._label, problem, hint="put '# ' before a header, or write data as 0.0")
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
