"""The floating-point formats that a kernel may round to."""

from __future__ import annotations

import sys
from typing import NamedTuple

from tcalc.dtypes import DType
from tcalc.ops.representation.narrow_floats import FORMATS as NARROW_FORMATS


class Format(NamedTuple):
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
    def wide(self) -> Format:
        """What sums and library functions work in."""
        return self if self.digits > FLOAT32.digits else FLOAT32

    @property
    def finest_gap(self) -> float:
        """Between neighbours. Much hardware flushes subnormals to 0, but not those of formats with a short range."""
        return self.smallest_normal * (self.epsilon if self.smallest_normal > 1e-30 else 1)


FLOAT64 = Format("float64", 53, sys.float_info.min, sys.float_info.max)
FLOAT32 = Format("float32", 24, 2.0**-126, (2 - 2.0**-23) * 2.0**127)
TF32 = Format("tf32", 11, 2.0**-126, (2 - 2.0**-10) * 2.0**127)
FLOAT16 = Format("float16", 11, 2.0**-14, 65504.0)
BFLOAT16 = Format("bfloat16", 8, 2.0**-126, (2 - 2.0**-7) * 2.0**127)
COMPUTE_FORMATS = {each.name: each for each in (FLOAT64, FLOAT32, TF32, FLOAT16, BFLOAT16)}

_STORAGE_ONLY = (
    *(Format(name, of.mantissa_bits + 1, 2.0**of.min_exponent, of.largest) for name, of in NARROW_FORMATS.items()),
    Format("float8_e4m3fnuz", 4, 2.0**-7, 240.0),
    Format("float8_e5m2fnuz", 3, 2.0**-15, 57344.0),
    Format("float6_e2m3fn", 4, 1.0, 7.5),
    Format("float6_e3m2fn", 3, 2.0**-2, 28.0),
)
FORMATS = {each.name: each for each in _STORAGE_ONLY} | COMPUTE_FORMATS


def format_of(dtype: DType) -> Format:
    """Of an inexact dtype, or of the parts of a complex one."""
    return FORMATS[dtype.real.name]
