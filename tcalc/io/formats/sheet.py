"""Finds the block of numbers in a table as people save it: its separator, its header, its rows and columns."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import webencodings

from tcalc.errors import FileError, Notify, plural, shorten
from tcalc.io.container import missing_key
from tcalc.io.raw import read_bytes
from tcalc.storage import OpenFile

Row = list[str]

MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none"}
_SEPARATORS = "\t;|, "
_SAMPLE_LINES, _SAMPLE_CELLS = 300, 40
# Not a comment: `#,a,b`, `#1,0.5`, and a spreadsheet's `#N/A` or `#DIV/0!`.
_COMMENT = re.compile(r" *#(?![0-9,;|\t]|N/A|[A-Z/0]+[!?])")
_NUMBER_LIKE = re.compile(r"\W*\d|[Oo][.,]\d|#[A-Z/0]+[!?]")
_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|mean|average)\W*", re.IGNORECASE)


class Notation:
    """A way to write numbers: its decimal mark, and the marks that may group thousands."""

    def __init__(self, decimal: str, grouping: str = "") -> None:
        grouped = rf"|[1-9]\d?\d?([{grouping}]\d\d\d)+" if grouping else ""
        digits = rf"((\d+{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([ed][-+−]?\d+)?"
        self.pattern = re.compile(rf"[-+−]?({digits}|inf|infinity|nan)", re.IGNORECASE | re.ASCII)
        self.to_python = str.maketrans(f"{decimal}−dD", ".-ee", grouping)


_SPACES = " \xa0\u202f\u2009'’"
PLAIN, POINT, COMMA = Notation("."), Notation(".", "," + _SPACES), Notation(",", "." + _SPACES)


def _is_number(cell: str) -> bool:
    return bool(POINT.pattern.fullmatch(cell) or COMMA.pattern.fullmatch(cell))


def _numbers_in(row: Row) -> int:
    return sum(map(_is_number, row[:_SAMPLE_CELLS]))


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not _is_number(cell)


def _extent(row: Row) -> int:
    """Its length without the empty cells at its end."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def _counting(start: int, length: int) -> Row:
    return [str(count) for count in range(start, start + length)]


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """Each row, with the count of lines up to its end."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def _fitness(lines: list[str], separator: str) -> int:
    """How well a separator splits lines into numbers."""
    try:
        rows = [[cell.strip() for cell in row[:_SAMPLE_CELLS]] for _, row in _split(lines, separator) if len(row) > 1]
    except csv.Error:
        return 0  # A quote does not end, which reading the rows will report.
    if separator == ",":  # `1,5 200,5` is not 1, 5200 and 5.
        rows = [[cell.replace(" ", "?") for cell in row] for row in rows]
    return sum(1 if any(map(_is_text, row)) else 3 for row in rows if _numbers_in(row))


class Sheet:
    """A table's text. Its layout is judged from the first lines, and `body` holds every later row to it."""

    def __init__(self, file: OpenFile, notify: Notify, key: str | None = None) -> None:
        self.label = file.label
        self._note: Notify = lambda text: notify(f"{file.label}: {text}")
        text: str = webencodings.decode(read_bytes(file, 0, file.size), "utf-8")[0]
        self._lines = re.sub(r"\r+\n|\r", "\n", text.rstrip(" \r\n\x1a")).split("\n") if text else [""]
        uncommented = (at for at, line in enumerate(self._lines) if line.strip() and not _COMMENT.match(line))
        sampled = list(itertools.islice(uncommented, _SAMPLE_LINES))
        if not sampled:
            raise FileError(self.label, "the file is empty, apart from blank lines and comments")
        self.separator = self._find_separator([self._lines[at][:1000] for at in sampled], key)
        self._hashed_rows: set[str] = set()
        rows = itertools.islice(((line, row) for line, row in self._rows(0) if row), _SAMPLE_LINES)
        self._find_block([(line, [cell.strip() for cell in row]) for line, row in rows], key)
        self._find_hashed_rows()
        self._find_end()

    def _find_separator(self, lines: list[str], key: str | None) -> str:
        fitness = {separator: _fitness(lines, separator) for separator in _SEPARATORS}
        separator = max(fitness, key=fitness.__getitem__)
        if separator == " " and 3 * sum(bool(PLAIN.pattern.fullmatch(line.strip())) for line in lines) > fitness[" "]:
            return "\t"  # A single column, whose spaces are within text.
        if separator != ",":
            return separator
        # `0,5` on every line is two columns, or one with decimal commas.
        numbers = list(itertools.takewhile(_is_number, map(str.strip, reversed(lines))))
        above = lines[: len(lines) - len(numbers)][-1:]
        if numbers and not any("," in line for line in above):
            has_header = any(line.strip() == key or " " not in line.strip() for line in above)
            if has_header or self.label.lower().endswith(".tsv") or any(re.search(",0[0-9]", n) for n in numbers):
                self._note(f"{numbers[-1]!r} is read as one number, not as two columns")
                return ";"
            if above:
                self._note(f"{numbers[-1]!r} is read as two columns, not as one number")
        return ","

    def _rows(self, after: int, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
        """The rows after a line, with their line numbers. Comments are left out."""
        lines = (
            "" if "#" in line and _COMMENT.match(line) and line not in self._hashed_rows else line + "\n"
            for line in self._lines[after:]
        )
        count = 0
        try:
            for count, row in _split(lines, self.separator, strict=strict):
                if row or not _COMMENT.match(self._lines[after + count - 1]):
                    yield after + count, row
        except csv.Error as error:
            raise FileError(self.label, f"line {after + count + 1}: a quote or a cell does not end ({error})") from None

    def _find_block(self, rows: list[tuple[int, Row]], key: str | None) -> None:
        """Sets `names`, `columns` and the line that the numbers come after."""
        lengths: Counter[int] = Counter()
        for _, row in rows:
            lengths[len(row)] += _numbers_in(row)
        length = max(lengths, key=lambda length: (lengths[length], length), default=0)
        if not lengths[length]:
            shown = shorten(self._lines[rows[-1][0] - 1]) if rows else ""
            raise FileError(self.label, f"this is no table of numbers: it has lines such as {shown!r}")
        width = max(_extent(row) for _, row in rows if len(row) == length and _numbers_in(row))

        def is_header(row: Row) -> bool:
            named = row[1:width] if width > 1 else row[:1]
            return width <= _extent(row) <= length and all(map(_is_text, named)) and not _numbers_in(row)

        def is_data(row: Row) -> bool:
            like = sum(bool(_NUMBER_LIKE.match(cell)) or _is_number(cell) for cell in row)
            if not any(map(_is_text, row)):
                return any(row)
            if len(row) == length and _extent(row) >= width:
                return like == _extent(row) or bool(_numbers_in(row))
            return bool(_numbers_in(row)) and (len(row) == length or 2 * like > _extent(row))

        # Above the first full header even rows with numbers are titles: `seed,3`.
        leading = list(itertools.takewhile(lambda entry: any(map(_is_text, entry[1])) or not any(entry[1]), rows))
        # Between a title and the header, a row of empty cells is a blank line.
        last_text = max((line for line, row in leading if is_header(row)), default=0)
        leading, rows = (
            [(line, row) for line, row in part if any(row) or line > last_text] for part in (leading, rows)
        )
        header = next((at for at, (_, row) in enumerate(leading) if is_header(row) and not is_data(row)), None)
        if header is None:
            first = next(at for at, (_, row) in enumerate(rows) if is_data(row))
            if self._is_numbered_header(rows[first][1], [row for _, row in rows[first + 1 :]], key):
                header, first = first, first + 1
            elif not any(any(row) for _, row in rows[:first]):
                first = 0
        else:
            later = (at for at, (_, row) in enumerate(rows) if at > header and (is_data(row) or not is_header(row)))
            first = next(later, len(rows))
            is_stacked = first - header > 1 and rows[first - 1][0] - rows[first - 2][0] == 1
            # Of several such lines the last names the columns, unless it holds units.
            header = next((at for at in range(header, first) if key in rows[at][1]), first - 1)
            if header < first - 1 and (width == 1 or any(_is_text(cell) for _, row in rows[first:] for cell in row)):
                first = header + 1  # Where rows hold text anyway, this is a row with a typo.
            elif is_stacked and width == 1 and key is None and re.search(r"\d[.,]\d", rows[header][1][0]):
                header, first = header - 1, header  # `about 0.5` under a header is a typo, not a second header.
            elif header < first - 1 or is_stacked:
                self._note(f"line {rows[first - 1][0]} has no numbers, and is skipped as part of the header")
        if first == len(rows):
            raise FileError(self.label, f"line {rows[-1][0]} is a header with no numbers under it")
        self._sample = [row for _, row in rows[first:]]
        self._after = rows[first - 1][0] if first else 0
        names = rows[header][1] if header is not None else self._loose_header(rows[first][0], width)
        self.width = max(width, _extent(names))
        self.names = (names + [""] * self.width)[: self.width]
        self.columns = range(int(self.width > 1 and any(names) and not names[0]), self.width)
        if key is not None:
            if not key or key not in names:
                raise missing_key(self.label, "column", key, list(filter(None, names)))
            if names.count(key) > 1:
                raise FileError(self.label, f"{names.count(key)} columns are named {key!r}")
            self.columns = range(names.index(key), names.index(key) + 1)

    def _is_numbered_header(self, row: Row, below: list[Row], key: str | None) -> bool:
        """Whether the first row with numbers names the columns all the same: `,0,1,2` or `layer,2023,2024`."""
        if not below:
            return False
        if row[0]:
            counts = len(row) > 1 and row == _counting(0, len(row))
            if counts and any("." in cell for cell in below[0]):
                self._note("the first row counts from 0 and is read as data; remove it if it is a header")
            return key in row and any(map(_is_text, row))
        labels = [cells[0] for cells in below]
        names_count = row[1 : _extent(row)] == _counting(0, _extent(row) - 1)
        if all(map(_is_text, labels)) or (names_count and labels == _counting(0, len(labels))):
            return True
        if is_index := names_count or labels in (_counting(0, len(labels)), _counting(1, len(labels))):
            self._note("the first cell is empty, so the first row is read as a header and the first column as an index")
        return is_index

    def _loose_header(self, first_line: int, width: int) -> Row:
        """Names from the line above the numbers, when that is a comment or lacks a cell."""
        line = self._lines[first_line - 2][:100_000] if first_line > 1 else ""
        text = line.lstrip("# ") if _COMMENT.match(line) else line
        names = [cell.strip() for cell in next(_split([text], self.separator), (0, []))[1]]
        if _numbers_in(names) or not any(names):
            return []
        if width == 1:
            return [text.strip()]
        if len(names) >= width and 1 < _extent(names) <= width:
            return names
        if text == line and len(names) == width - 1:
            # R quotes its row names and pandas indents its header; neither gives the index a header cell.
            data = self._lines[first_line - 1]
            if (data.startswith('"') and not data.endswith('"')) or len(line) - len(line.lstrip()) > 1 + len(
                data
            ) - len(data.lstrip()):
                return ["", *names]
        if text == line and _extent(names) > 1 and (self.separator != " " or len(names) == width - 1):
            self._note(
                f"line {first_line - 1} has {len(names)} cells and the rows have {width}, so it is read as a title"
            )
        return []

    def notation_shown(self) -> Notation | None:
        """The notation that the first rows prove, in any column."""
        cells = {cell for row in self._sample for cell in row[:_SAMPLE_CELLS]}
        fits = {(bool(POINT.pattern.fullmatch(cell)), bool(COMMA.pattern.fullmatch(cell))) for cell in cells}
        return {(True, False): POINT, (False, True): COMMA}.get(((True, False) in fits, (False, True) in fits))

    def _find_hashed_rows(self) -> None:
        """Among the numbers, `#NV;100` and `#ff0000,3` are rows. With spaces or one column there is no telling."""
        doubtful = []
        for number, line in enumerate(self._lines[self._after :], self._after + 1):
            if "#" in line and _COMMENT.match(line) and re.match(r" *#(?!#* )", line):
                cells = [cell.strip() for cell in next(_split([line[:100_000]], self.separator))[1]]
                if self.width == 1 and re.fullmatch("#[A-Z/#]+", line.strip()):
                    doubtful.append(number)
                elif _extent(cells) <= self.width <= len(cells) and _numbers_in(cells):
                    if self.separator == " " or self.width == 1:
                        doubtful.append(number)
                    else:
                        self._hashed_rows.add(line)
        if doubtful:
            others = f", with {len(doubtful) - 1:,} more like it" if doubtful[1:] else ""
            self._note(f"line {doubtful[0]} could be a row, but is skipped as a comment{others}")

    def _find_end(self) -> None:
        """Cuts off the empty rows that spreadsheets leave at the end, and points out a row of totals."""
        empty_rows = 0
        while self.width > 1 and len(self._lines) > self._after + 1 and not self._lines[-1].strip(_SEPARATORS):
            empty_rows += self.separator in self._lines.pop()
        if empty_rows:
            self._note(f"the rows after line {len(self._lines)} have only empty cells, and are left out")
        labels = self._lines[-1].split(self.separator, 2)[:2]
        if any(_SUMMARY.fullmatch(label.strip('"')) for label in labels):
            self._note(f"line {len(self._lines)} looks like a summary of the others, but is read as data")

    def body(self) -> Iterator[tuple[int, Row]]:
        """The rows of numbers, with their line numbers. In a single column a blank line is an empty cell."""
        started = False
        for line, row in self._rows(self._after, strict=True):
            if len(row) != self.width:
                if not "".join(row).strip():
                    if self.width > 1 or not started:
                        continue
                    row = [""]
                elif len(row) < self.width or _extent(row) > self.width:
                    cells = f"{len(row)} {plural('cell', len(row))}"
                    shown = shorten(self._lines[line - 1])
                    raise FileError(self.label, f"line {line} has {cells}, and the others have {self.width}: {shown!r}")
            started = True
            yield line, row
