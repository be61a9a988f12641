"""Discrete Fourier transforms."""

from __future__ import annotations

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.kinds import Call
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import quotient
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.shape.repeating import along_an_axis
from tcalc.ops.shape.views import place, take_range


def _transform(name: str) -> Call:
    return Call(
        name,
        along_axis=True,
        compute=lambda xp, x, axis, norm: getattr(xp.fft, name)(x, axis=axis, norm=norm),
        # The matrix of the transform is its own transpose.
        adjoint=lambda g, node, _: node.op.node([g], node.shape, node.dtype, **node.params),
    )


FFT, IFFT = _transform("fft"), _transform("ifft")


def _transformed(op: Call, x: Node, n: int | None, axis: int, norm: str | None) -> Node:
    axis = checked_axis(axis, x.ndim)
    n = x.shape[axis] if n is None else n
    if n < 1:
        raise ShapeError(f"{op.name} needs at least one point, and got {n}")
    if norm not in (None, "backward", "ortho", "forward"):
        raise DTypeError(f'the norm of {op.name} must be "backward", "ortho" or "forward"')
    x = cast(take_range(x, axis, range(min(n, x.shape[axis]))), quotient(x.dtype).complex)
    x = place(x, tuple(map(range, x.shape)), (*x.shape[:axis], n, *x.shape[axis + 1 :]))
    return op.node([x], x.shape, x.dtype, axis=axis, norm=norm)


@along_an_axis.function(
    "The discrete Fourier transform of x, cut or padded with zeros to n points.", example="fft([1, 2, 0, 0])"
)
def fft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _transformed(FFT, x, n, axis, norm)


@along_an_axis.function("The inverse of fft.", example="ifft([4, 0, 2, 0])")
def ifft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _transformed(IFFT, x, n, axis, norm)
