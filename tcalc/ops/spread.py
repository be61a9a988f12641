"""Variance, standard deviation and norms: sums of squares that neither overflow nor underflow on the way."""

from __future__ import annotations

import math
from collections.abc import Callable

from tcalc.dtypes import FLOAT64, DType
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph import Node
from tcalc.ops.arithmetic import abs_, maximum, quotient, sign
from tcalc.ops.broadcasting import checked_axes
from tcalc.ops.casts import astype
from tcalc.ops.complex_numbers import conj, imag, real
from tcalc.ops.elementwise import cast, in_wide
from tcalc.ops.kinds import Composite, Selected
from tcalc.ops.logic import isfinite, not_equal, truth, where
from tcalc.ops.power import sqrt
from tcalc.ops.reductions import SUM, count_along, family, kept_shape, max_, mean, min_, over_axes, reduce, sum_
from tcalc.ops.registry import FUNCTIONS, Axes
from tcalc.ops.shape import reshape, transpose

# Squares of float64 that overflow, or whose sum is below the floor, are in range after one of these exact scalings.
_SHRINK, _GROW, _FLOOR = 2.0**-600, 2.0**600, 2.0**-900


def _is_single(x: Node) -> bool:
    """Whether float64 has all the range and digits that squares and sums of x need."""
    return x.dtype.real.itemsize < 8


def _scaled_squares(x: Node, axes: tuple[int, ...], centre: Node | None = None) -> tuple[Node, Node | float]:
    """The sum of |(x - centre)*scale|^2, and the scale. `centre` is the mean of x, and at most a rounding error."""

    def squares(v: Node, scale: float) -> Node:
        parts = [cast(part, FLOAT64) * scale for part in ([real(v), imag(v)] if v.dtype.kind == "c" else [v])]
        return sum((part * part for part in parts[1:]), parts[0] * parts[0])

    if _is_single(x):
        return reduce(SUM, squares(x, 1), axes), 1.0
    # All three sums, since choosing the scale first would take another pass over the data.
    plain, shrunk, grown = (reduce(SUM, squares(x, scale), axes) for scale in (1, _SHRINK, _GROW))
    huge, tiny = plain >= math.inf, plain < _FLOOR
    total, scale = where(huge, shrunk, where(tiny, grown, plain)), where(huge, _SHRINK, where(tiny, _GROW, 1.0))
    if centre is not None:
        total = maximum(total - count_along(x, axes) * squares(centre * scale, 1), 0)
    return total, scale


def _safe_mean(x: Node, axes: tuple[int, ...]) -> Node:
    """In the accumulator, and with no sum that could overflow."""
    count = count_along(x, axes)
    if _is_single(x):
        return reduce(SUM, x, axes, x.dtype.accumulator) / count
    scale = 2.0 ** -count.bit_length()
    return reduce(SUM, x * scale, axes) / (count * scale)


def _centred(x: Node, axes: tuple[int, ...]) -> tuple[Node, Node | None, Node | float]:
    """x less its mean, the mean that rounding left in that, and the scale of both.

    Without the second, equal elements would seem to spread. The scale keeps the difference from overflowing.
    """
    centre = _safe_mean(x, axes)
    if _is_single(x):
        return cast(x, centre.dtype) - centre, None, 1.0
    scale = where(abs_(centre) > _GROW, 0.5, 1.0)
    centred = x * scale - centre * scale
    return centred, _safe_mean(centred, axes), scale


def _expand_deviation(x: Node, axes: tuple[int, ...]) -> Node:
    centred, drift, scale = _centred(x, axes)
    return centred if drift is None else (centred - drift) * (1 / scale)


DEVIATION = Composite(
    "deviation", expand=_expand_deviation, adjoint=lambda g, node, _: g - mean(g, node.params["axes"], keepdims=True)
)


def _freedom(x: Node, axes: tuple[int, ...], ddof: float) -> float:
    return max(count_along(x, axes) - ddof, 0)


def _scaled_variance(x: Node, axes: tuple[int, ...], ddof: float) -> tuple[Node, Node | float]:
    centred, drift, first_scale = _centred(x, axes)
    if drift is None:
        return reduce(SUM, real(centred * conj(centred)), axes) / _freedom(x, axes, ddof), 1.0
    total, scale = _scaled_squares(centred, axes, drift)
    return total / _freedom(x, axes, ddof), scale * first_scale


def _expand_var(x: Node, axes: tuple[int, ...], ddof: float) -> Node:
    variance, scale = _scaled_variance(x, axes, ddof)
    return variance / scale / scale


def _expand_std(x: Node, axes: tuple[int, ...], ddof: float) -> Node:
    variance, scale = _scaled_variance(x, axes, ddof)
    return sqrt(variance) / scale


def _deviation_and_weight(g: Node, node: Node) -> tuple[Node, Node]:
    (x,) = node.args
    deviation = DEVIATION.node([x], x.shape, x.dtype, axes=node.params["axes"])
    return conj(deviation), g / _freedom(x, **node.params)


def _var_adjoint(g: Node, node: Node, position: int) -> Node:
    deviation, weight = _deviation_and_weight(g, node)
    return deviation * (2 * weight)


def _std_adjoint(g: Node, node: Node, position: int) -> Selected:
    deviation, weight = _deviation_and_weight(g, node)
    return Selected(deviation / node * weight, not_equal(node, 0))


VAR = Composite("var", expand=_expand_var, adjoint=_var_adjoint, local=True)
STD = Composite("std", expand=_expand_std, adjoint=_std_adjoint, local=True)


def _in_real(formula: Callable[[Node], Node], x: Node) -> Node:
    return in_wide(formula, x, rule=quotient)


def _spread(op: Composite, x: Node, axis: Axes, dtype: DType | None, ddof: float, keepdims: bool) -> Node:
    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        return _in_real(lambda v: op.node([v], kept_shape(v.shape, axes), v.dtype.real, axes=axes, ddof=ddof), x)

    if not math.isfinite(ddof):
        raise DTypeError(f"ddof must be a finite number, not {ddof}")
    if dtype and not dtype.is_inexact:
        raise DTypeError(f"{op.name} cannot be computed in {dtype}", hint="cast the result instead")
    source = x if dtype is None else astype(x, dtype.complex if x.dtype.kind == "c" else dtype)
    result = over_axes(fold, source, axis, keepdims)
    return cast(result, dtype) if dtype else result


@family.function("The variance: the sum of squared deviations over n - ddof.", example="var([1, 2, 3, 4])")
def var(x: Node, axis: Axes = None, dtype: DType | None = None, ddof: float = 0, keepdims: bool = False) -> Node:
    return _spread(VAR, x, axis, dtype, ddof, keepdims)


@family.function("The standard deviation, sqrt(var(x)). Its gradient at 0 is 0.", example="std([[1, 3], [2, 8]], 1)")
def std(x: Node, axis: Axes = None, dtype: DType | None = None, ddof: float = 0, keepdims: bool = False) -> Node:
    return _spread(STD, x, axis, dtype, ddof, keepdims)


def _expand_norm(x: Node, axes: tuple[int, ...], ord: float) -> Node:
    if ord == 2:
        total, scale = _scaled_squares(x, axes)
        return sqrt(total) / scale
    sizes = cast(abs_(x), FLOAT64)
    if not count_along(x, axes):
        return reduce(SUM, sizes, axes) ** (1 / ord)
    peak = (max_ if ord > 0 else min_)(sizes, axes, keepdims=True)
    return where(isfinite(peak) & (peak > 0), peak * reduce(SUM, (sizes / peak) ** ord, axes) ** (1 / ord), peak)


def _norm_adjoint(g: Node, node: Node, position: int) -> Selected:
    (x,), order = node.args, node.params["ord"]
    if order == 2:
        return Selected(conj(x) / node * g, not_equal(node, 0))
    smooth = not_equal(node, 0) if order > 1 else not_equal(node, 0) & not_equal(x, 0)
    return Selected(conj(sign(x)) * (abs_(x) / node) ** (order - 1) * g, smooth)


NORM = Composite("norm", expand=_expand_norm, adjoint=_norm_adjoint, local=True)


def _largest(sizes: Node, axes: tuple[int, ...]) -> Node:
    """0 where there are none."""
    return max_(sizes, axes, keepdims=True) if count_along(sizes, axes) else sum_(sizes, axes, keepdims=True)


def _vector_norm(x: Node, axes: tuple[int, ...], order: float) -> Node:
    if order == 0:
        return sum_(cast(truth(x), x.dtype.real), axes, keepdims=True)
    if order == 1:
        return sum_(abs_(x), axes, keepdims=True)
    if math.isinf(order):
        return _largest(abs_(x), axes) if order > 0 else min_(abs_(x), axes, keepdims=True)
    return NORM.node([x], kept_shape(x.shape, axes), x.dtype.real, axes=axes, ord=order)


def _matrix_norm(x: Node, rows: int, columns: int, order: float | str) -> Node:
    if order in (1, -1, math.inf, -math.inf):
        summed, compared = (rows, columns) if order in (1, -1) else (columns, rows)
        sums = sum_(abs_(x), (summed,), keepdims=True)
        return _largest(sums, (compared,)) if order in (1, math.inf) else min_(sums, (compared,), keepdims=True)
    if order not in (2, -2, "nuc"):
        hint = 'a matrix has the norms "fro", "nuc", 1, 2, inf and their negatives; for a vector norm give one axis'
        raise ShapeError(f"a matrix has no norm of order {order}", hint=hint)
    others = [axis for axis in range(x.ndim) if axis not in (rows, columns)]
    singular = FUNCTIONS["svdvals"].call(transpose(x, (*others, rows, columns)))
    folded = _vector_norm(singular, (len(others),), {2: math.inf, -2: -math.inf, "nuc": 1}[order])
    return reshape(folded, kept_shape(x.shape, (rows, columns)))


@family.function(
    "The Euclidean norm, or a vector or matrix norm of another order. Its gradient at 0 is 0.",
    example="norm([[3, 4], [5e200, 12e200]], axis=1)",
)
def norm(x: Node, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Node:
    given = checked_axes(axis, x.ndim)
    if ord is not None and len(given) not in (1, 2):
        message = f"a norm of order {ord} is taken over one axis or two, and here there are {len(given)}"
        raise ShapeError(message, hint="give axis, or flatten(x) first")
    if isinstance(ord, str) and len(given) == 1:
        raise ShapeError(f'a vector has no norm of order "{ord}"', hint="give a number, or leave ord out")

    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        if ord is None or ord == "fro":
            return _vector_norm(x, axes, 2)
        return _vector_norm(x, axes, float(ord)) if len(axes) == 1 else _matrix_norm(x, given[0], given[1], ord)

    return over_axes(lambda x, axes: _in_real(lambda v: fold(v, axes), x), x, axis, keepdims)
