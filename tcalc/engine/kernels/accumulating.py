"""Adding many terms into the same places, in any library. The terms of a place are added in order."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tcalc.dtypes import dtype_of

_ELEMENTS_AT_ONCE = 1 << 18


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

    def sparse_product(self: Any, values: Any, matrix: Any, rows: Any, columns: Any, height: int) -> Any:
        """The matrix with these entries times a dense one, in the accumulator."""
        wide, step = dtype_of(values).accumulator, max(1, _ELEMENTS_AT_ONCE // matrix.shape[1])
        out = self.zeros((height, matrix.shape[1]), wide.storage)
        for batch in (slice(start, start + step) for start in range(0, len(values), step)):
            self.add_at(out, rows[batch], self.convert(values[batch, None], wide) * matrix[columns[batch]], 0)
        return out

    def add_overlapping(self: Any, out: Any, x: Any, axes: range) -> None:
        """`out += x`, for a view whose elements share memory where their indices along `axes` differ."""
        for at in itertools.product(*(range(x.shape[axis]) for axis in axes)):
            part = (*[slice(None)] * axes.start, *at)
            total = out[part]
            total += x[part]
