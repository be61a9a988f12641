"""Matrix products and transposes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tcalc.dtypes import Array, DType, promote
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import broadcast_shapes, padded
from tcalc.graph.kinds import MATRICES, Call, Product, View
from tcalc.graph.node import Node
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import CAST, cast, cast_all, same
from tcalc.ops.reduce.reductions import SUM, any_, over_axes, reduce, sum_
from tcalc.ops.registry import Family
from tcalc.ops.shape.triangles import diagonal
from tcalc.ops.shape.views import reshape, swapaxes

family = Family("linear algebra")

_LEAST_FUSED_OUTER = 1 << 16


class MatrixCall(Call):
    """A call on stacks of matrices, all with the same leading axes, that treats each matrix alone."""

    def __init__(self, name: str, **rules: Any) -> None:
        super().__init__(name, over=MATRICES, **rules)


def as_row(x: Node) -> Node:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Node) -> Node:
    return reshape(x, (*x.shape, 1))


def transposed(a: Node) -> Node:
    return swapaxes(a, -1, -2)


def conjugate_transposed(a: Node) -> Node:
    return conj(transposed(a))


def summed(x: Node, axes: tuple[int, ...]) -> Node:
    """As a product adds its terms: in their own dtype, and booleans by `or`."""
    return any_(x, axes) if x.dtype.kind == "b" else over_axes(partial(reduce, SUM), x, axes, keepdims=False)


def _product_adjoint(g: Node, node: Node, position: int) -> Node:
    a, b = node.args
    return g @ transposed(b) if position == 0 else transposed(a) @ g


def _exact_product(a: Array, b: Array, operands: DType | None) -> Any:
    """Python's integers are slow, and repeated squaring would grow them without bound."""
    if a.size * b.shape[-1] > 1 << 20 or any(value.bit_length() > 1024 for x in (a, b) for value in x.flat):
        raise OverflowError
    return a @ b


def _expand_outer(a: Node, b: Node, operands: DType | None) -> Node | None:
    """An outer product fuses. As in any sum, the 0 turns -0 into 0."""
    is_large = max(a.size * b.shape[-1], b.size * a.shape[-2]) >= _LEAST_FUSED_OUTER
    return a * b + 0 if a.shape[-1] == 1 and a.dtype.kind == "f" and is_large else None


def _as_one_product(a: Node, b: Node, operands: DType | None) -> Node | None:
    """One matrix times a stack of vectors would be read again for each of them."""
    if b.shape[-1] != 1 or math.prod(a.shape[:-2]) != 1 or b.size == b.shape[-2]:
        return None
    rank = max(a.ndim, b.ndim)
    product = reshape(b, (-1, b.shape[-2])) @ transposed(reshape(a, a.shape[-2:]))
    return reshape(product, padded((*b.shape[:-2], a.shape[-2], 1), rank))


def _widened_from(x: Node) -> DType | None:
    """The half type that a function has widened. Who writes `float32(a) @ float32(b)` asks for float32's sums."""
    while isinstance(x.op, View) or x.op.same_as is not None:
        x = x.args[x.op.same_as or 0]
    return x.args[0].dtype if x.op is CAST and x.args[0].dtype.is_half and not is_written_cast(x) else None


MATMUL = Product(
    "matmul",
    compute=lambda xp, a, b, operands: xp.matmul(a, b),
    expand=_expand_outer,
    on_cpu=_as_one_product,
    exact=_exact_product,
    adjoint=_product_adjoint,
    symbolic=lambda algebra, node, a, b: algebra.matmul(a, node.args[0].shape, b, node.args[1].shape),
)


@family.function("The matrix product, a @ b.", example="[[1, 2], [3, 4]] @ [1, 1]", operators=("@",))
def matmul(a: Node, b: Node) -> Node:
    if not a.ndim or not b.ndim:
        scalars = [position for position, node in enumerate((a, b)) if not node.ndim]
        raise ShapeError("a matrix product needs vectors or matrices, not a scalar", operands=scalars, hint="use *")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    inner, other = a.shape[-1], b.shape[-2 if columns else -1]
    if inner != other:
        message = f"cannot multiply {a.shape} by {b.shape}: the inner lengths are {inner} and {other}"
        raise ShapeError(message, operands=(0, 1), hint="did you mean <1>.T?" if b.shape[1:] == (inner,) else "")
    try:
        batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    except ShapeError:
        message = f"cannot multiply {a.shape} by {b.shape}: the leading axes do not broadcast"
        raise ShapeError(message, operands=(0, 1)) from None
    dtype = same(promote(a.dtype, b.dtype))
    a, b = cast_all([a, b], dtype.wide)
    if b.ndim <= 2:
        # One tall product, so that the gradient for b needs no stack of matrices.
        a, b = reshape(a, (math.prod(a.shape[:-1]), inner)), reshape(b, (inner, math.prod(columns)))
    elif not rows:
        a = reshape(a, (1, inner))
    shape, halves = (*(batch if b.ndim > 2 else ()), a.shape[-2], b.shape[-1]), {_widened_from(a), _widened_from(b)}
    product = MATMUL.node([a, b], shape, dtype.wide, operands=halves.pop() if len(halves) == 1 else None)
    return cast(reshape(product, batch + rows + columns), dtype)


@family.function("Every element of a times every element of b, as a matrix.", example="outer([1, 2], [1, 10, 100])")
def outer(a: Node, b: Node) -> Node:
    return reshape(a, (a.size, 1)) * reshape(b, (b.size,))


@family.function("The sum along a diagonal.", example="trace([[1, 2], [3, 4]])")
def trace(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None) -> Node:
    return sum_(diagonal(x, offset, axis1, axis2), (-1,), dtype)


@family.function(
    "diagonal, of the last two axes.", example="np.linalg.diagonal([[[1, 2], [3, 4]]])", name="linalg.diagonal"
)
def diagonal_of_each(x: Node, *, offset: int = 0) -> Node:
    return diagonal(x, offset, -2, -1)


@family.function("trace, of the last two axes.", example="np.linalg.trace([[[1, 2], [3, 4]]])", name="linalg.trace")
def trace_of_each(x: Node, *, offset: int = 0, dtype: DType | None = None) -> Node:
    return trace(x, offset, -2, -1, dtype)
