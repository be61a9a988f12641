"""Ops that only gradients use, in terms of functions that the language has. By the name of the op."""

from __future__ import annotations

from collections.abc import Callable

from tcalc.graph.node import Node
from tcalc.ops.linalg.determinants import det
from tcalc.ops.linalg.solving import inv
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.cumulative import cumprod, cumsum
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.repeating import flip
from tcalc.ops.shape.views import reshape, swapaxes


def _along(vector: Node, axis: int, rank: int) -> Node:
    return reshape(vector, (vector.size, *[1] * (rank - axis - 1)))


def _cumsum(x: Node, axis: int, backward: bool) -> Node | None:
    return flip(cumsum(flip(x, (axis,)), axis), (axis,)) if backward else None


def _scatter(x: Node, index: Node, length: int, axis: int, distinct: bool) -> Node:
    goes_to = equal(_along(counting(length), axis, x.ndim + 1), _along(index, axis + 1, x.ndim + 1))
    return sum_(where(goes_to, reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])), 0), (axis + 1,))


def _recurrence(factors: Node, terms: Node, axis: int) -> Node:
    """Holds where no factor but the first is 0."""
    is_first = equal(_along(counting(terms.shape[axis]), axis, terms.ndim), 0)
    products = cumprod(where(is_first, 1, factors), axis)
    return products * cumsum(terms / products, axis)


def _cofactors(a: Node, *directions: Node) -> Node | None:
    """Holds for a regular matrix."""
    size, inverse = reshape(det(a), (*a.shape[:-2], 1, 1)), swapaxes(inv(a), -1, -2)
    if not directions:
        return size * inverse
    if len(directions) > 1:
        return None
    along = sum_(inverse * directions[0], (-2, -1), keepdims=True)
    return size * (along * inverse - inverse @ swapaxes(directions[0], -1, -2) @ inverse)


STAND_INS: dict[str, Callable[..., Node | None]] = {
    "cumsum": _cumsum,
    "scatter": _scatter,
    "recurrence": _recurrence,
    "cofactors": _cofactors,
}
