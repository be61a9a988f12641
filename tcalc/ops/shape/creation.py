"""Tensors from nothing. None of them takes memory until it is needed whole."""

from __future__ import annotations

import math
from collections.abc import Callable

from tcalc.dtypes import FLOAT64, INT64, UINT64, DType, Shape, numeric
from tcalc.errors import LimitError, ShapeError
from tcalc.graph.broadcasting import checked_axis, checked_shape
from tcalc.graph.node import Node, Operand
from tcalc.ops.leaves import as_node, stored, tensor_dtype
from tcalc.ops.pointwise.arithmetic import abs_, floor, floor_divide, maximum, mod
from tcalc.ops.pointwise.casts import astype, stored_into
from tcalc.ops.pointwise.elementwise import careful, cast, require_kind
from tcalc.ops.pointwise.logic import equal, isfinite, where
from tcalc.ops.pointwise.long_integers import has_long_integers, integer_difference, wrapped_int64
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape.views import broadcast_to, reshape, transpose
from tcalc.storage.generated import Counting

family = Family("creation")


def counting(length: int, dtype: DType = FLOAT64) -> Node:
    """0 up to `length`."""
    checked_shape((length,))
    return stored(Counting(length, dtype.concrete), dtype)


def counting_along(shape: Shape, axis: int) -> Node:
    """Each element's index along one axis, in a shape that broadcasts to `shape`."""
    return reshape(counting(shape[axis]), (shape[axis],) + (1,) * (len(shape) - axis - 1))


@family.function("A tensor filled with one value.", example="full((2, 2), 7)", ignores="order device")
def full(shape: Shape, fill_value: Operand, dtype: DType | None = None) -> Node:
    value = as_node(fill_value)
    return broadcast_to(astype(value, dtype) if dtype else stored_into(value, tensor_dtype(value)), shape)


def _define_filled(name: str, value: int, summary: str, arguments: str, like_summary: str) -> Callable[..., Node]:
    @family.function(summary, example=f"{name}({arguments})", name=name, ignores="order device")
    def filled(shape: Shape, dtype: DType = FLOAT64) -> Node:
        return full(shape, value, dtype)

    @family.function(like_summary, example=f"{name}_like([1, 2])", name=f"{name}_like", ignores="order device")
    def filled_like(x: Node, dtype: DType | None = None, *, shape: Shape | None = None) -> Node:
        return full(x.shape if shape is None else shape, value, dtype or x.dtype)

    return filled


zeros = _define_filled("zeros", 0, "A tensor of zeros.", "(2, 3)", "Zeros in the shape and dtype of x.")
ones = _define_filled("ones", 1, "A tensor of ones.", "3, dtype=int32", "Ones in the shape and dtype of x.")
_define_filled("empty", 0, "A tensor of zeros: here no memory is left unset.", "2", "zeros_like.")


@family.function("N rows and M columns, with ones on diagonal k.", example="eye(2, 3)", ignores="order device")
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = FLOAT64) -> Node:
    return cast(equal(reshape(counting(N), (N, 1)) + k, counting(N if M is None else M)), dtype)


@family.function(
    "From start up to but not including stop; arange(n) starts at 0.",
    example="arange(2, 10, 3)",
    ignores="order device",
)
def arange(
    context: Context, start: Node, stop: Node | None = None, step: Operand = 1, dtype: DType | None = None
) -> Node:
    bounds = [as_node(bound) for bound in ((0, start, step) if stop is None else (start, stop, step))]
    for bound in bounds:
        require_kind("arange", bound.dtype, "biuf", [])
        if bound.ndim:
            raise ShapeError(f"arange takes single numbers, not a tensor of shape {bound.shape}")
    first, last, stride = ((b.exact if b.exact is not None else numeric(context.force(b))).item() for b in bounds)
    if not all(abs(value) < 1e308 for value in (first, last, stride)) or stride == 0:
        raise ShapeError("arange needs finite bounds and a step other than 0")
    whole = all(isinstance(value, int) for value in (first, last, stride))
    steps = -((first - last) // stride) if whole else (last - first) / stride
    if steps > 2**59:
        raise LimitError(f"a tensor of {steps:.3g} elements is too large for any machine")
    length = math.ceil(max(steps, 0))
    if dtype is None:
        # Timestamps in nanoseconds would all round to a few floats.
        dtype = INT64 if whole and 2**53 < max(abs(first), abs(last)) < 2**63 else FLOAT64
    if whole and dtype.is_integer:
        return cast(wrapped_int64(bounds[0]) + counting(length, INT64) * wrapped_int64(bounds[2]), dtype)
    origin, stride = cast(bounds[0], FLOAT64), cast(bounds[2], FLOAT64)
    # NumPy steps by the rounded distance between its first two elements.
    return cast(origin + counting(length) * (stride if whole else (origin + stride) - origin), dtype)


def _spaced_floats(start: Node, stop: Node, index: Node, steps: int) -> Node:
    """The ends are scaled where their distance would overflow or a step underflow. An infinite end fills the inside."""
    size = maximum(abs_(start), abs_(stop))
    scale = where(size > 2.0**1000, 0.25, where(size < 2.0**-900, 2.0**200, 1))
    origin = where(isfinite(size), start * scale, start + stop)
    step = where(isfinite(size), (stop * scale - start * scale) / steps, 0)
    inside = careful((index * step + origin) * (1 / scale), index * ((stop - start) / steps) + start)
    return where(equal(index, 0), start, where(equal(index, steps), stop, inside))


def _spaced_integers(start: Node, stop: Node, index: Node, steps: int) -> Node:
    """The floor of each exact value, in wrapping 64-bit arithmetic."""
    falls, (first, last) = stop < start, (cast(wrapped_int64(end), UINT64) for end in (start, stop))
    distance, index = where(falls, first - last, last - first), cast(index, UINT64)
    spare = index * mod(distance, steps) + cast(falls, UINT64) * (steps - 1)
    offset = index * floor_divide(distance, steps) + floor_divide(spare, steps)
    return where(falls, first - offset, first + offset)


def evenly_spaced(start: Node, stop: Node, num: int, endpoint: bool, dtype: DType | None = None) -> Node:
    """`linspace` along a new first axis."""
    span, steps = stop - start, max(num - endpoint, 1)
    index = reshape(counting(num), (num,) + (1,) * span.ndim)
    work = (span * index).dtype
    values = _spaced_floats(cast(start, work), cast(stop, work), index, steps)
    if dtype is None:
        return cast(values, span.dtype) if span.dtype.is_inexact and not span.dtype.bare else values
    if not (dtype.is_integer and has_long_integers(start, stop)):
        return astype(floor(values) if dtype.is_integer else values, dtype)
    start, stop = (cast(end, dtype) if end.dtype.bare else end for end in (start, stop))
    return cast(_spaced_integers(start, stop, index, steps), dtype)


@family.function(
    "num evenly spaced values from start to stop. With retstep, also their distance.",
    example="linspace(0, 1, 5)",
    ignores="device",
)
def linspace(
    start: Node,
    stop: Node,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType | None = None,
    *,
    retstep: bool = False,
    axis: int = 0,
) -> Node | tuple[Node, Node]:
    values = evenly_spaced(start, stop, num, endpoint, dtype)
    order = list(range(1, values.ndim))
    order.insert(checked_axis(axis, values.ndim), 0)
    values = transpose(values, tuple(order))
    return (values, _step(start, stop, num - endpoint if num > endpoint else math.nan)) if retstep else values


def _step(start: Node, stop: Node, steps: float) -> Node:
    if has_long_integers(start, stop):
        return integer_difference(stop, start) / steps
    span = stop * 1.0 - start
    return where(isfinite(span), span / steps, stop / steps - start / steps)
