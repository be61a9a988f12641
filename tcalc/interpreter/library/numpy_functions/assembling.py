"""Tensors from pieces, and grids. A path that ends in `[]` is indexed where others are called, as in `np.r_[0, x]`."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT64, INT64, Shape
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.sequences import is_named_list, items_of, limited
from tcalc.interpreter.values import Value, as_tensor, whole_number
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.numpy_rules import as_array
from tcalc.libraries.table import each_under, under
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.casts import array
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.search.picking import take
from tcalc.ops.shape.axes import with_rank
from tcalc.ops.shape.creation import arange, counting, evenly_spaced
from tcalc.ops.shape.grids import meshgrid
from tcalc.ops.shape.views import concatenate, reshape
from tcalc.ops.sparse.tensor import Sparse


def _counted(context: Context, part: Value) -> Node:
    """A slice counts as arange does, or with an imaginary step as linspace does."""
    if not isinstance(part, slice):
        return as_array(x) if (x := as_tensor(part)).shape else x
    start, stop = as_tensor(bare(0) if part.start is None else part.start), as_tensor(part.stop)
    step = as_tensor(bare(1) if part.step is None else part.step)
    if step.dtype.kind == "c":
        return evenly_spaced(start, stop, whole_number(abs_(step), context), True)
    is_whole = all(bound.dtype.counts_as in "iu" for bound in (start, stop, step))
    return arange(context, start, stop, step, INT64 if is_whole else FLOAT64)


@under("numpy.r_[]")
def _rows(context: Context, *parts: Value) -> Node:
    return concatenate([with_rank(_counted(context, part), 1) for part in parts])


@under("numpy.c_[]")
def _columns(context: Context, *parts: Value) -> Node:
    tensors = [_counted(context, part) for part in parts]
    return concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in tensors], -1)


def _axes(context: Context, parts: tuple[Value, ...], *, sparse: bool) -> Value:
    if not all(isinstance(part, slice) for part in parts):
        raise DTypeError("a grid takes a slice for each axis, as in np.mgrid[0:3, -1:1:50j]")
    return meshgrid(*(_counted(context, part) for part in parts), indexing="ij", sparse=sparse)


@each_under("numpy.{}[]", "mgrid ogrid")
def _grid(name: str, context: Context, *parts: Value) -> Value:
    axes = _axes(context, parts, sparse=name == "ogrid")
    return axes[0] if len(parts) == 1 else axes if name == "ogrid" else as_tensor(axes)


@under("numpy.")
def _indices(context: Context, dimensions: Value) -> Node:
    if isinstance(dimensions, Sparse):
        return dimensions.indices
    return as_tensor(_axes(context, tuple(slice(n) for n in limited(items_of(dimensions))), sparse=False))


@under("numpy.s_[]", sharing=Sharing.PYTHON)
def _index(*parts: Value) -> Value:
    return parts[0] if len(parts) == 1 else parts


@under("numpy.")
def _block(arrays: Value) -> Node:
    """A row of blocks, or a list of such rows."""
    rows = list(limited(items_of(arrays)))
    if isinstance(arrays, Node) and not is_named_list(arrays):
        return arrays
    is_nested = bool(rows) and all(isinstance(row, list) for row in rows)
    rows = rows if is_nested else [rows]
    if not (is_nested or isinstance(arrays, list)) or any(isinstance(block, list) for row in rows for block in row):
        raise DTypeError("block takes one or two levels of lists, written in the call", hint="or use hstack and vstack")
    lines = [[as_tensor(block) for block in row] for row in rows]
    ndim = max([1 + is_nested, *(block.ndim for line in lines for block in line)])
    joined = [concatenate([array(as_array(x), ndmin=ndim) for x in line], -1) for line in lines]
    return concatenate(joined, -2) if is_nested else joined[0]


@under("numpy.")
def resize(a: Node, new_shape: Shape) -> Node:
    return reshape(take(a, counting(math.prod(new_shape), INT64), mode="wrap"), new_shape)


@under("numpy.")
def _diag_indices(n: int) -> tuple[Node, Node]:
    return counting(n, INT64), counting(n, INT64)


@each_under("numpy.{}_from", "diag_indices tril_indices triu_indices")
def _indices_from(name: str, arr: Node, k: int = 0) -> Value:
    if arr.ndim != 2 or (name == "diag_indices" and (k or arr.shape[0] != arr.shape[1])):
        raise ShapeError(f"{name}_from does not take the shape {arr.shape}")
    rows, columns = arr.shape
    return _diag_indices(rows) if name == "diag_indices" else FUNCTIONS[name].call(rows, k, columns)
