"""What a cell is: a number in some notation, a gap, a garbled number, or text."""

from __future__ import annotations

import re

Row = list[str]

SAMPLE_CELLS = 40
MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none"}
AS_FLOATS = "numbers with an exponent, as in 1.7e18, are read as floats"
"""The way round a whole number that no dtype holds."""
# As the C libraries of Windows, glibc and AIX print them.
_NAN = r"[qs]?nan[qs]?(\(\w*\))?|1[.,]#(ind|[qs]nan)0*"
_INFINITY = r"inf|infinity|∞|1[.,]#inf0*"
SPECIAL = re.compile(rf"([-+−]?)(?:({_NAN})|{_INFINITY})", re.IGNORECASE | re.ASCII)
BARE_EXPONENT = re.compile(r"([-+]?\d?\.\d+)([-+][1-3]\d\d)", re.ASCII)
"""Fortran drops the E to make room for a third digit: `2.71-118`."""
# A digit first, a spreadsheet's error, Fortran's stars for a field too narrow, or a repr: `tensor(0.5)`.
_GARBLED = re.compile(r"\W*\d|[Oo][.,]\d|#[A-Z/0]+[!?]|Err:\d|[-+]?\*+\Z|#{3,}\Z|[\w.]{4,}\(\[*-?(\d+\.|nan|inf)")


class Notation:
    """A way to write numbers: its decimal mark, and the marks that may group thousands."""

    def __init__(self, decimal: str, grouping: str = "") -> None:
        grouped = rf"|[1-9]\d?\d?([{grouping}]\d\d\d)+" if grouping else ""
        digits = rf"((\d+{grouped})([{decimal}]\d*)?|[{decimal}]\d+)([ed][-+−]?\d+)?"
        self._pattern = re.compile(rf"[-+−]?{digits}", re.IGNORECASE | re.ASCII)
        self._to_python = str.maketrans(f"{decimal}−dD", ".-ee", grouping)
        self._decimal = decimal

    def value(self, cell: str) -> float | None:
        if self._pattern.fullmatch(cell):
            return float(cell.translate(self._to_python))
        if special := SPECIAL.fullmatch(cell):
            return float(special[1].replace("−", "-") + ("nan" if special[2] else "inf"))
        if self._decimal == "." and (parts := BARE_EXPONENT.fullmatch(cell)):
            return float(f"{parts[1]}e{parts[2]}")
        return None

    def fits(self, cell: str) -> bool:
        return bool(self._pattern.fullmatch(cell)) or self.value(cell) is not None


_SPACES = " \xa0\u202f\u2009'’"
PLAIN, POINT, COMMA = Notation("."), Notation(".", "," + _SPACES), Notation(",", "." + _SPACES)


_WHOLE = re.compile(rf"([-+−]?)(\d{{1,300}}|[1-9]\d?\d?([,.{_SPACES}])\d\d\d(?:\3\d\d\d){{1,99}})(?:[.,]0*)?", re.ASCII)


def whole_number(cell: str) -> int | None:
    """Of a cell with no fraction and no exponent. One mark alone could be a decimal one."""
    if not (found := _WHOLE.fullmatch(cell)):
        return None
    size = int(found[2].replace(found[3], "") if found[3] else found[2])
    return -size if found[1] in ("-", "−") else size


def is_number(cell: str) -> bool:
    return POINT.fits(cell) or COMMA.fits(cell)


def is_number_like(cell: str) -> bool:
    return bool(_GARBLED.match(cell)) or is_number(cell)


def is_text(cell: str) -> bool:
    return cell.lower() not in MISSING and not is_number(cell)


def has_text(row: Row) -> bool:
    return any(map(is_text, row))


def numbers_in(row: Row) -> int:
    return sum(map(is_number, row[:SAMPLE_CELLS]))


def extent(row: Row) -> int:
    """Its length without the empty cells at its end."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)
