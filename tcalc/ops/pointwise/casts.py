"""Casts as functions of the language."""

from __future__ import annotations

import numpy as np

from tcalc.dtypes import BARE_INT_ARRAY, DTYPES, FLOAT64, MAX_RANK, SPELLINGS, DType, promote
from tcalc.errors import DTypeError
from tcalc.graph.broadcasting import padded
from tcalc.graph.node import Node
from tcalc.ops.checks import noted
from tcalc.ops.pointwise.arithmetic import trunc
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.logic import not_equal
from tcalc.ops.registry import FUNCTIONS, Family
from tcalc.ops.shape.views import reshape

family = Family("casts")

Format = DType | str
"""A dtype, or the name of one of the narrow float formats."""

_OUT_OF_RANGE = "a cast to {} met a NaN or a value out of its range, and gave a meaningless integer; clip it first"


@family.function(
    "x in another dtype. Floats become integers by truncation.",
    example="astype([1.7, -1.7], int8)",
    keeps_zero=True,
    ignores="copy order device",
)
def astype(x: Node, dtype: Format) -> Node:
    if isinstance(dtype, str):
        return FUNCTIONS[dtype].call(x)
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        message = f"a cast of complex numbers to {dtype} would drop their imaginary parts"
        raise DTypeError(message, operands=[0], hint="take real(<0>) or abs(<0>) first")
    if dtype.is_integer and x.dtype.is_inexact and x.exact is None:
        return noted(cast(x, dtype), ~_fits(x, dtype), _OUT_OF_RANGE.format(dtype))
    if x.dtype is dtype and (dtype.is_half or dtype.is_integer) and x.args:
        return CAST.node([x], x.shape, dtype, to=dtype)  # It tells `check` that a kernel rounds or wraps here.
    return cast(x, dtype)


def _fits(x: Node, dtype: DType) -> Node:
    ends, whole = np.iinfo(dtype.storage), trunc(cast(x, FLOAT64))
    return (whole >= float(ends.min)) & (whole < float(ends.max + 1))


@family.function(
    "x itself, or x in a dtype, so that pasted NumPy works.",
    example="array([1, 2], dtype=uint8)",
    aliases="asarray asanyarray ascontiguousarray from_dlpack",
    ignores="copy order device",
)
def array(x: Node, dtype: Format | None = None, *, ndmin: int = 0) -> Node:
    x = reshape(x, padded(x.shape, min(ndmin, MAX_RANK + 1)))
    return astype(x, dtype) if dtype else as_array(x)


def as_array(x: Node) -> Node:
    """For an operand that NumPy makes an array of first, so that whole numbers widen a narrow integer tensor."""
    return cast(x, BARE_INT_ARRAY) if x.dtype.is_bare_int else x


def as_element_of(x: Node, value: Node, function: str) -> Node:
    """A value that is put among the elements of x. A bare x takes it as it is."""
    if not x.dtype.bare:
        return astype(value, x.dtype)
    if x.dtype is BARE_INT_ARRAY and value.dtype.counts_as == "f":
        note = f"{function} kept a fraction, which NumPy would cut off in an array of integers; int64(x) makes one"
        value = noted(value, not_equal(value, trunc(value)), note)
    return cast(value, promote(x.dtype, value.dtype))


def is_written_cast(node: Node) -> bool:
    """Whether the user asked for this cast. Functions insert others."""
    function = FUNCTIONS.get(node.origin.function) if node.origin and not node.origin.backward else None
    return function is not None and function.family == family.name


def _define_cast(dtype: DType) -> None:
    short = " ".join(name for name, spelled in SPELLINGS.items() if spelled is dtype and name != dtype.name)

    @family.function(
        f"x as {dtype}.", example=f"{dtype}([0, 1.7, 100])", name=dtype.name, aliases=short, keeps_zero=True
    )
    def cast_to(x: Node) -> Node:
        return astype(x, dtype)


for _dtype in DTYPES.values():
    _define_cast(_dtype)
