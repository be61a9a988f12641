"""Binary floating-point formats, by their encodings. Files, rounding functions, `finfo` and `check` all read this."""

from __future__ import annotations

import math
from typing import NamedTuple


class FloatFormat(NamedTuple):
    """A format without mantissa bits holds only powers of two: it has no sign, no zero and no subnormals."""

    bits: int
    mantissa_bits: int
    bias: int
    nans: tuple[int, ...] = ()
    """The codes that are NaN, in a narrow float. The first is the one to write."""
    infinity: int | None = None
    """The code of +inf."""

    @property
    def min_exponent(self) -> int:
        """Of the smallest normal number."""
        return bool(self.mantissa_bits) - self.bias

    @property
    def largest(self) -> float:
        end = self.infinity or 1 << (self.bits - bool(self.mantissa_bits))
        code = next(code for code in reversed(range(end)) if code not in self.nans)
        exponent, fraction = divmod(code, 1 << self.mantissa_bits)
        return math.ldexp(1 + fraction / (1 << self.mantissa_bits), exponent - self.bias)

    @property
    def overflow(self) -> float:
        """What a magnitude that rounds past `largest` becomes."""
        return math.inf if self.infinity else math.nan if self.nans else self.largest


def _like_ieee(exponent_bits: int, mantissa_bits: int) -> FloatFormat:
    top = (1 << exponent_bits) - 1
    return FloatFormat(1 + exponent_bits + mantissa_bits, mantissa_bits, top // 2, (), top << mantissa_bits)


NARROW_FLOATS = {
    "float8_e4m3fn": FloatFormat(8, 3, 7, (0x7F, 0xFF)),
    "float8_e5m2": FloatFormat(8, 2, 15, (0x7E, 0x7D, 0x7F, 0xFD, 0xFE, 0xFF), 0x7C),
    "float8_e4m3fnuz": FloatFormat(8, 3, 8, (0x80,)),
    "float8_e5m2fnuz": FloatFormat(8, 2, 16, (0x80,)),
    "float8_e8m0fnu": FloatFormat(8, 0, 127, (0xFF,)),
    "float6_e2m3fn": FloatFormat(6, 3, 1),
    "float6_e3m2fn": FloatFormat(6, 2, 3),
    "float4_e2m1fn": FloatFormat(4, 1, 1),
}
"""Those of 8 bits or fewer. They are ways to store numbers, and are computed on as float32."""
FLOAT_FORMATS = {
    "float64": _like_ieee(11, 52),
    "float32": _like_ieee(8, 23),
    "tf32": _like_ieee(8, 10),
    "float16": _like_ieee(5, 10),
    "bfloat16": _like_ieee(8, 7),
    **NARROW_FLOATS,
}
ROUNDING_FUNCTIONS = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn", "tf32")
"""The formats that are no dtype, but have a function of their name that rounds to them."""
