"""Tables of numbers: CSV and its kin, read as float64."""

from __future__ import annotations

import numpy as np

from tcalc.dtypes import numeric
from tcalc.errors import FileError, Notify
from tcalc.io.binary import byte_count, read_bytes
from tcalc.io.container import missing_key
from tcalc.io.formats.table.cells import parse
from tcalc.io.formats.table.header import spelling_in
from tcalc.io.formats.table.sheet import Sheet
from tcalc.io.registry import Draft, NewFile, Tensors
from tcalc.storage import ArrayStore, FileStore, Layout, OpenFile, Store

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CELLS_AT_ONCE = 1 << 16


def keys(file: OpenFile) -> list[str]:
    return list(dict.fromkeys(filter(None, _sheet(file, lambda note: None).names)))


def read(file: OpenFile, notify: Notify, key: str | None = None) -> Store:
    sheet = _sheet(file, notify, key)
    has_index = sheet.width > 1 and any(sheet.names) and not sheet.names[0]
    values, holes = parse(sheet, range(has_index, sheet.width) if key is None else [_column_named(sheet, key)])
    _note_holes(sheet, holes)
    return ArrayStore(values[:, 0] if values.shape[1] == 1 else values)


def read_key(file: OpenFile, key: str, notify: Notify) -> Store:
    return read(file, notify, key)


def _sheet(file: OpenFile, notify: Notify, key: str | None = None) -> Sheet:
    return Sheet(read_bytes(file, 0, file.size), file.label, notify, key)


def _column_named(sheet: Sheet, key: str) -> int:
    if not key or (name := spelling_in(sheet.names, key)) not in sheet.names:
        raise missing_key(sheet.label, "column", key, list(filter(None, sheet.names)))
    if (count := sheet.names.count(name)) > 1:
        raise FileError(sheet.label, f"{count} columns are named {name!r}")
    return sheet.names.index(name)


def _note_holes(sheet: Sheet, holes: list[tuple[int, int]]) -> None:
    if holes:
        count = "an empty or NA cell is" if len(holes) == 1 else f"{len(holes):,} empty or NA cells are"
        place = "at" if len(holes) == 1 else "the first at"
        sheet.note(f"{count} read as NaN, {place} line {holes[0][0]}, column {holes[0][1] + 1}")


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
