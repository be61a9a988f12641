"""Picking elements, and putting them in place."""

from __future__ import annotations

from tcalc.dtypes import INT64
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.indexing import replaced, subscript
from tcalc.interpreter.library.pytorch_functions.registry import Selection, selected, spelled
from tcalc.interpreter.values import Value, blaming
from tcalc.ops.pointwise.casts import stored_into
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import Context
from tcalc.ops.shape.gather import scatter
from tcalc.ops.shape.views import broadcast_to, flatten, reshape, take_range


def _checked_mask(mask: Node) -> Node:
    if mask.dtype.kind != "b":
        raise DTypeError(f"a mask is of booleans, not {mask.dtype}", operands=[1], hint="write <1> != 0")
    return mask


@spelled()
def _masked_fill(input: Node, mask: Node, value: Node) -> Node:
    """input, with the value where the mask holds."""
    return where(_checked_mask(mask), value if input.dtype.bare else stored_into(value, input.dtype), input)


@spelled("x.where")
def _where(input: Node, condition: Node, other: Node) -> Node:
    if condition.dtype.kind != "b":
        raise DTypeError("the condition of x.where is its first argument, and is of booleans", operands=[1])
    return where(condition, input, other)


@spelled()
def _gather(context: Context, input: Node, dim: int, index: Node) -> Node:
    """The elements at these indices along one axis."""
    dim = checked_axis(dim, input.ndim)
    if index.ndim != input.ndim or any(n > input.shape[at] for at, n in enumerate(index.shape) if at != dim):
        raise ShapeError(f"an index of shape {index.shape} does not fit {input.shape}", operands=(0, 2))
    for axis, length in enumerate(index.shape):
        input = input if axis == dim else take_range(input, axis, range(length))
    return own(context, "take_along_axis", input, index, axis=dim)


@spelled()
def _index_select(context: Context, input: Node, dim: int, index: Node) -> Node:
    with blaming():
        return subscript(input, (slice(None),) * checked_axis(dim, input.ndim) + (flatten(index),), context)


@spelled()
def _take(context: Context, input: Node, index: Node) -> Node:
    return subscript(flatten(input), (index,), context)


@spelled("F.embedding")
def _embedding(context: Context, input: Node, weight: Node, padding_idx: int | None = None) -> Node:
    """The rows of weight at these indices."""
    with blaming():
        rows = subscript(weight, (input,), context)
    if padding_idx is None:
        return rows
    is_padding = own(context, "equal", input, padding_idx + weight.shape[0] * (padding_idx < 0))
    return where(reshape(is_padding, (*input.shape, 1)), own(context, "detach", rows), rows)


@spelled()
def _nonzero(context: Context, input: Node, *, as_tuple: bool = False) -> Value:
    return own(context, "nonzero" if as_tuple else "argwhere", input)


@spelled()
def _sort(context: Context, input: Node, dim: int = -1, descending: bool = False) -> Selection:
    return selected(context, input, own(context, "argsort", input, dim, descending=descending), dim, keepdim=True)


@spelled()
def _argsort(context: Context, input: Node, dim: int = -1, descending: bool = False) -> Node:
    return own(context, "argsort", input, dim, descending=descending)


@spelled()
def _kthvalue(context: Context, input: Node, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    dim = checked_axis(dim, input.ndim)
    if not 1 <= k <= input.shape[dim]:
        raise ShapeError(f"k counts from 1 to {input.shape[dim]}, and is {k}")
    kth = take_range(own(context, "argsort", input, dim), dim, range(k - 1, k))
    return selected(context, input, kth, dim, keepdim=keepdim)


@spelled()
def _masked_select(context: Context, input: Node, mask: Node) -> Node:
    input, mask = own(context, "broadcast_arrays", input, _checked_mask(mask))
    return subscript(input, (mask,), context)


@spelled()
def _unique(
    context: Context,
    input: Node,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Value:
    return own(context, "unique", input, False, return_inverse, return_counts, dim, equal_nan=False)


@spelled()
def _searchsorted(
    context: Context, sorted_sequence: Node, values: Node, *, right: bool = False, side: str = "left"
) -> Node:
    return own(context, "searchsorted", sorted_sequence, values, "right" if right else side)


@spelled()
def _bucketize(context: Context, input: Node, boundaries: Node, *, right: bool = False) -> Node:
    return _searchsorted(context, boundaries, input, right=right)


def _scattering(context: Context, input: Node, dim: int, index: Node, source: Node) -> tuple[Node, Node]:
    """The flat positions in the input that the index names, and the value for each."""
    numbers = reshape(own(context, "arange", input.size, dtype=INT64), input.shape)
    places = _gather(context, numbers, dim, index)
    if source.ndim and (source.ndim != index.ndim or any(map(int.__lt__, source.shape, index.shape))):
        raise ShapeError(f"a source of shape {source.shape} does not cover an index of {index.shape}", operands=(2, 3))
    for axis, length in enumerate(index.shape if source.ndim else ()):
        source = take_range(source, axis, range(length))
    return flatten(places), flatten(broadcast_to(stored_into(source, input.dtype.concrete), index.shape))


@spelled()
def _scatter(
    context: Context, input: Node, dim: int, index: Node, src: Node | None = None, *, value: Node | None = None
) -> Node:
    if not (source := src or value):
        raise DTypeError("scatter needs a src or a value")
    places, values = _scattering(context, input, dim, index, source)
    return reshape(replaced(flatten(input), (places,), values, context), input.shape)


@spelled()
def _scatter_add(context: Context, input: Node, dim: int, index: Node, src: Node) -> Node:
    places, values = _scattering(context, input, dim, index, src)
    return input + reshape(scatter(values, places, input.size), input.shape)


@spelled("x.fill_", "x.copy_")
def _fill(input: Node, value: Node) -> Node:
    return broadcast_to(stored_into(value, input.dtype.concrete), input.shape)


@spelled("x.zero_")
def _zero(context: Context, input: Node) -> Node:
    return own(context, "zeros_like", input)
