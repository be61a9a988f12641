"""Eigenvalues and singular values.

Both come from a = U diag(s) V^H, where a Hermitian matrix has U = V. The gradient of a function of s is U diag(g) V^H.
That is an op of its own, because it stays smooth where values repeat, while U and V do not.
"""

from __future__ import annotations

from typing import Any

from tcalc.errors import DTypeError
from tcalc.graph.kinds import MATRICES, Composite, Library, Walker
from tcalc.graph.node import Node
from tcalc.ops.linalg.divided_differences import DividedDifferences
from tcalc.ops.linalg.products import (
    MatrixCall,
    as_column,
    as_row,
    conjugate_transposed,
    factorising,
    family,
    hermitian,
    on_diagonal,
    require_matrices,
    where_finite,
)
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.logic import where
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.views import BROADCAST, take_range


def _values(a: Node, singular: bool) -> Node:
    op = SVDVALS if singular else EIGVALSH
    return op.node([a], (*a.shape[:-2], min(a.shape[-2:])), a.dtype.real)


def _compute_vectors(xp: Library, a: Any, singular: bool) -> Any:
    """U above V. They are one result, since their signs must agree."""
    if not singular:
        return xp.linalg.eigh(a)[1]
    u, _, vh = xp.linalg.svd(a, full_matrices=False)
    return xp.concatenate([u, vh.conj().swapaxes(-1, -2)], axis=-2)


def _halves(both: Node, a: Node) -> tuple[Node, Node]:
    """U and V. For eigenvectors the first rows and the last are the same ones."""
    axis, (rows, columns), end = both.ndim - 2, a.shape[-2:], both.shape[-2]
    return take_range(both, axis, range(rows)), take_range(both, axis, range(end - columns, end))


def _vectors(a: Node, singular: bool) -> tuple[Node, Node]:
    shape = (*a.shape[:-2], sum(a.shape[-2:]), min(a.shape[-2:])) if singular else a.shape
    return _halves(VECTORS.node([a], shape, a.dtype, singular=singular), a)


def _symmetric(m: Node) -> Node:
    return (m + conjugate_transposed(m)) / 2


def _outside(basis: Node, m: Node) -> Node:
    """The part of m that the columns of `basis` do not span."""
    return m - basis @ (conjugate_transposed(basis) @ m)


def _assembled(u: Node, v: Node, core: Node, for_u: Node, for_v: Node) -> Node:
    """The gradient for a, given that for U^H a V, and for how U and V would leave their own span."""
    total = u @ core @ conjugate_transposed(v)
    if u.shape[-2] > v.shape[-2]:
        total = total + _outside(u, for_u) @ conjugate_transposed(v)
    if u.shape[-2] < v.shape[-2]:
        total = total + u @ conjugate_transposed(_outside(v, for_v))
    return conj(total)


def _vectors_adjoint(g: Node, node: Node, position: int) -> Node:
    (a,), singular = node.args, node.params["singular"]
    s, (u, v), (for_u, for_v) = _values(a, singular), _halves(node, a), _halves(conj(g), a)
    turn_u, turn_v = conjugate_transposed(u) @ for_u, conjugate_transposed(v) @ for_v
    core = where(on_diagonal(turn_u), 0, (turn_u + turn_v if singular else turn_u) / (as_row(s) - as_column(s)))
    if singular:
        twist = (turn_u - turn_v) / (as_row(s) + as_column(s))
        core = _symmetric(core) + twist - _symmetric(twist)
    return _assembled(u, v, core, for_u / as_row(s), for_v / as_row(s))


def _recomposed_adjoint(g: Node, node: Node, position: int, gradients: Walker) -> Node:
    (a, weights), singular = node.args, node.params["singular"]
    s, (u, v), step = _values(a, singular), _vectors(a, singular), conj(g)
    if position == 1:
        return real(sum_(conj(u) * (step @ v), (-2,)))
    inner = conjugate_transposed(u) @ step @ v
    slopes = DividedDifferences(weights, s, (EIGVALSH, SVDVALS), gradients, singular=singular)
    core = where(on_diagonal(inner), 0, slopes.between_values() * _symmetric(inner))
    if not singular:
        return _assembled(u, v, core, u, v)
    twist = slopes.across_zero() * (inner - _symmetric(inner))
    twist = twist if a.dtype.kind == "c" else where(on_diagonal(inner), 0, twist)
    ratio = slopes.from_zero()
    return _assembled(u, v, core + twist, step @ v * ratio, conjugate_transposed(step) @ u * ratio)


def _expand_recomposed(a: Node, weights: Node, singular: bool) -> Node:
    is_repeated = a.op is BROADCAST and a.args[0].shape[-2:] == a.shape[-2:]
    u, v = _vectors(a.args[0] if is_repeated else a, singular)
    return (u * as_row(weights)) @ conjugate_transposed(v)


def _values_adjoint(g: Node, node: Node, position: int) -> Node | None:
    (a,) = node.args
    return conj(RECOMPOSED.node([a, g], a.shape, a.dtype, singular=node.op is SVDVALS)) if a.size else None


EIGVALSH = MatrixCall(
    "eigvalsh", compute=lambda xp, a: where_finite(xp, xp.linalg.eigvalsh, a), adjoint=_values_adjoint
)
SVDVALS = MatrixCall(
    "svdvals",
    compute=lambda xp, a: where_finite(xp, lambda a: xp.linalg.svd(a, compute_uv=False), a),
    adjoint=_values_adjoint,
)
VECTORS = MatrixCall(
    "spectral_vectors",
    compute=lambda xp, a, singular: where_finite(xp, lambda a: _compute_vectors(xp, a, singular), a),
    adjoint=_vectors_adjoint,
)
RECOMPOSED = Composite(
    "recomposed", expand=_expand_recomposed, adjoint=_recomposed_adjoint, takes_walker=True, over=MATRICES
)


@family.function(
    'The eigenvalues of a symmetric or Hermitian matrix, ascending. Only its "L"ower or "U"pper triangle is read.',
    example="eigvalsh([[2, 1], [1, 2]])",
)
def eigvalsh(a: Node, UPLO: str = "L") -> Node:
    require_matrices("eigvalsh", a)
    if UPLO.upper() not in ("L", "U"):
        raise DTypeError('UPLO must be "L" or "U"', operands=[1])
    return factorising(lambda a: _values(hermitian(a, upper=UPLO.upper() == "U"), singular=False), a)


@family.function("The singular values, descending.", example="svdvals([[3, 0], [0, -4], [0, 0]])")
def svdvals(x: Node) -> Node:
    require_matrices("svdvals", x, square=False)
    return factorising(lambda a: _values(a, singular=True), x)
