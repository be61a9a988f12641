"""Linear systems, inverses and Cholesky factors."""

from __future__ import annotations

import math
from typing import Any

from numpy.linalg import LinAlgError

from tcalc.dtypes import DTYPES
from tcalc.errors import ShapeError, TcalcError
from tcalc.graph.broadcasting import broadcast_shapes
from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.linalg import lu, tame
from tcalc.ops.linalg.matrices import (
    factorising,
    hermitian,
    on_diagonal,
    require_matrices,
    symmetric_or_refused,
    where_finite,
)
from tcalc.ops.linalg.products import MatrixCall, conjugate_transposed, family, transposed
from tcalc.ops.linalg.scaling import exponents, ldexp
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import cast, in_wide, same
from tcalc.ops.pointwise.logic import where
from tcalc.ops.shape.triangles import tril
from tcalc.ops.shape.views import BROADCAST, TRANSPOSE, broadcast_to, reshape

_LU = MatrixCall("lu", compute=lu.factorise)


def factorised(a: Node) -> list[Node]:
    """The matrices and their `lu.Factors`. Expansions that ask for those of one matrix share one factorisation."""
    stack, n, whole = a.shape[:-2], a.shape[-1], DTYPES["int32"]
    results = [(a.shape, a.dtype), ((*stack, n), whole), ((*stack, n, 1), whole), ((*stack, 1, n), whole)]
    return [a, *_LU.nodes([a], results)]


def _fault(a: Any, problem: str, hint: str) -> TcalcError:
    return TcalcError(f"{'the matrix' if a.ndim == 2 else 'a matrix of the stack'} is {problem}", hint=hint)


def _checked_inverse(xp: Library, factors: lu.Factors, scaled: Any, strict: bool) -> tuple[Any, Any]:
    """The inverses of the scaled matrices, and which of these are singular. If `strict`, that is an error."""
    inverse = lu.scaled_inverse(xp, factors, scaled)
    singular = lu.is_singular(xp, factors, scaled, inverse)
    if strict and singular.any():
        problem = "singular" if (factors.pivots(xp) == 0).any() else "singular to within rounding"
        raise _fault(scaled, problem, "svdvals(a) shows its rank; lstsq and pinv take any matrix")
    return inverse, singular[..., None, None]


def _invert(xp: Library, a: Any, *parts: Any, strict: bool) -> Any:
    factors = lu.Factors(*parts)
    inverse, singular = _checked_inverse(xp, factors, factors.scaled(xp, a), strict)
    return xp.where(singular, math.nan, ldexp(xp, inverse, -(factors.rows + factors.columns).swapaxes(-1, -2)))


def _solve(xp: Library, a: Any, *operands: Any, flipped: bool) -> Any:
    factors, b = lu.Factors(*operands[:-1]), operands[-1]
    scaled = factors.scaled(xp, a)
    x, is_suspect = lu.solution(xp, factors, scaled, b, flipped)
    if is_suspect:
        _checked_inverse(xp, factors, scaled, strict=True)
    return x


def _invert_small(xp: Library, a: Any, strict: bool) -> Any:
    def careful(a: Any) -> Any:
        return _invert(xp, a, *lu.factorise(xp, a), strict=strict)

    inverse = xp.gauss_jordan(a)[0]
    return tame.or_else(inverse, tame.is_tame(xp, a, inverse), careful, a)


def _solve_small(xp: Library, a: Any, b: Any) -> Any:
    def careful(a: Any, b: Any) -> Any:
        return _solve(xp, a, *lu.factorise(xp, a), b, flipped=False)

    return tame.or_else(*tame.solution(xp, a, b), careful, a, b)


_SMALL_INVERSE = MatrixCall("small_inverse", compute=_invert_small, has_routine=True)
_SMALL_SOLVE = MatrixCall("small_solve", compute=_solve_small, has_routine=True)
_LU_INVERSE = MatrixCall("lu_inverse", compute=_invert)
_LU_SOLVE = MatrixCall("lu_solve", compute=_solve)


def _solve_adjoint(g: Node, node: Node, position: int) -> Node:
    for_b = _solved(transposed(node.args[0]), g)
    return for_b if position else -(for_b @ transposed(node))


def _expand_solve(a: Node, b: Node) -> Node:
    """The factors of a matrix also serve for its transpose, which the gradient solves with."""
    n, flipped = a.shape[-1], False
    while a.op is TRANSPOSE and a.params["axes"] == (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2):
        a, flipped = a.args[0], not flipped
    if a.ndim == 2 or a.op is not BROADCAST or a.args[0].shape[-2:] != (n, n) or a.args[0].size != n * n:
        return _LU_SOLVE.node([*factorised(a), b], b.shape, b.dtype, flipped=flipped)
    # A stack of systems with one matrix is one system with more columns.
    shared, lines = reshape(a.args[0], (n, n)), transposed(b)
    x = _solved(transposed(shared) if flipped else shared, transposed(reshape(lines, (-1, n))))
    return transposed(reshape(transposed(x), lines.shape))


def _solve_on_cpu(a: Node, b: Node) -> Node | None:
    is_shared = any(node.op is BROADCAST for node in (a, *a.args))
    return None if is_shared or not tame.is_small(a) else _SMALL_SOLVE.node([a, b], b.shape, b.dtype)


def _inverse(name: str, *, strict: bool) -> MatrixCall:
    return MatrixCall(
        name,
        expand=lambda a: _LU_INVERSE.node(factorised(a), a.shape, a.dtype, strict=strict),
        on_cpu=lambda a: _SMALL_INVERSE.node([a], a.shape, a.dtype, strict=strict) if tame.is_small(a) else None,
        adjoint=lambda g, node, _: -(transposed(node) @ g @ transposed(node)),
        formula="inv({})",
    )


INVERSE, _INVERSE_OR_NAN = _inverse("inv", strict=True), _inverse("inverse_or_nan", strict=False)
SOLVE = MatrixCall("solve", expand=_expand_solve, on_cpu=_solve_on_cpu, adjoint=_solve_adjoint)


def inverse_or_nan(a: Node) -> Node:
    """For gradients. A singular matrix has none, but must not fail the rest of its stack."""
    return _INVERSE_OR_NAN.node([a], a.shape, a.dtype)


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
    diagonal = xp.diagonal(a, 0, -2, -1)
    try:
        if (diagonal.real > 2.0**-64).all():
            return where_finite(xp, xp.linalg.cholesky, a)
        # Scaling up tiny rows and columns keeps the products of the factorisation from turning subnormal.
        scales = xp.clip(exponents(xp, diagonal), -1100, 0)[..., None] // 2
        return ldexp(xp, where_finite(xp, xp.linalg.cholesky, ldexp(xp, a, -scales - scales.swapaxes(-1, -2))), scales)
    except LinAlgError:
        hint = "eigvalsh(a) shows its eigenvalues, which must all be above 0"
        raise _fault(a, "not positive definite", hint) from None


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
def cholesky(a: Node, upper: bool | None = None) -> Node:
    require_matrices("cholesky", a)
    if upper is None:
        a = symmetric_or_refused(a, "cholesky", "pass (a + a.mT)/2, or upper=False if that is meant")
    lower = factorising(lambda a: CHOLESKY.node([hermitian(a, upper=bool(upper))], a.shape, a.dtype), a)
    return conjugate_transposed(lower) if upper else lower


@family.function(
    "a @ a @ ... with n factors. A negative n takes the inverse.", example="matrix_power([[1, 1], [1, 0]], 10)"
)
def matrix_power(a: Node, n: int) -> Node:
    def by_squaring(square: Node) -> Node:
        result = None
        for place in range(abs(n).bit_length()):
            square = square @ square if place else square
            if abs(n) >> place & 1:
                result = square if result is None else result @ square
        return result or broadcast_to(cast(on_diagonal(a), square.dtype), a.shape)

    require_matrices("matrix_power", a)
    return factorising(lambda a: by_squaring(inv(a)), a) if n < 0 else in_wide(by_squaring, a, rule=same)
