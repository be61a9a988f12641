"""NumPy and SciPy as the library that ops compute with, and the evaluation of one op in any library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.dtypes import Array, DType, convert, dtype_of
from tcalc.engine.kernels.accumulating import Accumulating
from tcalc.engine.kernels.order_statistics import sort_at
from tcalc.graph.kinds import Library, Reduction, Scan

if TYPE_CHECKING:
    from tcalc.engine.plan.region import Carry


class HostLibrary(Accumulating):
    """Besides NumPy's names, a library has `special` and what is defined here."""

    as_strided = staticmethod(np.lib.stride_tricks.as_strided)
    convert = staticmethod(convert)
    sort_at = staticmethod(sort_at)
    asnumpy = staticmethod(np.asarray)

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


def results_of(xp: Library, op: Any, operands: Sequence[Any], params: Mapping[str, Any]) -> Sequence[Any]:
    """All that an op computes, not yet converted."""
    if "result" not in params:
        return (op.compute(xp, *operands, **params),)
    return op.compute(xp, *operands, **{name: value for name, value in params.items() if name != "result"})


def resumed(xp: Library, scan: Scan, x: Any, carry: Carry, before: Any) -> tuple[Any, Any]:
    """A scan's wide totals over one tile, and the last of them. `before` is that of the tile before, or None."""
    ends = [(*[slice(None)] * carry.axis, end) for end in (slice(None, 1), slice(-1, None))]
    first, last = reversed(ends) if carry.backward else ends
    if before is not None:
        x = xp.convert(x, dtype_of(before)).copy()
        x[first] = getattr(xp, scan.ufunc)(before, x[first])
    totals = results_of(xp, scan, [x], carry._asdict())[0]
    return totals, totals[last].copy()
