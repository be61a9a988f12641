"""The places of extremes: a reduction over pairs of a value and its index."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import DTYPES, FLOAT32, INT64, DType
from tcalc.graph.kinds import Call, Composite, Library, Reduction
from tcalc.graph.node import Node
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.elementwise import Elementwise, cast, require_kind
from tcalc.ops.pointwise.logic import equal, isnan, where
from tcalc.ops.reduce.blocks import BLOCK, gains_by_blocks, is_within_rows, summaries
from tcalc.ops.reduce.reductions import (
    MAX,
    MIN,
    count_along,
    count_dtype,
    family,
    kept_shape,
    over_axes,
    reduce,
    require_elements,
)
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.views import reshape
from tcalc.storage import ArrayStore

_INT32 = DTYPES["int32"]
_FEW = 1 << 15


def _indices(x: Node, axes: tuple[int, ...]) -> Node:
    """Each element's place among those that the axes span, in as few bytes as will do."""
    count = count_along(x, axes)
    dtype = _INT32 if count < 2**31 else INT64
    flat = stored(ArrayStore(np.arange(count, dtype=dtype.storage))) if count <= 8 * BLOCK else counting(count, dtype)
    return reshape(flat, tuple(extent if axis in axes else 1 for axis, extent in enumerate(x.shape)))


def _extreme_and_place(op: Reduction, x: Node, places: Node, axes: tuple[int, ...]) -> tuple[Node, Node]:
    extreme = reduce(op, x, axes)
    found = equal(x, extreme) | isnan(x) if x.dtype.is_inexact else equal(x, extreme)
    return extreme, reduce(MIN, where(found, places, MIN.identity(places.dtype)), axes)


def _by_blocks(op: Reduction, x: Node, axes: tuple[int, ...]) -> Node:
    extremes, places = summaries(lambda part, along: _extreme_and_place(op, part, _indices(part, along), along), x)
    starts = (
        cast(_indices(extremes, axes[:-1]), INT64) * x.shape[-1] + cast(_indices(extremes, axes[-1:]), INT64) * BLOCK
    )
    return _extreme_and_place(op, extremes, starts + places, axes)[1]


def _pair(xp: Library, index: Any, x: Any) -> Any:
    if x.dtype.kind == "f":
        bits = xp.asarray(x + 0).view("int32")
        x = xp.where(xp.isnan(x), -(2**31), xp.where(bits < 0, bits ^ 0x7FFFFFFF, bits))
    return x.astype("int64") * 2**32 + index


_C_ORDER = """
TC_INLINE int tc_order(float x) {
    const int bits = (int)tc_bits(x + 0.0f);
    return x != x ? -0x7fffffff - 1 : bits < 0 ? bits ^ 0x7fffffff : bits;
}"""
# A 32-bit value above its index, in an int64 that sorts as the pair does. NaN comes first, and -0 ties with 0.
_PAIR = Elementwise(
    "value_and_index",
    operands="index x",
    result=lambda dtype: INT64,
    compute=_pair,
    c={"f": "tc_order($b) * 0x100000000LL + (unsigned)$a", "i": "$b * 0x100000000LL + (unsigned)$a"},
    c_helper={"f": _C_ORDER},
    cost=4,
)


def _fits_half_a_pair(dtype: DType) -> bool:
    return dtype.itemsize < 4 or dtype in (FLOAT32, _INT32)


def _by_pairs(op: Reduction, x: Node, axes: tuple[int, ...]) -> Node:
    x = cast(x, FLOAT32 if x.dtype.is_inexact else _INT32)
    rising = x if op is MIN else -x if x.dtype.is_inexact else ~x
    return reduce(MIN, _PAIR.node([_indices(x, axes), rising], x.shape, INT64), axes) & 0xFFFFFFFF


def _first_place(op: Reduction) -> Composite:
    def plain(x: Node, axes: tuple[int, ...]) -> Node:
        return _extreme_and_place(op, x, _indices(x, axes), axes)[1]

    def expand(x: Node, axes: tuple[int, ...]) -> Node:
        if gains_by_blocks(x, axes):
            return _by_blocks(op, x, axes)
        fits = _fits_half_a_pair(x.dtype) and count_along(x, axes) < 2**31
        return _by_pairs(op, x, axes) if fits and not is_within_rows(x, axes) else plain(x, axes)

    def exact(x: Any, axes: tuple[int, ...]) -> Any:
        lines = np.moveaxis(x, axes, range(len(axes))).reshape(math.prod(x.shape[axis] for axis in axes), -1)
        return getattr(lines, f"arg{op.name}")(0).astype(object).reshape(kept_shape(x.shape, axes))

    def compute(xp: Library, x: Any, axes: tuple[int, ...]) -> Any:
        return getattr(x, f"arg{op.name}")(axes[0] if len(axes) == 1 else None, keepdims=True)

    def on_cpu(x: Node, axes: tuple[int, ...]) -> Node | None:
        """NumPy's own is one call, but does not fuse."""
        is_quicker = x.size <= _FEW and len(axes) in (1, x.ndim)
        return in_library.node([x], kept_shape(x.shape, axes), INT64, axes=axes) if is_quicker else None

    in_library = Call(f"library_arg{op.name}", compute=compute, over="axes")
    return Composite(f"arg{op.name}", expand=expand, on_cpu=on_cpu, exact=exact, over="axes")


def _define(op: Composite, which: str, example: str) -> Callable[..., Node]:
    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        require_elements(op.name, x, axes)
        return op.node([cast(x, x.dtype.wide)], kept_shape(x.shape, axes), count_dtype(x), axes=axes)

    @family.function(f"The index of the first {which} element, or of the first NaN.", example=example, name=op.name)
    def place(x: Node, axis: int | None = None, keepdims: bool = False) -> Node:
        require_kind(op.name, x.dtype, "biuf", [x])
        return over_axes(fold, x, None if axis is None else (axis,), keepdims)

    return place


argmax = _define(_first_place(MAX), "greatest", "argmax([1, 5, 5, 2])")
argmin = _define(_first_place(MIN), "least", "argmin([[4, 1], [0, 2]], 1)")
