"""Tensors from nothing. None of them takes memory until it is needed whole."""

from __future__ import annotations

import math

import numpy as np

from tcalc.dtypes import FLOAT64, INT64, DType, Shape, numeric
from tcalc.errors import DTypeError, LimitError, ShapeError
from tcalc.graph.broadcasting import checked_shape
from tcalc.graph.node import Node, Operand
from tcalc.ops.leaves import as_node, stored
from tcalc.ops.pointwise.arithmetic import floor
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast, require_kind
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape.views import broadcast_to, reshape
from tcalc.storage.generated import Counting, Random

family = Family("creation")


def counting(length: int, dtype: DType = FLOAT64) -> Node:
    """0 up to `length`."""
    checked_shape((length,))
    return stored(Counting(length, dtype.concrete), dtype)


def counting_along(shape: Shape, axis: int) -> Node:
    """Each element's index along one axis, in a shape that broadcasts to `shape`."""
    return reshape(counting(shape[axis]), (shape[axis],) + (1,) * (len(shape) - axis - 1))


@family.function("A tensor filled with one value.", example="full((2, 2), 7)")
def full(shape: Shape, fill_value: Operand, dtype: DType | None = None) -> Node:
    value = as_node(fill_value)
    return broadcast_to(astype(value, dtype or value.dtype.concrete), shape)


@family.function("A tensor of zeros.", example="zeros((2, 3))")
def zeros(shape: Shape, dtype: DType = FLOAT64) -> Node:
    return full(shape, 0, dtype)


@family.function("A tensor of ones.", example="ones(3, dtype=int32)")
def ones(shape: Shape, dtype: DType = FLOAT64) -> Node:
    return full(shape, 1, dtype)


@family.function("Zeros in the shape and dtype of x.", example="zeros_like([1, 2])")
def zeros_like(x: Node, dtype: DType | None = None) -> Node:
    return full(x.shape, 0, dtype or x.dtype)


@family.function("Ones in the shape and dtype of x.", example="ones_like([1, 2])")
def ones_like(x: Node, dtype: DType | None = None) -> Node:
    return full(x.shape, 1, dtype or x.dtype)


@family.function("N rows and M columns, with ones on diagonal k.", example="eye(2, 3)")
def eye(N: int, M: int | None = None, k: int = 0, dtype: DType = FLOAT64) -> Node:
    return cast(equal(reshape(counting(N), (N, 1)) + k, counting(N if M is None else M)), dtype)


@family.function("From start up to but not including stop; arange(n) starts at 0.", example="arange(2, 10, 3)")
def arange(context: Context, start: Node, stop: Node | None = None, step: Operand = 1, dtype: DType = FLOAT64) -> Node:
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
    work = INT64 if whole and dtype.is_integer else FLOAT64
    origin, stride = cast(bounds[0], work), cast(bounds[2], work)
    # NumPy steps by the rounded distance between its first two elements.
    return cast(origin + counting(length, work) * ((origin + stride) - origin), dtype)


@family.function("num evenly spaced values from start to stop.", example="linspace(0, 1, 5)")
def linspace(start: Node, stop: Node, num: int = 50, endpoint: bool = True, dtype: DType | None = None) -> Node:
    span = stop - start
    index = reshape(counting(num), (num,) + (1,) * span.ndim)
    work = (span * index).dtype
    start, stop = cast(start, work), cast(stop, work)
    values = index * ((stop - start) / max(num - endpoint, 1)) + start
    if endpoint and num > 1:
        values = where(equal(index, num - 1), stop, values)
    if dtype is None:
        return cast(values, span.dtype) if span.dtype.is_inexact and not span.dtype.bare else values
    return astype(floor(values) if dtype.is_integer else values, dtype)


@family.function("Uniform random numbers from 0 up to 1, fixed by --seed.", example="rand(2, 3).shape")
def rand(context: Context, shape: Shape = ()) -> Node:
    return stored(Random(checked_shape(shape), FLOAT64, context.next_draw(), "random"))


@family.function("Standard normal random numbers, fixed by --seed.", example="randn(2, 3).shape")
def randn(context: Context, shape: Shape = ()) -> Node:
    return stored(Random(checked_shape(shape), FLOAT64, context.next_draw(), "standard_normal"))


@family.function("Random int64 from low up to but not including high.", example="randint(0, 10, (2, 3)).shape")
def randint(context: Context, low: int, high: int | None = None, shape: Shape = ()) -> Node:
    low, high = (0, low) if high is None else (low, high)
    limits = np.iinfo(np.int64)
    if not limits.min <= low < high <= limits.max + 1:
        raise DTypeError(f"randint needs low < high, both within int64, and got {low} and {high}")
    return stored(Random(checked_shape(shape), INT64, context.next_draw(), "integers", low, high))
