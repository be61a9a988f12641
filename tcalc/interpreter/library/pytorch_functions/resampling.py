"""Images at another size: interpolation, adaptive pooling, and moving pixels between space and channels."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT32
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import CONVERTERS, own
from tcalc.interpreter.library.pytorch_functions.registry import spelled
from tcalc.interpreter.sequences import items_of, limited
from tcalc.interpreter.values import Value, whole_number
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import Context
from tcalc.ops.shape.views import reshape, take_range

_LINEAR_MODES = {"linear": 1, "bilinear": 2, "trilinear": 3}


def _for_each_axis(values: Value, count: int) -> list[Value]:
    is_several = isinstance(values, tuple | list) or (isinstance(values, Node) and values.ndim > 0)
    given = items_of(values) if is_several else [values] * count
    if len(given) != count:
        raise ShapeError(f"this takes one number, or one for each of the {count} axes of space")
    return list(given)


@spelled("F.interpolate")
def _interpolate(
    context: Context,
    input: Node,
    size: Value = None,
    scale_factor: Value = None,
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
    for axis, given in enumerate(_for_each_axis(scale_factor if size is None else size, count), 2):
        old, number = x.shape[axis], CONVERTERS["float"](given, context)
        if not 1 <= (length := old * number if size is None else number) < math.inf:
            raise ShapeError("a size must be at least 1")
        new = math.floor(length)
        stride = 1 / number if size is None else old / new
        if mode == "nearest":
            # PyTorch finds the source of a pixel in float32, and so can take its neighbour.
            source = own(context, "floor", own(context, "arange", new, dtype=FLOAT32) * stride)
            x = own(context, "take", x, own(context, "minimum", source, old - 1), axis)
            continue
        steps = own(context, "arange", new)
        source = steps * ((old - 1) / max(new - 1, 1)) if align_corners else (steps + 0.5) * stride - 0.5
        x = _sampled(context, x, own(context, "clip", source, 0, old - 1), axis)
    return x if mode == "nearest" else cast(x, input.dtype.floating)


def _sampled(context: Context, x: Node, source: Node, axis: int) -> Node:
    """Linearly, at positions between the elements."""
    before = own(context, "floor", source)
    after = own(context, "minimum", before + 1, x.shape[axis] - 1)
    share = cast(reshape(source - before, source.shape + (1,) * (x.ndim - axis - 1)), x.dtype)
    return own(context, "take", x, before, axis) * (1 - share) + own(context, "take", x, after, axis) * share


def _define_adaptive_pool(count: int) -> None:
    @spelled(f"F.adaptive_avg_pool{count}d")
    def pooled(context: Context, input: Node, output_size: Value) -> Node:
        if input.ndim - count not in (1, 2):
            raise ShapeError(f"this takes channels and {count} axes of space, perhaps in a batch, not {input.shape}")
        x = cast(input, input.dtype.floating.wide)
        for axis, size in enumerate(_for_each_axis(output_size, count), input.ndim - count):
            old = x.shape[axis]
            new = old if size is None else whole_number(size, context)
            spans = [range(at * old // new, -(-(at + 1) * old // new)) for at in limited(range(new))]
            x = own(context, "stack", [own(context, "mean", take_range(x, axis, span), axis) for span in spans], axis)
        return cast(x, input.dtype.floating)


for _count in (1, 2, 3):
    _define_adaptive_pool(_count)


@spelled("F.pixel_shuffle", "pixel_shuffle")
def _pixel_shuffle(context: Context, input: Node, upscale_factor: int) -> Node:
    if input.ndim < 3 or (r := upscale_factor) < 1 or input.shape[-3] % r**2:
        raise ShapeError(f"the channels of {input.shape} must be a multiple of the factor's square")
    *batch, channels, height, width = input.shape
    parts = reshape(input, (*batch, channels // r**2, r, r, height, width))
    return reshape(
        own(context, "moveaxis", parts, (-4, -3), (-3, -1)), (*batch, channels // r**2, height * r, width * r)
    )


@spelled("F.unfold")
def _unfold(
    context: Context,
    input: Node,
    kernel_size: Value,
    dilation: Value = None,
    padding: Value = None,
    stride: Value = None,
) -> Node:
    """A column for each patch (im2col)."""
    sizes, gaps, margins, steps = (
        [default if n is None else whole_number(n, context) for n in _for_each_axis(given, 2)]
        for given, default in ((kernel_size, 0), (dilation, 1), (padding, 0), (stride, 1))
    )
    if input.ndim not in (3, 4) or min(*sizes, *gaps, *steps) < 1:
        raise ShapeError("unfold takes an image or a batch of them, and sizes and steps of at least 1")
    x = own(context, "pad", input, ((0, 0),) * (input.ndim - 2) + tuple((n, n) for n in margins))
    x = own(
        context,
        "sliding_window_view",
        x,
        tuple((n - 1) * gap + 1 for n, gap in zip(sizes, gaps, strict=True)),
        (-2, -1),
    )
    for axis, step in enumerate([*steps, *gaps], x.ndim - 4):
        x = take_range(x, axis, range(0, x.shape[axis], step))
    x = own(context, "moveaxis", x, (-4, -3), (-2, -1))
    return reshape(x, (*x.shape[:-5], math.prod(x.shape[-5:-2]), math.prod(x.shape[-2:])))
