"""The product. Mantissas are multiplied and exponents added, so no partial product overflows or underflows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT64, Array, DType
from tcalc.graph.broadcasting import Axes
from tcalc.graph.kinds import Reduction
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import multiply, sign
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast, same
from tcalc.ops.pointwise.float_parts import ldexp, split_exponent
from tcalc.ops.pointwise.logic import equal, isinf, isnan, where
from tcalc.ops.reduce.cumulative import products_before, require_modest_product
from tcalc.ops.reduce.reductions import (
    SUM,
    Fold,
    count_along,
    family,
    filled,
    over_axes,
    reduce,
    starting_from,
    total_dtype,
)
from tcalc.ops.shape.repeating import flip
from tcalc.ops.shape.views import reshape, take_range, transpose

_MOST_ELEMENTS_TO_SCAN = 1 << 20
_LONGEST_RUN = 1000
"""A product of this many mantissas is still a normal float64."""


def scaled_product(x: Node, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """The mantissa and the exponent of the product of float64 or complex128 elements. For expansions."""
    if count_along(x, axes) <= _LONGEST_RUN:
        mantissas, exponents = split_exponent(x)
        product, carried = split_exponent(reduce(PROD, mantissas, axes))
        return product, reduce(SUM, exponents, axes) + carried
    axis = max(axes, key=x.shape.__getitem__)
    before, (length, *after) = x.shape[:axis], x.shape[axis:]
    run = min(length, _LONGEST_RUN)
    runs = reshape(take_range(x, axis, range(length - length % run)), (*before, length // run, run, *after))
    mantissas, exponents = (reshape(part, (*before, -1, *after)) for part in scaled_product(runs, (axis + 1,)))
    product, exponent = scaled_product(mantissas, axes)
    if length % run:
        tail, tail_exponent = scaled_product(take_range(x, axis, range(length - length % run, length)), axes)
        product, carried = split_exponent(product * tail)
        exponent = exponent + tail_exponent + carried
    return product, exponent + reduce(SUM, exponents, axes)


def _others_by_scanning(x: Node, axes: tuple[int, ...]) -> Node:
    """For each element the product of the others: of those before it, times that of those after it."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved, last = transpose(x, (*kept, *axes)), len(kept)
    lines = reshape(moved, (*moved.shape[:last], count_along(x, axes)))
    others = products_before(lines, last) * flip(products_before(flip(lines, (last,)), last), (last,))
    return transpose(reshape(others, moved.shape), tuple(np.argsort((*kept, *axes)).tolist()))


def _others_by_dividing(x: Node, axes: tuple[int, ...]) -> Node:
    """The same in a way that streams. Zeros, infinities and NaNs cannot be divided out, so they are counted."""
    zeros, infinities, nans = equal(x, 0), isinf(x), isnan(x)
    ordinary = where(zeros | nans, 1, where(infinities, sign(x), x))
    (product, total), (own, exponent) = scaled_product(ordinary, axes), split_exponent(ordinary)
    others = product / own
    for found, value in ((zeros, 0.0), (infinities, math.inf), (nans, math.nan)):
        count = cast(found, FLOAT64)
        others = where(reduce(SUM, count, axes) > count, others * value, others)
    return ldexp(others, total - exponent)


def _expand_others(x: Node, scanned: Node, axes: tuple[int, ...]) -> Node:
    if x.size > _MOST_ELEMENTS_TO_SCAN or count_along(x, axes) > _LONGEST_RUN:
        return _others_by_dividing(x, axes)
    mantissas, exponents = split_exponent(x)
    return ldexp(_others_by_scanning(mantissas, axes), reduce(SUM, exponents, axes) - exponents)


# Its derivatives are those of the scans, which hold at zeros to every order. Only its value comes another way.
_OTHERS = Fold(
    "product_of_others",
    expand=_expand_others,
    adjoint=lambda g, node, position: g if position else None,
    textbook=lambda x, scanned, axes: scanned,
)


def _prod_adjoint(g: Node, node: Node, position: int) -> Node:
    x, axes = cast(node.args[0], node.dtype.accumulator), node.params["axes"]
    return g * _OTHERS.node([x, _others_by_scanning(x, axes)], x.shape, x.dtype, axes=axes)


def _exact_product(x: Array, axes: tuple[int, ...]) -> Any:
    require_modest_product(x, axes)
    return x.prod(axes, keepdims=True)


PROD = Reduction("prod", "multiply", "$a * $b", lambda dtype: 1, adjoint=_prod_adjoint)
PROD.exact = _exact_product
_SCALED_PROD = Fold(
    "scaled_prod",
    expand=lambda x, axes: ldexp(*scaled_product(cast(x, x.dtype.accumulator), axes)),
    adjoint=_prod_adjoint,
    exact=_exact_product,
    textbook=lambda x, axes: reduce(PROD, x, axes),
)


def _product(x: Node, axes: tuple[int, ...], dtype: DType) -> Node:
    if not x.size:
        return reduce(SUM, x, axes, dtype) + cast(1, dtype)
    # So few that every partial product fits the accumulator: float64 has room for 6 factors of float32.
    if not x.dtype.is_inexact or count_along(x, axes) <= (6 if x.dtype.real.itemsize < 8 else 2):
        return reduce(PROD, x, axes, dtype)
    return cast(_SCALED_PROD(cast(x, x.dtype.wide), axes), dtype)


@family.function("The product.", example="prod([[1, 2], [3, 4]], axis=1)")
def prod(
    x: Node,
    axis: Axes = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    *,
    initial: Node | None = None,
    where: Node | None = None,
) -> Node:
    x = filled(astype(x, dtype) if dtype else cast(x, same(x.dtype)), where, 1)
    product = over_axes(partial(_product, dtype=dtype or total_dtype(x.dtype)), x, axis, keepdims)
    return starting_from(initial, multiply, product)
