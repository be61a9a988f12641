"""Convolutions as matrix products of windows (im2col), and their transposes by overlap-add (col2im).

The engine runs both in blocks of the batch, so the windows of a whole batch are held only for small images.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tcalc.dtypes import Shape
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.ops.linalg.products import transposed
from tcalc.ops.nn.layers import family, layer, require_shape
from tcalc.ops.nn.window_geometry import Axis, padded_with_zeros, per_axis, require_images, windows_of
from tcalc.ops.pointwise.elementwise import same
from tcalc.ops.shape.views import place, reshape, take_box, transpose
from tcalc.ops.shape.windows import overlap_add


def _check(function: str, x: Node, weight: Node, rank: int, groups: int, *, is_transposed: bool) -> None:
    require_images(function, x, rank)
    layout = "in_channels, out_channels/groups" if is_transposed else "out_channels, in_channels/groups"
    if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
        raise ShapeError(f"the weight of {function} has the axes ({layout}, *kernel), not {weight.shape}", operands=[1])
    if groups < 1 or weight.shape[0] % groups:
        raise ShapeError(f"the weight's {weight.shape[0]} filters do not make {groups} equal groups", operands=(1, 6))
    channels, wanted = x.shape[-rank - 1], weight.shape[0] if is_transposed else weight.shape[1] * groups
    if channels != wanted:
        message = f"the input has {channels} channels, and a weight of {weight.shape} is for {wanted}"
        hint = "channels come before the other axes: transpose the input" if x.shape[-1] == wanted else ""
        raise ShapeError(message, operands=(0, 1), hint=hint or f"the weight's first axes are ({layout})")


def _with_bias(product: Callable[[Node, Node], Node], x: Node, weight: Node, bias: Node | None) -> Node:
    """`product` always gets a batch."""

    def formula(x: Node, weight: Node, bias: Node | None) -> Node:
        result = product(x if x.ndim == weight.ndim else reshape(x, (1, *x.shape)), weight)
        require_shape("bias", bias, result.shape[1:2], 2)
        result = reshape(result, result.shape[-x.ndim :])
        return result if bias is None else result + reshape(bias, bias.shape + (1,) * (weight.ndim - 2))

    return layer(formula, x, weight, bias, rule=same)


def _correlated(x: Node, weight: Node, axes: list[Axis], groups: int) -> Node:
    rank, counts = len(axes), tuple(axis.windows for axis in axes)
    taps = windows_of(padded_with_zeros(x, axes), axes)
    batch, channels, depth, positions = x.shape[0], weight.shape[0], math.prod(weight.shape[1:]), math.prod(counts)
    place_axes, tap_axes = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    if groups == 1 and 2 * positions <= channels:
        # Small images share one product, or each would read all the filters and make a gradient of their size.
        columns = reshape(transpose(taps, (1, *tap_axes, 0, *place_axes)), (depth, batch * positions))
        product = reshape(weight, (channels, depth)) @ columns
        product = transpose(reshape(product, (channels, batch, positions)), (1, 0, 2))
    else:
        columns = reshape(transpose(taps, (0, 1, *tap_axes, *place_axes)), (batch, groups, depth, positions))
        product = reshape(weight, (groups, channels // groups, depth)) @ columns
    return reshape(product, (batch, channels, *counts))


def _spread(x: Node, weight: Node, axes: list[Axis], groups: int) -> Node:
    """The adjoint of `_correlated`, for the same axes."""
    rank, (batch, channels, *counts), filtered = len(axes), x.shape, weight.shape[1] * groups
    filters = reshape(weight, (groups, channels // groups, math.prod(weight.shape[1:])))
    columns = transposed(filters) @ reshape(x, (batch, groups, channels // groups, math.prod(counts)))
    taps = reshape(columns, (batch, filtered, *weight.shape[2:], *counts))
    taps = transpose(taps, (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)))
    strides, dilations = tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes)
    total = overlap_add(taps, tuple(range(2, 2 + rank)), strides, dilations)
    # The output padding lies beyond the last window.
    total = place(total, tuple(map(range, total.shape)), (batch, filtered, *(axis.padded for axis in axes)))
    return take_box(total, (range(batch), range(filtered), *(range(a.before, a.before + a.length) for a in axes)))


def _define(rank: int) -> None:
    ones = f"ones({(1, *[2] * rank)}), ones({(1, 1, *[1] * (rank - 1), 2)})"

    @family.function(
        f"PyTorch's convolution over {rank} {'axis' if rank == 1 else 'axes'}, which does not reverse the kernel. "
        'The padding can also be "same" or "valid".',
        example="conv1d([[1, 2, 3, 4]], [[[1, 10]]])" if rank == 1 else f"conv{rank}d({ones}).shape",
        name=f"conv{rank}d",
    )
    def conv(
        input: Node,
        weight: Node,
        bias: Node | None = None,
        stride: Shape | int = 1,
        padding: Shape | int | str = 0,
        dilation: Shape | int = 1,
        groups: int = 1,
    ) -> Node:
        _check(f"conv{rank}d", input, weight, rank, groups, is_transposed=False)
        strides, dilations = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
        if not isinstance(padding, str):
            totals = [2 * width for width in per_axis("padding", padding, rank, 0)]
        elif padding == "valid":
            totals = [0] * rank
        elif padding == "same" and max(strides) == 1:
            totals = [(size - 1) * gap for size, gap in zip(weight.shape[2:], dilations, strict=True)]
        else:
            raise DTypeError('the padding is numbers, "valid", or with a stride of 1 "same"', operands=[4])
        described = zip(input.shape[-rank:], weight.shape[2:], strides, dilations, totals, strict=True)
        axes = [Axis(n, size, step, gap, total // 2, total - total // 2) for n, size, step, gap, total in described]
        return _with_bias(lambda x, w: _correlated(x, w, axes, groups), input, weight, bias)

    @family.function(
        f"The transpose of conv{rank}d: each element adds its multiple of the kernel to the result.",
        example="conv_transpose1d([[1, 2]], [[[1, 10]]])" if rank == 1 else f"conv_transpose{rank}d({ones}).shape",
        name=f"conv_transpose{rank}d",
    )
    def conv_transpose(
        input: Node,
        weight: Node,
        bias: Node | None = None,
        stride: Shape | int = 1,
        padding: Shape | int = 0,
        output_padding: Shape | int = 0,
        groups: int = 1,
        dilation: Shape | int = 1,
    ) -> Node:
        _check(f"conv_transpose{rank}d", input, weight, rank, groups, is_transposed=True)
        strides, dilations = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
        widths, extras = per_axis("padding", padding, rank, 0), per_axis("output_padding", output_padding, rank, 0)
        described = zip(input.shape[-rank:], weight.shape[2:], strides, dilations, widths, extras, strict=True)
        axes = []
        for count, size, step, gap, width, extra in described:
            if extra >= max(step, gap):
                raise ShapeError("the output_padding must be less than the stride or the dilation", operands=[5])
            if (length := (count - 1) * step + (size - 1) * gap + 1 + extra - 2 * width) < 1:
                raise ShapeError(f"a padding of {width} leaves nothing of the result", operands=[4])
            axes.append(Axis(length, size, step, gap, width, width))
        return _with_bias(lambda x, w: _spread(x, w, axes, groups), input, weight, bias)


for _rank in (1, 2, 3):
    _define(_rank)
