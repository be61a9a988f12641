"""Running sums and products, and the plain product. No gradient here divides by an element that may be 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType, dtype_of
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.kinds import Call, Composite, Library, Reduction
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import sign
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast, same
from tcalc.ops.pointwise.logic import equal, isfinite, isinf, where
from tcalc.ops.reduce.reductions import SUM, count_along, family, kept_shape, over_axes, reduce, total_dtype
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import broadcast_to, concatenate, flatten, reshape, take_range, transpose

_MOST_ELEMENTS_TO_SCAN = 1 << 20


def _accumulator(array: Any) -> Any:
    return dtype_of(array).accumulator.storage


def _cumsum(xp: Library, x: Any, axis: int, backward: bool) -> Any:
    # The direction is a param, since a flip around the op would keep rows from streaming through it.
    sums = xp.cumsum(xp.flip(x, axis) if backward else x, axis, _accumulator(x))
    return xp.flip(sums, axis) if backward else sums


def _cumsum_formula(x: Node, axis: int, backward: bool) -> Node | str:
    return flip(cumsum(flip(x, (axis,)), axis), (axis,)) if backward else f"cumsum({{}}, axis={axis})"


CUMSUM: Call = Call(
    "cumsum",
    along_axis=True,
    adds=True,
    compute=_cumsum,
    formula=_cumsum_formula,
    exact=lambda x, axis, backward: np.cumsum(x, axis),
    adjoint=lambda g, node, _: CUMSUM.node(
        [g], g.shape, g.dtype, axis=node.params["axis"], backward=not node.params["backward"]
    ),
)


def _delayed(x: Node, axis: int, first: int) -> Node:
    """x one step later along the axis."""
    if not x.shape[axis]:
        return x
    start = broadcast_to(cast(first, x.dtype), kept_shape(x.shape, (axis,)))
    return concatenate([start, take_range(x, axis, range(x.shape[axis] - 1))], axis)


def _solve_recurrence(xp: Library, factors: Any, terms: Any, axis: int) -> Any:
    """Each round doubles the span of terms that every element has gathered."""
    dtype = _accumulator(terms)
    factors, sums = (xp.moveaxis(array, axis, 0).astype(dtype) for array in (factors, terms))
    span = 1
    while span < len(sums):
        # A product of many factors may overflow where there is nothing for it to multiply.
        sums[span:] += xp.where(sums[:-span] == 0, 0, factors[span:] * sums[:-span])
        factors[span:] = xp.where(factors[:-span] == 0, 0, factors[span:] * factors[:-span])
        span *= 2
    return xp.moveaxis(sums, 0, axis)


def _recurrence_adjoint(g: Node, node: Node, position: int) -> Node:
    axis = node.params["axis"]
    for_terms = _from_the_end(node.args[0], g, axis)
    return for_terms if position else for_terms * _delayed(node, axis, 0)


def _recurrence_formula(factors: Node, terms: Node, axis: int) -> Node:
    """Holds where no factor but the first is 0."""
    products = cumprod(where(equal(counting_along(terms.shape, axis), 0), 1, factors), axis)
    return products * cumsum(terms / products, axis)


# y[k] = factors[k]*y[k - 1] + terms[k]
_RECURRENCE = Call(
    "recurrence", compute=_solve_recurrence, adjoint=_recurrence_adjoint, over="axis", formula=_recurrence_formula
)


def _from_the_end(factors: Node, terms: Node, axis: int) -> Node:
    """y[k] = factors[k + 1]*y[k + 1] + terms[k]."""
    operands = [_delayed(flip(factors, (axis,)), axis, 0), flip(terms, (axis,))]
    return flip(_RECURRENCE.node(operands, terms.shape, terms.dtype.accumulator, axis=axis), (axis,))


def _products_before(x: Node, axis: int) -> Node:
    return _delayed(cumprod(x, axis), axis, 1)


def _cumprod_adjoint(g: Node, node: Node, position: int) -> Node:
    (x,), axis = node.args, node.params["axis"]
    return _products_before(cast(x, x.dtype.accumulator), axis) * _from_the_end(x, g, axis)


CUMPROD = Call(
    "cumprod",
    along_axis=True,
    compute=lambda xp, x, axis: xp.cumprod(x, axis, _accumulator(x)),
    adjoint=_cumprod_adjoint,
    scans=True,
)


def _running(op: Call, x: Node, axis: int | None, dtype: DType | None, **params: Any) -> Node:
    x = astype(x, dtype) if dtype else cast(x, same(x.dtype))
    if axis is None or not x.ndim:
        x = flatten(x)
    dtype = dtype or total_dtype(x.dtype)
    axis = checked_axis(axis or 0, x.ndim)
    return cast(op.node([cast(x, x.dtype.wide)], x.shape, dtype.wide, axis=axis, **params), dtype)


@along_an_axis.function("The running sum. By default x counts as flat.", example="cumsum([1, 2, 3])")
def cumsum(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    return _running(CUMSUM, x, axis, dtype, backward=False)


@along_an_axis.function("The running product. By default x counts as flat.", example="cumprod([1, 2, 3, 4])")
def cumprod(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    return _running(CUMPROD, x, axis, dtype)


def _others_by_scanning(x: Node, axes: tuple[int, ...]) -> Node:
    """For each element the product of the others: of those before it, times that of those after it."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved, last = transpose(x, (*kept, *axes)), len(kept)
    lines = reshape(moved, (*moved.shape[:last], count_along(x, axes)))
    others = _products_before(lines, last) * flip(_products_before(flip(lines, (last,)), last), (last,))
    return transpose(reshape(others, moved.shape), tuple(np.argsort((*kept, *axes)).tolist()))


def _others_by_dividing(x: Node, axes: tuple[int, ...]) -> Node:
    """The same in a way that streams. Elements that cannot be divided out are multiplied apart from the rest."""
    stuck = equal(x, 0) | ~isfinite(x)
    free_product, stuck_product = reduce(PROD, where(stuck, 1, x), axes), reduce(PROD, where(stuck, x, 1), axes)
    alone = reduce(SUM, cast(stuck, x.dtype.real), axes) <= 1
    other_stuck = where(alone, 1, stuck_product * where(isinf(x), sign(x), 1))
    return where(stuck, free_product * other_stuck, free_product / x * stuck_product)


# Its derivatives are those of the scans, which hold at zeros to every order. Only its value may come another way.
_OTHERS = Composite(
    "product_of_others",
    expand=lambda x, scanned, axes: scanned if x.size <= _MOST_ELEMENTS_TO_SCAN else _others_by_dividing(x, axes),
    adjoint=lambda g, node, position: g if position else None,
    local=True,
    over="axes",
)


def _prod_adjoint(g: Node, node: Node, position: int) -> Node:
    x, axes = cast(node.args[0], node.dtype.accumulator), node.params["axes"]
    return g * _OTHERS.node([x, _others_by_scanning(x, axes)], x.shape, x.dtype, axes=axes)


def _exact_product(x: Array, axes: tuple[int, ...]) -> Any:
    """Products of products would otherwise grow without bound; float64 overflows at 1024 bits."""
    if np.any(np.vectorize(int.bit_length, [int])(np.abs(x) // 2).sum(axes) > 1024):
        raise OverflowError
    return x.prod(axes, keepdims=True)


PROD = Reduction("prod", "multiply", "$a * $b", lambda dtype: 1, adjoint=_prod_adjoint)
PROD.exact = _exact_product


@family.function("The product.", example="prod([[1, 2], [3, 4]], axis=1)")
def prod(x: Node, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Node:
    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        result = dtype or total_dtype(x.dtype)
        return reduce(PROD, x, axes, result) if x.size else reduce(SUM, x, axes, result) + cast(1, result)

    return over_axes(fold, astype(x, dtype) if dtype else cast(x, same(x.dtype)), axis, keepdims)
