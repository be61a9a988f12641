"""What changes its first argument in NumPy. Each gives that argument's new value."""

from __future__ import annotations

from tcalc.dtypes import INT64
from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.indexing import replaced, subscript
from tcalc.interpreter.library.numpy_functions.assembling import resize
from tcalc.interpreter.library.prefixed import under
from tcalc.interpreter.values import Value, blaming
from tcalc.ops.pointwise.casts import stored_into
from tcalc.ops.registry import Context
from tcalc.ops.shape.gather import scatter
from tcalc.ops.shape.views import broadcast_to, flatten, reshape


def _positions(context: Context, x: Node) -> Node:
    return reshape(own(context, "arange", x.size, dtype=INT64), x.shape)


def _with_flat(context: Context, x: Node, places: Node, values: Node) -> Node:
    with blaming():
        return reshape(replaced(flatten(x), (places,), stored_into(values, x.dtype.concrete), context), x.shape)


@under("numpy.ndarray.", in_place=True)
def _fill(x: Node, value: Node) -> Node:
    return broadcast_to(stored_into(value, x.dtype.concrete), x.shape)


@under("numpy.", "numpy.ndarray.fill_diagonal_", in_place=True)
def _fill_diagonal(context: Context, a: Node, val: Node) -> Node:
    if a.ndim != 2:
        raise ShapeError(f"fill_diagonal takes a matrix, and the shape is {a.shape}")
    return _with_flat(context, a, own(context, "diagonal", _positions(context, a)), val)


@under("numpy.", in_place=True)
def _put(context: Context, a: Node, ind: Node, v: Node) -> Node:
    return _with_flat(context, a, ind, v)


@under("numpy.", in_place=True)
def _put_along_axis(context: Context, arr: Node, indices: Node, values: Node, axis: int) -> Node:
    return _with_flat(context, arr, own(context, "take_along_axis", _positions(context, arr), indices, axis), values)


@under("numpy.", in_place=True)
def _copyto(context: Context, dst: Node, src: Node, *, where: Node | None = None) -> Node:
    return broadcast_to(src if where is None else own(context, "where", where, src, dst), dst.shape)


@under("numpy.", in_place=True)
def _putmask(context: Context, a: Node, mask: Node, values: Node) -> Node:
    repeated = resize(context, stored_into(values, a.dtype.concrete), a.shape)
    return own(context, "where", own(context, "reshape", mask, a.shape), repeated, a)


@under("numpy.add.at", in_place=True)
def _add_at(context: Context, a: Node, indices: Value, b: Node) -> Node:
    with blaming():
        places = subscript(_positions(context, a), indices if isinstance(indices, tuple) else (indices,), context)
    terms = broadcast_to(stored_into(b, a.dtype.concrete), places.shape)
    return a + reshape(scatter(flatten(terms), flatten(places), a.size), a.shape)


@under("numpy.subtract.at", in_place=True)
def _subtract_at(context: Context, a: Node, indices: Value, b: Node) -> Node:
    return _add_at(context, a, indices, -b)


@under("numpy.random.", in_place=True)
def _shuffle(context: Context, x: Node) -> Node:
    return own(context, "permutation", x)
