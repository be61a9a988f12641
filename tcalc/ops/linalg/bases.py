"""Orthonormal bases: the QR decomposition, and the gradient of columns that only complete a basis."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tcalc.errors import DTypeError
from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.checks import noted
from tcalc.ops.linalg.matrices import hermitian, in_double, largest_in, require_matrices, rounded_to, where_finite
from tcalc.ops.linalg.products import MatrixCall, conjugate_transposed, family
from tcalc.ops.linalg.solving import inverse_or_nan
from tcalc.ops.pointwise.arithmetic import sign
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.shape.triangles import triu
from tcalc.ops.shape.views import concatenate, take_slice

# Above the rounding of a gradient that was computed in float32.
_ASYMMETRY = 1e-4


class OrthogonalTriangular(NamedTuple):
    Q: Node
    R: Node


def phase_of(z: Node) -> Node:
    """The number of size 1 that z must be divided by to be real, and 1 if it is real already."""
    return where(equal(z, 0), 1, sign(where(real(z) < 0, -z, z)))


def for_first_columns(pull: Node, basis: Node, count: int) -> Node:
    """The gradient for the first columns of a basis, from that for all of them.

    The others turn only to stay orthogonal to those. How they turn among themselves is the library's choice, so a
    function that depends on more than their span has no gradient.
    """
    if count == basis.shape[-1]:
        return pull
    rest, for_rest = take_slice(basis, -1, count), take_slice(pull, -1, count)
    within = conjugate_transposed(rest) @ for_rest
    is_arbitrary = largest_in(within - conjugate_transposed(within)) > _ASYMMETRY * largest_in(for_rest)
    total = take_slice(pull, -1, 0, count) - rest @ (conjugate_transposed(for_rest) @ take_slice(basis, -1, 0, count))
    note = 'the columns that complete a basis are arbitrary, and have no gradient; use full_matrices=False or "reduced"'
    return noted(where(is_arbitrary, math.nan, total), is_arbitrary, note)


def _factors(a: Node, mode: str) -> list[Node]:
    stack, (rows, columns) = a.shape[:-2], a.shape[-2:]
    inner = rows if mode == "complete" else columns
    return _QR.nodes([a], [((*stack, rows, inner), a.dtype), ((*stack, inner, columns), a.dtype)], mode=mode)


def _qr_adjoint(g: Node, node: Node, position: int) -> Node:
    """For a matrix that is not wide. A step d moves R by the triangle of Q^H d R^-1 that leaves the rest skew."""
    (a,), count = node.args, node.args[0].shape[-1]
    whole, r = _factors(a, node.params["mode"])
    q, r = take_slice(whole, -1, 0, count), take_slice(r, -2, 0, count)
    if node.params["result"]:
        for_r = triu(take_slice(conj(g), -2, 0, count))
        total = q @ hermitian(r @ conjugate_transposed(for_r), upper=False)
    else:
        for_q = for_first_columns(conj(g), node, count)
        total = for_q - q @ hermitian(conjugate_transposed(for_q) @ q, upper=False)
    return conj(total @ conjugate_transposed(inverse_or_nan(r)))


def _triangle(xp: Library, a: Any, mode: str) -> Any:
    return where_finite(xp, lambda a: xp.linalg.qr(a, "r") if mode == "reduced" else xp.linalg.qr(a, mode)[1], a)


_QR = MatrixCall(
    "qr",
    compute=lambda xp, a, mode: tuple(where_finite(xp, lambda a: xp.linalg.qr(a, mode), a)),
    alone={1: _triangle},
    adjoint=_qr_adjoint,
    formula=lambda a, mode, result: f'qr({{}}, "{mode}")[{result}]',
)


@family.function(
    '(Q, R) with a == Q @ R, orthonormal columns in Q, and R upper triangular. "complete" makes Q square; "r" gives R.',
    example='qr([[3, 1], [4, 2]], "r")',
)
def qr(a: Node, mode: str = "reduced") -> OrthogonalTriangular | Node:
    require_matrices("qr", a, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise DTypeError('the mode of qr must be "reduced", "complete" or "r"', operands=[1])
    whole, count = in_double(a), min(a.shape[-2:])
    q, r = _factors(take_slice(whole, -1, 0, count), "complete" if mode == "complete" else "reduced")
    if count < a.shape[-1]:
        r = concatenate([r, conjugate_transposed(q) @ take_slice(whole, -1, count)], -1)
    q, r = rounded_to(a.dtype, q), rounded_to(a.dtype, r)
    return r if mode == "r" else OrthogonalTriangular(q, r)
