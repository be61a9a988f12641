"""Where a value's integers come from. Those of a file stand for numbers, and those of a cast for a machine's bits."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from tcalc.dtypes import DType


class Provenance(IntEnum):
    """Of several operands, the highest decides."""

    NONE = 0
    FROM_FILE = 1
    """Computed from a file by way of floats, booleans or indices, as a count is."""
    CAST = 2
    FILE_INTEGERS = 3

    @property
    def must_not_wrap(self) -> bool:
        return self in (Provenance.FROM_FILE, Provenance.FILE_INTEGERS)


def of_file(dtype: DType) -> Provenance:
    return Provenance.FILE_INTEGERS if dtype.is_integer else Provenance.FROM_FILE


def inherited(operands: Sequence[Any], dtype: DType, indices: Sequence[int]) -> Provenance:
    """`indices` are the positions of the operands that only say where."""
    found = Provenance.NONE
    for position, operand in enumerate(operands):
        if dtype.is_integer and position not in indices:
            found = max(found, operand.provenance)
        elif operand.provenance.must_not_wrap:
            found = max(found, Provenance.FROM_FILE)
    return found
