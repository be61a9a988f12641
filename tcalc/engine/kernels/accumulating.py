"""Adding many terms into the same places, in any library. The terms of a place are added in order."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tcalc.dtypes import dtype_of


class Accumulating:
    """Part of a library. `out` is in the accumulator of x's dtype."""

    def add_at(self: Any, out: Any, index: Any, x: Any, axis: int) -> None:
        """Scatter-add: each slice of x goes to the slice of `out`, which is contiguous, that `index` names."""
        # `add.at` is quick only on vectors of real numbers.
        outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        totals, terms = out.reshape(-1), self.ascontiguousarray(self.convert(x, dtype_of(out))).reshape(-1)
        if x.dtype.kind == "c":
            totals, terms, inner = totals.view("float64"), terms.view("float64"), 2 * inner
        places = (self.arange(outer)[:, None, None] * out.shape[axis] + index[:, None]) * inner + self.arange(inner)
        self.add.at(totals, places.reshape(-1), terms)

    def add_overlapping(self: Any, out: Any, x: Any, axes: range) -> None:
        """`out += x`, for a view whose elements share memory where their indices along `axes` differ."""
        for at in itertools.product(*(range(x.shape[axis]) for axis in axes)):
            part = (*[slice(None)] * axes.start, *at)
            total = out[part]
            total += x[part]
