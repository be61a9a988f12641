"""Tables of numbers: CSV and its kin, compressed or not, read as float64 unless that would round whole numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from tcalc.dtypes import Array
from tcalc.errors import FileError, Notify
from tcalc.io.container import Container, Stored, listing, position_of, spelling_in
from tcalc.io.formats.table import long_integers
from tcalc.io.formats.table.cells import Cells, parse, parse_plainly
from tcalc.io.formats.table.sheet import Sheet, unpacked_bytes
from tcalc.io.formats.table.writing import draft_onto
from tcalc.storage import ArrayStore, OpenFile, Store

__all__ = ["draft_onto", "keys", "read", "read_key"]


def keys(file: OpenFile) -> list[str]:
    return list(dict.fromkeys(filter(None, _sheet(file, lambda note: None).names)))


def read(file: OpenFile, notify: Notify) -> Store | Container:
    """One matrix, unless a named column holds text or needs another dtype than the rest."""
    sheet = _sheet(file, notify)
    columns = range(sheet.has_index, sheet.width)
    try:
        return _store(sheet, parse(sheet, columns), columns)
    except FileError as error:
        texts = [column for column in columns if sheet.holds_text(column)]
        numbers = [column for column in columns if column not in texts and sheet.names[column]]
        if not (numbers and (texts or isinstance(error, _NoCommonDtype))):
            raise
    return _Columns(sheet, numbers, texts)


def read_key(file: OpenFile, key: str, notify: Notify) -> Container:
    """Whoever asks for a second column may want them all, so from then on they are parsed in one go."""
    sheet, asked = _sheet(file, notify, key), []
    numbers = cache(lambda: [column for column in range(sheet.width) if not sheet.holds_text(column)])
    together = cache(lambda: parse_plainly(sheet, numbers()))

    def column(name: str) -> Store:
        asked.append(at := position_of(name, sheet.names, sheet.label))
        cells = together() if len(asked) > 1 and at in numbers() else None
        return _store(sheet, cells.only(at, numbers()) if cells else parse(sheet, [at]), [at])

    return Container(sheet.label, {name: partial(column, name) for name in (*filter(None, sheet.names), key)})


def _sheet(file: OpenFile, notify: Notify, key: str | None = None) -> Sheet:
    return Sheet(unpacked_bytes(file), file.label, notify, key)


class _NoCommonDtype(FileError):
    pass


def _store(sheet: Sheet, cells: Cells, columns: Sequence[int]) -> Store:
    values = _unrounded(sheet, cells.values, columns)
    _note_holes(sheet, cells.holes)
    store = ArrayStore(values[:, 0] if len(columns) == 1 else values)
    store.labels = tuple(sheet.names[column] for column in columns) if any(sheet.names) else ()
    return store


def _unrounded(sheet: Sheet, values: Array, columns: Sequence[int]) -> Array:
    """Long whole numbers make integers of the whole matrix, if all its numbers are whole."""
    try:
        found = {column: long_integers.exactly(sheet, column) for column in long_integers.suspects(values, columns)}
    except FileError as error:
        raise (_NoCommonDtype(error.message, hint=error.hint) if len(columns) > 1 else error) from None
    if not (exact := {column: numbers for column, numbers in found.items() if numbers is not None}):
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(next(iter(exact.values())).dtype)
    for at, column in enumerate(columns):
        if exact[column].dtype != whole.dtype if column in exact else (whole[:, at] != values[:, at]).any():
            problem = f"float64 would round column {min(exact) + 1}, and {whole.dtype} cannot hold column {column + 1}"
            raise _NoCommonDtype(sheet.label, problem, hint="give the table a header, and take its columns by name")
        whole[:, at] = exact.get(column, whole[:, at])
    return whole


class _Columns(Container):
    """The named columns of numbers in a table that makes no matrix."""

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
        cells = self._all.only(column, self._numbers) if self._all else parse(self._sheet, [column])
        return _store(self._sheet, cells, [column])

    def get(self, key: str) -> Stored:
        return super().get(spelling_in(self._sheet.names, key))

    def lone(self) -> None:
        """The one column of numbers is not the table."""

    def note_on_skipped(self) -> str:
        return f"{self.path}: skipping the columns of text: {listing(self.skipped)}" if self.skipped else ""


def _note_holes(sheet: Sheet, holes: list[tuple[int, int]]) -> None:
    if holes:
        count = "an empty or NA cell is" if len(holes) == 1 else f"{len(holes):,} empty or NA cells are"
        place = "at" if len(holes) == 1 else "the first at"
        sheet.note(f"{count} read as NaN, {place} line {holes[0][0]}, column {holes[0][1] + 1}")
