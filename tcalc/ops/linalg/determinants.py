"""Determinants. They are polynomials, so their derivatives exist at singular matrices too."""

from __future__ import annotations

import cmath
import math
import sys
from typing import Any

from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.linalg.products import (
    MatrixCall,
    factorising,
    family,
    on_diagonal,
    require_matrices,
    transposed,
    where_finite,
)
from tcalc.ops.linalg.solving import inv
from tcalc.ops.pointwise.complex_numbers import complex_, imag
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.views import broadcast_to, reshape


def _whole_if_exact(xp: Library, a: Any, minors: Any) -> Any:
    """The minors of whole numbers are whole. Where Hadamard's bound keeps the error far below 1, rounding ends it."""
    n = a.shape[-1]
    exact = ((a == xp.rint(a)) & (xp.abs(a) < 2 ** (36 / n) / n**0.5)).all(
        axis=(-2, -1), keepdims=minors.ndim == a.ndim
    )
    return xp.where(exact, xp.rint(minors) + 0.0, minors)


def _unless_nan(xp: Library, a: Any, result: Any) -> Any:
    """LAPACK reports a zero pivot as a determinant of 0, even beside a NaN."""
    return xp.where(xp.isnan(a).any(axis=(-2, -1)), math.nan, result)


def _products_of_others(xp: Library, x: Any) -> Any:
    """For each element, the product of the rest of its row, without dividing."""
    one = xp.ones_like(x[..., :1])
    before = xp.cumprod(xp.concatenate([one, x[..., :-1]], axis=-1), axis=-1)
    after = xp.cumprod(xp.concatenate([one, x[..., :0:-1]], axis=-1), axis=-1)
    return before * after[..., ::-1]


def _through_svd(xp: Library, a: Any, direction: Any = None) -> Any:
    """Cofactors, or their derivative in a direction, from those of the diagonal matrix of singular values."""
    u, values, vh = xp.linalg.svd(a)
    u, vh, diagonal = u.conj(), vh.conj(), xp.eye(a.shape[-1], dtype=bool)
    if direction is None:
        core = xp.where(diagonal, _products_of_others(xp, values)[..., None], 0)
    else:
        step = u.swapaxes(-1, -2) @ direction @ vh.swapaxes(-1, -2)
        without_two = xp.where(diagonal, 0, _products_of_others(xp, xp.where(diagonal, 1, values[..., None, :])))
        sums = without_two @ xp.diagonal(step, 0, -2, -1)[..., None]
        core = xp.where(diagonal, sums, -without_two * step.swapaxes(-1, -2))
    return xp.linalg.slogdet(u @ vh)[0].conj()[..., None, None] * (u @ core @ vh)


def _through_inverse(xp: Library, a: Any) -> Any:
    """Unlike the SVD, this keeps the small cofactors of a badly scaled matrix. It is NaN where it does not apply."""
    size = xp.linalg.det(a)[..., None, None]
    regular = xp.isfinite(size) & (xp.abs(size) >= sys.float_info.min)
    inverse = xp.linalg.inv(xp.where(regular, a, xp.eye(a.shape[-1])))
    return xp.where(regular, size * inverse.swapaxes(-1, -2), math.nan)


def _cofactors(xp: Library, a: Any, *directions: Any) -> Any:
    """The gradient of the determinant, differentiated once in each of the directions."""
    degree = a.shape[-1] - 1
    if len(directions) > degree:
        return xp.zeros_like(a)
    if len(directions) > 1:
        return _slope_on_circle(xp, a, directions, degree)
    if directions:
        return where_finite(xp, lambda a: _through_svd(xp, a, *directions), a)
    quick = _through_inverse(xp, a)
    usable = xp.isfinite(quick).all(axis=(-2, -1), keepdims=True)
    minors = quick if usable.all() else xp.where(usable, quick, where_finite(xp, lambda a: _through_svd(xp, a), a))
    return _whole_if_exact(xp, a, minors)


def _slope_on_circle(xp: Library, a: Any, directions: tuple[Any, ...], degree: int) -> Any:
    """Cauchy's formula for the last direction, which for a polynomial is exact at `degree` points of a circle."""
    size, stride = (xp.abs(m).max(axis=(-2, -1), keepdims=True) for m in (a, directions[-1]))
    radius = xp.where(size > 0, size, 1) / xp.where(stride > 0, stride, 1) / degree
    turns = [cmath.exp(2j * math.pi * point / degree) for point in range(degree)]
    total = sum(_cofactors(xp, a + radius * turn * directions[-1], *directions[:-1]) / turn for turn in turns)
    return total / (radius * degree)


def _cofactors_adjoint(g: Node, node: Node, position: int) -> Node:
    """Mixed derivatives commute, so `g` is one more direction, or takes the place of one."""
    others = [arg for at, arg in enumerate(node.args) if at != position or at == 0]
    return COFACTORS.node([*others, g], node.shape, node.dtype)


def _per_matrix(x: Node) -> Node:
    return reshape(x, (*x.shape, 1, 1))


def _log_slope(a: Node, singular: Node) -> Node:
    """The gradient of log(det(a)). A singular matrix has none, but must not fail the rest of its stack."""
    return where(_per_matrix(singular), math.nan, transposed(inv(where(_per_matrix(singular), on_diagonal(a), a))))


def _sign_adjoint(g: Node, node: Node, position: int) -> Node | None:
    if node.dtype.kind != "c":
        return None
    return _per_matrix(complex_(0, imag(g * node))) * _log_slope(node.args[0], equal(node, 0))


def _cofactors_formula(a: Node, *directions: Node) -> Node | None:
    """Holds for a regular matrix."""
    size, inverse = _per_matrix(det(a)), transposed(inv(a))
    if len(directions) != 1:
        return None if directions else size * inverse
    along = sum_(inverse * directions[0], (-2, -1), keepdims=True)
    return size * (along * inverse - inverse @ transposed(directions[0]) @ inverse)


COFACTORS = MatrixCall("cofactors", compute=_cofactors, adjoint=_cofactors_adjoint, formula=_cofactors_formula)
DET = MatrixCall(
    "det",
    compute=lambda xp, a: _unless_nan(xp, a, _whole_if_exact(xp, a, xp.linalg.det(a))),
    adjoint=lambda g, node, _: _per_matrix(g) * COFACTORS.node(node.args, node.args[0].shape, node.dtype),
)
DET_SIGN = MatrixCall(
    "det_sign",
    compute=lambda xp, a: _unless_nan(xp, a, xp.linalg.slogdet(a)[0]),
    adjoint=_sign_adjoint,
    formula="slogdet({})[0]",
)
LOG_ABS_DET = MatrixCall(
    "log_abs_det",
    compute=lambda xp, a: _unless_nan(xp, a, xp.linalg.slogdet(a)[1]),
    adjoint=lambda g, node, _: _per_matrix(g) * _log_slope(node.args[0], equal(node, -math.inf)),
    formula="slogdet({})[1]",
)


def _of_each_matrix(op: MatrixCall, a: Node) -> Node:
    def number(a: Node) -> Node:
        # An empty matrix has the determinant of the 1 by 1 identity.
        a = a if a.shape[-1] else broadcast_to(cast(1.0, a.dtype), (*a.shape[:-2], 1, 1))
        return op.node([a], a.shape[:-2], a.dtype.real if op is LOG_ABS_DET else a.dtype)

    return factorising(number, a)


@family.function("The determinant.", example="det([[2, 1], [4, 6]])")
def det(a: Node) -> Node:
    require_matrices("det", a)
    return _of_each_matrix(DET, a)


@family.function(
    "The sign of the determinant and the logarithm of its magnitude, as a tuple. It does not overflow.",
    example="slogdet(-1e200 * eye(3))",
)
def slogdet(a: Node) -> tuple[Node, Node]:
    require_matrices("slogdet", a)
    return _of_each_matrix(DET_SIGN, a), _of_each_matrix(LOG_ABS_DET, a)
