"""What one rounding, and one long sum, can do to a value in the dtype of a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from tcalc.dtypes import BFLOAT16, FLOAT16, FLOAT64, DType
from tcalc.graph.node import Node, Operand
from tcalc.ops.pointwise.arithmetic import abs_, maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.power import hypot, sqrt

UNBOUNDED = 1e300
"""The deviation of a value that could be anything."""

_LONGEST_RUN = 32


class Precision:
    """Each operation rounds to `dtype`, and sums gather in its wide form.

    A `lenient` one also allows what honest kernels do now and then: it tells `wrong` from `inconclusive`.
    """

    def __init__(self, dtype: DType, *, lenient: bool = False) -> None:
        self.dtype = dtype = dtype.real.concrete
        self.lenient = lenient
        limits = np.finfo(np.float32 if dtype is BFLOAT16 else dtype.storage)
        self.largest = float(limits.max) * (1 - 2.0**-8 if dtype is BFLOAT16 else 1)
        self.flushed = 0.0 if dtype is FLOAT16 else float(limits.tiny)
        """Much hardware takes anything smaller for 0."""
        # An error is even over half a step either way. In float64 the reference is no better than the kernel.
        spread = (1.5 if dtype is FLOAT64 else 1) / math.sqrt(12)
        self.unit, self.wide_unit = dtype.epsilon * spread, dtype.wide.epsilon * spread
        """The standard deviation of one rounding, relative to the value."""
        self.floor = max(float(limits.tiny) * self.unit, self.flushed * lenient, 5e-324)
        """The same for a subnormal value, absolute."""

    def rounding(self, value: Node, times: float = 1) -> Node:
        size = abs_(value)
        return where(equal(size, 0), 0, maximum(size * (times * self.unit), self.floor))

    def storing(self, value: Node) -> Node:
        """The rounding of a value that may well be exact in the dtype."""
        narrow = self.dtype.complex if value.dtype.kind == "c" else self.dtype
        return where(equal(cast(cast(value, narrow), value.dtype), value), 0, self.rounding(value))

    def rounds_of_sum(self, count: int) -> float:
        """Roundings that a term of a plain sum meets. PyTorch and XLA add short runs term by term in a half type."""
        run = min(count, _LONGEST_RUN) if self.dtype.is_half else 1
        return max(math.log2(count), run / 2 + math.log2(count / run))

    def summing(self, total: Node, squares: Node, count: Operand, levels: float, partials: Sequence[Node]) -> Node:
        """The roundings of a sum of `count` terms, whose squares add up to `squares`.

        It may be added in `levels` rounds of pairs in the dtype, or term by term in the wide one. Then every partial
        sum is rounded; `partials` are some of them.
        """
        root_count, spread = sqrt(cast(count, FLOAT64)), sqrt(squares)
        typical = in_quadrature(map(abs_, (total, *partials))) * math.sqrt(0.75 / (1 + len(partials)))
        parts = [
            self.rounding(total, 1.2),
            spread * (self.unit * math.sqrt(levels / 2)),
            where(equal(squares, 0) & equal(total, 0), 0, root_count * self.floor),
            hypot(typical, spread / 2) * (root_count * self.wide_unit),
        ]
        if self.lenient:
            # Terms that differ by less than a step of the total all round the same way, and the errors pile up.
            step = abs_(total) * self.wide_unit
            variance = maximum(squares / count - (abs_(total) / count) ** 2, 0)
            parts.append(where(variance < (8 * step) ** 2, step * count / 4, 0))
        return in_quadrature(parts)


def in_quadrature(deviations: Iterable[Node]) -> Node:
    """Independent errors together. Squares would leave float64's range for the smallest and largest values."""
    return functools.reduce(hypot, deviations)
