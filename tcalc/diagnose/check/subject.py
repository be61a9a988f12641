"""What is checked: a result, its exact values, and the size of its typical element."""

from __future__ import annotations

import math

import numpy as np

from tcalc.diagnose.check.formats import NumberFormat
from tcalc.diagnose.check.reference import ExactRun
from tcalc.diagnose.diff.distance import magnitude, root_mean_square
from tcalc.diagnose.diff.typical import is_ordinary
from tcalc.diagnose.scan import sample
from tcalc.dtypes import FLOAT64, promote
from tcalc.graph.node import Node
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.arithmetic import abs_, maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.float_parts import exponent, ldexp
from tcalc.ops.pointwise.logic import isfinite, where
from tcalc.storage import Store

_SAMPLE = 4096


class Subject:
    def __init__(self, result: Node, reference: ExactRun, values: Store, stored: NumberFormat | None) -> None:
        """`stored` is the format of the kernel's output, or None if that is exact."""
        self.result, self.reference, self.values, self.stored = result, reference, values, stored
        sizes = magnitude(sample(values, _SAMPLE))
        self._is_ordinary = is_ordinary(sizes) & (sizes <= (stored.largest if stored else math.inf))
        """For each element of a sample: whether it is in range, and neither 0 nor a mask."""
        sizes = sizes[self._is_ordinary]
        self.geometric_mean = max(math.exp(min(np.log(sizes).mean(), 709)), 1e-300) if sizes.size else 1.0
        self.typical_size: float = root_mean_square(sizes)

    def at_typical_element(self, store: Store) -> float:
        """The median of a tensor of the result's shape, where the result is ordinary."""
        sampled = np.sort(sample(store, _SAMPLE)[self._is_ordinary])
        return float(sampled[(sampled.size - 1) // 2]) if sampled.size else 0.0

    @property
    def ref(self) -> Node:
        return cast(stored(self.values), promote(self.values.dtype, FLOAT64))

    @property
    def size(self) -> Node:
        return where(isfinite(ref := self.ref), abs_(ref), 0)

    @property
    def last_rounding(self) -> Node:
        """Its standard deviation: the error is even over the gap between two neighbours."""
        size = self.size
        if not self.stored:
            return size * 0
        gap = where(size > 0, ldexp(cast(self.stored.epsilon / 2, FLOAT64), exponent(size)), 0)
        return maximum(gap, self.stored.finest_gap) / math.sqrt(12)
