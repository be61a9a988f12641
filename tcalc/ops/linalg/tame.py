"""Inverses, solutions and determinants of small matrices that are *tame*: well conditioned, and so evenly scaled.

Most matrices are, and equilibrating them takes many times as long as plain elimination. The others are left to `lu`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.linalg import lu

_LARGEST_ORDER = 128
_MOST_CONDITION = 2.0**12


def is_small(a: Node) -> bool:
    """Beyond this, sharing one factorisation among a solution and its gradients saves more."""
    return a.shape[-1] <= _LARGEST_ORDER


def _squares(xp: Library, a: Any) -> Any:
    flat = a.reshape(*a.shape[:-2], -1)
    return xp.vecdot(flat, flat).real


def is_tame(xp: Library, a: Any, inverse: Any) -> Any:
    """For each matrix, by its condition number in the Frobenius norm. No product of pivots may leave the range."""
    size = _squares(xp, a)
    return (size * _squares(xp, inverse) < _MOST_CONDITION**2 * a.shape[-1]) & (size > 1e-30) & (size < 1e30)


def solution(xp: Library, a: Any, b: Any) -> tuple[Any, Any]:
    """With one round of refinement, and for each system whether that was enough."""
    inverse = xp.gauss_jordan(a)[0]
    x = inverse @ b
    x += inverse @ (b - a @ x)
    allowed = lu.rounding_of(xp, a, x, b)
    # Where terms are near the ends of the range, their rounding is no longer relative.
    holds = (xp.abs(b - a @ x) <= allowed) & (allowed < 1e280) & ((allowed > 1e-280) | ((x == 0) & (b == 0)))
    return x, is_tame(xp, a, inverse) & holds.all(axis=(-2, -1))


def or_else(found: Any, is_good: Any, careful: Callable[..., Any], *operands: Any) -> Any:
    """What was found for each matrix, or where that is not good, what `careful` makes of its operands."""
    if is_good.all():
        return found
    if not is_good.any():
        return careful(*operands)
    found[~is_good] = careful(*(operand[~is_good] for operand in operands))
    return found
