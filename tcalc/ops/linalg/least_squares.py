"""Pseudo-inverses, least squares, rank and condition: what follows from dropping small singular values."""

from __future__ import annotations

import math
import sys
from typing import NamedTuple

from tcalc.dtypes import promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.kinds import MATRICES, Composite
from tcalc.graph.node import Node
from tcalc.ops.checks import checked, noted
from tcalc.ops.linalg.matrices import factorising, in_double, largest_in, require_matrices, rounded_to
from tcalc.ops.linalg.matrices import hermitian as from_triangle
from tcalc.ops.linalg.products import as_column, as_row, conjugate_transposed, family, transposed
from tcalc.ops.linalg.solving import inverse_or_nan
from tcalc.ops.linalg.spectra import SingularSystem, svd, svdvals
from tcalc.ops.pointwise.arithmetic import quotient
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.elementwise import cast, evaluated_as
from tcalc.ops.pointwise.logic import isnan, truth, where
from tcalc.ops.reduce.norms import norm
from tcalc.ops.reduce.reductions import any_, count_dtype, count_nonzero, sum_
from tcalc.ops.shape.views import reshape, take_range, take_slice

# What a cutoff below this drops is too small to matter to a gradient.
_NEGLIGIBLE = 1e-9


class Fit(NamedTuple):
    solution: Node
    residuals: Node
    rank: Node
    singular_values: Node


def _scale_of(a: Node) -> Node:
    """For each matrix, a power of two that keeps its singular values and their reciprocals in range."""
    size = largest_in(a)
    return where(size > 2.0**900, 2.0**-200, where(size < 2.0**-900, 2.0**200, cast(1.0, size.dtype)))


def _scaled_svd(a: Node) -> SingularSystem:
    parts = svd(a * _scale_of(a), full_matrices=False)
    assert isinstance(parts, SingularSystem)
    return parts


def _is_dropped(s: Node, cutoff: float) -> Node:
    return s <= cutoff * take_slice(s, -1, 0, 1)


def _expand_pinv(a: Node, cutoff: float) -> Node:
    u, s, vh = _scaled_svd(a)
    return conjugate_transposed(where(as_row(_is_dropped(s, cutoff)), 0, u / as_row(s)) @ vh) * _scale_of(a)


def _pulled_back(a: Node, inverse: Node, g: Node) -> Node:
    """Golub and Pereyra's formula, for steps that keep the rank. Unlike the SVD's, it holds where values repeat."""
    if a.shape[-2] < a.shape[-1]:
        return transposed(_pulled_back(transposed(a), transposed(inverse), transposed(g)))
    # Bracketed so that no product is square in the longer side.
    back, pull = conjugate_transposed(inverse), transposed(g)
    inner = inverse @ pull
    within = inner - inner @ (inverse @ a) - conjugate_transposed(inner)
    return conj((pull - a @ inner) @ (inverse @ back) + back @ within)


_PINV = Composite(
    "pinv",
    expand=_expand_pinv,
    adjoint=lambda g, node, _: _pulled_back(node.args[0], node, g),
    over=MATRICES,
    formula=lambda a, cutoff: f"pinv({{}}, {cutoff})",
)


def _pseudo_inverse(a: Node, cutoff: float) -> Node:
    if cutoff > _NEGLIGIBLE:
        return _expand_pinv(a, cutoff)
    return _PINV.node([a], transposed(a).shape, a.dtype, cutoff=cutoff)


@family.function(
    "The pseudo-inverse. Singular values up to rcond times the largest count as 0; by default rcond is 1e-15.",
    example="pinv([[1, 1], [1, 1]])",
)
def pinv(a: Node, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = None) -> Node:
    require_matrices("pinv", a, square=hermitian)
    if rcond is not None and rtol is not None:
        raise DTypeError("rcond and rtol mean the same: give one", operands=(1, 3))
    cutoff = next(given for given in (rcond, rtol, 1e-15) if given is not None)
    return factorising(lambda a: _pseudo_inverse(from_triangle(a, upper=False) if hermitian else a, cutoff), a)


def least_squares(a: Node, b: Node, cutoff: float) -> Fit:
    """For matrices in double precision."""
    u, s, vh = _scaled_svd(a)
    weights = where(as_column(_is_dropped(s, cutoff)), 0, conjugate_transposed(u) @ (b * _scale_of(a)) / as_column(s))
    # A product with the inverse has the better gradient, but is not backward stable.
    x = evaluated_as(_pseudo_inverse(a, cutoff) @ b, conjugate_transposed(vh) @ weights)
    left = b - a @ x
    rank = cast(count_nonzero(~_is_dropped(s, cutoff)), count_dtype(a))
    return Fit(x, sum_(real(left * conj(left)), (0,)), rank, s / reshape(_scale_of(a), ()))


@family.function(
    "(x, residuals, rank, singular values), where x is the shortest vector that minimises norm(a @ x - b).",
    example="lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 6])[0]",
)
def lstsq(a: Node, b: Node, rcond: float | None = None) -> Fit:
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        message = f"lstsq needs a matrix, and a vector or matrix with as many rows, not {a.shape} and {b.shape}"
        raise ShapeError(message, operands=(0, 1), hint="for stacks, write pinv(a) @ b" if a.ndim > 2 else "")
    (rows, columns), dtype = a.shape, promote(a.dtype, b.dtype)
    cutoff = sys.float_info.epsilon * max(rows, columns) if rcond is None else rcond
    a, right = (in_double(cast(m, quotient(dtype))) for m in (a, b if b.ndim == 2 else as_column(b)))
    x, residuals, rank, s = least_squares(a, right, cutoff if cutoff >= 0 else sys.float_info.epsilon / 2)
    note = "the columns are dependent, so NumPy's lstsq would give no residuals; these are the sums of squares"
    residuals = noted(residuals, rank < columns, note) if rows > columns else take_range(residuals, 0, range(0))
    x = reshape(x, (columns, *b.shape[1:]))
    return Fit(rounded_to(dtype, x), rounded_to(dtype, residuals), rank, rounded_to(dtype, s))


@family.function(
    "How many singular values exceed tol; by default, the largest times epsilon times the longer side.",
    example="matrix_rank([[1, 2], [2, 4]])",
)
def matrix_rank(x: Node, tol: Node | None = None, hermitian: bool = False, *, rtol: Node | None = None) -> Node:
    if tol is not None and rtol is not None:
        raise DTypeError("give tol or rtol, not both", operands=(1, 3))
    if x.ndim < 2:
        return cast(any_(truth(x)), count_dtype(x))
    require_matrices("matrix_rank", x, square=hermitian)
    a = from_triangle(in_double(x), upper=False) if hermitian else in_double(x)
    scale = _scale_of(a)
    s = svdvals(a * scale)
    if tol is not None:
        floor = as_column(tol) * reshape(scale, scale.shape[:-1])
    else:
        share = max(x.shape[-2:]) * quotient(x.dtype).wide.epsilon if rtol is None else as_column(rtol)
        floor = take_slice(s, -1, 0, 1) * share
    s = checked(s, isnan(s), "a matrix that is not finite has no rank")
    return cast(count_nonzero(s > floor, (-1,)), count_dtype(x))


@family.function(
    "The condition number norm(x, p)*norm(inv(x), p); by default, the ratio of the extreme singular values.",
    example="cond([[1, 0], [0, 100]])",
)
def cond(x: Node, p: float | str | None = None) -> Node:
    def formula(a: Node) -> Node:
        a = a * _scale_of(a)
        if is_spectral:
            s = svdvals(a)
            largest, least = take_slice(s, -1, 0, 1), take_slice(s, -1, -1)
            ratio = reshape(least / largest if p == -2 else largest / least, a.shape[:-2])
        else:
            ratio = norm(a, p, (-2, -1)) * norm(inverse_or_nan(a), p, (-2, -1))
        return where(isnan(ratio) & ~any_(isnan(a), (-2, -1)), math.inf, ratio)

    is_spectral = p in (None, 2, -2)
    require_matrices("cond", x, square=not is_spectral)
    if 0 in x.shape[-2:]:
        raise ShapeError("an empty matrix has no condition number", operands=[0])
    return factorising(formula, x)
