"""What the factorisations share: checks of their operands, their precision, and matrices that are not finite."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError

from tcalc.dtypes import DType, promote
from tcalc.errors import ShapeError, TcalcError
from tcalc.graph.kinds import Library
from tcalc.graph.node import Node
from tcalc.ops.guards import guarded
from tcalc.ops.linalg.products import as_column, as_row, conjugate_transposed
from tcalc.ops.pointwise.arithmetic import abs_, quotient
from tcalc.ops.pointwise.complex_numbers import real
from tcalc.ops.pointwise.elementwise import cast, cast_all
from tcalc.ops.pointwise.logic import truth, where
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.rebuild import double
from tcalc.ops.reduce.reductions import any_, max_, sum_
from tcalc.ops.shape.creation import eye
from tcalc.ops.shape.triangles import diagonal, tril, triu
from tcalc.ops.variables import detach


def on_diagonal(a: Node) -> Node:
    """A mask for the diagonal of square matrices."""
    return truth(eye(a.shape[-1]))


def hermitian(a: Node, *, upper: bool) -> Node:
    """The Hermitian matrices that one triangle of `a` stands for."""
    half = triu(a, 1) if upper else tril(a, -1)
    return where(on_diagonal(a), real(a), half + conjugate_transposed(half))


def largest_in(a: Node) -> Node:
    """The greatest magnitude in each matrix, with the axes kept."""
    return (max_ if a.shape[-1] and a.shape[-2] else sum_)(abs_(detach(a)), (-2, -1), keepdims=True)


def symmetric_or_refused(a: Node, function: str, remedy: str) -> Node:
    """For a function that reads one triangle. An element counts at the scale of its row's and column's diagonal."""
    held = detach(cast(a, quotient(a.dtype).wide)) / 4
    root = sqrt(abs_(diagonal(held, 0, -2, -1)))
    scale = abs_(held) + as_column(root) * as_row(root) + 1e-3 * largest_in(held)
    differs = abs_(held - conjugate_transposed(held)) > max(1e-3, 4 * a.dtype.epsilon) * scale
    kind = "Hermitian" if a.dtype.kind == "c" else "symmetric"
    message = f"{function} reads only one triangle, and this matrix is far from {kind}"
    return guarded(a, any_(differs, (-2, -1), keepdims=True), message, remedy)


def require_matrices(function: str, a: Node, *, square: bool = True) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrix" if square else "matrix"
        message = f"{function} needs a {kind} or a stack of them, and the shape is {a.shape}"
        raise ShapeError(message, operands=[0])


def factorising(formula: Callable[..., Node], *operands: Node) -> Node:
    """Factorisations run in double precision, as in NumPy, and round once. Integers give float64."""
    dtype = quotient(promote(*(operand.dtype for operand in operands)))
    return rounded_to(dtype, formula(*cast_all(list(operands), double(dtype))))


def in_double(a: Node) -> Node:
    return cast(a, double(quotient(a.dtype)))


def rounded_to(dtype: DType, result: Node) -> Node:
    """The real or complex result of a factorisation, in the precision of an operand of that dtype."""
    return cast(result, quotient(dtype).complex if result.dtype.kind == "c" else quotient(dtype).real)


def where_finite(xp: Library, compute: Callable[[Any], Any], a: Any) -> Any:
    """`compute(a)`, but NaN for each matrix that holds a NaN or an infinity: LAPACK may fail or ignore it."""
    finite = xp.isfinite(a).all(axis=(-2, -1))
    if finite.all():
        return compute(a)

    def masked(part: Any) -> Any:
        return xp.where(finite.reshape(finite.shape + (1,) * (part.ndim - finite.ndim)), part, math.nan)

    result = compute(xp.where(finite[..., None, None], a, xp.eye(*a.shape[-2:])))
    return tuple(map(masked, result)) if isinstance(result, tuple) else masked(result)


def iterating(xp: Library, compute: Callable[[Any], Any], a: Any) -> Any:
    """`where_finite`, for an iteration that may fail."""
    try:
        return where_finite(xp, compute, a)
    except LinAlgError:
        raise TcalcError("the decomposition of this matrix did not converge") from None
