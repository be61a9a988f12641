"""Determinants. They are polynomials, so their derivatives exist at singular matrices too."""

from __future__ import annotations

import cmath
import math
from typing import Any, NamedTuple

from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.linalg import lu, tame
from tcalc.ops.linalg.matrices import factorising, require_matrices
from tcalc.ops.linalg.products import MatrixCall, family, transposed
from tcalc.ops.linalg.scaling import balanced_factors, exponents, largest, ldexp
from tcalc.ops.linalg.solving import factorised, inv, inverse_or_nan
from tcalc.ops.pointwise.complex_numbers import complex_, imag
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.views import broadcast_to, reshape


class SignedLogarithm(NamedTuple):
    sign: Node
    logabsdet: Node


def _whole_if_exact(xp: Library, a: Any, minors: Any) -> Any:
    """The minors of whole numbers are whole. Where Hadamard's bound keeps the error far below 1, rounding ends it."""
    n = a.shape[-1]
    exact = ((a == xp.rint(a)) & (xp.abs(a) < 2 ** (36 / n) / n**0.5)).all(
        axis=(-2, -1), keepdims=minors.ndim == a.ndim
    )
    return xp.where(exact, xp.rint(minors) + 0.0, minors)


def _determinant(xp: Library, a: Any, *parts: Any, logarithm: bool) -> Any:
    factor, power = lu.determinant(xp, lu.Factors(*parts))
    if not logarithm:
        return _whole_if_exact(xp, a, ldexp(xp, factor, power))
    size, held = xp.abs(factor), xp.clip(power, -1000, 1000)
    sign = xp.sign(factor) if factor.dtype.kind != "c" else factor * xp.where(size == 0, 0, 1 / size)
    return sign, xp.log(xp.ldexp(size, held)) + (power - held) * math.log(2)


def _determinant_of_many(xp: Library, a: Any) -> Any:
    def careful(a: Any) -> Any:
        return _determinant(xp, a, *lu.factorise(xp, a), logarithm=False)

    if not xp.has_determinants(a):
        return careful(a)
    inverses, found = xp.gauss_jordan(a)
    # Only a matrix of whole numbers needs the rounding, and the first element rules most of them out.
    if (whole := a[..., 0, 0] == xp.rint(a[..., 0, 0])).any():
        found[whole] = _whole_if_exact(xp, a[whole], found[whole])
    return tame.or_else(found, tame.is_tame(xp, a, inverses), careful, a)


def _products_of_others(xp: Library, x: Any) -> Any:
    """For each element, the product of the rest of its row, without dividing."""
    one = xp.ones_like(x[..., :1])
    before = xp.cumprod(xp.concatenate([one, x[..., :-1]], axis=-1), axis=-1)
    after = xp.cumprod(xp.concatenate([one, x[..., :0:-1]], axis=-1), axis=-1)
    return before * after[..., ::-1]


def _through_svd(xp: Library, a: Any, direction: Any = None) -> tuple[Any, Any]:
    """Cofactors, or their derivative in a direction, from those of the diagonal matrix of singular values.

    They come with an exponent of 2 for each matrix, since a product of many singular values can leave the range.
    """
    finite = xp.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, values, vh = xp.linalg.svd(xp.where(finite, a, 0))
    u, vh, diagonal = u.conj(), vh.conj(), xp.eye(a.shape[-1], dtype=bool)
    values, powers = balanced_factors(xp, values)
    if direction is None:
        core = xp.where(diagonal, xp.ldexp(_products_of_others(xp, values), -powers)[..., None], 0)
    else:
        step = u.swapaxes(-1, -2) @ direction @ vh.swapaxes(-1, -2)
        without_two = xp.where(diagonal, 0, _products_of_others(xp, xp.where(diagonal, 1, values[..., None, :])))
        without_two = xp.ldexp(without_two, -powers[..., None] - powers[..., None, :])
        sums = without_two @ xp.diagonal(step, 0, -2, -1)[..., None]
        core = xp.where(diagonal, sums, -without_two * step.swapaxes(-1, -2))
    minors = xp.linalg.slogdet(u @ vh)[0].conj()[..., None, None] * (u @ core @ vh)
    return xp.where(finite, minors, math.nan), powers.sum(axis=-1)[..., None, None]


def _cofactors(xp: Library, a: Any, *operands: Any) -> Any:
    """The gradient of the determinant, differentiated once in each direction. They follow the factors."""
    factors, directions = lu.Factors(*operands[:4]), operands[4:]
    scales, scaled = factors.rows + factors.columns, factors.scaled(xp, a)
    power = (factors.rows + factors.columns.swapaxes(-1, -2)).sum(axis=-2, keepdims=True) - scales
    if directions:
        sizes = [largest(xp, exponents(xp, direction) - scales, (-2, -1)) for direction in directions]
        steps = [ldexp(xp, direction, -scales - size) for direction, size in zip(directions, sizes, strict=True)]
        return ldexp(xp, _derivative(xp, scaled, *steps), power + sum(sizes))
    # Unlike the SVD, the inverse keeps small cofactors accurate.
    factor, whole = (part[..., None, None] for part in lu.determinant(xp, factors))
    minors = factor * lu.scaled_inverse(xp, factors, scaled).swapaxes(-1, -2)
    usable = xp.isfinite(minors).all(axis=(-2, -1), keepdims=True)
    minors = ldexp(xp, minors, whole - scales)
    if not usable.all():
        others, own = _through_svd(xp, scaled)
        minors = xp.where(usable, minors, ldexp(xp, others, power + own))
    return _whole_if_exact(xp, a, minors)


def _derivative(xp: Library, a: Any, *directions: Any) -> Any:
    degree = a.shape[-1] - 1
    if len(directions) > degree:
        return xp.zeros_like(a)
    if len(directions) > 1:
        return _slope_on_circle(xp, a, directions, degree)
    return ldexp(xp, *_through_svd(xp, a, *directions))


def _slope_on_circle(xp: Library, a: Any, directions: tuple[Any, ...], degree: int) -> Any:
    """Cauchy's formula for the last direction, which for a polynomial is exact at `degree` points of a circle."""
    size, stride = (xp.abs(m).max(axis=(-2, -1), keepdims=True) for m in (a, directions[-1]))
    radius = xp.where(size > 0, size, 1) / xp.where(stride > 0, stride, 1) / degree
    turns = [cmath.exp(2j * math.pi * point / degree) for point in range(degree)]
    total = sum(_derivative(xp, a + radius * turn * directions[-1], *directions[:-1]) / turn for turn in turns)
    return total / (radius * degree)


def _cofactors_adjoint(g: Node, node: Node, position: int) -> Node:
    """Mixed derivatives commute, so `g` is one more direction, or takes the place of one."""
    others = [arg for at, arg in enumerate(node.args) if at != position or at == 0]
    return COFACTORS.node([*others, g], node.shape, node.dtype)


def _per_matrix(x: Node) -> Node:
    return reshape(x, (*x.shape, 1, 1))


def _log_slope(a: Node) -> Node:
    """The gradient of log(det(a))."""
    return transposed(inverse_or_nan(a))


def _sign_and_logarithm(a: Node) -> list[Node]:
    return _LU_DET.nodes(factorised(a), [(a.shape[:-2], a.dtype), (a.shape[:-2], a.dtype.real)], logarithm=True)


def _sign_adjoint(g: Node, node: Node, position: int) -> Node | None:
    if node.dtype.kind != "c":
        return None
    return _per_matrix(complex_(0, imag(g * node))) * _log_slope(node.args[0])


def _cofactors_formula(a: Node, *directions: Node) -> Node | None:
    """Holds for a regular matrix."""
    size, inverse = _per_matrix(det(a)), transposed(inv(a))
    if len(directions) != 1:
        return None if directions else size * inverse
    along = sum_(inverse * directions[0], (-2, -1), keepdims=True)
    return size * (along * inverse - inverse @ transposed(directions[0]) @ inverse)


_LU_DET = MatrixCall("lu_det", compute=_determinant)
_MANY_DETERMINANTS = MatrixCall("many_determinants", compute=_determinant_of_many, has_routine=True)
_LU_COFACTORS = MatrixCall("lu_cofactors", compute=_cofactors)
COFACTORS = MatrixCall(
    "cofactors",
    expand=lambda a, *directions: _LU_COFACTORS.node([*factorised(a), *directions], a.shape, a.dtype),
    adjoint=_cofactors_adjoint,
    formula=_cofactors_formula,
)
DET = MatrixCall(
    "det",
    expand=lambda a: _LU_DET.node(factorised(a), a.shape[:-2], a.dtype, logarithm=False),
    on_cpu=lambda a: _MANY_DETERMINANTS.node([a], a.shape[:-2], a.dtype) if a.ndim > 2 and tame.is_small(a) else None,
    adjoint=lambda g, node, _: _per_matrix(g) * COFACTORS.node(node.args, node.args[0].shape, node.dtype),
)
DET_SIGN = MatrixCall(
    "det_sign", expand=lambda a: _sign_and_logarithm(a)[0], adjoint=_sign_adjoint, formula="slogdet({})[0]"
)
LOG_ABS_DET = MatrixCall(
    "log_abs_det",
    expand=lambda a: _sign_and_logarithm(a)[1],
    adjoint=lambda g, node, _: _per_matrix(g) * _log_slope(node.args[0]),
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
def slogdet(a: Node) -> SignedLogarithm:
    require_matrices("slogdet", a)
    return SignedLogarithm(_of_each_matrix(DET_SIGN, a), _of_each_matrix(LOG_ABS_DET, a))
