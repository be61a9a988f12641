"""Integers with more digits than float64's 53 bits, such as timestamps in nanoseconds."""

from __future__ import annotations

from tcalc.dtypes import BARE_FLOAT, FLOAT64, INT64
from tcalc.graph.node import Node
from tcalc.ops.leaves import is_past_float64
from tcalc.ops.pointwise.arithmetic import abs_, mod
from tcalc.ops.pointwise.elementwise import cast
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
    return cast(mod(x + 2**63, 2**64) - 2**63 if x.dtype.bare else x, INT64)


def from_first(x: Node, axes: tuple[int, ...]) -> Node:
    """Long integers as floats, less the first along the axes. Deviations then keep their last digits."""
    first = take_box(x, tuple(range(1 if at in axes else extent) for at, extent in enumerate(x.shape)))
    return integer_difference(x, first)
