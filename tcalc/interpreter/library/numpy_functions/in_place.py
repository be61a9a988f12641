"""What changes its first argument in NumPy. Each gives that argument's new value."""

from __future__ import annotations

from tcalc.errors import ShapeError, blaming
from tcalc.graph.node import Node
from tcalc.interpreter.indexing import tensor_index
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.numpy_functions.assembling import resize
from tcalc.interpreter.values import Value
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.table import each_under, under
from tcalc.ops.pointwise import logic
from tcalc.ops.pointwise.casts import stored_into
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import take_along_axis
from tcalc.ops.shape.indexing import added_at, flat_positions, indexed, replaced_at
from tcalc.ops.shape.random import permutation
from tcalc.ops.shape.triangles import diagonal
from tcalc.ops.shape.views import broadcast_to, reshape


def _with_flat(context: Context, x: Node, places: Node, values: Node) -> Node:
    return replaced_at(x, places, stored_into(values, x.dtype.concrete), context)


@under("numpy.ndarray.", sharing=Sharing.IN_PLACE)
def _fill(x: Node, value: Node) -> Node:
    return broadcast_to(stored_into(value, x.dtype.concrete), x.shape)


@under("numpy.", sharing=Sharing.IN_PLACE)
def _fill_diagonal(context: Context, a: Node, val: Node) -> Node:
    if a.ndim != 2:
        raise ShapeError(f"fill_diagonal takes a matrix, and the shape is {a.shape}")
    return _with_flat(context, a, diagonal(flat_positions(a.shape)), val)


@under("numpy.", sharing=Sharing.IN_PLACE)
def _put(context: Context, a: Node, ind: Node, v: Node) -> Node:
    return _with_flat(context, a, ind, v)


@under("numpy.", sharing=Sharing.IN_PLACE)
def _put_along_axis(context: Context, arr: Node, indices: Node, values: Node, axis: int) -> Node:
    return _with_flat(context, arr, take_along_axis(flat_positions(arr.shape), indices, axis), values)


@under("numpy.", sharing=Sharing.IN_PLACE)
def _copyto(dst: Node, src: Node, *, where: Node | None = None) -> Node:
    return broadcast_to(src if where is None else logic.where(where, src, dst), dst.shape)


@under("numpy.", sharing=Sharing.IN_PLACE)
def _putmask(a: Node, mask: Node, values: Node) -> Node:
    repeated = resize(stored_into(values, a.dtype.concrete), a.shape)
    return logic.where(reshape(mask, a.shape), repeated, a)


@each_under("numpy.{}.at", "add subtract", Sharing.IN_PLACE)
def _add_at(name: str, context: Host, a: Node, indices: Value, b: Node) -> Node:
    with blaming():
        items = tensor_index(indices if isinstance(indices, tuple) else (indices,), context)
        places = indexed(flat_positions(a.shape), items, context)
    return added_at(a, places, stored_into(b if name == "add" else -b, a.dtype.concrete))


@under("numpy.random.", sharing=Sharing.IN_PLACE)
def _shuffle(context: Context, x: Node) -> Node:
    return permutation(context, x)
