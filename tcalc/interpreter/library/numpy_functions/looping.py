"""Loops over a tensor's elements or lines. They are unrolled, so they suit small tensors."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT64, DType, Shape
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.iterators import Lazy, zipped
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.ownership import Operation
from tcalc.interpreter.sequences import items_of, limited
from tcalc.interpreter.values import Callback, Value, as_tensor
from tcalc.libraries.mutable import NUMPY, Mutable, Sharing
from tcalc.libraries.table import under
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.shape.axes import moveaxis
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.grids import meshgrid
from tcalc.ops.shape.views import flatten, reshape, stack


@under("numpy.")
def _apply_along_axis(func1d: Callback, axis: int, arr: Node) -> Node:
    axis = checked_axis(axis, arr.ndim)
    moved = moveaxis(arr, (axis,), (-1,))
    rows = limited(items_of(reshape(moved, (math.prod(moved.shape[:-1]), moved.shape[-1]))))
    if not rows:
        raise ShapeError(f"there is nothing to apply it to in the shape {arr.shape}")
    results = stack([func1d(row) for row in rows])
    new = tuple(range(arr.ndim - 1, arr.ndim + results.ndim - 2))
    whole = reshape(results, moved.shape[:-1] + results.shape[1:])
    return moveaxis(whole, new, tuple(range(axis, axis + len(new))))


@under("numpy.")
def _fromfunction(function: Callback, shape: Shape, *, dtype: DType = FLOAT64) -> Node:
    axes = [astype(counting(length), dtype) for length in shape]
    return function(*meshgrid(*axes, indexing="ij"))


@under("numpy.")
def _fromiter(iter: Value, dtype: DType) -> Node:
    return astype(as_tensor(list(limited(items_of(iter)))), dtype)


@under("numpy.")
def _ndindex(shape: Shape) -> Lazy:
    if min(shape, default=0) < 0 or (count := math.prod(shape)) > 2**62:
        raise ShapeError(f"{shape} is no shape to loop over")
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Lazy(count, lambda at: tuple(bare(at // step % n) for step, n in zip(strides, shape, strict=True))).once()


@under("numpy.", sharing=Sharing.ITERATOR)
def _ndenumerate(context: Host, arr: Value) -> Lazy:
    x = as_tensor(arr)
    owner = arr if isinstance(arr, Mutable) and arr.library == NUMPY else Mutable(NUMPY, x)
    flat = Operation(context.libraries, [owner]).result(flatten(x), Sharing.VIEW)
    return zipped([_ndindex(x.shape), items_of(flat, context.libraries)])
