"""Picking elements, and putting them in place."""

from __future__ import annotations

import math

from tcalc.dtypes import DTYPES, INT64
from tcalc.errors import DTypeError, ShapeError, blaming
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.registry import Selection, converted, selected, shared, torch_function
from tcalc.libraries.table import Value
from tcalc.ops.checks import one_of
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.arithmetic import floor_divide, maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.cumulative import cumsum
from tcalc.ops.reduce.ordering import argsort
from tcalc.ops.reduce.reductions import max_, min_, sum_
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.search import picking
from tcalc.ops.search.histograms import histogram
from tcalc.ops.search.sets import unique
from tcalc.ops.search.sorted_search import searchsorted
from tcalc.ops.shape.axes import broadcast_arrays
from tcalc.ops.shape.creation import counting, zeros
from tcalc.ops.shape.indexing import added_at, flat_positions, indexed, replaced, replaced_at
from tcalc.ops.shape.triangles import diagonal
from tcalc.ops.shape.views import broadcast_to, concatenate, expand_dims, flatten, reshape, stack, take_box, take_range

shared("", "argwhere bincount index_add isin take_along_dim=take_along_axis topk")


def _checked_mask(mask: Node) -> Node:
    if mask.dtype.kind != "b":
        raise DTypeError(f"a mask is of booleans, not {mask.dtype}", operands=[1], hint="write <1> != 0")
    return mask


@torch_function()
def _masked_fill(input: Node, mask: Node, value: Node) -> Node:
    """input, with the value where the mask holds."""
    dtype = input.dtype
    return where(_checked_mask(mask), value if dtype.bare else cast(value, dtype), input)


@torch_function()
def _masked_select(context: Context, input: Node, mask: Node) -> Node:
    input, mask = broadcast_arrays(input, _checked_mask(mask))
    return indexed(input, (mask,), context)


@torch_function()
def _masked_scatter(input: Node, mask: Node, source: Node) -> Node:
    input, mask = broadcast_arrays(input, _checked_mask(mask))
    order = reshape(maximum(cumsum(mask) - 1, 0), mask.shape)
    return where(mask, picking.take(source, order), input) if source.size else input


@torch_function()
def gather(input: Node, dim: int, index: Node) -> Node:
    """The elements at these indices along one axis."""
    dim = checked_axis(dim, input.ndim)
    if index.ndim != input.ndim or any(n > input.shape[at] for at, n in enumerate(index.shape) if at != dim):
        raise ShapeError(f"an index of shape {index.shape} does not fit {input.shape}", operands=(0, 2))
    box = tuple(range((input if axis == dim else index).shape[axis]) for axis in range(input.ndim))
    return picking.take_along_axis(take_box(input, box), index, dim)


@torch_function()
def _index_select(input: Node, dim: int, index: Node) -> Node:
    with blaming():
        return picking.take(input, flatten(index), dim)


@torch_function()
def _take(input: Node, index: Node) -> Node:
    return picking.take(input, index)


@torch_function()
def _nonzero(context: Context, input: Node, *, as_tuple: bool = False) -> Value:
    return (picking.nonzero if as_tuple else picking.argwhere)(context, input)


@torch_function()
def _argsort(input: Node, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Node:
    """It is always stable."""
    return cast(argsort(input, dim, descending=descending), INT64)


@torch_function()
def _sort(input: Node, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Selection:
    return selected(input, argsort(input, dim, descending=descending), dim)


@torch_function()
def _kthvalue(input: Node, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    dim = checked_axis(dim, input.ndim)
    if not 1 <= k <= input.shape[dim]:
        raise ShapeError(f"k counts from 1 to {input.shape[dim]}, and is {k}")
    return selected(input, take_range(argsort(input, dim), dim, range(k - 1, k)), dim, keepdim=keepdim)


@torch_function()
def _unique(
    context: Context,
    input: Node,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Value:
    return unique(context, input, False, return_inverse, return_counts, dim, equal_nan=False)


@torch_function("_unique2")
def _unique_parts(
    context: Context, input: Node, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Node | None, ...]:
    values, inverse, counts = _unique(context, input, sorted, True, True)
    return values, inverse if return_inverse else None, counts if return_counts else None


@torch_function()
def _searchsorted(
    sorted_sequence: Node, input: Node, *, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Node:
    side, dtype = side or ("right" if right else "left"), DTYPES["int32"] if out_int32 else INT64
    if sorted_sequence.ndim == 1:
        return cast(searchsorted(sorted_sequence, input, side), dtype)
    rows, values = expand_dims(sorted_sequence, (-2,)), expand_dims(input, (-1,))
    return cast(sum_(~(rows > values if side == "right" else rows >= values), (-1,)), dtype)


@torch_function()
def _bucketize(input: Node, boundaries: Node, *, out_int32: bool = False, right: bool = False) -> Node:
    return _searchsorted(boundaries, input, out_int32=out_int32, right=right)


@torch_function()
def _histc(context: Context, input: Node, bins: int = 100, min: float = 0, max: float = 0) -> Node:
    """Routers of mixtures of experts count with it."""
    ends = stack([bare(min), bare(max)]) if min < max else None
    return cast(histogram(context, input, bare(bins), ends)[0], input.dtype)


@torch_function("index_put _unsafe_index_put")
def _index_put(context: Context, input: Node, indices: Value, values: Node, accumulate: bool = False) -> Node:
    if not isinstance(indices, tuple | list):
        raise DTypeError("the indices are a tuple with a tensor for each axis", operands=[1])
    items, values = [slice(None) if index is None else index for index in indices], converted(values, input.dtype)
    if accumulate:
        return added_at(input, indexed(flat_positions(input.shape), items, context), values)
    return replaced(input, items, values, context)


@torch_function()
def _select_scatter(context: Context, input: Node, src: Node, dim: int, index: int) -> Node:
    return replaced(input, (*[slice(None)] * checked_axis(dim, input.ndim), index), cast(src, input.dtype), context)


@torch_function()
def _slice_scatter(
    context: Context,
    input: Node,
    src: Node,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Node:
    items = [slice(None)] * checked_axis(dim, input.ndim) + [slice(start, end, step)]
    return replaced(input, items, cast(src, input.dtype), context)


@torch_function("x.fill_diagonal_", Sharing.IN_PLACE)
def _fill_diagonal(context: Context, input: Node, fill_value: Node) -> Node:
    if input.ndim != 2:
        raise ShapeError(f"fill_diagonal takes a matrix, and the shape is {input.shape}")
    return replaced_at(input, diagonal(flat_positions(input.shape)), converted(fill_value, input.dtype), context)


def _scattering(input: Node, dim: int, index: Node, source: Node) -> tuple[Node, Node]:
    """The flat positions in the input that the index names, and the value for each."""
    places = gather(flat_positions(input.shape), dim, index)
    if source.ndim and (source.ndim != index.ndim or any(map(int.__lt__, source.shape, index.shape))):
        raise ShapeError(f"a source of shape {source.shape} does not cover an index of {index.shape}", operands=(2, 3))
    source = take_box(source, tuple(map(range, index.shape))) if source.ndim else source
    return flatten(places), flatten(broadcast_to(converted(source, input.dtype.concrete), index.shape))


@torch_function()
def _scatter(
    context: Context, input: Node, dim: int, index: Node, src: Node | None = None, *, value: Node | None = None
) -> Node:
    if not (source := src or value):
        raise DTypeError("scatter needs a src or a value")
    return replaced_at(input, *_scattering(input, dim, index, source), context)


@torch_function()
def _scatter_add(input: Node, dim: int, index: Node, src: Node) -> Node:
    return added_at(input, *_scattering(input, dim, index, src))


@torch_function()
def _scatter_reduce(input: Node, dim: int, index: Node, src: Node, reduce: str, *, include_self: bool = True) -> Node:
    places, values = _scattering(input, dim, index, src)
    counts = added_at(zeros(input.shape, INT64), places, cast(1, INT64))
    is_own = equal(counts, 0) | include_self
    if one_of("reduce", reduce, "sum", "mean", "prod", "amax", "amin") in ("sum", "mean"):
        total, count = added_at(where(is_own, input, False), places, values), cast(counts + is_own, input.dtype)
        return total if reduce == "sum" else total / count if input.dtype.is_inexact else floor_divide(total, count)
    # Each element folds a column of all the values, of which only its own count.
    column = expand_dims(places, (1,))
    counted = concatenate([reshape(is_own, (1, -1)), equal(column, counting(input.size, INT64))])
    table = concatenate([reshape(input, (1, -1)), broadcast_to(expand_dims(values, (1,)), (values.size, input.size))])
    lowest, highest = (-math.inf, math.inf) if table.dtype.is_inexact else (min_(table), max_(table))
    start: Value = {"prod": 1, "amax": lowest, "amin": highest}[reduce]
    return reshape(cast(FUNCTIONS[reduce].call(where(counted, table, start), (0,)), input.dtype), input.shape)
