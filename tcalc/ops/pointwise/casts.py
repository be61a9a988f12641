"""Casts as functions of the language."""

from __future__ import annotations

import numpy as np

from tcalc.dtypes import BARE_INT_ARRAY, DTYPES, MAX_RANK, SPELLINGS, DType, promote
from tcalc.errors import DTypeError
from tcalc.graph.broadcasting import padded
from tcalc.graph.node import Node, ancestry
from tcalc.graph.provenance import Provenance
from tcalc.ops.checks import noted
from tcalc.ops.guards import guarded
from tcalc.ops.pointwise.arithmetic import trunc
from tcalc.ops.pointwise.elementwise import CAST, cast
from tcalc.ops.pointwise.logic import not_equal
from tcalc.ops.registry import FUNCTIONS, Family
from tcalc.ops.shape.views import reshape
from tcalc.ops.variables import VARIABLE

family = Family("casts")

Format = DType | str
"""A dtype, or the name of one of the narrow float formats."""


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
        message = f"overflow: a cast to {dtype} met a NaN or a value out of its range"
        hint = f"clip it first; to wrap whole numbers around, write {dtype}(int64(x))" if dtype.itemsize < 8 else ""
        return guarded(_machine_cast(x, dtype), ~_fits(x, dtype), message, hint or "clip it first")
    if dtype.is_integer and x.exact is None and (x.args or x.provenance):
        return _machine_cast(x, dtype)
    if x.dtype is dtype and dtype.is_half and x.args:
        return CAST.node([x], x.shape, dtype, to=dtype)  # It tells `check` that a kernel rounds here.
    return cast(x, dtype)


def _machine_cast(x: Node, dtype: DType) -> Node:
    """A node even where the dtype stays, which also tells `check` that a kernel wraps here."""
    result = CAST.node([x], x.shape, dtype, to=dtype)
    result.provenance = Provenance.CAST
    return result


def as_machine(x: Node) -> Node:
    """Integers whose arithmetic is meant to wrap."""
    return _machine_cast(x, x.dtype) if x.provenance.must_not_wrap else x


def as_unbounded(x: Node) -> Node:
    """Integers that stand for Python's, which never wrap."""
    result = _machine_cast(x, x.dtype)
    result.provenance = Provenance.FILE_INTEGERS
    return result


def _fits(x: Node, dtype: DType) -> Node:
    ends, x = np.iinfo(dtype.storage), cast(x, x.dtype.wide)
    is_below_exact = 8 * dtype.itemsize < 6 * x.dtype.itemsize or not ends.min
    return (x > ends.min - 1.0 if is_below_exact else x >= float(ends.min)) & (x < float(ends.max + 1))


def narrowed_to(value: Node, dtype: DType, operation: str = "this assignment") -> Node:
    """A cast that the user did not write, and that therefore may not wrap the integers of a file."""
    is_guarded = value.dtype.is_integer and dtype.is_integer and value.provenance.must_not_wrap
    if not is_guarded or np.can_cast(value.dtype.storage, dtype.storage):
        return cast(value, dtype)
    ends, message = np.iinfo(dtype.storage), f"overflow: {operation} gives a value that {dtype} cannot hold"
    hint = "cast the tensor first, as in int64(x) or float64(x)"
    return guarded(cast(value, dtype), (value < ends.min) | (value > ends.max), message, hint)


def stored_into(value: Node, dtype: DType) -> Node:
    """A value in the dtype of the tensor that it is put into."""
    return narrowed_to(value, dtype) if value.dtype.kind in "biu" else astype(value, dtype)


def cast_hint(overflowing: Node) -> str:
    """The cast that gives integer arithmetic room."""
    nearest = ancestry([overflowing], lambda node: node.op is not VARIABLE and node.provenance.must_not_wrap)
    named = (x for x in nearest if x.op is VARIABLE and x.provenance.must_not_wrap and x.dtype.kind in "biu")
    name, dtype = next((x.params["name"] for x in named), "x"), overflowing.dtype
    wider = f"float64({name})" + (f" or int64({name})" if dtype.itemsize < 8 else "")
    return f"cast first, as in {wider}; to wrap around, write {dtype}(...) around each tensor"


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
        return stored_into(value, x.dtype)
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
