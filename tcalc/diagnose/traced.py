"""Tiles that stay on a GPU. NumPy's functions on them build a graph, which then runs as a few fused kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT64, INT64, Array, DType, Shape, from_numpy, numeric
from tcalc.engine import Program, Settings
from tcalc.engine.plan.lower import lower
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import as_node, constant, stored
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.reduce.variance import scaled_squares
from tcalc.ops.registry import FUNCTIONS
from tcalc.ops.representation.bits import view
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.gather import scatter
from tcalc.ops.shape.views import broadcast_to, flatten, reshape, take_box
from tcalc.storage import ArrayStore, Box, Store

_FEW_BINS = 64


def _node(value: Any) -> Node:
    if isinstance(value, TracedArray):
        return value.node
    return constant(np.asarray(value)) if isinstance(value, np.generic | np.ndarray) else as_node(value)


def _dtype(dtype: Any) -> DType:
    found = dtype if isinstance(dtype, DType) else from_numpy(np.dtype(dtype))
    assert found
    return found


def _method(name: str) -> Callable[[TracedArray], Any]:
    return lambda self: _called(name, [self])


def _called(name: str, operands: Sequence[Any]) -> Any:
    result = (where if name == "where" else FUNCTIONS[name].call)(*map(_node, operands))
    return tuple(map(TracedArray, result)) if isinstance(result, tuple) else TracedArray(result)


class TracedArray(np.lib.mixins.NDArrayOperatorsMixin):
    """It has no value yet, so nothing can branch on it. A result is always new, also where `out` is given."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.shape: Shape = node.shape
        self.size = node.size
        self.dtype = node.dtype.storage

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, dtype: Any = None, out: Any = None) -> Any:
        operands = tuple(x.astype(dtype) if dtype and isinstance(x, TracedArray) else x for x in operands)
        return _called(ufunc.__name__, operands)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return self._bincount(*args, **keywords) if function is np.bincount else _called(function.__name__, args)

    def __bool__(self) -> bool:
        raise TypeError("a traced array has no value yet")

    max, min, sum, mean, any, all, conj, ravel = map(
        _method, ("max", "min", "sum", "mean", "any", "all", "conj", "ravel")
    )
    real, imag = property(_method("real")), property(_method("imag"))

    def astype(self, dtype: Any, copy: bool = False) -> TracedArray:
        return TracedArray(cast(self.node, _dtype(dtype)))

    def view(self, dtype: Any) -> TracedArray:
        return TracedArray(view(self.node, _dtype(dtype)))

    def argmax(self) -> Any:
        """Of a tensor without NaN. A second pass takes fewer kernels than the function of this name."""
        places = TracedArray(reshape(counting(self.size, INT64), self.shape))
        return np.where(self == self.max(), places, self.size).min()  # type: ignore[call-overload]

    def root_mean_square(self) -> Any:
        total, scale = map(TracedArray, map(as_node, scaled_squares(flatten(self.node), (0,))))
        return np.minimum(np.sqrt(total / self.size) / scale, np.finfo(np.float64).max).max()

    @staticmethod
    def _bincount(bins: TracedArray, weights: TracedArray | None = None, minlength: int = 0) -> TracedArray:
        """No bin may lie beyond `minlength`."""
        places = flatten(cast(bins.node, INT64))
        if weights is None and minlength <= _FEW_BINS:
            matches = equal(reshape(counting(minlength, INT64), (minlength, 1)), places)
            return TracedArray(sum_(matches, (1,)))
        terms = broadcast_to(cast(1, INT64), places.shape) if weights is None else flatten(cast(weights.node, FLOAT64))
        return TracedArray(scatter(terms, places, minlength))


def traced_statistics(stores: Sequence[Store], box: Box, look: Callable[..., Sequence[Any]]) -> tuple[Any, list[Array]]:
    """What `look` gives for a tile of each store, and the value of each of its items."""
    tiles = [TracedArray(cast(take_box(stored(store), box), store.dtype.wide)) for store in stores]
    found = look(*tiles)
    nodes = [item.node for item in found if isinstance(item, TracedArray)]
    # What follows from totals alone is quicker on the host than in a kernel of its own.
    nodes = lower(nodes, {})
    tail = ancestry(nodes, lambda node: all(arg.size == 1 for arg in node.args))
    totals = [node for node in tail if any(arg.size > 1 for arg in node.args)]
    found_there = Program(totals, Settings("cupy"), lambda note: None).run()
    known = {node: ArrayStore(np.asarray(array)) for node, array in zip(totals, found_there, strict=True)}
    arrays = iter(Program(nodes, Settings(jit="never"), lambda note: None, known).run())
    return found, [numeric(np.asarray(next(arrays))) if isinstance(item, TracedArray) else item for item in found]
