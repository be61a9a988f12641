"""Tables of numbers: the cells of a `Sheet` as float64, and tensors as text."""

from __future__ import annotations

import array

import numpy as np

from tcalc.dtypes import Array, numeric
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.formats.sheet import COMMA, MISSING, PLAIN, POINT, Notation, Sheet
from tcalc.io.raw import byte_count
from tcalc.io.registry import Draft, NewFile, Tensors
from tcalc.storage import ArrayStore, FileStore, Layout, OpenFile, Store

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CELLS_AT_ONCE = 1 << 16


class _NotANumber(Exception):
    """Its arguments are the line, the column and the text of a cell."""


def headers(file: OpenFile) -> list[str]:
    return list(dict.fromkeys(filter(None, Sheet(file, lambda note: None).names)))


def read(file: OpenFile, notify: Notify, key: str | None = None) -> Store:
    sheet = Sheet(file, notify, key)
    values, holes = _parse(sheet, notify)
    if holes:
        line, column = holes[0]
        count = "an empty or NA cell is" if len(holes) == 1 else f"{len(holes):,} empty or NA cells are"
        place = "at" if len(holes) == 1 else "the first at"
        notify(f"{file.label}: {count} read as NaN, {place} line {line}, column {column + 1}")
    return ArrayStore(values if len(sheet.columns) == 1 else values.reshape(-1, len(sheet.columns)))


def _parse(sheet: Sheet, notify: Notify) -> tuple[Array, list[tuple[int, int]]]:
    """The cells in the one notation that fits them all."""
    shown = sheet.notation_shown()
    readings, failures = {}, []
    for notation in dict.fromkeys([shown or PLAIN, POINT, COMMA]):
        try:
            readings[notation] = _cells(sheet, notation)
        except _NotANumber as failure:
            failures.append(failure.args)
        if readings and not failures:
            break
    if not readings:
        line, column, text = max(failures)
        named = [name for name in sheet.names if name and name != sheet.names[column]]
        hint = ""
        if named and len(sheet.columns) > 1 and text[0].isalpha():
            hint = f"to read one column, name it: {sheet.label}:{named[-1]}"
        if POINT.pattern.fullmatch(text) or COMMA.pattern.fullmatch(text):
            hint = "the table mixes decimal points and decimal commas"
        raise FileError(sheet.label, f"line {line}, column {column + 1}: {shorten(text)!r} is not a number", hint=hint)
    if len(readings) == 1:
        return readings.popitem()[1]
    if not np.array_equal(readings[POINT][0], readings[COMMA][0], equal_nan=True):
        if sheet.separator != ";":
            line, column, text = failures[0]
            raise FileError(
                sheet.label,
                f"line {line}, column {column + 1}: {text!r} is ambiguous: a comma may mark decimals or thousands",
                hint="save the table with decimal points and without thousands separators",
            )
        notify(f"{sheet.label}: commas are read as decimal marks, not as thousands separators")
    return readings[COMMA]


def _cells(sheet: Sheet, notation: Notation) -> tuple[Array, list[tuple[int, int]]]:
    """The values row by row, and the places of the empty cells."""
    values, holes = array.array("d"), []
    for line, cells in sheet.body():
        wanted = cells[sheet.columns.start : sheet.columns.stop]
        try:
            # Python's own notation is nearly ours, and much quicker than a pattern.
            if notation is not COMMA and "_" not in "".join(wanted):
                values.fromlist(list(map(float, wanted)))
                continue
        except ValueError:
            pass
        for column, cell in zip(sheet.columns, map(str.strip, wanted), strict=True):
            if cell.lower() in MISSING:
                holes.append((line, column))
                values.append(np.nan)
            elif notation.pattern.fullmatch(cell):
                values.append(float(cell.translate(notation.to_python)))
            else:
                raise _NotANumber(line, column, cell)
    return np.frombuffer(values), holes


def draft(path: str, tensors: Tensors, new_file: NewFile) -> Draft:
    [(name, (shape, dtype))] = tensors.items()
    if dtype.kind == "c":
        raise FileError(
            path, "a table cannot hold complex numbers", hint="write to an .npy, or use real(x) and imag(x)"
        )
    if len(shape) > 2 or 0 in shape:
        raise FileError(path, f"a table cannot hold the shape {shape}", hint="write to an .npy, or reshape to a matrix")
    store = FileStore(new_file(byte_count(shape, dtype)), 0, dtype, Layout.contiguous(shape))
    separator = _SEPARATORS[path[-4:].lower()]
    width, size = shape[1] if len(shape) == 2 else 1, store.layout.size

    def finish() -> OpenFile:
        file = new_file(0)
        with open(file.path, "w", encoding="ascii", newline="\n") as stream:
            for start in range(0, size, _CELLS_AT_ONCE):
                store.read_run(start, run := np.empty(min(_CELLS_AT_ONCE, size - start), dtype.storage))
                # Narrow floats get the digits of a float64, since that is what a table is read as.
                cells = enumerate(numeric(run.view(np.uint8) if dtype.kind == "b" else run).tolist(), start + 1)
                stream.write("".join([repr(cell) + (separator if count % width else "\n") for count, cell in cells]))
        return file

    return Draft({name: store}, finish)
