"""The methods of NumPy's functions of two operands: `np.add.reduce`, `.accumulate`, `.reduceat` and `.outer`."""

from __future__ import annotations

import itertools

from tcalc.dtypes import numeric
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.prefixed import under
from tcalc.interpreter.sequences import limited
from tcalc.interpreter.values import name_pairs
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape.views import flatten, reshape, take_range

_REDUCTIONS = name_pairs(
    "add=sum multiply=prod maximum=max minimum=min logical_and=all logical_or=any logaddexp=logsumexp"
)
_SCANS = name_pairs("add=cumsum multiply=cumprod")
_ASSOCIATIVE = [*_REDUCTIONS, *name_pairs("fmax fmin gcd lcm logical_xor bitwise_and bitwise_or bitwise_xor")]
_OTHERS = name_pairs(
    "subtract divide power floor_divide mod hypot arctan2 equal not_equal less less_equal greater greater_equal"
)


def accumulated(context: Context, function: str, x: Node, axis: int) -> Node:
    """A running total by an associative function. Each round doubles the span (the scan of Hillis and Steele)."""
    length, span = x.shape[axis := checked_axis(axis, x.ndim)], 1
    if function in _SCANS:
        return own(context, _SCANS[function], x, axis)
    x = own(context, "bool", x) if function.startswith("logical") else x
    while span < length:
        earlier, later = take_range(x, axis, range(length - span)), take_range(x, axis, range(span, length))
        x = own(
            context, "concatenate", [take_range(x, axis, range(span)), own(context, function, earlier, later)], axis
        )
        span *= 2
    return x


def _define_totals(function: str) -> None:
    @under(f"numpy.{FUNCTIONS[function].name}.")
    def reduce(context: Context, array: Node, axis: Axes = (0,), *, keepdims: bool = False) -> Node:
        if function in _REDUCTIONS:
            return own(context, _REDUCTIONS[function], array, axis=axis, keepdims=keepdims)
        for each in range(array.ndim) if axis is None else axis:
            array = own(context, "take", accumulated(context, function, array, each), (-1,), each)
        return array if keepdims else own(context, "squeeze", array, axis)

    @under(f"numpy.{FUNCTIONS[function].name}.")
    def accumulate(context: Context, array: Node, axis: int = 0) -> Node:
        return accumulated(context, function, array, axis)

    @under(f"numpy.{FUNCTIONS[function].name}.")
    def reduceat(context: Context, array: Node, indices: Node, axis: int = 0) -> Node:
        length = array.shape[axis := checked_axis(axis, array.ndim)]
        starts = numeric(context.force(flatten(indices))).tolist() if limited(range(indices.size)) else []
        if indices.dtype.kind == "c" or not starts or not all(0 <= at < length and at == int(at) for at in starts):
            raise ShapeError(f"reduceat takes indices from 0 to {length - 1}", operands=[1])
        spans = [range(int(a), int(max(b, a + 1))) for a, b in itertools.pairwise([*starts, length])]
        parts = [reduce(context, take_range(array, axis, span), (axis,), keepdims=True) for span in spans]
        return own(context, "concatenate", parts, axis)


def _define_outer(function: str) -> None:
    @under(f"numpy.{FUNCTIONS[function].name}.")
    def outer(context: Context, A: Node, B: Node) -> Node:
        return own(context, function, reshape(A, A.shape + (1,) * B.ndim), B)


for _function in _ASSOCIATIVE:
    _define_totals(_function)
for _function in (*_ASSOCIATIVE, *_OTHERS):
    _define_outer(_function)
