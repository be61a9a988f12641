"""The methods of NumPy's functions of two operands: `np.add.reduce`, `.accumulate`, `.reduceat` and `.outer`."""

from __future__ import annotations

import itertools

from tcalc.dtypes import numeric
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.sequences import limited
from tcalc.libraries.table import name_pairs, under
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.logic import truth
from tcalc.ops.reduce.cumulative import accumulated
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.search.picking import take
from tcalc.ops.shape.views import concatenate, flatten, reshape, squeeze, take_range

_REDUCTIONS = name_pairs(
    "add=sum multiply=prod maximum=max minimum=min logical_and=all logical_or=any logaddexp=logsumexp"
)
_SCANS = name_pairs("add=cumsum multiply=cumprod")
_ASSOCIATIVE = [*_REDUCTIONS, *name_pairs("fmax fmin gcd lcm logical_xor bitwise_and bitwise_or bitwise_xor")]
_OTHERS = name_pairs(
    "subtract divide power floor_divide mod hypot arctan2 equal not_equal less less_equal greater greater_equal"
)


def _running(function: str, x: Node, axis: int) -> Node:
    if function in _SCANS:
        return FUNCTIONS[_SCANS[function]].call(x, axis)
    return accumulated(FUNCTIONS[function].call, truth(x) if function.startswith("logical") else x, axis)


def _define_totals(function: str) -> None:
    @under(f"numpy.{FUNCTIONS[function].name}.")
    def reduce(array: Node, axis: Axes = (0,), *, keepdims: bool = False) -> Node:
        if function in _REDUCTIONS:
            return FUNCTIONS[_REDUCTIONS[function]].call(array, axis=axis, keepdims=keepdims)
        for each in range(array.ndim) if axis is None else axis:
            array = take(_running(function, array, each), bare([-1]), each)
        return array if keepdims else squeeze(array, axis)

    @under(f"numpy.{FUNCTIONS[function].name}.")
    def accumulate(array: Node, axis: int = 0) -> Node:
        return _running(function, array, axis)

    @under(f"numpy.{FUNCTIONS[function].name}.")
    def reduceat(context: Context, array: Node, indices: Node, axis: int = 0) -> Node:
        length = array.shape[axis := checked_axis(axis, array.ndim)]
        starts = numeric(context.force(flatten(indices))).tolist() if limited(range(indices.size)) else []
        if indices.dtype.kind == "c" or not starts or not all(0 <= at < length and at == int(at) for at in starts):
            raise ShapeError(f"reduceat takes indices from 0 to {length - 1}", operands=[1])
        spans = [range(int(a), int(max(b, a + 1))) for a, b in itertools.pairwise([*starts, length])]
        parts = [reduce(take_range(array, axis, span), (axis,), keepdims=True) for span in spans]
        return concatenate(parts, axis)


def _define_outer(function: str) -> None:
    @under(f"numpy.{FUNCTIONS[function].name}.")
    def outer(A: Node, B: Node) -> Node:
        return FUNCTIONS[function].call(reshape(A, A.shape + (1,) * B.ndim), B)


for _function in _ASSOCIATIVE:
    _define_totals(_function)
for _function in (*_ASSOCIATIVE, *_OTHERS):
    _define_outer(_function)
