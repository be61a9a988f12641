"""Binary search in a sorted vector, and what is built on it."""

from __future__ import annotations

import numpy as np

from tcalc.dtypes import BOOL, FLOAT64, INT64, UINT64, numeric, promote
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.kinds import WHOLE, Call
from tcalc.graph.node import Node
from tcalc.ops.checks import one_of
from tcalc.ops.leaves import tensor_dtype
from tcalc.ops.pointwise.arithmetic import minimum
from tcalc.ops.pointwise.elementwise import cast, cast_all, quicker_on_cpu, require_kind
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.long_integers import has_long_integers
from tcalc.ops.reduce.ordering import argsort, sort
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import family, take, take_along_axis
from tcalc.ops.shape import gather
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import broadcast_to, flatten, reshape

_SEARCH = Call(
    "searchsorted",
    compute=lambda xp, x, v, side: xp.searchsorted(x, v, side),
    blocks=lambda side: (None, 0, 0),
    over=WHOLE,
    has_routine=True,
)
_LOOK_UP = Call("look_up", compute=lambda xp, x, others: xp.isin(x, others), over=WHOLE)


def require_vector(x: Node, what: str, position: int) -> None:
    if x.ndim != 1:
        raise ShapeError(f"{what} must be a vector, and the shape is {x.shape}", operands=[position])


def _has_mixed_signs(x: Node, y: Node) -> bool:
    """Whether they are uint64 and a signed integer. No dtype holds both."""
    return has_long_integers(x, y) and promote(x.dtype, y.dtype) is FLOAT64


def comparable(x: Node, y: Node) -> list[Node]:
    """Both in one dtype, in which no integer wraps or is rounded."""
    dtype = tensor_dtype(x, y)
    if dtype.is_integer and (x.dtype.bare or y.dtype.bare) and dtype.itemsize < 8:
        dtype = INT64
    return [cast(each, dtype.wide) for each in cast_all([x, y], dtype)]


@family.function(
    'Where each of v would go in the sorted vector x: before its equals, or with side="right" after them.',
    example="searchsorted([10, 20, 30], [5, 20, 25])",
)
def searchsorted(x: Node, v: Node, side: str = "left", sorter: Node | None = None) -> Node:
    require_vector(x, "the sorted tensor", 0)
    table = x if sorter is None else take(x, flatten(sorter))
    if _has_mixed_signs(table, v):
        # Each is searched for in the table's dtype. What that cannot hold lies beyond one of the ends.
        own = cast(table, UINT64 if table.dtype is UINT64 else INT64)
        found = searchsorted(own, cast(v, own.dtype), side)
        return where(cast(v, INT64) >= 0, found, 0 if own.dtype is UINT64 else table.size)
    side = one_of("side", side, "left", "right")
    return reshape(_SEARCH.node(comparable(table, flatten(v)), (v.size,), INT64, side=side), v.shape)


@family.function(
    "The number of each element's bin: i where bins[i - 1] <= x < bins[i]. The bins may also fall.",
    example="digitize([0.2, 6.4, 3], [0, 1, 3, 10])",
)
def digitize(context: Context, x: Node, bins: Node, right: bool = False) -> Node:
    require_kind("digitize", promote(x.dtype, bins.dtype), "biuf", [x, bins])
    require_vector(bins, "bins", 1)
    edges, side = numeric(context.force(bins)), "left" if right else "right"
    if np.all(edges[:-1] <= edges[1:]):
        return searchsorted(bins, x, side)
    if not np.all(edges[:-1] >= edges[1:]):
        raise DTypeError("bins must be in rising or in falling order", operands=[1])
    return bins.size - searchsorted(flip(bins), x, side)


@family.function(
    "Whether each element is among the others.", example="isin([1, 2, 3], [3, 1])", ignores="assume_unique kind"
)
def isin(element: Node, test_elements: Node, *, invert: bool = False) -> Node:
    if _has_mixed_signs(element, test_elements):
        # int64 holds all that they can share.
        x = cast(element, INT64)
        found = isin(x, cast(test_elements, INT64)) & (x >= 0)
        return ~found if invert else found
    x, others = comparable(element, flatten(test_elements))
    if not others.size:
        return broadcast_to(cast(invert, equal(x, x).dtype), x.shape)
    ordered = sort(others)
    found = equal(gather.take(ordered, minimum(searchsorted(ordered, x), others.size - 1)), x)
    if x.dtype.is_integer:
        found = quicker_on_cpu(found, _LOOK_UP.node([x, others], x.shape, BOOL))
    return ~found if invert else found


@along_an_axis.function(
    "The indices that sort by several keys, the last first.", example="lexsort(([2, 1, 0], [5, 5, 9]))"
)
def lexsort(keys: list[Node], axis: int = -1) -> Node:
    if not keys or any(key.shape != keys[0].shape for key in keys):
        raise ShapeError("lexsort needs one key or more, all of one shape")
    order = cast(argsort(keys[0], axis), INT64)
    for key in keys[1:]:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


@along_an_axis.function(
    "Each line with element kth in its sorted place, and none greater before it. Here that is all of it sorted.",
    example="partition([3, 4, 1, 2], 1)",
    ignores="kind",
)
def partition(x: Node, kth: Node, axis: int | None = -1) -> Node:
    return sort(x, axis)


@along_an_axis.function(
    "The indices that partition each line.", example="argpartition([3, 4, 1, 2], 1)", ignores="kind"
)
def argpartition(x: Node, kth: Node, axis: int | None = -1) -> Node:
    return argsort(x, axis)
