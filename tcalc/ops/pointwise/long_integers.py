"""Integers with more digits than float64's 53 bits, such as timestamps in nanoseconds."""

from __future__ import annotations

import contextlib

import numpy as np

from tcalc.dtypes import BARE_FLOAT, FLOAT64, INT64, promote
from tcalc.graph.node import Node
from tcalc.ops.guards import with_fallback
from tcalc.ops.leaves import constant, is_past_float64
from tcalc.ops.pointwise.arithmetic import abs_, floor_divide, mod
from tcalc.ops.pointwise.casts import as_machine
from tcalc.ops.pointwise.elementwise import cast, evaluated_as, first_outside
from tcalc.ops.pointwise.logic import where
from tcalc.ops.shape.views import take_box


def has_long_integers(*nodes: Node) -> bool:
    """Whether all are integers, and some may have more digits than float64 holds."""
    is_long = any(is_past_float64(x) or (x.dtype.is_integer and x.dtype.itemsize == 8) for x in nodes)
    return is_long and all(x.dtype.is_integer or x.exact is not None for x in nodes)


def integer_difference(x: Node, y: Node) -> Node:
    """x - y of any integers as a float. It does not wrap, and they are subtracted before they are rounded."""
    if x.dtype.bare and y.dtype.bare:
        return cast(x - y, BARE_FLOAT)
    rough = cast(x, FLOAT64) - cast(y, FLOAT64)
    x, y = (wrapped_int64(each) for each in (x, y))
    return where(abs_(rough) < 2.0**62, cast(x - y, FLOAT64), rough)


def wrapped_int64(x: Node) -> Node:
    """The low 64 bits of any integer."""
    return as_machine(cast(mod(x + 2**63, 2**64) - 2**63 if x.dtype.bare else x, INT64))


def from_first(x: Node, axes: tuple[int, ...]) -> Node:
    """Long integers as floats, less the first along the axes. Deviations then keep their last digits."""
    first = take_box(x, tuple(range(1 if at in axes else extent) for at, extent in enumerate(x.shape)))
    return integer_difference(x, first)


def _is_long(x: Node) -> Node:
    return abs_(cast(x, FLOAT64)) > 2.0**53 - 1


def _careful_quotient(quick: Node, x: Node, y: Node) -> Node:
    """The whole part is exact, and the rest is too small for its rounding to show."""
    is_better = _is_long(x) & (abs_(quick) >= 2) & (abs_(cast(y, FLOAT64)) > 1)
    return where(is_better, cast(floor_divide(x, y), FLOAT64) + cast(mod(x, y), FLOAT64) / cast(y, FLOAT64), quick)


_QUOTIENT = with_fallback("long_quotient", lambda quick, x, y: _is_long(x), _careful_quotient)


def unrounded_quotient(quick: Node, x: Node, y: Node) -> Node:
    """x / y for long integers. `quick` is that of the two as float64, which rounds them before it divides."""
    if x.exact is not None and y.exact is not None:
        with contextlib.suppress(ArithmeticError):
            return evaluated_as(quick, constant(np.asarray(x.exact / y.exact, float), quick.dtype))
    dtype = promote(x.dtype, y.dtype)
    if not dtype.is_integer or any(n.exact is not None and first_outside(n, dtype) is not None for n in (x, y)):
        return quick
    return _QUOTIENT.node([quick, cast(x, dtype), cast(y, dtype)], quick.shape, quick.dtype)
