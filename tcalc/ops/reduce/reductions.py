"""Folding axes away."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_FLOAT, BARE_INT, FLOAT64, INT64, DType, Shape, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.kinds import Composite, Library, Reduction, Selected
from tcalc.graph.node import Node, Operand
from tcalc.ops.pointwise import logic
from tcalc.ops.pointwise.arithmetic import abs_, add, maximum, minimum, quotient, rint
from tcalc.ops.pointwise.casts import as_machine, astype, stored_into
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import cast, cast_all, evaluated_as, in_wide, require_kind, same
from tcalc.ops.pointwise.logic import equal, isfinite, isnan, truth, where
from tcalc.ops.pointwise.long_integers import has_long_integers, integer_difference
from tcalc.ops.registry import Family
from tcalc.ops.shape.views import broadcast_to, reshape

family = Family("reductions")


def kept_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


def over_axes(fold: Callable[[Node, tuple[int, ...]], Node], x: Node, axis: Axes, keepdims: bool) -> Node:
    """Handles `axis` and `keepdims` for a `fold` that takes sorted axes and keeps them at length 1."""
    axes = tuple(sorted(checked_axes(axis, x.ndim)))
    result = fold(x, axes)
    return result if keepdims else reshape(result, tuple(n for at, n in enumerate(x.shape) if at not in axes))


def reduce(op: Reduction, x: Node, axes: tuple[int, ...], dtype: DType | None = None) -> Node:
    """`x` with the axes folded to length 1. `dtype` may be as wide as the accumulator, which then is not rounded."""
    dtype = dtype or x.dtype
    axes = tuple(axis for axis in axes if x.shape[axis] != 1)
    if not axes:
        return cast(x, dtype)
    return cast(op.node([cast(x, x.dtype.wide)], kept_shape(x.shape, axes), dtype.wide, axes=axes), dtype)


class Fold(Composite):
    """A reduction that is composed of others. Calling it folds the axes to length 1, by default in the dtype of x."""

    def __init__(self, name: str, **rules: Any) -> None:
        super().__init__(name, local=True, over="axes", **rules)

    def __call__(self, x: Node, axes: tuple[int, ...], dtype: DType | None = None, **params: Any) -> Node:
        return self.node([x], kept_shape(x.shape, axes), dtype or x.dtype, axes=axes, **params)


class _Sum(Reduction):
    def reduce(self, xp: Library, array: Any, axes: tuple[int, ...], dtype: DType) -> Any:
        """A partial sum of float64 can overflow where the total does not. A device is spared the wait for that test."""
        total = super().reduce(xp, array, axes, dtype)
        if not isinstance(array, np.ndarray) or array.dtype != np.float64 or np.isfinite(total).all():
            return total
        room = 2.0 ** array.size.bit_length()
        return np.where(np.isfinite(total), total, super().reduce(xp, array / room, axes, dtype) * room)


SUM = _Sum("sum", "add", "$a + $b", lambda dtype: 0, adjoint=lambda g, node, _: g)
# Kernels compensate a sum of float64. This one is for terms that need less, such as the squares of float32.
UNCOMPENSATED_SUM = Reduction("uncompensated_sum", "add", SUM.c, SUM.identity, adjoint=SUM.adjoint)


def _sum_of_parts(z: Node, axes: tuple[int, ...]) -> Node | None:
    if z.dtype.kind != "c":
        return None
    return complex_(reduce(SUM, real(z), axes, FLOAT64), reduce(SUM, imag(z), axes, FLOAT64))


SUM.expand = _sum_of_parts


def total_dtype(dtype: DType) -> DType:
    """The dtype of a sum or product: small integers widen."""
    dtype = same(dtype)
    return dtype if dtype.is_inexact else dtype.accumulator


def filled(x: Node, mask: Node | None, fill: Operand) -> Node:
    """x where the mask of a `where=` holds, and `fill` elsewhere."""
    return x if mask is None else where(broadcast_to(mask, x.shape), x, cast(fill, x.dtype))


def starting_from(initial: Node | None, combine: Callable[[Node, Node], Node], result: Node) -> Node:
    """A result combined with the value of an `initial=`, which changes no dtype."""
    if initial is None:
        return result
    if initial.ndim:
        raise ShapeError(f"initial must be one number, and its shape is {initial.shape}")
    return combine(result, initial if result.dtype.bare else stored_into(initial, result.dtype))


@family.function("The sum.", example="sum([[1, 2], [3, 4]], axis=0)")
def sum_(
    x: Node,
    axis: Axes = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    *,
    initial: Node | None = None,
    where: Node | None = None,
) -> Node:
    x = filled(astype(x, dtype) if dtype else cast(x, same(x.dtype)), where, 0)
    total = over_axes(partial(reduce, SUM, dtype=dtype or total_dtype(x.dtype)), x, axis, keepdims)
    return starting_from(initial, add, total)


def count_along(x: Node, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def sum_divided(x: Node, axes: tuple[int, ...], count: Operand) -> Node:
    """sum(x)/count in the accumulator, also where the sum itself would overflow."""
    total = reduce(SUM, x, axes, x.dtype.accumulator)
    if x.dtype.real.itemsize < 8:
        return total / count
    # Both sums in one pass. The scaled one alone would lose the last digits of tiny elements.
    scale = 2.0 ** -count_along(x, axes).bit_length()
    return evaluated_as(
        total / count, where(isfinite(total), total / count, reduce(SUM, x * scale, axes) / count / scale)
    )


def _integer_sum(x: Node, axes: tuple[int, ...]) -> Node:
    """As a float. A wrapping sum has the low 64 bits exactly, and a sum of floats tells how often it wrapped."""
    if x.dtype.bare:
        return reduce(SUM, x, axes)
    low = cast(cast(reduce(SUM, as_machine(x), axes), INT64), FLOAT64)
    return low + 2.0**64 * rint((reduce(SUM, cast(x, FLOAT64), axes) - low) / 2.0**64)


MEAN = Fold(
    "mean",
    expand=lambda x, axes: sum_divided(x, axes, count_along(x, axes)),
    adjoint=lambda g, node, _: g / count_along(node.args[0], node.params["axes"]),
    textbook=lambda x, axes: reduce(SUM, x, axes) / count_along(x, axes),
)


@family.function("The mean.", example="mean([[1, 2], [3, 4]], axis=1)")
def mean(
    x: Node, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False, *, where: Node | None = None
) -> Node:
    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        if where is not None:
            count = count_nonzero(broadcast_to(where, x.shape), axes, keepdims=True)
            x = filled(cast(x, quotient(x.dtype)), where, 0)
            return cast(sum_divided(x, axes, count), x.dtype)
        plain = in_wide(lambda v: MEAN(v, axes), x, rule=quotient)
        return evaluated_as(plain, _integer_sum(x, axes) / count_along(x, axes)) if has_long_integers(x) else plain

    result = over_axes(fold, astype(x, dtype) if dtype else x, axis, keepdims)
    return cast(result, dtype) if dtype else result


def _share_among_ties(g: Node, node: Node, position: int) -> Selected | None:
    if position:
        return None
    x = node.args[0]
    chosen = equal(x, node) | (isnan(x) & isnan(node))
    return Selected(g / reduce(SUM, cast(chosen, x.dtype.floating), node.params["axes"]), chosen)


_ELEMENT = Fold("element_of", same_as=1, adjoint=_share_among_ties)


def element_of(x: Node, value: Node, axes: tuple[int, ...]) -> Node:
    """`value`, which was picked from x along the axes. All the elements that equal it share its gradient."""
    return _ELEMENT.node([x, value], value.shape, value.dtype, axes=axes)


def _bound(dtype: DType, *, upper: bool) -> Any:
    if dtype.is_integer:
        return np.iinfo(dtype.storage).max if upper else np.iinfo(dtype.storage).min
    return upper if dtype.kind == "b" else math.inf if upper else -math.inf


def _extreme_op(name: str, ufunc: str, symbol: str) -> Reduction:
    c = f"($a {symbol} $b) | ($a != $a) ? $a : $b"
    return Reduction(name, ufunc, c, partial(_bound, upper=symbol == "<"), selects=True, adjoint=_share_among_ties)


MAX, MIN = _extreme_op("max", "maximum", ">"), _extreme_op("min", "minimum", "<")


def require_elements(function: str, x: Node, axes: tuple[int, ...]) -> None:
    if count_along(x, axes) == 0:
        raise ShapeError(f"{function} has no answer for an empty axis, and the shape is {x.shape}", operands=[0])


def _extreme_where(op: Reduction, x: Node, axis: Axes, keepdims: bool, mask: Node | None) -> Node:
    """The extreme of the elements where the mask holds, or of none the identity."""

    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        if count_along(x, axes) == 0:
            return broadcast_to(cast(op.identity(x.dtype), x.dtype), kept_shape(x.shape, axes))
        return reduce(op, x, axes)

    return over_axes(fold, filled(x, mask, op.identity(x.dtype)), axis, keepdims)


def _extreme(op: Reduction, x: Node, axis: Axes, keepdims: bool, initial: Node | None, mask: Node | None) -> Node:
    require_kind(op.name, x.dtype, "biuf", [x])
    if initial is None:
        if mask is not None:
            raise DTypeError(f"{op.name} with where needs initial too, for when nothing is selected")
        require_elements(op.name, x, checked_axes(axis, x.ndim))
    return starting_from(initial, maximum if op is MAX else minimum, _extreme_where(op, x, axis, keepdims, mask))


@family.function("The greatest element. NaN wins.", example="max([[1, 5], [3, 2]], axis=1)", aliases="amax")
def max_(
    x: Node, axis: Axes = None, keepdims: bool = False, *, initial: Node | None = None, where: Node | None = None
) -> Node:
    return _extreme(MAX, x, axis, keepdims, initial, where)


@family.function("The least element. NaN wins.", example="min([[1, 5], [3, 2]], axis=1)", aliases="amin")
def min_(
    x: Node, axis: Axes = None, keepdims: bool = False, *, initial: Node | None = None, where: Node | None = None
) -> Node:
    return _extreme(MIN, x, axis, keepdims, initial, where)


def count_dtype(x: Node) -> DType:
    """The dtype of a count or an index that is taken from x."""
    return x.dtype if x.dtype.is_bare_int else BARE_INT if x.dtype.bare else INT64


@family.function("How many elements are other than 0.", example="count_nonzero([[0, 1], [2, nan]], axis=1)")
def count_nonzero(x: Node, axis: Axes = None, keepdims: bool = False) -> Node:
    return sum_(truth(x), axis, keepdims=keepdims)


@logic.family.function("Whether any element is other than 0.", example="any([[0, 1], [0, 0]], axis=1)")
def any_(x: Node, axis: Axes = None, keepdims: bool = False, *, where: Node | None = None) -> Node:
    return _extreme_where(MAX, truth(x), axis, keepdims, where)


@logic.family.function("Whether every element is other than 0.", example="all([[1, 1], [0, 1]], axis=1)")
def all_(x: Node, axis: Axes = None, keepdims: bool = False, *, where: Node | None = None) -> Node:
    return _extreme_where(MIN, truth(x), axis, keepdims, where)


@logic.family.function("Whether |x - y| <= atol + rtol*|y|.", example="isclose([1, 1.001], 1.000001)")
def isclose(x: Node, y: Node, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Node:
    if has_long_integers(x, y):
        return abs_(integer_difference(x, y)) <= atol + rtol * abs_(cast(y, promote(y.dtype, BARE_FLOAT)))
    dtype = promote(x.dtype, y.dtype, BARE_FLOAT)
    x, y = (cast(node, dtype.wide) for node in cast_all([x, y], dtype))
    gap = abs_(x - y)
    # Where the gap overflows, so may the tolerance: compare quarters of both.
    in_quarters = abs_(x * 0.25 - y * 0.25) <= atol * 0.25 + rtol * abs_(y * 0.25)
    is_within = where(isfinite(gap), gap <= atol + rtol * abs_(y), in_quarters)
    close = equal(x, y) | (isfinite(x) & isfinite(y) & is_within)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@logic.family.function("Whether isclose holds everywhere.", example="allclose([1, 2], [1, 2.00001])")
def allclose(x: Node, y: Node, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Node:
    return all_(isclose(x, y, rtol, atol, equal_nan))
