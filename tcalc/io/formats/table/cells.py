"""Parses the cells of a sheet as float64. NumPy takes the blocks of lines that are plain, and Python the rest."""

from __future__ import annotations

import array
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import Array
from tcalc.errors import FileError, shorten
from tcalc.io.formats.table.notation import BARE_EXPONENT, COMMA, MISSING, PLAIN, POINT, SPECIAL, Notation, is_number
from tcalc.io.formats.table.sheet import Sheet
from tcalc.io.text import may_overflow


class Cells(NamedTuple):
    values: Array
    holes: list[tuple[int, int]]
    """The line and the column of each empty cell."""

    def only(self, column: int, columns: Sequence[int]) -> Cells:
        """One of the `columns` that were parsed."""
        return Cells(self.values[:, [columns.index(column)]], [hole for hole in self.holes if hole[1] == column])


class _NotANumber(Exception):
    """Its arguments are the line, the column and the text of a cell."""


def parse(sheet: Sheet, columns: Sequence[int]) -> Cells:
    """The columns as a matrix, in the one notation that fits them all."""
    readings, failures = {}, []
    for notation in dict.fromkeys([sheet.notation_shown() or PLAIN, POINT, COMMA]):
        try:
            readings[notation] = _cells(sheet, columns, notation)
        except _NotANumber as failure:
            failures.append(failure.args)
        if readings and not failures:
            break
    if not readings:
        line, column, text = max(failures)
        named = [name for name in sheet.names if name and name != sheet.names[column]]
        hint = ""
        if named and len(columns) > 1 and text[0].isalpha():
            hint = f"to read one column, name it: {sheet.label}:{named[-1]}"
        if is_number(text):
            hint = "the table mixes decimal points and decimal commas"
        raise FileError(sheet.label, f"line {line}, column {column + 1}: {shorten(text)!r} is not a number", hint=hint)
    if len(readings) == 1:
        return readings.popitem()[1]
    if not np.array_equal(readings[POINT].values, readings[COMMA].values, equal_nan=True):
        if sheet.separator != ";":
            line, column, text = failures[0]
            raise FileError(
                sheet.label,
                f"line {line}, column {column + 1}: {text!r} is ambiguous: a comma may mark decimals or thousands",
                hint="save the table with decimal points and without thousands separators",
            )
        sheet.note("commas are read as decimal marks, not as thousands separators")
    return readings[COMMA]


def parse_plainly(sheet: Sheet, columns: Sequence[int]) -> Cells | None:
    """If the first notation that `parse` tries fits them all, then each column has what it would have alone."""
    try:
        return _cells(sheet, columns, sheet.notation_shown() or PLAIN) if columns else None
    except (_NotANumber, FileError):
        return None


def _cells(sheet: Sheet, columns: Sequence[int], notation: Notation) -> Cells:
    values, holes, bare_exponent = array.array("d"), [], ""
    record = _record(sheet, columns)
    for lines, rows in sheet.body():
        if notation is not COMMA and (block := _plain_block(sheet, lines, record, columns)) is not None:
            values.frombytes(block.tobytes())
            continue
        for line, row in rows:
            for column in columns:
                if (value := _python_float(cell := row[column].strip(), notation)) is None:
                    if cell.lower() in MISSING:
                        holes.append((line, column))
                        value = math.nan
                    elif (value := notation.value(cell)) is None:
                        raise _NotANumber(line, column, cell)
                    elif not bare_exponent and BARE_EXPONENT.fullmatch(cell):
                        bare_exponent = f"line {line}: {cell!r} is read as {value!r}, as Fortran writes that"
                if math.isinf(value) and not SPECIAL.fullmatch(cell):
                    problem = f"line {line}, column {column + 1}: float64 cannot hold {shorten(cell)}"
                    raise FileError(sheet.label, problem)
                values.append(value)
    if bare_exponent and not any("e" in cell.lower() and PLAIN.fits(cell) for row in sheet.sample for cell in row):
        sheet.note(bare_exponent)
    return Cells(np.frombuffer(values).reshape(-1, len(columns)), holes)


def _python_float(cell: str, notation: Notation) -> float | None:
    """Python's own notation is nearly ours, and much quicker than a pattern."""
    try:
        return None if notation is COMMA or "_" in cell else float(cell)
    except ValueError:
        return None


def _record(sheet: Sheet, columns: Sequence[int]) -> np.dtype[np.void]:
    """A row with the wanted cells in front. Of the others one letter is kept, so that they are counted."""
    if len(columns) == sheet.length:
        return np.dtype([("all", float, (sheet.length,))])
    places = {column: 8 * place for place, column in enumerate(columns)}
    every = range(sheet.length)
    return np.dtype(
        {
            "names": list(map(str, every)),
            "formats": ["f8" if column in places else "U1" for column in every],
            "offsets": [places.get(column, 8 * len(columns) + 4 * column) for column in every],
        }
    )


def _plain_block(sheet: Sheet, lines: list[str], record: np.dtype[np.void], columns: Sequence[int]) -> Array | None:
    """None unless each line is one whole row, with plain numbers where they are wanted."""
    if not lines[-1].strip() or lines[-1].count('"') % 2:
        return None
    try:
        rows = np.loadtxt(lines, record, None, sheet.separator.strip(" ") or None, quotechar='"', ndmin=1)
    except ValueError:
        return None
    if len(rows) != len(lines) or any((rows[str(extra)] != "").any() for extra in range(sheet.width, sheet.length)):
        return None
    if columns[0] and np.isin(rows["0"], ["#", " "]).any() and any(line.lstrip()[:1] == "#" for line in lines):
        return None  # a comment, perhaps
    values = np.ndarray((len(rows), len(columns)), float, rows, strides=(record.itemsize, 8))
    with_inf = [lines[row] for row in np.flatnonzero(np.isinf(values).any(axis=1)).tolist()]
    return None if may_overflow("\n".join(with_inf)) else values
