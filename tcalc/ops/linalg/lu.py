"""LU factorisation of equilibrated matrices, and what follows from it. These functions work on arrays."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

from tcalc.graph.kinds import Library
from tcalc.ops.linalg.scaling import OF_ZERO, balanced_factors, equilibrated, exponents, largest, ldexp, matched

_EPSILON = sys.float_info.epsilon
# LAPACK takes one matrix at a time, and SciPy is slow to import. Up to this order a whole stack is eliminated at once.
_SMALL = 16
# A pivot this many bits below 1 may be the fault of the scaling.
_SUSPECT = 12
# Parts of a right side that are more bits apart are solved for separately, or the small ones would underflow.
_BAND = 500


class Factors(NamedTuple):
    """Of the matrices a / 2^(rows + columns). `lu` and `swaps` are as LAPACK's getrf gives them."""

    lu: Any
    swaps: Any
    rows: Any
    columns: Any

    def of(self, chosen: Any) -> Factors:
        return Factors(*(part[chosen] for part in self))

    def scaled(self, xp: Library, a: Any) -> Any:
        return ldexp(xp, a, -(self.rows + self.columns))

    def pivots(self, xp: Library) -> Any:
        return xp.diagonal(self.lu, 0, -2, -1)


def factorise(xp: Library, a: Any) -> Factors:
    """A matrix with a NaN has nothing but NaN in its factors."""
    stack, n = a.shape[:-2], a.shape[-1]
    a = _stack_innermost(xp, a.reshape(-1, n, n))
    sizes = exponents(xp, a)
    rows, columns = equilibrated(xp, sizes)
    lu, swaps = _getrf(xp, ldexp(xp, a, -(rows + columns)))
    weak = _has_weak_pivot(xp, lu)
    if weak.any():
        small = sizes - (rows + columns) < -_SUSPECT
        weak &= (small & (sizes > OF_ZERO)).any(axis=(1, 2)) & xp.diagonal(small, 0, 1, 2).any(axis=1)
    if weak.any():
        better = zip(*map(matched, xp.asnumpy(sizes[weak])), strict=True)
        rows[weak], columns[weak] = (xp.asarray(list(part)) for part in better)
        lu[weak], swaps[weak] = _getrf(xp, ldexp(xp, a[weak], -(rows[weak] + columns[weak])))
    if (holes := xp.isnan(a)).any():
        lu[holes.any(axis=(1, 2))] = math.nan
    return Factors(*(part.reshape(stack + part.shape[1:]) for part in (lu, swaps, rows, columns)))


def _has_weak_pivot(xp: Library, lu: Any) -> Any:
    return ~(xp.abs(xp.diagonal(lu, 0, -2, -1)) > 2.0**-_SUSPECT).all(axis=-1)


def _stack_innermost(xp: Library, a: Any) -> Any:
    """A copy. In that of small matrices the stack's axis is the fastest, so that the library's loops run along it."""
    return a.transpose(1, 2, 0).copy().transpose(2, 0, 1) if a.shape[1] <= _SMALL else a.copy()


def _getrf(xp: Library, a: Any) -> tuple[Any, Any]:
    """Gaussian elimination with partial pivoting, in place."""
    count, n, _ = a.shape
    swaps = xp.empty((count, n), "int32")
    if n > _SMALL:
        for at in range(count):
            a[at], swaps[at] = xp.lu_factor(a[at])
        return a, swaps
    for k in range(n):
        swaps[:, k] = xp.argmax(xp.abs(a[:, k:, k]), axis=1) + k
        if k < n - 1:
            _swap_rows(xp, a, k, swaps[:, k])
            pivot = a[:, k : k + 1, k]
            a[:, k + 1 :, k] = xp.divide(a[:, k + 1 :, k], xp.where(pivot == 0, 1, pivot))
            a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, None, k, k + 1 :]
    return a, swaps


def _swap_rows(xp: Library, a: Any, row: int, others: Any) -> None:
    each = xp.arange(len(a))
    taken = a[each, others]
    a[each, others] = a[:, row].copy()
    a[:, row] = taken


def _getrs(xp: Library, factors: Factors, b: Any, transposed: bool) -> Any:
    """Forward and back substitution."""
    n = b.shape[-2]
    lu, swaps = factors.lu.reshape(-1, n, n), factors.swaps.reshape(-1, n)
    x = _stack_innermost(xp, b.reshape(-1, *b.shape[-2:]))
    if n > _SMALL:
        for at in range(len(x)):
            x[at] = xp.lu_solve(lu[at], swaps[at], x[at], transposed)
        return x.reshape(b.shape)
    lu = _stack_innermost(xp, lu.swapaxes(1, 2) if transposed else lu)
    for k in () if transposed else range(n - 1):
        _swap_rows(xp, x, k, swaps[:, k])
    for k in range(n):
        if transposed:
            x[:, k] = xp.divide(x[:, k], lu[:, k, k, None])
        x[:, k + 1 :] -= lu[:, k + 1 :, k, None] * x[:, None, k]
    for k in reversed(range(n)):
        if not transposed:
            x[:, k] = xp.divide(x[:, k], lu[:, k, k, None])
        x[:, :k] -= lu[:, :k, k, None] * x[:, None, k]
    for k in reversed(range(n - 1)) if transposed else ():
        _swap_rows(xp, x, k, swaps[:, k])
    return x.reshape(b.shape)


def rounding_of(xp: Library, a: Any, x: Any, b: Any) -> Any:
    """For each equation of a @ x == b, how far it may be off for the rounding of its own terms."""
    return (xp.abs(a) @ xp.abs(x) + xp.abs(b)) * (2 * _EPSILON * math.sqrt(b.shape[-2]))


def _refine(xp: Library, factors: Factors, scaled: Any, b: Any, x: Any, transposed: bool, rounds: int) -> None:
    """Iterative refinement of x, until each equation holds to within the rounding of its own terms.

    Elimination alone is accurate only beside the largest unknown, and a small one may be large once it is unscaled.
    """
    residual = b - scaled @ x
    off = xp.abs(residual) > rounding_of(xp, scaled, x, b)
    if (unsettled := off.any(axis=(-2, -1))).any():
        factors = factors.of(unsettled)
        better = x[unsettled] + _getrs(xp, factors, xp.where(off, residual, 0)[unsettled], transposed)
        if rounds > 1:
            _refine(xp, factors, scaled[unsettled], b[unsettled], better, transposed, rounds - 1)
        x[unsettled] = better


def _rounds(b: Any) -> int:
    """Where an unknown should be exactly 0, each round gains 53 bits on the way to underflow."""
    return 24 if b.shape[-1] <= _SMALL else 3


def scaled_inverse(xp: Library, factors: Factors, scaled: Any) -> Any:
    """The inverses of the scaled matrices.

    Refining triples their cost, and is needed only where scales differ. Beside a weak pivot it is left out too: that
    pivot's error cancels in det(a)*inv(a) only if the inverse keeps it.
    """
    identity = xp.broadcast_to(xp.eye(scaled.shape[-1], dtype=scaled.dtype), scaled.shape)
    scales = factors.rows + factors.columns
    uneven = (scales.max(axis=(-2, -1)) - scales.min(axis=(-2, -1)) > _SUSPECT) & ~_has_weak_pivot(xp, factors.lu)
    inverse = _getrs(xp, factors, identity, False)
    if uneven.any():
        better = inverse[uneven]
        _refine(xp, factors.of(uneven), scaled[uneven], identity[uneven], better, False, _rounds(identity))
        inverse[uneven] = better
    return inverse


def is_singular(xp: Library, factors: Factors, scaled: Any, inverse: Any) -> Any:
    """For each matrix, whether it is singular to within rounding.

    Rounding often leaves a singular matrix a tiny pivot, and then an inverse with no correct digit. This lower bound on
    the condition number shows that, and no scaling of rows or columns changes it.
    """
    bound = xp.abs(inverse * scaled.swapaxes(-1, -2)).sum(axis=-1)
    return ((bound * _EPSILON > 1) | (factors.pivots(xp) == 0)).any(axis=-1)


def solution(xp: Library, factors: Factors, scaled: Any, b: Any, transposed: bool) -> tuple[Any, bool]:
    """The x with a @ x == b or a.T @ x == b, and whether its terms dwarf b, as those of a singular system do."""
    rows, columns = factors.rows, factors.columns.swapaxes(-1, -2)
    if transposed:
        scaled, rows, columns = scaled.swapaxes(-1, -2), columns, rows
    sizes, x, is_suspect = exponents(xp, b) - rows, 0, False
    while True:
        top = largest(xp, sizes, -2)
        band = sizes > top - _BAND
        right = ldexp(xp, xp.where(band, b, 0), -(rows + top))
        y = _getrs(xp, factors, right, transposed)
        _refine(xp, factors, scaled, right, y, transposed, _rounds(b))
        x, is_suspect = x + ldexp(xp, y, top - columns), is_suspect or not (xp.abs(y) < _EPSILON**-0.5).all()
        sizes = xp.where(band, OF_ZERO, sizes)
        if not (sizes > OF_ZERO // 2).any():
            return x, is_suspect


def determinant(xp: Library, factors: Factors) -> tuple[Any, Any]:
    """As a number near 1 and an exponent of 2."""
    parts, powers = balanced_factors(xp, factors.pivots(xp))
    is_odd = (factors.swaps != xp.arange(factors.swaps.shape[-1])).sum(axis=-1) % 2 == 1
    product = xp.prod(parts, axis=-1)
    power = powers.sum(axis=-1) + factors.rows.sum(axis=(-2, -1)) + factors.columns.sum(axis=(-2, -1))
    return xp.where(is_odd, 0 - product, product + 0), power
