"""Matrix products."""

from __future__ import annotations

import math

from tcalc.dtypes import promote
from tcalc.errors import ShapeError
from tcalc.graph import Node
from tcalc.ops.broadcasting import broadcast_shapes
from tcalc.ops.elementwise import cast, cast_all, same
from tcalc.ops.kinds import Product
from tcalc.ops.registry import Family
from tcalc.ops.shape import reshape, swapaxes

family = Family("linear algebra")


def _product_adjoint(g: Node, node: Node, position: int) -> Node:
    a, b = node.args
    return matmul(g, swapaxes(b, -1, -2)) if position == 0 else matmul(swapaxes(a, -1, -2), g)


MATMUL = Product("matmul", compute=lambda xp, a, b: xp.matmul(a, b), adjoint=_product_adjoint)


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
    product = MATMUL.node([a, b], (*(batch if b.ndim > 2 else ()), a.shape[-2], b.shape[-1]), dtype.wide)
    return cast(reshape(product, batch + rows + columns), dtype)
