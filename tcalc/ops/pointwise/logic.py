"""Comparisons, bitwise operators and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT64, INT64, UINT64, DType, promote
from tcalc.errors import DTypeError, LimitError
from tcalc.graph.broadcasting import broadcast_shape
from tcalc.graph.node import Node, Operand
from tcalc.ops.checks import checked
from tcalc.ops.leaves import as_node, constant, exact_constant, tensor_dtype
from tcalc.ops.pointwise.elementwise import WHERE as WHERE
from tcalc.ops.pointwise.elementwise import (
    Elementwise,
    ElementwiseFamily,
    as_is,
    boolean,
    cast,
    cast_all,
    first_outside,
    number,
    require_kind,
    same,
)

family = ElementwiseFamily("logic")
_OF_BOTH_PARTS = {"==": "($a.x == $b.x) & ($a.y == $b.y)", "!=": "($a.x != $b.x) | ($a.y != $b.y)"}
Binary = Callable[[Operand, Operand], Node]


def where(condition: Operand, x: Operand, y: Operand) -> Node:
    condition, x, y = as_node(condition), as_node(x), as_node(y)
    dtype = promote(x.dtype, y.dtype)
    if not condition.dtype.bare or (condition.exact is None and tensor_dtype(x, y).is_integer):
        dtype = tensor_dtype(x, y)
    operands = [truth(condition), *cast_all([x, y], dtype.wide, first=1)]
    return cast(WHERE.node(operands, broadcast_shape(operands), dtype.wide), dtype)


def _comparison(name: str, symbol: str, holds: Callable[[Any, Any], Any]) -> Binary:
    op = Elementwise(
        name,
        operands="x y",
        dtype=same,
        result=boolean,
        accepts="biufc" if symbol in ("==", "!=") else "biuf",
        c={"biuf": f"$a {symbol} $b", "c": _OF_BOTH_PARTS.get(symbol, "")},
        exact=holds,
    )

    @family.function(f"x {symbol} y.", example=f"[1, 2, 3] {symbol} 2", name=name, operators=(symbol,))
    def compare(x: Operand, y: Operand) -> Node:
        x, y = as_node(x), as_node(y)
        dtype = promote(x.dtype, y.dtype)
        if dtype.is_half:
            # `x == 0.1` must find the 0.1 that was stored in x.
            return op(cast(x, dtype), cast(y, dtype))
        if dtype.is_integer and (x.dtype.is_bare_int or y.dtype.is_bare_int):
            if y.dtype.is_bare_int:
                return _compare_with_bare(op, holds, x, y, dtype)
            return _compare_with_bare(lambda a, b: op(b, a), lambda a, b: holds(b, a), y, x, dtype)
        if x.dtype.is_integer and y.dtype.is_integer and dtype is FLOAT64:
            # No dtype holds both uint64 and a signed integer, but once the signs agree uint64 does.
            return where(less(x, 0) | less(y, 0), op(x, y), op(cast(x, UINT64), cast(y, UINT64)))
        return op(x, y)

    return compare


def _compare_with_bare(op: Binary, holds: Callable[[Any, Any], Any], x: Node, bound: Node, dtype: DType) -> Node:
    """Integers against a bare integer that their dtype may not hold: every uint8 is below 300."""
    if bound.exact is None:
        return op(cast(x, FLOAT64), bound)
    if first_outside(bound, dtype) is None:
        return op(x, bound)
    limits = np.iinfo(dtype.storage)
    outside = np.asarray((bound.exact < limits.min) | (bound.exact > limits.max), bool)
    inside = np.where(outside, 0, bound.exact).astype(dtype.storage)
    return where(constant(outside), constant(np.asarray(holds(0, bound.exact), bool)), op(x, constant(inside)))


less = _comparison("less", "<", operator.lt)
less_equal = _comparison("less_equal", "<=", operator.le)
greater = _comparison("greater", ">", operator.gt)
greater_equal = _comparison("greater_equal", ">=", operator.ge)
equal = _comparison("equal", "==", operator.eq)
not_equal = _comparison("not_equal", "!=", operator.ne)


def as_integers(x: Node, function: str) -> Node:
    """x in an integer dtype. Floats serve if they are whole, as those of `arange` are."""
    require_kind(function, x.dtype, "biuf", [x])
    if x.dtype.is_integer:
        return x
    whole = cast(x, INT64)
    if x.dtype.counts_as != "f":
        return whole
    return checked(whole, not_equal(x, whole), f"{function} takes whole numbers", "cast first, as in int64(x)")


def on_integers(op: Elementwise, *operands: Operand) -> Node:
    """An op on integers or booleans. Bare integers are floats to the engines, so those go through int64."""
    nodes = [as_integers(x, op.name) if x.dtype is FLOAT64 else x for x in map(as_node, operands)]
    if {"b"} < {node.dtype.counts_as for node in nodes} <= set("biu"):
        raise DTypeError(
            "this combines an integer with a boolean bit by bit",
            operands=(0, 1),
            hint="comparisons bind tighter than & and |: write (flags & 4) == 4, or compare the integer with 0",
        )
    if not (dtype := promote(*(node.dtype for node in nodes))).is_bare_int:
        return op(*nodes)
    if any(node.exact is None for node in nodes):
        return cast(op(*cast_all(nodes, INT64)), dtype)
    broadcast_shape(nodes)
    return exact_constant(np.asarray(getattr(np, op.ufunc)(*(node.exact for node in nodes)), object), dtype)


def _bitwise(name: str, ufunc: str, symbol: str, summary: str, **entry: Any) -> Binary:
    op = Elementwise(
        name,
        operands="x y",
        dtype=as_is,
        accepts="biu",
        ufunc=ufunc,
        c={"biu": f"$a {symbol} $b"},
        exact=getattr(np, ufunc),
    )

    @family.function(summary, example=f"{name}([True, True, False], [True, False, False])", name=name, **entry)
    def combine(x: Operand, y: Operand) -> Node:
        return on_integers(op, x, y)

    return combine


bitwise_and = _bitwise("bitwise_and", "bitwise_and", "&", "x & y, of booleans or bit by bit.", operators=("&",))
bitwise_or = _bitwise("bitwise_or", "bitwise_or", "|", "x | y, of booleans or bit by bit.", operators=("|",))
xor = _bitwise("xor", "bitwise_xor", "^", "Exclusive or, of booleans or bit by bit.", aliases="bitwise_xor")
_INVERT = Elementwise("invert", dtype=as_is, accepts="biu", c={"b": "!$a", "iu": "~$a"}, exact=lambda x: x == 0)


@family.function(
    "~x: not, of booleans or bit by bit.",
    example="~[True, False]",
    aliases="bitwise_not bitwise_invert",
    operators=("unary ~",),
)
def invert(x: Operand) -> Node:
    return on_integers(_INVERT, x)


def _shift(name: str, symbol: str, summary: str, c: dict[str, str]) -> Binary:
    op = Elementwise(
        name,
        operands="x y",
        dtype=number,
        accepts="iu",
        c=c,
        unwrapped=(lambda x, y: x * 2.0 ** where(y < 64, y, 64)) if symbol == "<<" else None,
        formula=f"{name}({{}}, {{}})",
    )

    @family.function(
        summary, example=f"{name}([1, 12, -12], 2)", name=name, aliases=f"bitwise_{name}", operators=(symbol,)
    )
    def shift(x: Operand, y: Operand) -> Node:
        x, y = (cast(node, number(node.dtype)) for node in (as_node(x), as_node(y)))
        if y.exact is not None and np.any(y.exact < 0):
            raise DTypeError("cannot shift by a negative count", operands=[1])
        if symbol == "<<" and x.exact is not None and y.exact is not None and np.any(y.exact > 1024):
            raise LimitError("this shift gives a number that is too large for float64")
        return on_integers(op, x, y)

    return shift


# C leaves a shift past the width undefined. NumPy shifts every bit out.
_IN_RANGE = "($U)$b < 8 * sizeof($T)"
left_shift = _shift("left_shift", "<<", "x << y: x*2^y.", {"iu": f"{_IN_RANGE} ? ($U)$a << $b : 0"})
right_shift = _shift(
    "right_shift",
    ">>",
    "x >> y: x // 2^y.",
    {"u": f"{_IN_RANGE} ? $a >> $b : 0", "i": f"{_IN_RANGE} ? $a >> $b : -($a < 0)"},
)


def truth(x: Node) -> Node:
    """Whether each element is other than 0."""
    return cast(x, boolean(x.dtype))


def holds(x: Node) -> Node:
    """`truth` for an assertion, which a NaN does not satisfy."""
    return truth(x) & equal(x, x) if x.dtype.counts_as in "fc" else truth(x)


@family.function("Whether both are other than 0.", example="logical_and([0, 1, 2], [3, 0, 4])")
def logical_and(x: Node, y: Node) -> Node:
    return truth(x) & truth(y)


@family.function("Whether either is other than 0.", example="logical_or([0, 1, 0], [0, 0, 4])")
def logical_or(x: Node, y: Node) -> Node:
    return truth(x) | truth(y)


@family.function("Whether just one is other than 0.", example="logical_xor([0, 1, 2], [0, 0, 4])")
def logical_xor(x: Node, y: Node) -> Node:
    return xor(truth(x), truth(y))


@family.function("Whether x is 0.", example="logical_not([0, 2])")
def logical_not(x: Node) -> Node:
    return ~truth(x)


def _test(name: str, summary: str, c: str, *, of_integers: bool = False) -> Elementwise:
    parts = (f"({c.replace('$a', part).replace('$T', '$R')})" for part in ("$a.x", "$a.y"))
    return family.elementwise(
        name,
        summary,
        example=f"{name}([1, inf, nan])",
        dtype=same,
        result=boolean,
        c={"f": c, "biu": str(int(of_integers)), "c": (" & " if of_integers else " | ").join(parts)},
        exact=lambda x: np.full(x.shape, of_integers),
        keeps_zero=not of_integers,
    )


isnan = _test("isnan", "Whether x is NaN.", "$a != $a")
isinf = _test("isinf", "Whether x is infinite.", "fabs$f($a) == ($T)TC_INFINITY")
isfinite = _test("isfinite", "Whether x is neither NaN nor infinite.", "fabs$f($a) < ($T)TC_INFINITY", of_integers=True)
