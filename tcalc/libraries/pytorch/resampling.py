"""Images at another size: interpolation, adaptive pooling, and moving pixels between space and channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from tcalc.dtypes import FLOAT64, Array, Shape
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.libraries.pytorch.registry import floating, torch_function, torch_functions
from tcalc.libraries.table import Value
from tcalc.ops.leaves import constant
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.reduce.argmax import argmax
from tcalc.ops.reduce.reductions import mean
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import take, take_along_axis
from tcalc.ops.shape.axes import moveaxis
from tcalc.ops.shape.padding import pad
from tcalc.ops.shape.views import reshape, stack, take_range
from tcalc.ops.shape.windows import sliding_window_view

Item = TypeVar("Item")
Sizes = Sequence[int | None]
"""As an annotation: lengths, where None keeps the old one."""
_LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}
_LONGEST_AXIS = 1 << 24


def _for_each_axis(given: Sequence[Item], count: int) -> Sequence[Item]:
    if len(given) not in (1, count):
        raise ShapeError(f"this takes one number, or one for each of the {count} axes of space")
    return [*given] * (count // len(given))


@torch_function("F.interpolate")
def _interpolate(
    context: Context,
    input: Node,
    size: Shape | None = None,
    scale_factor: Node | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Node:
    """The modes are nearest, linear, bilinear and trilinear."""
    count = input.ndim - 2
    if count < 1 or (mode != "nearest" and _LINEAR_MODES.get(mode) != count):
        raise DTypeError(f"for the shape {input.shape}, the mode is nearest, or the linear one for its axes of space")
    if (size is None) == (scale_factor is None):
        raise DTypeError("interpolate takes either a size or a scale_factor")
    x = input if mode == "nearest" else cast(input, input.dtype.floating.wide)
    numbers = context.force(cast(scale_factor, FLOAT64)).reshape(-1).tolist() if scale_factor else size or ()
    for axis, number in enumerate(_for_each_axis(numbers, count), 2):
        old = x.shape[axis]
        if not 1 <= (length := old * number if scale_factor else number) <= _LONGEST_AXIS:
            raise ShapeError(f"a size is from 1 to {_LONGEST_AXIS:,}")
        steps, stride = np.arange(new := math.floor(length)), 1 / number if scale_factor else old / new
        if mode == "nearest":
            # PyTorch finds the source of a pixel in float32, and so can take its neighbour.
            sources = steps // (new // old) if new in (old, 2 * old) else np.float32(steps) * np.float32(stride)
            x = take(x, constant(np.minimum(sources.astype(np.int64), old - 1)), axis)
        elif new != old:
            sources = steps * ((old - 1) / max(new - 1, 1)) if align_corners else (steps + 0.5) * stride - 0.5
            x = _sampled(x, np.clip(sources, 0, old - 1), axis)
    return x if mode == "nearest" else cast(x, input.dtype.floating)


def _sampled(x: Node, sources: Array, axis: int) -> Node:
    """Linearly, at positions between the elements."""
    before = sources.astype(np.int64)
    after = np.minimum(before + 1, x.shape[axis] - 1)
    # A kernel rounds the position, which is far larger than the share that it then takes from it.
    share = cast(constant(sources), x.dtype) * 1 - cast(constant(before), x.dtype)
    share = reshape(share, sources.shape + (1,) * (x.ndim - axis - 1))
    return take(x, constant(before), axis) * (1 - share) + take(x, constant(after), axis) * share


def _spans(input: Node, output_size: Sizes, count: int) -> list[list[range]]:
    """For each axis of space, the window of each element of the result."""
    if input.ndim - count not in (1, 2):
        raise ShapeError(f"this takes channels and {count} axes of space, perhaps in a batch, not {input.shape}")
    pairs = zip(input.shape[-count:], _for_each_axis(output_size, count), strict=True)
    sizes = [(old, old if new is None else new) for old, new in pairs]
    if not all(0 < new <= _LONGEST_AXIS and old for old, new in sizes):
        raise ShapeError(f"a size is from 1 to {_LONGEST_AXIS:,}")
    return [[range(at * old // new, -(-(at + 1) * old // new)) for at in range(new)] for old, new in sizes]


@torch_functions("1 2 3", "F.adaptive_avg_pool{}d")
@floating
def _adaptive_avg_pool(rank: str, input: Node, output_size: Sizes) -> Node:
    x, count = input, int(rank)
    for axis, spans in enumerate(_spans(input, output_size, count), input.ndim - count):
        if x.shape[axis] % len(spans):
            x = stack([mean(take_range(x, axis, span), (axis,)) for span in spans], axis)
        else:
            x = mean(reshape(x, (*x.shape[:axis], len(spans), len(spans[0]), *x.shape[axis + 1 :])), (axis + 1,))
    return x


@torch_functions("1 2 3", "F.adaptive_max_pool{}d")
def _adaptive_max_pool(rank: str, input: Node, output_size: Sizes, return_indices: bool = False) -> Value:
    count = int(rank)
    # Every window is a row of flat indices. A short one repeats its last, which changes no maximum.
    table, all_spans = np.zeros((1, 1), np.int64), _spans(input, output_size, count)
    for spans, length in zip(all_spans, input.shape[-count:], strict=True):
        taps = np.array([np.minimum(span.start + np.arange(max(map(len, spans))), span[-1]) for span in spans])
        table = (table[:, None, :, None] * length + taps[:, None]).reshape(len(table) * len(taps), -1)
    flat, rows = reshape(input, (*input.shape[:-count], -1)), constant(np.arange(len(table)) * table.shape[1])
    best = take(constant(table), argmax(take(flat, constant(table), -1), -1) + rows)
    shape = (*flat.shape[:-1], *map(len, all_spans))
    values = reshape(take_along_axis(flat, best), shape)
    return (values, reshape(best, shape)) if return_indices else values


@torch_function("F.pixel_shuffle pixel_shuffle")
def _pixel_shuffle(input: Node, upscale_factor: int) -> Node:
    if input.ndim < 3 or (r := upscale_factor) < 1 or input.shape[-3] % r**2:
        raise ShapeError(f"the channels of {input.shape} must be a multiple of the factor's square")
    *batch, channels, height, width = input.shape
    parts = reshape(input, (*batch, channels // r**2, r, r, height, width))
    return reshape(moveaxis(parts, (-4, -3), (-3, -1)), (*batch, channels // r**2, height * r, width * r))


@torch_function("F.unfold")
def _unfold(
    input: Node, kernel_size: Shape, dilation: Shape = (1,), padding: Shape = (0,), stride: Shape = (1,)
) -> Node:
    """A column for each patch (im2col)."""
    sizes, gaps, margins, steps = (
        tuple(_for_each_axis(given, 2)) for given in (kernel_size, dilation, padding, stride)
    )
    if input.ndim not in (3, 4) or min(*sizes, *gaps, *steps) < 1:
        raise ShapeError("unfold takes an image or a batch of them, and sizes and steps of at least 1")
    x = pad(input, np.array([(0, 0)] * (input.ndim - 2) + [(n, n) for n in margins]))
    x = sliding_window_view(x, tuple((n - 1) * gap + 1 for n, gap in zip(sizes, gaps, strict=True)), (-2, -1))
    for axis, step in enumerate([*steps, *gaps], x.ndim - 4):
        x = take_range(x, axis, range(0, x.shape[axis], step))
    x = moveaxis(x, (-4, -3), (-2, -1))
    return reshape(x, (*x.shape[:-5], math.prod(x.shape[-5:-2]), math.prod(x.shape[-2:])))
