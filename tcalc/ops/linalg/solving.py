"""Linear systems, inverses and Cholesky factors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from tcalc.errors import ShapeError, TcalcError
from tcalc.graph.broadcasting import broadcast_shapes
from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.linalg.products import (
    MatrixCall,
    conjugate_transposed,
    factorising,
    family,
    hermitian,
    on_diagonal,
    require_matrices,
    transposed,
    where_finite,
)
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.logic import where
from tcalc.ops.shape.triangles import tril
from tcalc.ops.shape.views import BROADCAST, broadcast_to, reshape

_EPSILON = sys.float_info.epsilon


def _fault(a: Any, problem: str, hint: str) -> TcalcError:
    return TcalcError(f"{'the matrix' if a.ndim == 2 else 'a matrix of the stack'} is {problem}", hint=hint)


def _unless_singular(compute: Callable[..., Any], a: Any, *others: Any) -> Any:
    try:
        return compute(a, *others)
    except LinAlgError:
        raise _fault(a, "singular", "svdvals(a) shows its rank") from None


def _invert(xp: Library, a: Any) -> Any:
    inverse = _unless_singular(xp.linalg.inv, a)
    # Rounding often leaves a singular matrix a tiny pivot, and then an inverse with no correct digit. This lower bound
    # on the condition number shows that, and no scaling of rows or columns changes it.
    if (xp.abs(inverse * a.swapaxes(-1, -2)).sum(axis=-1) * _EPSILON > 1).any():
        raise _fault(a, "singular to within rounding", "svdvals(a) shows its rank")
    return inverse


def _solve(xp: Library, a: Any, b: Any) -> Any:
    x = _unless_singular(xp.linalg.solve, a, b)
    # Only a solution whose terms dwarf the right side is worth the cost of an inverse to find out why.
    if ((xp.abs(a) @ xp.abs(x)).max(axis=-2) * _EPSILON**0.5 > xp.abs(b).max(axis=-2)).any():
        _invert(xp, a)
    return x


def _solve_adjoint(g: Node, node: Node, position: int) -> Node:
    for_b = _solved(transposed(node.args[0]), g)
    return for_b if position else -(for_b @ transposed(node))


def _sharing_the_matrix(a: Node, b: Node) -> Node | None:
    """A stack of systems with one matrix is one system with more columns, and needs one factorisation."""
    n = a.shape[-1]
    if a.ndim == 2 or a.op is not BROADCAST or a.args[0].shape[-2:] != (n, n) or a.args[0].size != n * n:
        return None
    lines = transposed(b)
    x = _solved(reshape(a.args[0], (n, n)), transposed(reshape(lines, (-1, n))))
    return transposed(reshape(transposed(x), lines.shape))


INVERSE = MatrixCall("inv", compute=_invert, adjoint=lambda g, node, _: -(transposed(node) @ g @ transposed(node)))
SOLVE = MatrixCall("solve", compute=_solve, expand=_sharing_the_matrix, adjoint=_solve_adjoint)


def _solved(a: Node, b: Node) -> Node:
    return SOLVE.node([a, b], b.shape, b.dtype)


@family.function("The inverse of a matrix. A singular one is an error.", example="inv([[2, 0], [1, 4]])")
def inv(a: Node) -> Node:
    require_matrices("inv", a)
    return factorising(lambda a: INVERSE.node([a], a.shape, a.dtype), a)


@family.function(
    "The x with a @ x == b, where b is one vector, or matrices. A singular a is an error.",
    example="solve([[2, 0], [1, 4]], [2, 9])",
)
def solve(a: Node, b: Node) -> Node:
    require_matrices("solve", a)
    right = reshape(b, (b.size, 1)) if b.ndim == 1 else b
    if right.shape[-2:-1] != a.shape[-1:]:
        hint = "for a stack of vectors, write <1>[..., None]" if b.ndim > 1 and b.shape[-1] == a.shape[-1] else ""
        message = f"cannot solve {a.shape} for {b.shape}: the right side must have {a.shape[-1]} rows"
        raise ShapeError(message, operands=(0, 1), hint=hint)
    try:
        stack = broadcast_shapes([a.shape[:-2], right.shape[:-2]])
    except ShapeError:
        message = f"cannot solve {a.shape} for {b.shape}: the leading axes do not broadcast"
        raise ShapeError(message, operands=(0, 1)) from None
    x = factorising(lambda *pair: _solved(*(broadcast_to(m, stack + m.shape[-2:]) for m in pair)), a, right)
    return reshape(x, x.shape[:-1]) if b.ndim == 1 else x


def _factorise(xp: Library, a: Any) -> Any:
    try:
        return where_finite(xp, xp.linalg.cholesky, a)
    except LinAlgError:
        raise _fault(
            a, "not positive definite", "eigvalsh(a) shows its eigenvalues, which must all be above 0"
        ) from None


def _cholesky_adjoint(g: Node, node: Node, position: int) -> Node:
    """A step d moves the factor L by L @ t, where t is the lower triangle of L^-1 d L^-H with its diagonal halved."""
    upper = transposed(node)
    inner = upper @ tril(g)
    inner = where(on_diagonal(node), inner / 2, tril(inner))
    return transposed(_solved(conj(upper), transposed(_solved(upper, inner))))


CHOLESKY = MatrixCall("cholesky", compute=_factorise, adjoint=_cholesky_adjoint)


@family.function(
    "The lower triangular L with L @ conj(L).T == a, or else conj(L).T. Only that triangle of a is read.",
    example="cholesky([[4, 2], [2, 10]])",
)
def cholesky(a: Node, upper: bool = False) -> Node:
    require_matrices("cholesky", a)
    lower = factorising(lambda a: CHOLESKY.node([hermitian(a, upper=upper)], a.shape, a.dtype), a)
    return conjugate_transposed(lower) if upper else lower
