"""A sparse tensor times a dense one (SpMM), without ever filling in the zeros."""

from __future__ import annotations

import math
from typing import Any

from tcalc.dtypes import promote
from tcalc.errors import DTypeError
from tcalc.graph.broadcasting import padded
from tcalc.graph.kinds import WHOLE, Call, Library
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.linalg.products import matmul
from tcalc.ops.pointwise.casts import narrowed_to
from tcalc.ops.pointwise.elementwise import CONVERT, cast, same
from tcalc.ops.shape.views import broadcast_to, place, reshape, swapaxes, transpose
from tcalc.ops.sparse.tensor import Sparse

_ELEMENTS_AT_ONCE = 1 << 18


def _widened_on_the_way(values: Node, matrix: Node, rows: Node, columns: Node, height: int) -> Node | None:
    if values.op is not CONVERT or values.args[0].dtype is not matrix.dtype:
        return None
    shape = (height, matrix.shape[1])
    return _PRODUCT.node([values.args[0], matrix, rows, columns], shape, values.dtype, height=height)


def _sample(xp: Library, a: Any, b: Any, rows: Any, columns: Any) -> Any:
    out = xp.zeros(len(rows), a.dtype)
    step = max(1, _ELEMENTS_AT_ONCE // max(a.shape[1], 1))
    for batch in (slice(start, start + step) for start in range(0, len(rows), step)):
        out[batch] = (a[rows[batch]] * b[columns[batch]]).sum(axis=1)
    return out


def _product(values: Node, matrix: Node, rows: Node, columns: Node, height: int) -> Node:
    """The matrix with these entries, times a dense one. The result is in the accumulator."""
    dtype = promote(values.dtype, matrix.dtype).accumulator
    return _PRODUCT.node([cast(values, dtype), matrix, rows, columns], (height, matrix.shape[1]), dtype, height=height)


def _product_adjoint(g: Node, node: Node, position: int) -> Node:
    values, matrix, rows, columns = node.args
    if position == 0:
        return _SAMPLED.node([g, matrix, rows, columns], values.shape, g.dtype)
    return _product(values, g, columns, rows, matrix.shape[0])


def _sampled_adjoint(g: Node, node: Node, position: int) -> Node:
    a, b, rows, columns = node.args
    return _product(g, b, rows, columns, a.shape[0]) if position == 0 else _product(g, a, columns, rows, b.shape[0])


_PRODUCT: Call = Call(
    "sparse_product",
    compute=lambda xp, *arrays, height: xp.sparse_product(*arrays, height),
    on_cpu=_widened_on_the_way,
    has_routine=True,
    adjoint=_product_adjoint,
    over=WHOLE,
    indices=(2, 3),
    wraps=True,
)
# a @ b.T at these entries only (SDDMM).
_SAMPLED = Call("sampled_product", compute=_sample, adjoint=_sampled_adjoint, over=WHOLE)


def _stacked_product(a: Sparse, row: int, inner: int, b: Node) -> Node:
    """Two stacks of one rank, with `a` read along the axes `row` and `inner`, as one product of matrices."""
    stack = range(b.ndim - 2)
    own, repeated = [at for at in stack if a.shape[at] != 1], [at for at in stack if a.shape[at] == 1]
    paired = [at for at in own if b.shape[at] != 1]
    row_axes, column_axes = (*own, b.ndim - 2), (*repeated, b.ndim - 1)
    row_shape, column_shape = [a.shape[at] for at in (*own, row)], [b.shape[at] for at in column_axes]
    depth = math.prod(b.shape[at] for at in row_axes)
    matrix = reshape(transpose(b, row_axes + column_axes), (depth, math.prod(column_shape)))
    product = _product(a.values, matrix, a.positions([*own, row]), a.positions([*paired, inner]), math.prod(row_shape))
    order = row_axes + column_axes
    return transpose(reshape(product, (*row_shape, *column_shape)), tuple(map(order.index, range(b.ndim))))


def _with_rank(x: Sparse, before: int, after: int) -> Sparse:
    """x with new axes of length 1."""
    count, rank = x.indices.shape
    indices = place(x.indices, (range(count), range(before, before + rank)), (count, before + rank + after))
    return Sparse(indices, x.values, (1,) * before + x.shape + (1,) * after)


def sparse_matmul(a: Node | Sparse, b: Node | Sparse) -> Node:
    if isinstance(a, Sparse) and isinstance(b, Sparse):
        hint = "make one of them dense first, with dense(<1>)"
        raise DTypeError("a matrix product takes only one sparse tensor", operands=(0, 1), hint=hint)
    # A dense product that is never computed checks the shapes.
    shape = matmul(*(broadcast_to(bare(False), operand.shape) for operand in (a, b))).shape
    dtype = same(promote(a.dtype, b.dtype))
    rank = max(len(a.shape), len(b.shape), 2)
    if isinstance(a, Sparse):
        assert isinstance(b, Node)
        entries, axes = _with_rank(a, rank - len(a.shape), 0), (rank - 2, rank - 1)
        other = reshape(b, padded(b.shape + (1,) * (b.ndim == 1), rank))
    else:
        assert isinstance(b, Sparse)
        after = 1 if len(b.shape) == 1 else 0
        entries, axes = _with_rank(b, rank - len(b.shape) - after, after), (rank - 1, rank - 2)
        other = swapaxes(reshape(a, padded(a.shape, rank)), -1, -2)
    product = _stacked_product(entries.holding(cast(entries.values, dtype.wide)), *axes, cast(other, dtype.wide))
    product = reshape(product if isinstance(a, Sparse) else swapaxes(product, -1, -2), shape)
    return narrowed_to(product, dtype, "matmul")
