"""Shapes and views."""

from __future__ import annotations

import itertools
import math

from tcalc.dtypes import DTYPES, Shape
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter import arguments, sequences
from tcalc.interpreter.arguments import own
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.library.pytorch_functions.registry import spelled
from tcalc.interpreter.values import Value, as_tensor, blaming
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import Context
from tcalc.ops.shape.views import broadcast_to, reshape, swapaxes, take_range


@spelled("x.size")
def _size(input: Node, dim: int | None = None) -> Value:
    return tuple(map(bare, input.shape)) if dim is None else bare(input.shape[checked_axis(dim, input.ndim)])


@spelled("numel", "x.nelement")
def _numel(input: Node) -> Node:
    return bare(input.size)


@spelled("x.dim")
def _dim(input: Node) -> Node:
    return bare(input.ndim)


@spelled("x.view")
def _view(input: Node, shape: Shape) -> Node:
    return reshape(input, shape)


@spelled("x.view_as", "x.reshape_as")
def _view_as(input: Node, other: Node) -> Node:
    return reshape(input, other.shape)


@spelled("x.expand")
def _expand(input: Node, size: Shape) -> Node:
    new = len(size) - input.ndim
    return broadcast_to(
        input, tuple(input.shape[at - new] if n == -1 and at >= new >= 0 else n for at, n in enumerate(size))
    )


@spelled("x.expand_as")
def _expand_as(input: Node, other: Node) -> Node:
    return broadcast_to(input, other.shape)


@spelled("x.repeat", "repeat")
def _repeat(context: Context, input: Node, repeats: Shape) -> Node:
    if len(repeats) < input.ndim:
        raise ShapeError(f"PyTorch's repeat takes a count for each of the {input.ndim} axes")
    return own(context, "tile", input, repeats)


@spelled()
def _transpose(input: Node, dim0: int, dim1: int) -> Node:
    return swapaxes(input, dim0, dim1)


@spelled()
def _t(input: Node) -> Node:
    if input.ndim > 2:
        raise ShapeError(f"t takes at most a matrix, and the shape is {input.shape}", hint="write x.mT")
    return swapaxes(input, 0, 1) if input.ndim == 2 else input


@spelled()
def _flatten(input: Node, start_dim: int = 0, end_dim: int = -1) -> Node:
    shape = input.shape or (1,)
    first, last = checked_axis(start_dim, len(shape)), checked_axis(end_dim, len(shape))
    if first > last:
        raise ShapeError("start_dim comes after end_dim")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@spelled()
def _unflatten(input: Node, dim: int, sizes: Shape) -> Node:
    dim = checked_axis(dim, input.ndim)
    return reshape(input, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


@spelled()
def _squeeze(input: Node, dim: Axes = None) -> Node:
    axes = range(input.ndim) if dim is None else [checked_axis(axis, input.ndim) for axis in dim]
    return reshape(input, tuple(n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes))


@spelled()
def _narrow(input: Node, dim: int, start: int, length: int) -> Node:
    extent = input.shape[dim := checked_axis(dim, input.ndim)]
    start += extent * (start < 0)
    if not 0 <= start <= start + length <= extent:
        raise ShapeError(f"{length} elements from {start} on do not fit an axis of length {extent}")
    return take_range(input, dim, range(start, start + length))


def _pieces(x: Node, sizes: list[int], dim: int) -> tuple[Node, ...]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[dim]:
        raise ShapeError(f"the sizes add up to {sum(sizes)}, and axis {dim} has length {x.shape[dim]}")
    return tuple(take_range(x, dim, range(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)]))


def _pieces_of(x: Node, size: int, dim: int) -> tuple[Node, ...]:
    if size < 1:
        raise ShapeError("a size or a count of pieces must be at least 1")
    starts = sequences.limited(range(0, x.shape[dim], size))
    return _pieces(x, [min(size, x.shape[dim] - start) for start in starts], dim)


@spelled()
def _split(context: Context, tensor: Node, split_size_or_sections: Value, dim: int = 0) -> Value:
    sizes, dim = arguments.CONVERTERS["Shape"](split_size_or_sections, context), checked_axis(dim, tensor.ndim)
    is_list = as_tensor(split_size_or_sections).shape
    return _pieces(tensor, list(sizes), dim) if is_list else _pieces_of(tensor, sizes[0], dim)


@spelled()
def _chunk(input: Node, chunks: int, dim: int = 0) -> Value:
    """At most so many pieces of one size, but for the last."""
    dim = checked_axis(dim, input.ndim)
    return _pieces_of(input, -(-input.shape[dim] // chunks) if chunks > 0 else 0, dim)


@spelled("F.pad")
def _pad(context: Context, input: Node, pad: Shape, mode: str = "constant", value: Node | None = None) -> Node:
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError("F.pad takes two lengths for each axis, from the last axis backwards")
    pairs = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    for axis, (before, after) in enumerate(pairs):
        input = take_range(input, axis, range(max(-before, 0), input.shape[axis] + min(after, 0)))
    widths = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    options = {} if value is None else {"constant_values": value}
    return own(context, "pad", input, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode), **options)


@spelled("x.select", "select")
def _select(context: Context, input: Node, dim: int, index: int) -> Node:
    with blaming():
        return subscript(input, (slice(None),) * checked_axis(dim, input.ndim) + (bare(index),), context)


@spelled("x.unfold")
def _unfold(context: Context, input: Node, dimension: int, size: int, step: int) -> Node:
    if step < 1:
        raise ShapeError("the step must be at least 1")
    axis = checked_axis(dimension, input.ndim)
    windows = own(context, "sliding_window_view", input, size, axis)
    return take_range(windows, axis, range(0, windows.shape[axis], step))


@spelled()
def _diag_embed(context: Context, input: Node) -> Node:
    if not input.shape:
        raise ShapeError("diag_embed needs at least one axis")
    diagonal = own(context, "eye", input.shape[-1], dtype=DTYPES["bool"])
    return where(
        diagonal, reshape(input, (*input.shape, 1)), own(context, "zeros_like", reshape(input, (*input.shape, 1)))
    )


@spelled()
def _broadcast_tensors(context: Context, *tensors: Node) -> Value:
    return own(context, "broadcast_arrays", *tensors)
