"""Random tensors, fixed by --seed. The streams are tcalc's own, so a seed gives other numbers than in NumPy."""

from __future__ import annotations

import math

import numpy as np

from tcalc.dtypes import FLOAT64, INT64, DType, Shape
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import broadcast_shapes, checked_shape
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked
from tcalc.ops.leaves import as_node, stored
from tcalc.ops.pointwise.arithmetic import abs_, mod
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.exponential import log1p
from tcalc.ops.reduce.cumulative import cumsum
from tcalc.ops.reduce.ordering import argsort, between
from tcalc.ops.reduce.reductions import count_nonzero, max_, sum_
from tcalc.ops.registry import Context, Family
from tcalc.ops.search.picking import forced_integers, take
from tcalc.ops.search.sorted_search import searchsorted
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import broadcast_to, reshape, take_range
from tcalc.storage.generated import Random

family = Family("random")


def _drawn(context: Context, shape: Shape, method: str) -> Node:
    return stored(Random(checked_shape(shape), FLOAT64, context.next_draw(), method))


@family.function("Uniform random numbers from 0 up to 1.", example="rand(2, 3).shape", aliases="random random_sample")
def rand(context: Context, shape: Shape = (), *, dtype: DType = FLOAT64) -> Node:
    uniform = _drawn(context, shape, "random")
    # Rounding to the nearest float32 could give 1.
    return uniform if dtype is FLOAT64 else cast(uniform - mod(uniform, _float(dtype).epsilon / 2), dtype)


@family.function("Standard normal random numbers.", example="randn(2, 3).shape", aliases="standard_normal")
def randn(context: Context, shape: Shape = (), *, dtype: DType = FLOAT64) -> Node:
    return cast(_drawn(context, shape, "standard_normal"), _float(dtype))


def _float(dtype: DType) -> DType:
    if dtype.kind != "f":
        raise DTypeError(f"these random numbers are floats, not {dtype}", hint="randint gives integers")
    return dtype


@family.function(
    "Random integers from low up to but not including high.", example="randint(0, 10, (2, 3)).shape", aliases="integers"
)
def randint(context: Context, low: int, high: int | None = None, shape: Shape = (), *, dtype: DType = INT64) -> Node:
    low, high = (0, low) if high is None else (low, high)
    if not dtype.is_integer:
        raise DTypeError(f"randint gives integers, not {dtype}", hint="cast the result")
    limits = np.iinfo(dtype.storage)
    if not limits.min <= low < high <= min(limits.max + 1, 2**63):
        raise DTypeError(f"randint needs low < high, both within {dtype}, and got {low} and {high}")
    return cast(stored(Random(checked_shape(shape), INT64, context.next_draw(), "integers", low, high)), dtype)


def _shape_for(shape: Shape | None, *parameters: Operand) -> Shape:
    common = broadcast_shapes([as_node(parameter).shape for parameter in parameters])
    return common if shape is None else broadcast_to(broadcast_to(as_node(0), common), shape).shape


def _scale(scale: Operand) -> Node:
    return checked(scale := as_node(scale), scale < 0, "the scale cannot be negative")


@family.function("Normal random numbers. Gradients reach loc and scale.", example="normal(5, 2, (2, 3)).shape")
def normal(context: Context, loc: Operand = 0.0, scale: Operand = 1.0, shape: Shape | None = None) -> Node:
    return loc + _scale(scale) * randn(context, _shape_for(shape, loc, scale))


@family.function("Uniform random numbers from low up to high.", example="uniform(-1, 1, (2, 3)).shape")
def uniform(context: Context, low: Operand = 0.0, high: Operand = 1.0, shape: Shape | None = None) -> Node:
    return between(cast(low, FLOAT64), cast(high, FLOAT64), rand(context, _shape_for(shape, low, high)))


@family.function("Exponentially distributed random numbers with this mean.", example="exponential(2, 3).shape")
def exponential(context: Context, scale: Operand = 1.0, shape: Shape | None = None) -> Node:
    return -log1p(-rand(context, _shape_for(shape, scale))) * _scale(scale)


def _population(context: Context, x: Node, function: str) -> Node:
    return x if x.ndim else counting(forced_integers(context, x, function).item(), INT64)


@family.function("The rows of x, or arange(x), in random order.", example="sort(permutation(4))")
def permutation(context: Context, x: Node) -> Node:
    x = _population(context, x, "permutation")
    return take(x, argsort(rand(context, x.shape[:1])), 0)


@family.function("Random rows of x, or of arange(x), with the probabilities p.", example="choice([7, 8], 3, p=[0, 1])")
def choice(context: Context, x: Node, shape: Shape = (), replace: bool = True, p: Node | None = None) -> Node:
    x, count = _population(context, x, "choice"), math.prod(checked_shape(shape))
    if p is not None and p.shape != x.shape[:1]:
        raise ShapeError(f"p of shape {p.shape} does not fit {x.shape[0]} items", operands=[3])
    if not x.shape[0] or (count > x.shape[0] and not replace):
        raise ShapeError(f"cannot draw {count} from {x.shape[0]} items without replacement")
    if p is not None:
        p = cast(p, FLOAT64)
        is_valid = (p >= 0) & (abs_(sum_(p) - 1) < 1e-4) & (count_nonzero(p) >= (0 if replace else count))
        p = checked(p, ~is_valid, "p must not be negative, must sum to 1, and must leave enough items to draw")
    if not replace:
        # The first to ring among exponential clocks, each running at its item's rate.
        order = argsort(exponential(context, shape=x.shape[:1]) / (p or 1))
        return take(x, reshape(take_range(order, 0, range(count)), shape), 0)
    if p is None:
        return take(x, randint(context, x.shape[0], shape=shape), 0)
    bounds = cumsum(p)
    return take(x, searchsorted(bounds / max_(bounds), rand(context, shape), "right"), 0)
