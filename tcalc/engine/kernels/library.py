"""NumPy and SciPy as the library that ops compute with, and the evaluation of one op in any library."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.dtypes import Array, DType, convert, dtype_of
from tcalc.engine.kernels.order_statistics import order_part, sort_at, sorted_part, stable_order
from tcalc.graph.kinds import Library, Reduction, Scan
from tcalc.ops.pointwise.formulas import polynomial

if TYPE_CHECKING:
    from tcalc.engine.plan.region import Carry

# In multiplications.
_WORTH_FLOATS, _WORTH_SCIPY = 1 << 14, 1 << 13
_ELEMENTS_AT_ONCE = 1 << 18


class BaseLibrary:
    """What any library can compose from NumPy's names.

    Where many terms go to one place, they are added in order, and `out` is in the accumulator of x's dtype.
    """

    def polynomial(self, x: Any, coefficients: Sequence[float]) -> Any:
        return polynomial(x, coefficients)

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


class HostLibrary(BaseLibrary):
    """Besides NumPy's names, a library has `special` and what is defined here."""

    as_strided = staticmethod(np.lib.stride_tricks.as_strided)
    convert = staticmethod(convert)
    sort_at = staticmethod(sort_at)
    sorted_part = staticmethod(sorted_part)
    order_part = staticmethod(order_part)
    argsort = staticmethod(stable_order)
    asnumpy = staticmethod(np.asarray)

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """BLAS has no integers, but floats multiply them exactly while no sum can outgrow their digits."""
        if a.dtype.kind in "biu" and a.size * b.shape[-1] >= _WORTH_FLOATS and min(a.shape[-2], b.shape[-1]) > 2:
            bound = a.shape[-1] * math.prod(max(-int(x.min()), int(x.max()), 1) for x in (a, b))
            if bound < 2**53:
                real = np.float32 if bound < 2**24 else np.float64
                product = (a.astype(real) @ b.astype(real)).astype(np.int64).astype(a.dtype, copy=False)
                if out is None:
                    return product
                out[...] = product
                return out
        return np.matmul(a, b, out=out)

    def gauss_jordan(self, a: Array) -> tuple[Array, Array | None]:
        """Inverses with no guard against bad scaling, or NaN; and the determinants, if they come with those."""
        try:
            return np.linalg.inv(a), None
        except np.linalg.LinAlgError:
            return np.full_like(a, np.nan), None

    def has_determinants(self, a: Array) -> bool:
        """Whether `gauss_jordan` gives them."""
        return False

    def sparse_product(self, values: Array, matrix: Array, rows: Array, columns: Array, height: int) -> Array:
        if values.size * matrix.shape[1] < _WORTH_SCIPY:
            return super().sparse_product(values, matrix, rows, columns, height)
        from scipy.sparse import coo_array

        wide = dtype_of(values).accumulator
        return coo_array((convert(values, wide), (rows, columns)), (height, len(matrix))) @ convert(matrix, wide)

    def lu_factor(self, a: Array) -> tuple[Array, Array]:
        """As SciPy's, with no warning for a zero pivot."""
        from scipy.linalg import get_lapack_funcs

        return get_lapack_funcs("getrf", [a])(a)[:2]

    def lu_solve(self, lu: Array, swaps: Array, b: Array, transposed: bool) -> Array:
        from scipy.linalg import get_lapack_funcs

        return get_lapack_funcs("getrs", [lu])(lu, swaps.copy(), b, int(transposed))[0]

    def __getattr__(self, name: str) -> Any:
        if name == "special":
            from scipy import special as found
        else:
            found = getattr(np, name)
        setattr(self, name, found)
        return found


HOST = HostLibrary()


def apply(xp: Library, op: Any, operands: Sequence[Any], params: Mapping[str, Any], dtype: DType) -> Any:
    """The result of one op on whole arrays, in storage form."""
    if isinstance(op, Reduction):
        result = op.reduce(xp, operands[0], params["axes"], dtype)
    else:
        result = results_of(xp, op, operands, params)[params.get("result", 0)]
    return xp.convert(xp.asarray(result), dtype)


def results_of(
    xp: Library, op: Any, operands: Sequence[Any], params: Mapping[str, Any], picks: Sequence[int] = ()
) -> Any:
    """What an op computes, by its place and not yet converted. With `picks`, the others may be left out."""
    if "result" not in params:
        return (op.compute(xp, *operands, **params),)
    params = {name: value for name, value in params.items() if name != "result"}
    if len(picks) == 1 and (alone := op.alone.get(picks[0])):
        return {picks[0]: alone(xp, *operands, **params)}
    return op.compute(xp, *operands, **params)


def resumed(xp: Library, scan: Scan, x: Any, carry: Carry, before: Any) -> tuple[Any, Any]:
    """A scan's wide totals over one tile, and the last of them. `before` is that of the tile before, or None."""
    ends = [(*[slice(None)] * carry.axis, end) for end in (slice(None, 1), slice(-1, None))]
    first, last = reversed(ends) if carry.backward else ends
    if before is not None:
        x = xp.convert(x, dtype_of(before)).copy()
        x[first] = getattr(xp, scan.ufunc)(before, x[first])
    totals = results_of(xp, scan, [x], carry._asdict())[0]
    return totals, totals[last].copy()
