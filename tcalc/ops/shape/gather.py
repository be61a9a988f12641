"""Taking slices at given indices, and adding them back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT32, FLOAT64, INT64, Array, Shape, dtype_of
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.kinds import ELEMENTS, Call, Library
from tcalc.graph.node import Node
from tcalc.ops.leaves import tensor_dtype
from tcalc.ops.pointwise.elementwise import CONVERT, cast
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.creation import counting, counting_along
from tcalc.ops.shape.views import family, flatten, reshape, resized
from tcalc.storage import Box
from tcalc.storage.generated import Counting

_ELEMENTS_IN_A_READ = 1 << 18
_LARGE_TABLE, _LONG_ROW = 1 << 20, 16


def valid_positions(xp: Library, index: Any, length: int, what: str) -> Any:
    """Whole numbers of any dtype as int64 positions from the front. CuPy would wrap those that are out of range."""
    if index.dtype.kind == "f":
        index = index.astype("float64")  # holds every length exactly
        if (broken := index != xp.floor(index)).any():
            raise DTypeError(f"an index must be a whole number, not {index[broken][0].item()}")
    extremes = (index.min().item(), index.max().item()) if index.size else ()
    for extreme in extremes:
        if not -length <= extreme < length:
            shown = int(extreme) if abs(extreme) < 1e20 else extreme
            raise ShapeError(f"index {shown} is out of range for {what} of length {length}")
    positions = index.astype("int64")
    return xp.where(positions < 0, positions + length, positions) if extremes and extremes[0] < 0 else positions


def _symbolic_positions(algebra: Any, node: Node, index: Any) -> Any:
    is_narrow = node.args[0].dtype.is_integer and node.args[0].dtype is not INT64
    whole = algebra.call("int64", [index]) if is_narrow else index
    return algebra.binary("%", whole, algebra.number(node.params["length"]))


POSITIONS = Call("positions", compute=valid_positions, over=ELEMENTS, symbolic=_symbolic_positions)


def positions(index: Node, length: int, what: str) -> Node:
    """`valid_positions`, for an index whose values are not known yet."""
    if index.size and not length:
        raise ShapeError(f"every index is out of range for {what} of length 0")
    return POSITIONS.node([cast(index, index.dtype.wide)], index.shape, INT64, length=length, what=what)


def _take_from_file(read: Callable[[Box], Array], shape: Shape, index: Array, axis: int, distinct: bool) -> Array:
    """Reads only the stretches that hold wanted slices, one at a time."""
    whole = [range(extent) for extent in shape]
    stretch = max(1, _ELEMENTS_IN_A_READ * shape[axis] // math.prod(shape))
    order = np.argsort(index, kind="stable")
    out = None
    for places in np.split(order, np.flatnonzero(np.diff(index[order] // stretch)) + 1):
        wanted = index[places]
        first, last = int(wanted[0]), int(wanted[-1])
        part = read((*whole[:axis], range(first, last + 1), *whole[axis + 1 :]))
        if out is None:
            out = np.empty(resized(shape, axis, index.size), part.dtype)
        out.swapaxes(0, axis)[places] = part.swapaxes(0, axis)[wanted - first]
    assert out is not None
    return out


def _take(xp: Library, x: Any, index: Any, axis: int, distinct: bool = False) -> Any:
    """`take` is quicker than an index, but first copies an array that is not contiguous."""
    return x.take(index, axis) if x.flags.c_contiguous else x[(slice(None),) * axis + (index,)]


def _take_adjoint(g: Node, node: Node, position: int) -> Node | None:
    x, index = node.args
    return None if position else scatter(g, index, x.shape[node.params["axis"]], **node.params)


def _with_written_index(x: Node, index: Node, axis: int, distinct: bool) -> Node | None:
    """In source an index may count from the end, so it needs no %."""
    if index.op is not POSITIONS or index.params["length"] != x.shape[axis]:
        return None
    return TAKE.node([x, index.args[0]], resized(x.shape, axis, index.size), x.dtype, axis=axis, distinct=distinct)


TAKE: Call = Call(
    "take",
    compute=_take,
    blocks=lambda axis, distinct: (None, 0, axis),
    on_cpu=lambda x, index, **params: index if isinstance(x.params.get("store"), Counting) else None,
    piecewise=_take_from_file,
    adjoint=_take_adjoint,
    formula=_with_written_index,
    symbolic=lambda algebra, node, x, index: algebra.take(
        x, node.args[0].shape, index, node.params["axis"], node.shape
    ),
    drops=True,
    over="axis",
    indices=(1,),
)


def take(x: Node, index: Node, axis: int = 0, *, distinct: bool = False) -> Node:
    """x with one axis replaced by those of `index`, which holds valid positions, all different if `distinct`."""
    if (dtype := tensor_dtype(x)).is_integer:
        x = cast(x, dtype)  # The index is not known yet, so bare integers past float64 cannot stay bare and exact.
    taken = TAKE.node([x, flatten(index)], resized(x.shape, axis, index.size), x.dtype, axis=axis, distinct=distinct)
    return reshape(taken, x.shape[:axis] + index.shape + x.shape[axis + 1 :])


def _scatter(xp: Library, x: Any, index: Any, length: int, axis: int, distinct: bool) -> Any:
    out = xp.zeros(resized(x.shape, axis, length), x.dtype if distinct else dtype_of(x).accumulator.storage)
    if distinct:
        out[(slice(None),) * axis + (index,)] = x
    else:
        xp.add_at(out, index, x, axis)
    return out


def _scatter_rows(xp: Library, x: Any, index: Any, rows: Any, axis: int, distinct: bool) -> Any:
    places = index - rows[:1]
    (inside,) = xp.nonzero((places >= 0) & (places < len(rows)))
    return _scatter(xp, _take(xp, x, inside, axis), places[inside], len(rows), axis, distinct)


# Some consecutive rows of a scatter's result, so that a large table is filled a block at a time.
_SCATTER_ROWS = Call(
    "scatter_rows",
    compute=_scatter_rows,
    blocks=lambda axis, distinct: (None, None, 0, axis),
    routes=True,
    adds=True,
    over="axis",
    indices=(1, 2),
)


def _expand_scatter(x: Node, index: Node, length: int, axis: int, distinct: bool) -> Node | None:
    """Terms are widened as they are added, and not in a copy."""
    shape = resized(x.shape, axis, length)
    terms = x.args[0] if x.op is CONVERT and x.args[0].dtype is FLOAT32 and x.dtype is FLOAT64 and not distinct else x
    dtype = x.dtype if distinct else x.dtype.accumulator
    # Each block looks through all of the index, which must be little beside what it fills.
    is_sparse = index.size < (4 * length if math.prod(shape[axis + 1 :]) >= _LONG_ROW else length // _LONG_ROW**2)
    if math.prod(shape) >= _LARGE_TABLE and is_sparse:
        return _SCATTER_ROWS.node([terms, index, counting(length, INT64)], shape, dtype, axis=axis, distinct=distinct)
    if terms is x:
        return None
    return SCATTER.node([terms, index], shape, dtype, length=length, axis=axis, distinct=distinct)


def _scatter_adjoint(g: Node, node: Node, position: int) -> Node | None:
    return None if position else take(g, node.args[1], node.params["axis"], distinct=node.params["distinct"])


def _scatter_formula(x: Node, index: Node, length: int, axis: int, distinct: bool) -> Node:
    terms = reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    targets = reshape(index, (index.size,) + (1,) * (x.ndim - axis - 1))
    return sum_(where(equal(counting_along(resized(terms.shape, axis, length), axis), targets), terms, 0), (axis + 1,))


SCATTER = Call(
    "scatter",
    compute=_scatter,
    has_routine=True,
    expand=_expand_scatter,
    blocks=lambda length, axis, distinct: None if distinct else (axis, 0, None),
    adjoint=_scatter_adjoint,
    routes=True,
    adds=True,
    over="axis",
    indices=(1,),
    formula=_scatter_formula,
)


def scatter(x: Node, index: Node, length: int, axis: int = 0, *, distinct: bool = False) -> Node:
    """Zeros with this `length` along the axis, plus each slice of x at its position in the vector `index`."""
    terms = x if distinct else cast(x, x.dtype.accumulator)
    shape = resized(x.shape, axis, length)
    return cast(SCATTER.node([terms, index], shape, terms.dtype, length=length, axis=axis, distinct=distinct), x.dtype)


@family.function(
    "Adds each slice of `source` to the slice of `input` that `index` names, also where indices repeat.",
    example="index_add(zeros(3), 0, [0, 2, 0], [1, 2, 4])",
)
def index_add(input: Node, dim: int, index: Node, source: Node, alpha: float = 1) -> Node:
    axis = checked_axis(dim, input.ndim)
    wanted = resized(input.shape, axis, index.size)
    if index.ndim != 1 or source.shape != wanted:
        raise ShapeError(f"index_add takes a vector of indices and a source of shape {wanted}, not {source.shape}")
    length = input.shape[axis]
    source = cast(source, tensor_dtype(input, source)) if input.dtype.bare and source.dtype.bare else source
    terms = source if alpha == 1 else source * (int(alpha) if alpha % 1 == 0 else alpha)
    return input + scatter(terms, positions(index, length, "an axis"), length, axis)
