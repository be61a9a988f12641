"""Moving, adding and mirroring axes, and asking about them."""

from __future__ import annotations

from tcalc.dtypes import Shape
from tcalc.errors import ShapeError
from tcalc.graph import broadcasting
from tcalc.graph.broadcasting import AxisError, checked_axes, checked_axis, checked_shape, padded
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import broadcast_to, family, reshape, swapaxes, transpose
from tcalc.ops.variables import copied


@family.function("x with some axes moved to new places.", example="moveaxis(zeros((3, 4, 5)), 0, -1).shape")
def moveaxis(x: Node, source: Shape, destination: Shape) -> Node:
    if len(source) != len(destination):
        raise ShapeError(f"there are {len(destination)} places for {len(source)} axes", operands=(1, 2))
    moved = dict(zip(checked_axes(destination, x.ndim), checked_axes(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, tuple(moved[at] if at in moved else next(others) for at in range(x.ndim)))


def with_rank(x: Node, rank: int) -> Node:
    """With new axes where NumPy's `atleast_` functions put them: in front, but the third one last."""
    return reshape(x, (*padded(x.shape, 2), 1) if rank == 3 and x.ndim < 3 else padded(x.shape, rank))


def _define_at_least(rank: int) -> None:
    summary = f"Each tensor with at least {rank} {'axis' if rank == 1 else 'axes'}."

    @family.function(summary, example=f"atleast_{rank}d(7)", name=f"atleast_{rank}d")
    def at_least(*tensors: Node) -> Node | tuple[Node, ...]:
        results = tuple(with_rank(x, rank) for x in tensors)
        return results[0] if len(results) == 1 else results


for _rank in (1, 2, 3):
    _define_at_least(_rank)


@along_an_axis.function("x with its columns reversed.", example="fliplr([[1, 2], [3, 4]])")
def fliplr(x: Node) -> Node:
    return flip(x, (1,))


@along_an_axis.function("x with its rows reversed.", example="flipud([[1, 2], [3, 4]])")
def flipud(x: Node) -> Node:
    return flip(x, (0,))


@family.function(
    "x turned k times by 90 degrees, from the first of the axes to the second.", example="rot90([[1, 2], [3, 4]])"
)
def rot90(x: Node, k: int = 1, axes: Shape = (0, 1)) -> Node:
    if len(axes) != 2:
        raise AxisError(f"a turn takes two axes, not {len(axes)}")
    first, second = checked_axes(axes, x.ndim)
    mirrored = flip(x, ((), (second,), (first, second), (first,))[k % 4])
    return swapaxes(mirrored, first, second) if k % 2 else mirrored


@family.function("The tensors, each broadcast to their common shape.", example="broadcast_arrays([1, 2], [[3], [4]])")
def broadcast_arrays(*tensors: Node) -> tuple[Node, ...]:
    return tuple(broadcast_to(x, broadcasting.broadcast_shape(tensors)) for x in tensors)


@family.function("The shape that these shapes broadcast to.", example="broadcast_shapes((3, 1), (4,))")
def broadcast_shapes(*shapes: Shape) -> tuple[Node, ...]:
    return tuple(map(bare, broadcasting.broadcast_shapes([*map(checked_shape, shapes), ()])))


@family.function(
    "x itself. Tensors never change, so there is nothing to protect.",
    example="copy([1, 2])",
    ignores="order",
    keeps_zero=True,
)
def copy(x: Node) -> Node:
    return copied(x)


@family.function("x.shape.", example="shape([[1, 2, 3]])")
def shape(x: Node) -> tuple[Node, ...]:
    return tuple(map(bare, x.shape))


@family.function("x.ndim, the number of axes.", example="ndim([[1, 2, 3]])")
def ndim(x: Node) -> Node:
    return bare(x.ndim)


@family.function("The number of elements, or the length of one axis.", example="size([[1, 2, 3]], 0)")
def size(x: Node, axis: int | None = None) -> Node:
    return bare(x.size if axis is None else x.shape[checked_axis(axis, x.ndim)])
