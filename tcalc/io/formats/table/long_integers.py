"""Columns of whole numbers with more digits than float64 holds, such as timestamps in nanoseconds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tcalc.dtypes import Array
from tcalc.errors import FileError, shorten
from tcalc.io.formats.table.notation import AS_FLOATS, MISSING, whole_number
from tcalc.io.formats.table.sheet import Sheet


def suspects(values: Array, columns: Sequence[int]) -> list[int]:
    """The columns that reading as float64 may have rounded. Only their text can tell."""
    peaks = np.fmax(np.fmax.reduce(values, 0, initial=0), -np.fmin.reduce(values, 0, initial=0))
    return [columns[at] for at in np.flatnonzero(peaks >= 2.0**53).tolist()]


def exactly(sheet: Sheet, column: int) -> Array | None:
    """The column as integers, if it has only whole numbers and float64 cannot hold them all."""
    numbers, hole, rounded = [], 0, ""
    for _, rows in sheet.body():
        for line, row in rows:
            if (number := whole_number(cell := row[column].strip())) is not None:
                numbers.append(number)
                rounded = rounded or (f"{shorten(cell)} in line {line}" if float(number) != number else "")
            elif cell.lower() in (*MISSING, "nan"):
                hole = hole or line
            else:
                return None
    if not rounded:
        return None
    problem = f"column {column + 1}: float64 would round {rounded}"
    if hole:
        hint = f"fill or remove that row; {AS_FLOATS}"
        raise FileError(sheet.label, f"{problem}, and int64 has no NaN for line {hole}", hint=hint)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
            return np.array(numbers, dtype)
    raise FileError(sheet.label, f"{problem}, and no integer dtype holds the column", hint=AS_FLOATS)
