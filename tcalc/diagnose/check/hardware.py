"""What GPUs do beyond rounding to nearest: tensor cores that cut as they add, and approximate functions."""

from __future__ import annotations

import math
from typing import NamedTuple

_MEAN_LAST_PLACE = 1 / (2 * math.log(2))
"""A number's binade, over the number, on average."""


class TensorCore(NamedTuple):
    """It adds exact products to the total `group` at a time, each cut `bits` places below the largest, as on an H100.

    After a `run` of terms, the total is added to a wider one and starts again.
    """

    group: int
    bits: int
    run: float = math.inf
    headroom: float = 0
    """Products of few bits lose little until the total is about so many times as large as they are."""

    def cut_from_totals(self, count: int) -> float:
        """The share of the mean running total that cutting each total loses."""
        cuts = min(count, self.run) / self.group
        # A total that has as many places as the terms loses one only when it grows into the next binade.
        cuts = cuts if self.bits > 23 else min(cuts, 2 * math.sqrt(cuts))
        return cuts * _MEAN_LAST_PLACE * 2.0 ** -min(self.bits, 23) / 2

    def cut_from_terms(self, count: int) -> tuple[float, float]:
        """The share of a sum that cutting its terms loses: if they have one sign, and if their signs are random."""
        length, place = min(count, self.run), _MEAN_LAST_PLACE * 2.0**-self.bits
        like, mixed = (total**2 / (total + self.headroom) for total in (length / 2, math.sqrt(length / 2 + 16)))
        return place * like / 2, place * mixed / math.sqrt(3)


HALF_CORE, TF32_CORE = TensorCore(16, 25), TensorCore(8, 25)
PROMOTED_BYTE_CORE, FAST_BYTE_CORE = TensorCore(32, 13, 128, headroom=128), TensorCore(32, 13, headroom=128)

TRUNCATION = _MEAN_LAST_PLACE / 2
"""The share of a format's epsilon that a number loses on average when it is cut to that format."""

APPROXIMATE = {
    **dict.fromkeys(("tanh", "sigmoid"), 2.0**-15),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "expm1", "erf"), 2.0**-21),
    **dict.fromkeys(("sin", "cos", "tan"), 2.0**-20),
}
"""By function: the size of the absolute error that is simulated for a fast form, such as `tanh.approx`."""
