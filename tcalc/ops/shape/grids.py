"""More tensors from nothing: grids, geometric sequences, triangles and windows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tcalc.dtypes import FLOAT64, DType, Shape, promote
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked, one_of
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise.arithmetic import abs_, sign
from tcalc.ops.pointwise.casts import as_element_of, astype
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.exponential import log10
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.trigonometric import cos
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import flatnonzero, index_tensor, require_room
from tcalc.ops.shape.axes import broadcast_arrays, moveaxis
from tcalc.ops.shape.creation import counting, counting_along, evenly_spaced, eye, family, full, ones
from tcalc.ops.shape.triangles import diag, tril
from tcalc.ops.shape.views import flatten, reshape


@family.function("One value in the shape and dtype of x.", example="full_like([1, 2], 7)", ignores="order device")
def full_like(x: Node, fill_value: Node, dtype: DType | None = None, *, shape: Shape | None = None) -> Node:
    value = astype(fill_value, dtype) if dtype else as_element_of(x, fill_value, "full_like")
    return full(x.shape if shape is None else shape, value, value.dtype)


@family.function("The identity matrix.", example="identity(2)")
def identity(n: int, dtype: DType = FLOAT64) -> Node:
    return eye(n, dtype=dtype)


@family.function("N rows and M columns, with ones up to diagonal k.", example="tri(2, 3)")
def tri(N: int, M: int | None = None, k: int = 0, dtype: DType = FLOAT64) -> Node:
    return tril(ones((N, N if M is None else M), dtype), k)


@family.function("The matrix that has the elements of x on diagonal k.", example="diagflat([[1], [2]])")
def diagflat(x: Node, k: int = 0) -> Node:
    return diag(flatten(x), k)


def _define_triangle(name: str, which: str) -> None:
    @family.function(f"The rows and the columns of the {which} triangle.", example=f"{name}(2)", name=name)
    def triangle(n: int, k: int = 0, m: int | None = None) -> tuple[Node, ...]:
        rows, columns = max(n, 0), max(n if m is None else m, 0)
        require_room(max(rows, 1) * max(columns, 1))
        return tuple(map(index_tensor, getattr(np, name)(rows, max(-rows - 1, min(k, columns + 1)), columns)))


_define_triangle("tril_indices", "lower")
_define_triangle("triu_indices", "upper")


@family.function(
    "Vectors, each along an axis of its own, to index every combination. A mask stands for its positions.",
    example="ix_([0, 1], [2, 3])",
    name="ix_",
)
def index_grid(context: Context, *vectors: Node) -> tuple[Node, ...]:
    return open_grid(*(flatnonzero(context, v) if v.dtype.kind == "b" else v for v in vectors))


def open_grid(*vectors: Node) -> tuple[Node, ...]:
    return tuple(reshape(v, (1,) * at + (v.size,) + (1,) * (len(vectors) - at - 1)) for at, v in enumerate(vectors))


@family.function(
    'The coordinates of a grid. The first vector runs along the columns, or with indexing="ij" along the rows.',
    example="meshgrid([1, 2, 3], [4, 5])",
    ignores="copy",
)
def meshgrid(*vectors: Node, indexing: str = "xy", sparse: bool = False) -> tuple[Node, ...]:
    grid = open_grid(*vectors)
    if one_of("indexing", indexing, "xy", "ij") == "xy" and len(grid) > 1:
        grid = tuple(moveaxis(x, (0,), (1,)) for x in grid)
    return grid if sparse else broadcast_arrays(*grid)


@family.function("num powers of the base, with evenly spaced exponents.", example="logspace(0, 2, 3)")
def logspace(
    start: Node,
    stop: Node,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DType | None = None,
    axis: int = 0,
) -> Node:
    start, stop, _ = broadcast_arrays(start, stop, as_node(base))
    powers = moveaxis(base ** evenly_spaced(start, stop, num, endpoint), (0,), (axis,))
    return astype(powers, dtype) if dtype else powers


@family.function("num values from start to stop, each a constant multiple of the last.", example="geomspace(1, 8, 4)")
def geomspace(
    start: Node, stop: Node, num: int = 50, endpoint: bool = True, dtype: DType | None = None, axis: int = 0
) -> Node:
    start, stop = broadcast_arrays(*(cast(end, promote(start.dtype, stop.dtype, FLOAT64)) for end in (start, stop)))
    start = checked(start, equal(start, 0) | equal(stop, 0), "a geometric sequence cannot reach 0")
    direction = sign(start)
    values = direction * 10.0 ** evenly_spaced(log10(abs_(start)), log10(stop / direction), num, endpoint)
    index = counting_along(values.shape, 0)
    values = where(equal(index, 0), start, where(equal(index, num - endpoint), stop, values))
    return astype(moveaxis(values, (0,), (axis,)), dtype or values.dtype)


def _define_window(name: str, called: str, profile: Callable[[Node], Node]) -> None:
    """The `profile` runs from -1 to 1."""

    @family.function(f"The symmetric {called} window of M points.", example=f"{name}(5)", name=name)
    def window(M: int) -> Node:
        return ones((max(M, 0),)) if M < 2 else profile((2 * counting(M) - (M - 1)) / (M - 1))


_define_window("hanning", "Hann", lambda t: 0.5 + 0.5 * cos(math.pi * t))
_define_window("hamming", "Hamming", lambda t: 0.54 + 0.46 * cos(math.pi * t))
_define_window("blackman", "Blackman", lambda t: 0.42 + 0.5 * cos(math.pi * t) + 0.08 * cos(2 * math.pi * t))
_define_window("bartlett", "triangular", lambda t: 1 - abs_(t))
