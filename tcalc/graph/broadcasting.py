"""The rules for shapes and axes, and their error messages."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.dtypes import Shape
from tcalc.errors import ShapeError
from tcalc.graph.node import Node

Axes = tuple[int, ...] | None
"""One axis or several, not yet checked against a rank; None is all of them."""


class AxisError(ShapeError):
    """The interpreter points at the argument that gave the axes."""


def broadcast_shape(operands: Sequence[Node]) -> Shape:
    return broadcast_shapes([operand.shape for operand in operands])


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for position, shape in enumerate(shapes):
        if shape == result or not shape:
            continue
        for earlier in range(position):
            _check_pair(shapes, earlier, position)
        rank = max(len(result), len(shape))
        result = tuple(b if a == 1 else a for a, b in zip(padded(result, rank), padded(shape, rank), strict=True))
    return result


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def stripped(shape: Shape) -> Shape:
    """Without the leading 1s that broadcasting would put back."""
    return shape[next((axis for axis, extent in enumerate(shape) if extent != 1), len(shape)) :]


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _check_pair(shapes: Sequence[Shape], first: int, second: int) -> None:
    a, b = shapes[first], shapes[second]
    for back, (m, n) in enumerate(zip(reversed(a), reversed(b), strict=False), 1):
        if m != n and 1 not in (m, n):
            axis = "the last axis" if back == 1 else f"axis -{back}"
            message = f"cannot broadcast {a} with {b}: {axis} is {m} on one side and {n} on the other"
            raise ShapeError(message, operands=(first, second), hint=_remedy(shapes, first, second))


def _remedy(shapes: Sequence[Shape], first: int, second: int) -> str:
    short, long = sorted((second, first), key=lambda position: len(shapes[position]))
    missing = len(shapes[long]) - len(shapes[short])
    if missing and shapes[long][:-missing] == shapes[short]:
        index = ", ".join([":"] * len(shapes[short]) + ["None"] * missing)
        return f"for one value per row, write <{short}>[{index}]"
    return f"one is the other's transpose: try <{short}>.T" if shapes[short] == shapes[long][::-1] else ""


def checked_shape(shape: Shape) -> Shape:
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"a shape cannot have a negative length: {shape}")
    return shape


def checked_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for a tensor with {rank} {'axis' if rank == 1 else 'axes'}")
    return axis % rank


def checked_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """Axes counted from the front, in the order given."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(checked_axis(axis, rank) for axis in axes)
    if len(set(result)) < len(result):
        raise AxisError(f"an axis is repeated in {axes}")
    return result
