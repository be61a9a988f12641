"""The floating-point formats that a kernel may round to."""

from __future__ import annotations

from typing import NamedTuple

from tcalc.dtypes import DType
from tcalc.float_formats import FLOAT_FORMATS
from tcalc.storage import Store


class NumberFormat(NamedTuple):
    name: str
    digits: int
    """The bits of the significand."""
    smallest_normal: float
    largest: float

    def __str__(self) -> str:
        return self.name

    @property
    def epsilon(self) -> float:
        return 2.0 ** (1 - self.digits)

    @property
    def wide(self) -> NumberFormat:
        """What sums and library functions work in."""
        return self if self.digits > FLOAT32.digits else FLOAT32

    @property
    def finest_gap(self) -> float:
        """Between neighbours. Much hardware flushes subnormals to 0, but not those of formats with a short range."""
        return self.smallest_normal * (self.epsilon if self.smallest_normal > 1e-30 else 1)


FORMATS = {
    name: NumberFormat(name, of.mantissa_bits + 1, 2.0**of.min_exponent, of.largest)
    for name, of in FLOAT_FORMATS.items()
}
COMPUTE_FORMATS = {name: FORMATS[name] for name in ("float64", "float32", "tf32", "float16", "bfloat16")}
FLOAT64, FLOAT32, TF32, FLOAT16, BFLOAT16 = COMPUTE_FORMATS.values()


def format_of(dtype: DType) -> NumberFormat:
    """Of an inexact dtype, or of the parts of a complex one."""
    return FORMATS[dtype.real.name]


def format_held_by(store: Store) -> NumberFormat | None:
    """None if its numbers are exact."""
    return FORMATS.get(store.stored_as) or (format_of(store.dtype) if store.dtype.is_inexact else None)
