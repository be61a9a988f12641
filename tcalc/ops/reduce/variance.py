"""Variance and standard deviation: sums of squares that neither overflow nor underflow on the way."""

from __future__ import annotations

import math
from collections.abc import Callable

from tcalc.dtypes import FLOAT64, DType
from tcalc.errors import DTypeError
from tcalc.graph.broadcasting import Axes
from tcalc.graph.kinds import Composite, Selected
from tcalc.graph.node import Node, Operand
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.arithmetic import abs_, maximum, quotient
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.complex_numbers import conj, imag, real
from tcalc.ops.pointwise.elementwise import cast, evaluated_as, in_wide
from tcalc.ops.pointwise.logic import isfinite, not_equal, where
from tcalc.ops.pointwise.long_integers import from_first, has_long_integers, integer_difference
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.blocks import is_within_rows
from tcalc.ops.reduce.reductions import (
    MAX,
    SUM,
    UNCOMPENSATED_SUM,
    Fold,
    count_along,
    count_nonzero,
    family,
    filled,
    mean,
    over_axes,
    reduce,
)
from tcalc.ops.shape.views import broadcast_to, take_box

# Squares of float64 that overflow, or whose sum is below the floor, are in range after one of these exact scalings.
_SHRINK, _GROW, _FLOOR = 2.0**-600, 2.0**600, 2.0**-900
# Processors are slow to underflow. This keeps shrunk squares normal, and is lost in a sum that needed shrinking.
_LIFT = 2.0**100
_SAMPLE, _LEAST_TO_SAMPLE = 256, 32


def _is_single(x: Node) -> bool:
    """Whether float64 has all the range and digits that squares and sums of x need."""
    return x.dtype.real.itemsize < 8


def _squares(x: Node, scale: float = 1, lift: float = 0) -> Node:
    parts = [cast(part, FLOAT64) for part in ([real(x), imag(x)] if x.dtype.kind == "c" else [x])]
    parts = [(part + lift if lift else part) * scale for part in parts]
    return sum((part * part for part in parts[1:]), parts[0] * parts[0])


def scaled_squares(x: Node, axes: tuple[int, ...], residual: Node | None = None) -> tuple[Node, Node | float]:
    """The sum of |x*scale|^2, and the scale. With `residual`, the sum of x, the squares are about the mean."""
    if _is_single(x):
        return reduce(UNCOMPENSATED_SUM, _squares(x), axes), 1.0
    # All three sums, since choosing the scale first would take another pass over the data.
    plain = reduce(SUM, _squares(x), axes)
    shrunk = reduce(UNCOMPENSATED_SUM, _squares(x, _SHRINK, _LIFT), axes)
    grown = reduce(UNCOMPENSATED_SUM, _squares(x, _GROW), axes)
    huge, tiny = plain >= math.inf, plain < _FLOOR
    total, scale = where(huge, shrunk, where(tiny, grown, plain)), where(huge, _SHRINK, where(tiny, _GROW, 1.0))
    if residual is not None:
        total = maximum(total - count_along(x, axes) * _squares(residual * scale / count_along(x, axes)), 0)
    return total, scale


def _centred(x: Node, axes: tuple[int, ...]) -> tuple[Node, Node | None, Node | float]:
    """x less its mean, the sum that rounding left in that, and the scale of both.

    Without the second, equal elements would seem to spread. The scale keeps the difference from overflowing.
    """
    count = count_along(x, axes)
    if _is_single(x):
        centre = reduce(SUM, x, axes, x.dtype.accumulator) / count
        return cast(x, centre.dtype) - centre, None, 1.0
    shrink = 2.0 ** -count.bit_length()
    centre = reduce(SUM, x * shrink, axes) / (count * shrink)
    scale = where(abs_(centre) > _GROW, 0.5, 1.0)
    centred = x * scale - centre * scale
    # Deviations whose sum overflows are far above any rounding of the mean.
    residual = reduce(SUM, centred, axes)
    return centred, where(isfinite(residual), residual, 0), scale


def _deviation(x: Node, axes: tuple[int, ...], factor: Operand = 1, first: Operand = 1) -> Node:
    """(x - mean(x))*first*factor, where the difference alone may overflow."""
    centred, residual, scale = _centred(x, axes)
    if residual is None:
        return centred * factor
    return (centred * first - residual * first / count_along(x, axes)) * (as_node(factor) / scale)


DEVIATION = Composite(
    "deviation",
    expand=_deviation,
    adjoint=lambda g, node, _: g - mean(g, node.params["axes"], keepdims=True),
    over="axes",
    textbook=lambda x, axes: x - mean(x, axes, keepdims=True),
)


def _freedom(x: Node, axes: tuple[int, ...], ddof: float) -> float:
    return max(count_along(x, axes) - ddof, 0)


def _squares_in_one_pass(x: Node, axes: tuple[int, ...]) -> Node:
    """The shifted-data algorithm, about the mean of the first `1/_SAMPLE` of the elements.

    That is within sqrt(_SAMPLE) standard deviations of the mean of all, so at most 8 of float64's 29 spare bits cancel.
    """
    box, share = list(map(range, x.shape)), _SAMPLE
    for axis in axes:
        box[axis] = range(-(-x.shape[axis] // share))
        share = max(share * len(box[axis]) // x.shape[axis], 1)
    wide, sample, count = x.dtype.accumulator, take_box(x, tuple(box)), count_along(x, axes)
    shift = cast(cast(reduce(SUM, sample, axes, wide) / count_along(sample, axes), x.dtype), wide)
    about_shift = reduce(UNCOMPENSATED_SUM, _squares(cast(x, wide) - shift), axes)
    return maximum(about_shift - count * _squares(reduce(SUM, x, axes, wide) / count - shift), 0)


def _scaled_variance(x: Node, axes: tuple[int, ...], ddof: float) -> tuple[Node, Node | float]:
    """The variance of x*scale, and the scale."""
    if _is_single(x) and not is_within_rows(x, axes) and count_along(x, axes) >= _LEAST_TO_SAMPLE:
        return _squares_in_one_pass(x, axes) / _freedom(x, axes, ddof), 1.0
    centred, residual, first_scale = _centred(x, axes)
    if residual is None:
        return reduce(UNCOMPENSATED_SUM, _squares(centred), axes) / _freedom(x, axes, ddof), 1.0
    total, scale = scaled_squares(centred, axes, residual)
    return total / _freedom(x, axes, ddof), scale * first_scale


def _expand_var(x: Node, axes: tuple[int, ...], ddof: float) -> Node:
    variance, scale = _scaled_variance(x, axes, ddof)
    return variance / scale / scale


def _expand_std(x: Node, axes: tuple[int, ...], ddof: float) -> Node:
    variance, scale = _scaled_variance(x, axes, ddof)
    return sqrt(variance) / scale


def _var_adjoint(g: Node, node: Node, position: int) -> Node:
    (x,), axes = node.args, node.params["axes"]
    weight = 2 * (g / _freedom(x, **node.params))
    plain = conj(DEVIATION.node([x], x.shape, x.dtype, axes=axes)) * weight
    return evaluated_as(plain, conj(_deviation(x, axes, weight)))


def _std_adjoint(g: Node, node: Node, position: int) -> Selected:
    """The deviations and the std may each be out of range, where their ratio never is."""
    (x,), axes = node.args, node.params["axes"]
    weight = g / _freedom(x, **node.params)
    plain = conj(DEVIATION.node([x], x.shape, x.dtype, axes=axes)) / node * weight
    variance, scale = _scaled_variance(x, **node.params)
    scaled = conj(_deviation(x, axes, weight / sqrt(variance), scale))
    return Selected(evaluated_as(plain, scaled), not_equal(node, 0))


def _half_variance_slope(node: Node, position: int) -> Node:
    (x,) = node.args
    return conj(DEVIATION.node([x], x.shape, x.dtype, axes=node.params["axes"])) / _freedom(x, **node.params)


def _textbook_var(x: Node, axes: tuple[int, ...], ddof: float) -> Node:
    size = abs_(x - mean(x, axes, keepdims=True))
    return reduce(SUM, size * size, axes) / _freedom(x, axes, ddof)


VAR = Fold("var", expand=_expand_var, adjoint=_var_adjoint, textbook=_textbook_var)
STD = Fold(
    "std",
    expand=_expand_std,
    adjoint=_std_adjoint,
    half_square_slope=_half_variance_slope,
    textbook=lambda x, axes, ddof: sqrt(_textbook_var(x, axes, ddof)),
)


def _masked(op: Fold, x: Node, axes: tuple[int, ...], ddof: float, mask: Node) -> Node:
    """Elements that are left out stand at the mean of the others, where they add nothing."""
    if x.size and has_long_integers(x) and not x.dtype.bare:
        # From an element that counts: one that is left out may lie far away.
        x = integer_difference(x, reduce(MAX, filled(x, mask, MAX.identity(x.dtype)), axes))
    dtype = quotient(x.dtype)
    wide = cast(x, dtype if dtype.bare else dtype.accumulator)
    wide = where(broadcast_to(mask, x.shape), wide, mean(wide, axes, keepdims=True, where=mask))
    whole = op(wide, axes, wide.dtype.real, ddof=0)
    freedom = count_nonzero(broadcast_to(mask, x.shape), axes, keepdims=True) - ddof
    ratio = where(freedom > 0, count_along(x, axes) / freedom, math.nan)
    return cast(whole * (sqrt(ratio) if op is STD else ratio), dtype.real)


def _dispersion(op: Fold, x: Node, axes: tuple[int, ...], ddof: float, mask: Node | None) -> Node:
    if mask is not None:
        return _masked(op, x, axes, ddof, mask)
    plain = in_wide(lambda v: op(v, axes, v.dtype.real, ddof=ddof), x, rule=quotient)
    if not (x.size and has_long_integers(x)):
        return plain
    return evaluated_as(plain, _dispersion(op, from_first(x, axes), axes, ddof, None))


def _define(op: Fold, summary: str, example: str) -> Callable[..., Node]:
    @family.function(summary, example=example, name=op.name)
    def dispersion(
        x: Node,
        axis: Axes = None,
        dtype: DType | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Node | None = None,
    ) -> Node:
        if not math.isfinite(ddof):
            raise DTypeError(f"ddof must be a finite number, not {ddof}")
        if dtype and not dtype.is_inexact:
            raise DTypeError(f"{op.name} cannot be computed in {dtype}", hint="cast the result instead")
        source = x if dtype is None else astype(x, dtype.complex if x.dtype.kind == "c" else dtype)
        result = over_axes(lambda x, axes: _dispersion(op, x, axes, ddof, where), source, axis, keepdims)
        return cast(result, dtype) if dtype else result

    return dispersion


var = _define(VAR, "The variance: the sum of squared deviations over n - ddof.", "var([1, 2, 3, 4])")
std = _define(STD, "The standard deviation, sqrt(var(x)). Its gradient at 0 is 0.", "std([[1, 3], [2, 8]], 1)")
