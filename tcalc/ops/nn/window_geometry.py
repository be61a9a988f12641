"""Where the windows of a convolution or pooling lie: PyTorch's stride, padding, dilation and ceil_mode."""

from __future__ import annotations

from typing import NamedTuple

from tcalc.dtypes import Shape
from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.ops.shape.views import place
from tcalc.ops.shape.windows import windows


def per_axis(name: str, given: Shape | int, rank: int, least: int) -> Shape:
    """One number stands for all axes."""
    numbers = (given,) if isinstance(given, int) else given
    if len(numbers) not in (1, rank):
        raise ShapeError(f"the {name} is one number{f' or {rank}' if rank > 1 else ''}, not {numbers}")
    if min(numbers) < least:
        raise ShapeError(f"the {name} must be at least {least}, not {min(numbers)}")
    return numbers * (rank // len(numbers))


def require_images(function: str, x: Node, rank: int) -> None:
    if x.ndim not in (rank + 1, rank + 2) or 0 in x.shape[-rank:]:
        axes = ", ".join(["length"] if rank == 1 else ["depth", "height", "width"][-rank:])
        message = f"{function} needs the axes (batch, channels, {axes}), with or without the first, not {x.shape}"
        raise ShapeError(message, operands=[0])


class Axis(NamedTuple):
    """Windows along one axis, which is padded `before` and `after` its `length` elements."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def windows(self) -> int:
        return (self.padded - self.span) // self.stride + 1

    def rounded_up(self) -> Axis:
        """With room for a last, partial window, unless that would start in the padding."""
        start = -((self.span - self.padded) // self.stride) * self.stride
        if not 0 <= start < self.before + self.length:
            return self
        return self._replace(after=start + self.span - self.before - self.length)


def padded_with_zeros(x: Node, axes: list[Axis]) -> Node:
    """`axes` describe the last axes of x."""
    leading = x.shape[: -len(axes)]
    box = (*map(range, leading), *(range(axis.before, axis.before + axis.length) for axis in axes))
    return place(x, box, (*leading, *(axis.padded for axis in axes)))


def windows_of(padded: Node, axes: list[Axis]) -> Node:
    """With the taps as new last axes. The windows slide along the last axes."""
    if any(axis.windows < 1 for axis in axes):
        spans, lengths = tuple(axis.span for axis in axes), tuple(axis.padded for axis in axes)
        raise ShapeError(f"a window that spans {spans} does not fit an input of {lengths}, padding included")
    _, sizes, strides, dilations, *_ = zip(*axes, strict=True)
    return windows(padded, range(padded.ndim - len(axes), padded.ndim), sizes, strides, dilations)
