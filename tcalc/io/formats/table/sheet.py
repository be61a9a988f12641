"""The text of a table as people save it: its separator, its comments, its names and its rows."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from tcalc.errors import FileError, Notify, plural, shorten
from tcalc.io.binary import CHUNK, Reader, library_errors, read_bytes, require_memory
from tcalc.io.formats.table.header import Head
from tcalc.io.formats.table.notation import (
    COMMA,
    PLAIN,
    POINT,
    SAMPLE_CELLS,
    Notation,
    Row,
    extent,
    has_text,
    is_number,
    is_text,
    numbers_in,
)
from tcalc.io.text import decoded
from tcalc.storage import OpenFile

_SEPARATORS = "\t;|, "
_BLOCK = 1 << 17
_SAMPLE_LINES, _FEWEST_SAMPLE_LINES = 300, 60
# Not a comment: `#,a,b`, `#1,0.5`, and a spreadsheet's `#N/A` or `#DIV/0!`.
_COMMENT = re.compile(r" *#(?![0-9,;|\t]|N/A|[A-Z/0]+[!?])")
_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|mean|average)\W*", re.IGNORECASE)


def unpacked_bytes(file: OpenFile) -> bytes:
    if read_bytes(file, 0, 2) != b"\x1f\x8b":
        return read_bytes(file, 0, file.size)
    parts, size = [], 0
    with library_errors(file.label), gzip.open(io.BufferedReader(Reader(file))) as stream:
        while part := stream.read(16 * CHUNK):
            parts.append(part)
            require_memory(file.label, 4 * (size := size + len(part)))
    return b"".join(parts)


def _blocks(text: str, start: int, end: int) -> Iterator[list[str]]:
    """Its lines, some at a time: a list of them all would take several times the memory, and the time."""
    while start <= end:
        stop = end if (found := text.find("\n", start + _BLOCK, end)) < 0 else found
        yield text[start:stop].split("\n")
        start = stop + 1


def _first_lines(lines: Iterable[str]) -> Iterator[str]:
    """Those that the layout is judged from: fewer of a wide table."""
    count = size = 0
    for line in lines:
        yield line
        if line.strip() and not _COMMENT.match(line):
            count, size = count + 1, size + len(line)
            if count == _SAMPLE_LINES or (count >= _FEWEST_SAMPLE_LINES and size > _BLOCK):
                return


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """Each row, with the count of lines up to its end."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, row) for row in reader)


def _fitness(lines: list[str], separator: str) -> int:
    """How well a separator splits lines into numbers."""
    try:
        rows = [[cell.strip() for cell in row[:SAMPLE_CELLS]] for _, row in _split(lines, separator) if len(row) > 1]
    except csv.Error:
        return 0  # A quote does not end, which reading the rows will report.
    if separator == ",":  # `1,5 200,5` is not 1, 5200 and 5.
        rows = [[cell.replace(" ", "?") for cell in row] for row in rows]
    return sum(1 if has_text(row) else 3 for row in rows if numbers_in(row))


class Sheet:
    """A table's text. Its layout is judged from the first lines, and `body` holds every later row to it."""

    def __init__(self, data: bytes, label: str, notify: Notify, key: str | None = None) -> None:
        self.label = label
        self.note: Notify = lambda text: notify(f"{label}: {text}")
        self._text = text = decoded(data)
        self._end = len(text)
        while self._end and text[self._end - 1] in " \n\x1a":
            self._end -= 1
        self._hashed_rows: set[str] = set()
        self._top = list(_first_lines(self._lines_from(0)))
        if not (sampled := [line[:1000] for line in self._top if line.strip() and not _COMMENT.match(line)]):
            raise FileError(label, "the file is empty, apart from blank lines and comments")
        self.separator = self._find_separator(sampled, key)
        head = self._head(key)
        self.lines_above = head.lines[head.first - 1] if head.first else 0
        self._start = sum(len(line) + 1 for line in itertools.islice(self._lines_from(0), self.lines_above))
        self.sample = head.rows[head.first :]
        names = (
            self._loose_header(head.lines[head.first], head.width) if head.header is None else head.rows[head.header]
        )
        self.width = max(head.width, extent(names))
        self.length = max(self.width, head.length)
        self.names = (names + [""] * self.width)[: self.width]
        self._find_hashed_rows()
        self._find_end()

    @property
    def has_index(self) -> bool:
        """Whether the first column only labels the rows, as its empty header shows."""
        return self.width > 1 and any(self.names) and not self.names[0]

    @property
    def has_comments_below(self) -> bool:
        return self._text.find("#", self._start) >= 0 and any(map(_COMMENT.match, self._lines_from(self._start)))

    def holds_text(self, column: int) -> bool:
        """Where there are numbers too, text is a typo."""
        cells = [row[column] for row in self.sample if column < len(row)]
        return sum(map(is_text, cells)) > 4 * sum(map(is_number, cells))

    def _lines_from(self, start: int) -> Iterator[str]:
        return itertools.chain.from_iterable(_blocks(self._text, start, self._end))

    def _line(self, number: int) -> str:
        return next(itertools.islice(self._lines_from(0), number - 1, None), "")

    def _number_at(self, position: int) -> int:
        return self._text.count("\n", 0, position) + 1

    def _head(self, key: str | None) -> Head:
        filled = ((line, [cell.strip() for cell in row]) for line, row in self._rows(self._lines_from(0), 0) if row)
        count = sum(bool(line.strip()) and not _COMMENT.match(line) for line in self._top)
        rows = list(itertools.islice(filled, count if count >= _FEWEST_SAMPLE_LINES else _SAMPLE_LINES))
        if not any(numbers_in(row) for _, row in rows):
            shown = shorten(self._line(rows[-1][0])) if rows else ""
            has = "only the line" if len(rows) == 1 else "lines such as"
            raise FileError(self.label, f"this is no table of numbers: it has {has} {shown!r}")
        head = Head(rows, key, self.label, self.note)
        if head.first == len(head.rows):
            raise FileError(self.label, f"line {head.lines[-1]} is a header with no numbers under it")
        return head

    def _find_separator(self, lines: list[str], key: str | None) -> str:
        fitness = {separator: _fitness(lines, separator) for separator in _SEPARATORS}
        separator = max(fitness, key=fitness.__getitem__)
        if separator == " " and 3 * sum(PLAIN.fits(line.strip()) for line in lines) > fitness[" "]:
            return "\t"  # A single column, whose spaces are within text.
        if separator != ",":
            return separator
        # `0,5` on every line is two columns, or one with decimal commas.
        numbers = list(itertools.takewhile(is_number, map(str.strip, reversed(lines))))
        above = lines[: len(lines) - len(numbers)][-1:]
        if numbers and not any("," in line for line in above):
            has_header = any(
                line.strip().casefold() == (key or "").casefold() or " " not in line.strip() for line in above
            )
            if has_header or self.label.lower().endswith(".tsv") or any(re.search(",0[0-9]", n) for n in numbers):
                self.note(f"{numbers[-1]!r} is read as one number, not as two columns")
                return ";"
            if above:
                self.note(f"{numbers[-1]!r} is read as two columns, not as one number")
        return ","

    def _rows(self, lines: Iterable[str], above: int, *, strict: bool = False) -> Iterator[tuple[int, Row | None]]:
        """Each row, with the number of its last line. A comment is None."""
        is_comment = False

        def uncommented() -> Iterator[str]:
            nonlocal is_comment
            for line in lines:
                is_comment = "#" in line and bool(_COMMENT.match(line)) and line not in self._hashed_rows
                yield "" if is_comment else line + "\n"

        count = 0
        try:
            for count, row in _split(uncommented(), self.separator, strict=strict):
                yield above + count, None if is_comment and not row else row
        except csv.Error as error:
            raise FileError(self.label, f"line {above + count + 1}: a quote or a cell does not end ({error})") from None

    def _loose_header(self, first_line: int, width: int) -> Row:
        """Names from the line above the numbers, when that is a comment or lacks a cell."""
        line = self._line(first_line - 1)[:100_000] if first_line > 1 else ""
        text = line.lstrip("# ") if _COMMENT.match(line) else line
        names = [cell.strip() for cell in next(_split([text], self.separator), (0, []))[1]]
        if numbers_in(names) or not any(names):
            return []
        if width == 1:
            return [text.strip()]
        if len(names) >= width and 1 < extent(names) <= width:
            return names
        if text == line and len(names) == width - 1:
            # R quotes its row names and pandas indents its header; neither gives the index a header cell.
            data = self._line(first_line)
            indents = [len(some) - len(some.lstrip()) for some in (line, data)]
            if (data.startswith('"') and not data.endswith('"')) or indents[0] > indents[1] + 1:
                return ["", *names]
        if text == line and extent(names) > 1 and (self.separator != " " or len(names) == width - 1):
            self.note(
                f"line {first_line - 1} has {len(names)} cells and the rows have {width}, so it is read as a title"
            )
        return []

    def notation_shown(self) -> Notation | None:
        """The notation that the first rows prove, in any column."""
        cells = {cell for row in self.sample for cell in row[:SAMPLE_CELLS]}
        fits = {(POINT.fits(cell), COMMA.fits(cell)) for cell in cells}
        return {(True, False): POINT, (False, True): COMMA}.get(((True, False) in fits, (False, True) in fits))

    def _find_hashed_rows(self) -> None:
        """Among the numbers, `#NV;100` and `#ff0000,3` are rows. With spaces or one column there is no telling."""
        doubtful = []
        at = self._start
        while (at := self._text.find("#", at, self._end)) >= 0:
            start, at = self._text.rfind("\n", 0, at) + 1, self._text.find("\n", at) % (len(self._text) + 1)
            if _COMMENT.match(line := self._text[start : min(at, self._end)]) and re.match(r" *#(?!#* )", line):
                cells = [cell.strip() for cell in next(_split([line[:100_000]], self.separator))[1]]
                if self.width == 1 and re.fullmatch("#[A-Z/#]+", line.strip()):
                    doubtful.append(start)
                elif extent(cells) <= self.width <= len(cells) and numbers_in(cells):
                    if self.separator == " " or self.width == 1:
                        doubtful.append(start)
                    else:
                        self._hashed_rows.add(line)
        if doubtful:
            others = f", with {len(doubtful) - 1:,} more like it" if doubtful[1:] else ""
            problem = f"line {self._number_at(doubtful[0])} could be a row or a comment{others}"
            raise FileError(self.label, problem, hint="put a space after the # of a comment, and NaN in a gap")

    def _find_end(self) -> None:
        """Cuts off the empty rows that spreadsheets leave at the end, and refuses a row of totals."""
        empty_rows = 0
        while True:
            start = self._text.rfind("\n", 0, self._end) + 1
            last = self._text[start : self._end]
            if self.width == 1 or start <= self._start or last.strip(_SEPARATORS):
                break
            self._end, empty_rows = start - 1, empty_rows + (self.separator in last)
        if empty_rows:
            self.note(f"the rows after line {self._number_at(start)} have only empty cells, and are left out")
        if (
            start > self._start
            and not _COMMENT.match(last)
            and any(_SUMMARY.fullmatch(label.strip('"')) for label in last.split(self.separator, 2)[:2])
        ):
            problem = f"line {self._number_at(start)} could be data or a summary of the others: {shorten(last)!r}"
            raise FileError(self.label, problem, hint="put '# ' before a summary, or give data another label")

    def body(self) -> Iterator[tuple[list[str], Iterator[tuple[int, Row]]]]:
        """Each block of the data in two forms: as lines, and as rows with their line numbers."""
        above, blocks = self.lines_above, _blocks(self._text, self._start, self._end)
        for lines in blocks:
            yield lines, self._checked_rows(lines, above, blocks)
            above += len(lines)

    def _checked_rows(self, lines: list[str], above: int, later: Iterator[list[str]]) -> Iterator[tuple[int, Row]]:
        """In a single column a blank line is an empty cell. A quoted cell may draw a `later` block into `lines`."""

        def growing() -> Iterator[str]:
            for at, line in enumerate(lines, 1):
                yield line
                if at == len(lines):
                    lines.extend(next(later, ()))

        started = above > self.lines_above
        for line, row in self._rows(growing(), above, strict=True):
            if row is not None and len(row) != self.width:
                if not "".join(row).strip():
                    row = [""] if self.width == 1 and started else None
                elif len(row) < self.width or extent(row) > self.width:
                    cells = f"{len(row)} {plural('cell', len(row))}"
                    shown = shorten(self._line(line))
                    raise FileError(self.label, f"line {line} has {cells}, and the others have {self.width}: {shown!r}")
            if row is not None:
                started = True
                yield line, row
            if line - above == len(lines):
                return
