"""Pooling: the greatest element or the mean of each window, with PyTorch's names and arguments."""

from __future__ import annotations

import math

from tcalc.dtypes import DTYPES, INT64, Shape
from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.ops.leaves import as_node
from tcalc.ops.nn.layers import family
from tcalc.ops.nn.window_geometry import Axis, padded_with_zeros, per_axis, require_images, windows_of
from tcalc.ops.pointwise.arithmetic import abs_, maximum, minimum, quotient
from tcalc.ops.pointwise.elementwise import cast, evaluated_as, in_wide, require_kind
from tcalc.ops.pointwise.logic import equal, isnan, where
from tcalc.ops.reduce.reductions import MAX, MIN, SUM, reduce, sum_divided
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import reshape


def _axes(
    function: str, x: Node, rank: int, size: Shape, stride: Shape | None, padding: Shape | int, dilation: Shape | int
) -> list[Axis]:
    require_images(function, x, rank)
    sizes, widths = per_axis("kernel_size", size, rank, 1), per_axis("padding", padding, rank, 0)
    steps, gaps = per_axis("stride", stride or size, rank, 1), per_axis("dilation", dilation, rank, 1)
    axes = [Axis(*numbers) for numbers in zip(x.shape[-rank:], sizes, steps, gaps, widths, widths, strict=True)]
    if any(2 * axis.before > axis.span for axis in axes):
        raise ShapeError("the padding can be at most half of a window", operands=(1, 3))
    return axes


def _greatest(x: Node, axes: list[Axis]) -> tuple[Node, Node]:
    """The maxima and their flat positions. As in PyTorch, the gradient goes to the first of equals, or the last NaN."""
    for axis in axes:
        starts = range(-axis.before, 0, axis.stride)[: max(axis.windows, 0)]
        if axis.dilation > axis.length and any(start % axis.dilation >= axis.length for start in starts):
            raise ShapeError("with this dilation, a window holds nothing but padding", operands=(3, 4))
    shape, size = x.shape[-len(axes) :], math.prod(x.shape[-len(axes) :])
    whole, over = DTYPES["int32"] if size < 1 << 30 else INT64, tuple(range(x.ndim, x.ndim + len(axes)))
    # Counted from 1, which leaves 0 for the padding.
    places = windows_of(padded_with_zeros(reshape(counting(size, whole), shape) + 1, axes), axes)
    taps = windows_of(padded_with_zeros(x, axes), axes)
    if any(axis.padded > axis.length for axis in axes):
        taps = where(places > 0, taps, cast(MAX.identity(x.dtype), x.dtype))
    peak = reduce(MAX, taps, over)
    ranks = where(isnan(taps), -places, where(equal(taps, peak) & (places > 0), places, size + 1))
    chosen = abs_(reduce(MIN, ranks, over))
    if x.dtype.is_inexact:
        peak = evaluated_as(reduce(SUM, where(equal(places, chosen), taps, 0), over), peak)
    return reshape(peak, peak.shape[: x.ndim]), reshape(cast(chosen - 1, INT64), peak.shape[: x.ndim])


def _counts(axis: Axis, count: int, with_padding: bool) -> Node:
    """How many elements each window has, without the part that ceil_mode lets it reach beyond the padding."""
    low, high = (0, axis.padded) if with_padding else (axis.before, axis.before + axis.length)
    starts = counting(count) * axis.stride
    return minimum(starts + axis.size, high) - maximum(starts, low)


def _average(x: Node, axes: list[Axis], ceil_mode: bool, with_padding: bool, override: int | None) -> Node:
    if override == 0:
        raise ShapeError("the divisor_override cannot be 0", operands=[6])
    reaching = [axis.rounded_up() if ceil_mode else axis for axis in axes]
    divisor = as_node(override or 1)
    for axis, reach in () if override else zip(axes, reaching, strict=True):
        is_even = reach == axis and (with_padding or not axis.before)
        counts = axis.size if is_even else _counts(axis, max(reach.windows, 0), with_padding)
        divisor = reshape(divisor, (*divisor.shape, 1)) * counts

    def formula(x: Node) -> Node:
        taps, over = windows_of(padded_with_zeros(x, reaching), reaching), tuple(range(x.ndim, x.ndim + len(axes)))
        each = reshape(divisor, divisor.shape + (1,) * len(axes))
        means = evaluated_as(reduce(SUM, taps, over) / cast(each, x.dtype.real), sum_divided(taps, over, each))
        return reshape(means, means.shape[: x.ndim])

    return in_wide(formula, x, rule=quotient)


def _define(rank: int) -> None:
    example = "([[1, 5, 2, 4]], 2)" if rank == 1 else f"(ones({(1, *[4] * rank)}), 2).shape"
    over = f"over the last {'axis' if rank == 1 else f'{rank} axes'}"

    @family.function(
        f"The greatest element of each window {over}. The first of equal ones gets the gradient.",
        example=f"max_pool{rank}d{example}",
        name=f"max_pool{rank}d",
    )
    def max_pool(
        input: Node,
        kernel_size: Shape,
        stride: Shape | None = None,
        padding: Shape | int = 0,
        dilation: Shape | int = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Node | tuple[Node, Node]:
        require_kind(f"max_pool{rank}d", input.dtype, "biuf", [input])
        axes = _axes(f"max_pool{rank}d", input, rank, kernel_size, stride, padding, dilation)
        peaks, indices = _greatest(cast(input, input.dtype.wide), [a.rounded_up() if ceil_mode else a for a in axes])
        return (cast(peaks, input.dtype), indices) if return_indices else cast(peaks, input.dtype)

    @family.function(f"The mean of each window {over}.", example=f"avg_pool{rank}d{example}", name=f"avg_pool{rank}d")
    def avg_pool(
        input: Node,
        kernel_size: Shape,
        stride: Shape | None = None,
        padding: Shape | int = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Node:
        axes = _axes(f"avg_pool{rank}d", input, rank, kernel_size, stride, padding, 1)
        return _average(input, axes, ceil_mode, count_include_pad, divisor_override)


for _rank in (1, 2, 3):
    _define(_rank)
