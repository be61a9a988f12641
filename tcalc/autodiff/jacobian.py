"""Jacobians: one backward pass, built once and mapped over the rows by vmap."""

from __future__ import annotations

from collections.abc import Callable

from tcalc.autodiff.reverse import gradients, tangent
from tcalc.autodiff.vmap import batched, dependents
from tcalc.dtypes import BOOL, Shape
from tcalc.errors import LimitError
from tcalc.graph.node import Node
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal
from tcalc.ops.shape.creation import counting, full
from tcalc.ops.shape.views import concatenate, reshape, transpose
from tcalc.ops.variables import variable

_MOST_ELEMENTS = 1 << 28
_MOST_NODES = 1 << 18
_ELEMENTS_IN_A_BATCH = 1 << 24
# Columns cost two passes to build, so they must be far fewer than the rows.
_COLUMN_COST = 8


def jacobian_of(e: Node, x: Node) -> Node:
    """`e` must depend on `x`."""
    if e.size * x.size > _MOST_ELEMENTS:
        raise LimitError(
            f"this Jacobian is too large: it would have {e.size:,} by {x.size:,} elements, and the limit is "
            f"{_MOST_ELEMENTS:,} in all",
            hint="take a slice of the expression, or its product with a vector: grad(e, x, dy)",
        )
    if not e.size or not x.size:
        return full(e.shape + x.shape, 0.0, x.dtype.floating)
    if e.size > _COLUMN_COST * x.size and "c" not in (e.dtype.kind, x.dtype.kind):
        matrix = transpose(_for_each_element(x.shape, lambda chosen: tangent(e, x, None, chosen)))
    else:
        matrix = _for_each_element(e.shape, lambda chosen: _row(e, x, chosen))
    return reshape(cast(matrix, x.dtype.floating), e.shape + x.shape)


def _row(e: Node, x: Node, chosen: Node) -> Node:
    (row,) = gradients(e, [x], selected=chosen)
    assert row is not None
    return row


def _for_each_element(shape: Shape, line_for: Callable[[Node], Node]) -> Node:
    """A matrix with the line for each mask that chooses one element of `shape`."""
    chosen = variable(full(shape, True, BOOL), "chosen", parameter=True)
    line, total = line_for(chosen), chosen.size
    if total == 1:
        return reshape(line, (1, line.size))
    nodes = dependents(line, {chosen})
    count = max(1, _ELEMENTS_IN_A_BATCH // max(node.size for node in (chosen, *nodes)))
    parts: list[Node] = []
    for start in range(0, total, count):
        places = reshape(counting(min(count, total - start)) + start, (-1, 1))
        masks = reshape(equal(places, counting(total)), (places.size, *shape))
        parts.append(reshape(batched(line, {chosen: masks}), (places.size, line.size)))
        if start == 0 and (parts[0].serial - places.serial) * (total / places.size) > _MOST_NODES:
            message = f"this Jacobian is too large: its {total:,} passes would take over {_MOST_NODES:,} operations"
            raise LimitError(message, hint="take a slice of the expression, or fewer variables")
    return concatenate(parts) if len(parts) > 1 else parts[0]
