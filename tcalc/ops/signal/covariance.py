"""Covariance and correlation."""

from __future__ import annotations

import math

from tcalc.dtypes import DType
from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.ops.checks import checked
from tcalc.ops.linalg.matrices import in_double, on_diagonal, rounded_to
from tcalc.ops.linalg.products import conjugate_transposed, transposed
from tcalc.ops.pointwise.arithmetic import abs_, floor, maximum, quotient, sign
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast, evaluated_as
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.long_integers import from_first, has_long_integers
from tcalc.ops.reduce.norms import norm
from tcalc.ops.reduce.reductions import family, max_, sum_
from tcalc.ops.reduce.variance import DEVIATION
from tcalc.ops.shape.views import broadcast_to, concatenate, reshape, squeeze
from tcalc.ops.variables import detach


def _variables(x: Node, y: Node | None, rowvar: bool, dtype: DType | None) -> Node:
    """One variable in each row."""
    parts = []
    for position, part in enumerate([x] if y is None else [x, y]):
        if part.ndim > 2:
            raise ShapeError(f"the data must be a vector or a matrix, not {part.shape}", operands=[position])
        part = reshape(part, (1, part.size)) if part.ndim < 2 else part if rowvar else transposed(part)
        parts.append(from_first(part, (1,)) if part.size and has_long_integers(part) else part)
    if parts[0].shape[1] != parts[-1].shape[1]:
        message = f"x has {parts[0].shape[1]} observations, and y has {parts[-1].shape[1]}"
        raise ShapeError(message, operands=(0, 1))
    data = parts[0] if y is None else concatenate(parts)
    return astype(data, dtype) if dtype else data


def _centred(data: Node) -> Node:
    return DEVIATION.node([data], data.shape, data.dtype, axes=(1,))


def _weights(given: Node, count: int, position: int, *, whole: bool) -> Node:
    if given.shape != (count,):
        raise ShapeError(f"there are {count} observations, and weights of shape {given.shape}", operands=[position])
    weights = in_double(given)
    wrong = (weights < 0) | (~equal(weights, floor(weights)) & whole)
    return checked(weights, wrong, "fweights must be counts" if whole else "aweights cannot be negative")


@family.function(
    "The covariance matrix of the rows of x, and of y below them. It divides by n - 1, or with bias by n.",
    example="cov([0, 1, 2], [4, 2, 0])",
)
def cov(
    x: Node,
    y: Node | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Node | None = None,
    aweights: Node | None = None,
    *,
    dtype: DType | None = None,
) -> Node:
    data = _variables(x, y, rowvar, dtype)
    count, lost = data.shape[1], int(not bias) if ddof is None else ddof
    if not count:
        return squeeze(broadcast_to(cast(math.nan, quotient(data.dtype)), data.shape[:1] * 2))
    centred = _centred(in_double(data))
    # Dividing before the products are summed keeps that sum in range.
    if fweights is None and aweights is None:
        shares = centred / max(count - lost, 0)
    else:
        counts = 1 if fweights is None else _weights(fweights, count, 5, whole=True)
        trust = 1 if aweights is None else _weights(aweights, count, 6, whole=False)
        weights = counts * trust
        assert isinstance(weights, Node)
        total = sum_(weights)
        centred = centred - sum_(centred * (weights / total), (1,), keepdims=True)
        shares = centred * (weights / maximum(total - lost * sum_(weights / total * trust), 0))
    return squeeze(rounded_to(data.dtype, _symmetric(centred @ conjugate_transposed(shares))))


def _symmetric(a: Node) -> Node:
    return a / 2 + conjugate_transposed(a) / 2


@family.function("Pearson's correlation of each pair of rows, as for cov.", example="corrcoef([0, 1, 2], [4, 2, 1])")
def corrcoef(x: Node, y: Node | None = None, rowvar: bool = True, *, dtype: DType | None = None) -> Node:
    data = _variables(x, y, rowvar, dtype)
    if not data.shape[1]:
        return cov(data)
    wide = in_double(data)
    # Huge deviations would overflow, and a scale changes no correlation.
    centred = _centred(wide * where(max_(abs_(detach(wide)), (1,), keepdims=True) > 2.0**900, 2.0**-200, 1))
    units = centred / norm(centred, None, (1,), keepdims=True)
    cosines = _symmetric(units @ conjugate_transposed(units))
    # Rounding must leave no correlation above 1, nor that of a variable with itself below.
    is_unit = (abs_(cosines) > 1) | on_diagonal(cosines)
    return squeeze(rounded_to(data.dtype, evaluated_as(cosines, where(is_unit, sign(cosines), cosines))))
