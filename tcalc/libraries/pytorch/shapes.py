"""Shapes, views and joins."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np

from tcalc.dtypes import INT64, Array, DType, Shape
from tcalc.errors import LimitError, ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.registry import Several, converted, result_type, shared, torch_function
from tcalc.libraries.table import Value
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import Context
from tcalc.ops.representation.bits import view
from tcalc.ops.shape import padding
from tcalc.ops.shape.axes import broadcast_arrays
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.gather import take
from tcalc.ops.shape.indexing import indexed
from tcalc.ops.shape.repeating import flip, roll, tile
from tcalc.ops.shape.triangles import diagonal_matrices
from tcalc.ops.shape.views import (
    broadcast_to,
    concatenate,
    flatten,
    reshape,
    stack,
    swapaxes,
    take_box,
    take_range,
    transpose,
)
from tcalc.ops.shape.windows import sliding_window_view

_MOST_PIECES = 100_000
shared("", "column_stack hstack vstack dstack diag diagflat tril triu tile rot90 fliplr flipud diff")
shared("", "repeat_interleave=repeat")
shared("", "reshape", Sharing.RESHAPE)
shared("", "ravel", Sharing.CONTIGUOUS)
shared(
    "",
    """atleast_1d atleast_2d broadcast_to diagonal moveaxis movedim=moveaxis permute=transpose swapaxes unbind=unstack
    unsqueeze=expand_dims tensor_split=array_split hsplit vsplit dsplit""",
    Sharing.VIEW,
)


@torch_function("x.size", Sharing.PYTHON)
def _size(input: Node, dim: int | None = None) -> Value:
    return tuple(map(bare, input.shape)) if dim is None else bare(input.shape[checked_axis(dim, input.ndim)])


@torch_function("numel x.nelement", Sharing.PYTHON)
def _numel(input: Node) -> Node:
    return bare(input.size)


@torch_function("x.dim", Sharing.PYTHON)
def _dim(input: Node) -> Node:
    return bare(input.ndim)


@torch_function("x.view", Sharing.VIEW)
def _view(input: Node, size: Shape | DType) -> Node:
    return view(input, size) if isinstance(size, DType) else reshape(input, size)


@torch_function("x.reshape_as", Sharing.RESHAPE)
@torch_function("x.view_as", Sharing.VIEW)
def _view_as(input: Node, other: Node) -> Node:
    return reshape(input, other.shape)


@torch_function("x.expand", Sharing.VIEW)
def _expand(input: Node, size: Shape) -> Node:
    new = len(size) - input.ndim
    kept = [input.shape[at - new] if n == -1 and at >= new >= 0 else n for at, n in enumerate(size)]
    return broadcast_to(input, tuple(kept))


@torch_function("x.expand_as", Sharing.VIEW)
def _expand_as(input: Node, other: Node) -> Node:
    return broadcast_to(input, other.shape)


@torch_function(sharing=Sharing.VIEW)
def _broadcast_tensors(tensors: Several) -> Value:
    return broadcast_arrays(*tensors)


@torch_function("x.repeat")
def _repeat(input: Node, repeats: Shape) -> Node:
    if len(repeats) < input.ndim:
        raise ShapeError(f"PyTorch's repeat takes a count for each of the {input.ndim} axes")
    return tile(input, repeats)


@torch_function(sharing=Sharing.VIEW)
def _transpose(input: Node, dim0: int, dim1: int) -> Node:
    return swapaxes(input, dim0, dim1)


@torch_function(sharing=Sharing.VIEW)
def _t(input: Node) -> Node:
    if input.ndim > 2:
        raise ShapeError(f"t takes at most a matrix, and the shape is {input.shape}", hint="write x.mT")
    return swapaxes(input, 0, 1) if input.ndim == 2 else input


@torch_function(sharing=Sharing.RESHAPE)
def _flatten(input: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    shape = input.shape or (1,)
    first, last = checked_axis(start_dim, len(shape)), checked_axis(end_dim, len(shape))
    if first > last:
        raise ShapeError("start_dim comes after end_dim")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@torch_function(sharing=Sharing.VIEW)
def _unflatten(input: Node, dim: int, sizes: Shape) -> Node:
    dim = checked_axis(dim, input.ndim)
    return reshape(input, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


@torch_function(sharing=Sharing.VIEW)
def _squeeze(input: Node, dim: Axes = None) -> Node:
    axes = range(input.ndim) if dim is None else [checked_axis(axis, input.ndim or 1) for axis in dim]
    return reshape(input, tuple(n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes))


@torch_function(sharing=Sharing.VIEW)
def _select(context: Context, input: Node, dim: int, index: int) -> Node:
    return indexed(input, (*[slice(None)] * checked_axis(dim, input.ndim), index), context)


@torch_function(sharing=Sharing.VIEW)
def _narrow(input: Node, dim: int, start: int, length: int) -> Node:
    extent = input.shape[dim := checked_axis(dim, input.ndim)]
    start += extent if start < 0 else 0
    if not 0 <= start <= start + length <= extent:
        raise ShapeError(f"{length} elements from {start} on do not fit an axis of length {extent}")
    return take_range(input, dim, range(start, start + length))


@torch_function("split_with_sizes", Sharing.VIEW)
def _pieces(input: Node, split_sizes: Shape, dim: int = 0) -> tuple[Node, ...]:
    length = input.shape[dim := checked_axis(dim, input.ndim)]
    if min(split_sizes, default=0) < 0 or sum(split_sizes) != length:
        raise ShapeError(f"the sizes add up to {sum(split_sizes)}, and axis {dim} has length {length}")
    ends = itertools.pairwise([0, *itertools.accumulate(split_sizes)])
    return tuple(take_range(input, dim, range(*pair)) for pair in ends)


def _pieces_of(x: Node, size: int, dim: int) -> tuple[Node, ...]:
    if size < 1:
        raise ShapeError("a size or a count of pieces must be at least 1")
    if len(starts := range(0, length := x.shape[checked_axis(dim, x.ndim)], size)) > _MOST_PIECES:
        raise LimitError(f"a tensor can be cut into {_MOST_PIECES:,} pieces, which is the limit")
    return _pieces(x, tuple(min(size, length - start) for start in starts or [0]), dim)


@torch_function(sharing=Sharing.VIEW)
def _split(input: Node, split_size_or_sections: Array, dim: int = 0) -> tuple[Node, ...]:
    sizes = split_size_or_sections.tolist()
    return _pieces(input, tuple(sizes), dim) if isinstance(sizes, list) else _pieces_of(input, sizes, dim)


@torch_function(sharing=Sharing.VIEW)
def _chunk(input: Node, chunks: int, dim: int = 0) -> tuple[Node, ...]:
    """At most so many pieces of one size, but for the last."""
    return _pieces_of(input, -(-input.shape[checked_axis(dim, input.ndim)] // chunks) if chunks > 0 else 0, dim)


@torch_function("x.unfold", Sharing.VIEW)
def _unfold(input: Node, dimension: int, size: int, step: int) -> Node:
    if step < 1:
        raise ShapeError("the step must be at least 1")
    windows = sliding_window_view(input, (size,), (axis := checked_axis(dimension, input.ndim),))
    return take_range(windows, axis, range(0, windows.shape[axis], step))


@torch_function("_strided", Sharing.VIEW)
def _strided(input: Node, order: Shape, size: Shape, stride: Shape, offset: int) -> Node:
    """`as_strided`, of a tensor that fills its memory with its axes in this order."""
    steps = [cast(counting_along(size, axis), INT64) * step for axis, step in enumerate(stride)]
    if math.prod(size) and offset + sum((n - 1) * step for n, step in zip(size, stride, strict=True)) >= input.size:
        raise ShapeError("these strides lead out of the tensor")
    places = functools.reduce(operator.add, steps, cast(offset, INT64))
    return take(flatten(transpose(input, order)), broadcast_to(places, size))


@torch_function()
def _flip(input: Node, dims: Shape) -> Node:
    return flip(input, dims)


@torch_function()
def _roll(input: Node, shifts: Shape, dims: Axes = None) -> Node:
    return roll(input, shifts, dims or None)


def _in_one_dtype(tensors: list[Node]) -> list[Node]:
    dtype = result_type([flatten(x) for x in tensors]) if tensors else None
    return [cast(x, dtype) if dtype else x for x in tensors]


@torch_function("cat concat concatenate")
def _cat(tensors: list[Node], dim: int = 0) -> Node:
    """Tensors joined along an axis. An empty vector joins any."""
    tensors = _in_one_dtype(tensors)
    return concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim)


@torch_function()
def _stack(tensors: list[Node], dim: int = 0) -> Node:
    return stack(_in_one_dtype(tensors), dim)


@torch_function("F.pad")
def _pad(input: Node, pad: Shape, mode: str = "constant", value: Node | None = None) -> Node:
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError("F.pad takes two lengths for each axis, from the last axis backwards")
    pairs = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    filling = converted(value or bare(0), input.dtype.concrete)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)

    def cropped(x: Node) -> Node:
        ends = zip(pairs, x.shape, strict=True)
        return take_box(x, tuple(range(max(-before, 0), n + min(after, 0)) for (before, after), n in ends))

    widths = np.maximum(np.array(pairs or [(0, 0)], object), 0)
    padded = padding.pad(cropped(input) if mode == "wrap" else input, widths, mode, filling)
    return padded if mode == "wrap" else cropped(padded)


@torch_function()
def _diag_embed(input: Node) -> Node:
    if not input.shape:
        raise ShapeError("diag_embed needs at least one axis")
    return diagonal_matrices(input)
