"""The methods of NumPy's functions of two operands: `np.add.reduce`, `.accumulate`, `.reduceat` and `.outer`."""

from __future__ import annotations

import itertools

from tcalc.dtypes import numeric
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.sequences import limited
from tcalc.libraries.table import each_under, name_pairs
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.logic import truth
from tcalc.ops.reduce.cumulative import accumulated
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.search.picking import take
from tcalc.ops.shape.views import concatenate, flatten, reshape, squeeze, take_range

# By the functions' own names, which are what a method is looked up under.
_TOTALS = "add=sum multiply=prod maximum=max minimum=min logical_and=all logical_or=any logaddexp=logsumexp"
_REDUCTIONS, _SCANS = name_pairs(_TOTALS), name_pairs("add=cumsum multiply=cumprod")
_ASSOCIATIVE = f"{' '.join(_REDUCTIONS)} fmax fmin gcd lcm logical_xor bitwise_and bitwise_or xor"
_OTHERS = "subtract divide pow floor_divide mod hypot atan2 equal not_equal less less_equal greater greater_equal"


@each_under("numpy.{}.accumulate", _ASSOCIATIVE)
def _accumulate(name: str, array: Node, axis: int = 0) -> Node:
    if name in _SCANS:
        return FUNCTIONS[_SCANS[name]].call(array, axis)
    return accumulated(FUNCTIONS[name].call, truth(array) if name.startswith("logical") else array, axis)


@each_under("numpy.{}.reduce", _ASSOCIATIVE)
def _reduce(name: str, array: Node, axis: Axes = (0,), *, keepdims: bool = False) -> Node:
    if name in _REDUCTIONS:
        return FUNCTIONS[_REDUCTIONS[name]].call(array, axis=axis, keepdims=keepdims)
    for each in range(array.ndim) if axis is None else axis:
        array = take(_accumulate(name, array, each), bare([-1]), each)
    return array if keepdims else squeeze(array, axis)


@each_under("numpy.{}.reduceat", _ASSOCIATIVE)
def _reduceat(name: str, context: Context, array: Node, indices: Node, axis: int = 0) -> Node:
    length = array.shape[axis := checked_axis(axis, array.ndim)]
    starts = numeric(context.force(flatten(indices))).tolist() if limited(range(indices.size)) else []
    if indices.dtype.kind == "c" or not starts or not all(0 <= at < length and at == int(at) for at in starts):
        raise ShapeError(f"reduceat takes indices from 0 to {length - 1}", operands=[1])
    spans = [range(int(a), int(max(b, a + 1))) for a, b in itertools.pairwise([*starts, length])]
    return concatenate([_reduce(name, take_range(array, axis, span), (axis,), keepdims=True) for span in spans], axis)


@each_under("numpy.{}.outer", f"{_ASSOCIATIVE} {_OTHERS}")
def _outer(name: str, A: Node, B: Node) -> Node:
    return FUNCTIONS[name].call(reshape(A, A.shape + (1,) * B.ndim), B)
