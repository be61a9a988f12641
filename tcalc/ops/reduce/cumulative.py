"""Running sums and products (scans). No gradient here divides by an element that may be 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType, dtype_of
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.kinds import Call, Library, Scan
from tcalc.graph.node import Node
from tcalc.ops.guards import with_fallback
from tcalc.ops.pointwise.arithmetic import abs_, rint
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import cast, same
from tcalc.ops.pointwise.exponential import log2
from tcalc.ops.pointwise.float_parts import ldexp, split_exponent
from tcalc.ops.pointwise.logic import equal, isfinite, not_equal, where
from tcalc.ops.reduce.reductions import kept_shape, total_dtype
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import broadcast_to, concatenate, flatten, take_slice


def _cumsum_formula(x: Node, axis: int, backward: bool) -> Node | str:
    return flip(cumsum(flip(x, (axis,)), axis), (axis,)) if backward else f"cumsum({{}}, axis={axis})"


CUMSUM: Scan = Scan(
    "cumsum",
    "add",
    "$a + $b",
    -0.0,
    adds=True,
    formula=_cumsum_formula,
    exact=lambda x, axis, backward: np.cumsum(x, axis),
    adjoint=lambda g, node, _: CUMSUM.node(
        [g], g.shape, g.dtype, axis=node.params["axis"], backward=not node.params["backward"]
    ),
)


def _starting_with(first: int, x: Node, axis: int) -> Node:
    return concatenate([broadcast_to(cast(first, x.dtype), kept_shape(x.shape, (axis,))), x], axis)


def _delayed(x: Node, axis: int, first: int) -> Node:
    """x one step later along the axis."""
    return _starting_with(first, take_slice(x, axis, 0, -1), axis) if x.shape[axis] else x


def _solve_recurrence(xp: Library, factors: Any, terms: Any, axis: int) -> Any:
    """Each round doubles the span of terms that every element has gathered."""
    dtype = dtype_of(terms).accumulator.storage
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


def products_before(x: Node, axis: int) -> Node:
    return _delayed(cumprod(x, axis), axis, 1)


def _cumprod_adjoint(g: Node, node: Node, position: int) -> Node:
    (x,), axis = node.args, node.params["axis"]
    return products_before(cast(x, x.dtype.accumulator), axis) * _from_the_end(x, g, axis)


def require_modest_product(x: Array, axes: tuple[int, ...]) -> None:
    """Exact products of products would grow without bound; float64 overflows at 1024 bits."""
    if np.any(np.vectorize(int.bit_length, [int])(np.abs(x) // 2).sum(axes) > 1024):
        raise OverflowError


def _exact_cumprod(x: Array, axis: int) -> Any:
    require_modest_product(x, (axis,))
    return np.cumprod(x, axis)


CUMPROD = Scan("cumprod", "multiply", "$a * $b", 1, exact=_exact_cumprod, adjoint=_cumprod_adjoint, scans=True)


def _doubtful_sums(totals: Node, x: Node, axis: int) -> Node:
    """A total that has overflowed stays so. Whole rows are tested where they are made, and need not be kept for it."""
    return ~isfinite(totals if axis == x.ndim - 1 > 0 else take_slice(totals, axis, -1))


def _careful_sums(totals: Node, x: Node, axis: int) -> Node:
    room = 2.0 ** x.shape[axis].bit_length()

    def mended(total: Node, terms: Node) -> Node:
        scaled = CUMSUM.node([terms / room], x.shape, terms.dtype, axis=axis, backward=False)
        return where(isfinite(total), total, scaled * room)

    if x.dtype.kind == "c":
        return complex_(mended(real(totals), real(x)), mended(imag(totals), imag(x)))
    return mended(totals, x)


def _doubtful_products(totals: Node, x: Node, axis: int) -> Node:
    """Where a factor leads back towards the range that the total has left."""
    size, factor = abs_(totals), abs_(x)
    return ((size < float(np.finfo(totals.dtype.storage).tiny)) & (factor > 1)) | (~isfinite(size) & (factor < 1))


def _careful_products(totals: Node, x: Node, axis: int) -> Node:
    """Each factor is scaled by a power of 2 that keeps the total near 1, which changes none of its digits."""
    x = cast(x, x.dtype.accumulator)
    mantissas, exponents = split_exponent(x)
    bits = where(isfinite(x) & not_equal(x, 0), exponents + log2(abs_(mantissas)), 0)
    powers = rint(CUMSUM.node([bits], x.shape, bits.dtype, axis=axis, backward=False))
    factors = ldexp(x, _delayed(powers, axis, 0) - powers)
    return ldexp(CUMPROD.node([factors], x.shape, x.dtype, axis=axis), powers)


_IN_RANGE = {
    CUMSUM: with_fallback("sums_in_range", _doubtful_sums, _careful_sums, over="axis"),
    CUMPROD: with_fallback("products_in_range", _doubtful_products, _careful_products, over="axis"),
}


def _running(op: Scan, x: Node, axis: int | None, dtype: DType | None, **params: Any) -> Node:
    x = astype(x, dtype) if dtype else cast(x, same(x.dtype))
    if axis is None or not x.ndim:
        x = flatten(x)
    dtype = dtype or total_dtype(x.dtype)
    axis = checked_axis(axis or 0, x.ndim)
    x = cast(x, x.dtype.wide)
    totals = op.node([x], x.shape, dtype.wide, axis=axis, **params)
    # The accumulator has room for any sum of float32.
    can_overflow = x.dtype.counts_as in "fc" and (op is CUMPROD or x.dtype.real.itemsize == 8)
    if can_overflow and x.shape[axis] > 2:
        totals = _IN_RANGE[op].node([totals, x], x.shape, totals.dtype, axis=axis)
    return cast(totals, dtype)


@along_an_axis.function("The running sum. By default x counts as flat.", example="cumsum([1, 2, 3])")
def cumsum(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    return _running(CUMSUM, x, axis, dtype, backward=False)


@along_an_axis.function("The running product. By default x counts as flat.", example="cumprod([1, 2, 3, 4])")
def cumprod(x: Node, axis: int | None = None, dtype: DType | None = None) -> Node:
    return _running(CUMPROD, x, axis, dtype)


def _define_with_initial(name: str, scan: Callable[..., Node], first: int, points: str) -> None:
    summary = f"{scan.__name__}, which can start with {first}."

    @along_an_axis.function(summary, example=f"{name}({points}, include_initial=True)", name=name)
    def running(x: Node, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False) -> Node:
        totals = scan(x, axis, dtype)
        if axis is None and x.ndim > 1:
            hint = "give axis, or flatten(x) first"
            raise ShapeError(f"an axis is needed for a tensor of shape {x.shape}", hint=hint)
        return _starting_with(first, totals, checked_axis(axis or 0, totals.ndim)) if include_initial else totals


_define_with_initial("cumulative_sum", cumsum, 0, "[1, 2, 3]")
_define_with_initial("cumulative_prod", cumprod, 1, "[2, 3]")


def accumulated(combine: Callable[[Node, Node], Node], x: Node, axis: int) -> Node:
    """A running total by an associative function. Each round doubles the span (the scan of Hillis and Steele)."""
    length, span = x.shape[axis := checked_axis(axis, x.ndim)], 1
    while span < length:
        earlier, later = take_slice(x, axis, 0, -span), take_slice(x, axis, span)
        x = concatenate([take_slice(x, axis, 0, span), combine(earlier, later)], axis)
        span *= 2
    return x
