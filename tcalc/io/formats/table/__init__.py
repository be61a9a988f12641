"""Tables of numbers: CSV and its kin, compressed or not, read as float64."""

from __future__ import annotations

import gzip
import io
from collections.abc import Sequence
from functools import cached_property, partial
from typing import IO

import numpy as np

from tcalc.dtypes import numeric
from tcalc.errors import FileError, Notify
from tcalc.io.binary import CHUNK, Reader, byte_count, library_errors, read_bytes, require_memory
from tcalc.io.container import Container, Stored, listing, position_of, spelling_in
from tcalc.io.formats.table.cells import Cells, parse
from tcalc.io.formats.table.notation import is_number, is_text
from tcalc.io.formats.table.sheet import Sheet
from tcalc.io.registry import Draft, NewFile, Specs
from tcalc.storage import ArrayStore, FileStore, Layout, OpenFile, Store

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CELLS_AT_ONCE = 1 << 16


def keys(file: OpenFile) -> list[str]:
    return list(dict.fromkeys(filter(None, _sheet(file, lambda note: None).names)))


def read(file: OpenFile, notify: Notify) -> Store | Container:
    """One matrix, unless a named column holds text."""
    sheet = _sheet(file, notify)
    columns = range(sheet.width > 1 and any(sheet.names) and not sheet.names[0], sheet.width)
    try:
        return _store(sheet, parse(sheet, columns), columns)
    except FileError:
        texts = [column for column in columns if _holds_text(sheet, column)]
        if not texts or not (numbers := [column for column in columns if column not in texts and sheet.names[column]]):
            raise
    return _Columns(sheet, numbers, texts)


def read_key(file: OpenFile, key: str, notify: Notify) -> Store:
    sheet = _sheet(file, notify, key)
    columns = [position_of(key, sheet.names, sheet.label)]
    return _store(sheet, parse(sheet, columns), columns)


def _sheet(file: OpenFile, notify: Notify, key: str | None = None) -> Sheet:
    if read_bytes(file, 0, 2) != b"\x1f\x8b":
        return Sheet(read_bytes(file, 0, file.size), file.label, notify, key)
    parts, size = [], 0
    with library_errors(file.label), gzip.open(io.BufferedReader(Reader(file))) as stream:
        while part := stream.read(16 * CHUNK):
            parts.append(part)
            require_memory(file.label, 4 * (size := size + len(part)))
    return Sheet(b"".join(parts), file.label, notify, key)


def _holds_text(sheet: Sheet, column: int) -> bool:
    """Where there are numbers too, text is a typo."""
    cells = [row[column] for row in sheet.sample if column < len(row)]
    return sum(map(is_text, cells)) > 4 * sum(map(is_number, cells))


def _store(sheet: Sheet, cells: Cells, columns: Sequence[int]) -> Store:
    _note_holes(sheet, cells.holes)
    store = ArrayStore(cells.values[:, 0] if len(columns) == 1 else cells.values)
    store.labels = tuple(sheet.names[column] for column in columns) if any(sheet.names) else ()
    return store


class _Columns(Container):
    """The named columns of numbers in a table that also holds text."""

    noun = "column"

    def __init__(self, sheet: Sheet, numbers: list[int], texts: list[int]) -> None:
        self._sheet, self._numbers = sheet, numbers
        members = {sheet.names[column]: partial(self._column, sheet.names[column]) for column in numbers}
        skipped = {sheet.names[column] or f"column {column + 1}": "text" for column in texts}
        super().__init__(sheet.label, members, skipped=skipped)

    @cached_property
    def _all(self) -> Cells | None:
        """One pass serves every column, unless one of them has a typo."""
        try:
            return parse(self._sheet, self._numbers)
        except FileError:
            return None

    def _column(self, name: str) -> Store:
        column = position_of(name, self._sheet.names, self.path)
        if self._all is None:
            return _store(self._sheet, parse(self._sheet, [column]), [column])
        values, holes = self._all.values[:, [self._numbers.index(column)]], self._all.holes
        return _store(self._sheet, Cells(values, [hole for hole in holes if hole[1] == column]), [column])

    def get(self, key: str) -> Stored:
        return super().get(spelling_in(self._sheet.names, key))

    def lone(self) -> None:
        """The one column of numbers is not the table."""

    def note_on_skipped(self) -> str:
        return f"{self.path}: skipping the columns of text: {listing(self.skipped)}"


def _note_holes(sheet: Sheet, holes: list[tuple[int, int]]) -> None:
    if holes:
        count = "an empty or NA cell is" if len(holes) == 1 else f"{len(holes):,} empty or NA cells are"
        place = "at" if len(holes) == 1 else "the first at"
        sheet.note(f"{count} read as NaN, {place} line {holes[0][0]}, column {holes[0][1] + 1}")


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    [(name, (shape, dtype, _))] = tensors.items()
    if dtype.kind == "c":
        raise FileError(
            path, "a table cannot hold complex numbers", hint="write to an .npy, or use real(x) and imag(x)"
        )
    if len(shape) > 2 or 0 in shape:
        raise FileError(path, f"a table cannot hold the shape {shape}", hint="write to an .npy, or reshape to a matrix")
    store = FileStore(new_file(byte_count(shape, dtype)), 0, dtype, Layout.contiguous(shape))
    separator = _SEPARATORS[path.lower().removesuffix(".gz")[-4:]]
    width, size = shape[1] if len(shape) == 2 else 1, store.layout.size

    def finish() -> OpenFile:
        file = new_file(0)
        with open(file.path, "wb") as plain, _compressing(plain, path) as stream:
            for start in range(0, size, _CELLS_AT_ONCE):
                store.read_run(start, run := np.empty(min(_CELLS_AT_ONCE, size - start), dtype.storage))
                # Narrow floats get the digits of a float64, since that is what a table is read as.
                cells = enumerate(numeric(run.view(np.uint8) if dtype.kind == "b" else run).tolist(), start + 1)
                text = "".join([repr(cell) + (separator if count % width else "\n") for count, cell in cells])
                stream.write(text.encode())
        return file

    return Draft({name: store}, finish)


def _compressing(stream: IO[bytes], path: str) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile("", "wb", 6, stream, mtime=0) if path.lower().endswith(".gz") else stream
