"""Diagonals and triangles of matrices. They are views and selections, so they stream."""

from __future__ import annotations

from tcalc.dtypes import BARE_FLOAT
from tcalc.errors import ShapeError
from tcalc.graph.kinds import MATRICES, View
from tcalc.graph.node import Node
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import family, moved_last, place, reshape, take_box
from tcalc.storage import Layout


def _offsets(rows: int, columns: int) -> Node:
    """For each element of a matrix, the number of its diagonal."""
    return counting(columns, BARE_FLOAT) - reshape(counting(rows, BARE_FLOAT), (rows, 1))


def diagonal_matrices(x: Node) -> Node:
    """A square matrix for each vector along the last axis, with that vector on its diagonal."""
    length = x.shape[-1]
    return where(equal(_offsets(length, length), 0), reshape(x, (*x.shape[:-1], 1, length)), False)


def _main_diagonal(layout: Layout) -> Layout:
    return Layout(layout.shape[:-1], (*layout.strides[:-2], sum(layout.strides[-2:])), layout.offset)


# Of square matrices in the last two axes.
DIAGONAL = View(
    "diagonal",
    _main_diagonal,
    lambda xp, x: xp.diagonal(x, 0, -2, -1),
    adjoint=lambda g, node, _: diagonal_matrices(g),
    drops=True,
    over=MATRICES,
    formula=lambda x: "diagonal({}, axis1=-2, axis2=-1)" if x.ndim > 2 else "diagonal({})",
)


@family.function("A diagonal of each matrix, as the last axis.", example="diagonal([[1, 2, 3], [4, 5, 6]], 1)")
def diagonal(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    if x.ndim < 2:
        raise ShapeError(f"a diagonal needs at least two axes, and the shape is {x.shape}", operands=[0])
    x = moved_last(x, (axis1, axis2))
    rows, columns = range(x.shape[-2])[max(-offset, 0) :], range(x.shape[-1])[max(offset, 0) :]
    length = min(len(rows), len(columns))
    square = take_box(x, (*map(range, x.shape[:-2]), rows[:length], columns[:length]))
    return DIAGONAL.node([square], square.shape[:-1], x.dtype)


@family.function("Diagonal k of a matrix, or the matrix that has a vector there.", example="diag([1, 2])")
def diag(x: Node, k: int = 0) -> Node:
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        hint = "for a stack of matrices, use diagonal" if x.ndim else ""
        raise ShapeError(f"diag takes a vector or a matrix, and the shape is {x.shape}", operands=[0], hint=hint)
    length = x.size + abs(k)
    columns = place(x, (range(max(k, 0), max(k, 0) + x.size),), (length,))
    return where(equal(_offsets(length, length), k), columns, False)


def _offsets_in(function: str, x: Node) -> Node:
    if not x.ndim:
        raise ShapeError(f"{function} takes a matrix, not a single number", operands=[0])
    return _offsets(x.shape[max(-2, -x.ndim)], x.shape[-1])


@family.function("Each matrix with zeros above diagonal k.", example="tril([[1, 2], [3, 4]])")
def tril(x: Node, k: int = 0) -> Node:
    return where(_offsets_in("tril", x) <= k, x, False)


@family.function("Each matrix with zeros below diagonal k.", example="triu([[1, 2], [3, 4]])")
def triu(x: Node, k: int = 0) -> Node:
    return where(_offsets_in("triu", x) >= k, x, False)
