"""NumPy's other products, all composed from `matmul` and elementwise work."""

from __future__ import annotations

import math

from tcalc.dtypes import Shape
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import broadcast_shapes, checked_axes, padded
from tcalc.graph.node import Node
from tcalc.ops.linalg.matrices import require_matrices
from tcalc.ops.linalg.products import family, matmul, summed, transposed
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import in_wide, number, same
from tcalc.ops.shape.views import flatten, moved_last, reshape, stack, take_item, transpose


def _contracted(a: Node, b: Node, of_a: Shape, of_b: Shape) -> Node:
    of_a, of_b = checked_axes(of_a, a.ndim), checked_axes(of_b, b.ndim)
    lengths, others = (tuple(x.shape[axis] for axis in axes) for x, axes in ((a, of_a), (b, of_b)))
    if lengths != others:
        message = f"cannot multiply {a.shape} by {b.shape}: the axes to sum over have lengths {lengths} and {others}"
        raise ShapeError(message, operands=(0, 1))
    a = moved_last(a, of_a)
    b = transpose(b, (*of_b, *(axis for axis in range(b.ndim) if axis not in of_b)))
    rows, inner, columns = a.shape[: a.ndim - len(of_a)], math.prod(lengths), b.shape[len(of_b) :]
    return reshape(matmul(reshape(a, (*rows, inner)), reshape(b, (inner, math.prod(columns)))), rows + columns)


@family.function(
    "The sum of products over the last n axes of a and the first n of b, or over a pair of lists of axes.",
    example="tensordot([[1, 2], [3, 4]], [1, 10], axes=(0, 0))",
)
def tensordot(a: Node, b: Node, axes: int | list[Shape] = 2) -> Node:
    if isinstance(axes, int):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            raise ShapeError(f"cannot sum over {axes} axes of {a.shape} and {b.shape}", operands=[2])
        return _contracted(a, b, tuple(range(-axes, 0)), tuple(range(axes)))
    if len(axes) != 2:
        raise ShapeError("the axes are a count, or a pair: those of a, and those of b", operands=[2])
    return _contracted(a, b, *axes)


@family.function(
    "The sum of products over the last axis of a and the last but one of b. Nothing is conjugated.",
    example="dot([1, 2, 3], [4, 5, 6])",
)
def dot(a: Node, b: Node) -> Node:
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 or a.shape[-1] != b.shape[-2] else _contracted(a, b, (-1,), (-2,))


@family.function("The sum of products over the last axes. Nothing is conjugated.", example="inner([1, 2], [3, 4])")
def inner(a: Node, b: Node) -> Node:
    return _contracted(a, b, (-1,), (-1,)) if a.ndim and b.ndim else a * b


@family.function(
    "The sum of conj(x)*y along an axis. The other axes broadcast.", example="vecdot([[1, 2], [3, 4]], [1, 10])"
)
def vecdot(x: Node, y: Node, axis: int = -1) -> Node:
    x, y = moved_last(x, (axis,)), moved_last(y, (axis,))
    if x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"the vectors have lengths {x.shape[-1]} and {y.shape[-1]}", operands=(0, 1))
    return in_wide(lambda x, y: summed(conj(x) * y, (-1,)), x, y, rule=same)


@family.function("The sum of conj(a)*b over all elements.", example="vdot([1j, 2], [1j, 3])")
def vdot(a: Node, b: Node) -> Node:
    return vecdot(flatten(a), flatten(b))


@family.function("The Kronecker product: a block of b for each element of a.", example="kron([1, 10], [1, 2, 3])")
def kron(a: Node, b: Node) -> Node:
    pairs = list(zip(padded(a.shape, b.ndim), padded(b.shape, a.ndim), strict=True))
    blocks = reshape(a, tuple(n for m, _ in pairs for n in (m, 1)))
    within = reshape(b, tuple(n for _, m in pairs for n in (1, m)))
    return reshape(blocks * within, tuple(m * n for m, n in pairs))


@family.function(
    "The cross product of vectors of length 3. One of length 2 lies in the plane, and two such give a number.",
    example="cross([1, 0, 0], [0, 1, 0])",
)
def cross(a: Node, b: Node, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Node:
    def formula(a: Node, b: Node) -> Node:
        x, y = ([take_item(v, at, v.ndim - 1) for at in range(v.shape[-1])] for v in (a, b))
        last = x[0] * y[1] - x[1] * y[0]
        if len(x) == len(y) == 2:
            return last
        if len(x) == 2:
            return stack([x[1] * y[2], -x[0] * y[2], last], axisc)
        if len(y) == 2:
            return stack([-x[2] * y[1], x[2] * y[0], last], axisc)
        return stack([x[1] * y[2] - x[2] * y[1], x[2] * y[0] - x[0] * y[2], last], axisc)

    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moved_last(a, (axisa,)), moved_last(b, (axisb,))
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        message = f"a cross product needs vectors of length 3, and these have {a.shape[-1]} and {b.shape[-1]}"
        raise ShapeError(message, operands=(0, 1))
    broadcast_shapes([a.shape[:-1], b.shape[:-1]])
    return in_wide(formula, a, b, rule=number)


@family.function("Each matrix transposed.", example="matrix_transpose([[[1, 2]], [[3, 4]]])")
def matrix_transpose(x: Node) -> Node:
    require_matrices("matrix_transpose", x, square=False)
    return transposed(x)
