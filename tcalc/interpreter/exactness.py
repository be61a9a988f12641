"""What follows each call of a function, so that whole numbers come out exact or not at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT64, UINT64
from tcalc.graph.node import Node
from tcalc.interpreter.values import Value
from tcalc.ops.guards import guarded
from tcalc.ops.leaves import scalar_value
from tcalc.ops.pointwise.arithmetic import abs_, negative
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import isfinite
from tcalc.ops.pointwise.long_integers import has_long_integers, unrounded_quotient
from tcalc.ops.sparse.tensor import Sparse, elements_of
from tcalc.ops.variables import VARIABLE

_FLOAT32 = np.finfo(np.float32)
_MIXING_SIGNS = {"add", "subtract", "multiply", "floor_divide", "mod", "pow", "maximum", "minimum", "where", "clip"}
_MIXING_SIGNS |= {"concatenate", "stack", "vstack", "hstack", "column_stack", "append", "matmul", "dot"}


def kept_exact(function: str, arguments: Sequence[Any], result: Value, since: int) -> Value:
    """`since` is a serial from just before the call."""
    operands = [
        tensor
        for argument in arguments
        for item in (argument if type(argument) is list else [argument])
        if isinstance(tensor := elements_of(item), Node)
    ]
    if function == "where" and isinstance(result, Node) and any(x.dtype.is_integer or x.args for x in operands):
        from tcalc.ops.overflow import guarded_where_chosen

        result = guarded_where_chosen(result)
    if function in ("multiply", "divide") and isinstance(result, Node) and _misses_factor(result, operands):
        wide = [cast(x, result.dtype.accumulator) for x in operands]
        return cast(wide[0] * wide[1] if function == "multiply" else wide[0] / wide[1], result.dtype)
    if all(x.dtype.counts_as in "fc" for x in operands):
        return result
    if isinstance(result, Node):
        if function == "divide" and has_long_integers(*operands):
            return unrounded_quotient(result, *operands)
        result = _refusing_rounded(function, operands, result)
    if any(x.provenance.must_not_wrap and x.dtype.kind in "biu" for x in operands):
        return _without_overflow(function, result, since)
    return result


def _misses_factor(result: Node, operands: Sequence[Node]) -> bool:
    """Whether a typed number is out of float32's range, though the result need not be, as in `x / 1e39`."""
    if not result.dtype.is_inexact or result.dtype.real.itemsize == 8:
        return False
    for x in operands:
        while x.dtype.bare and x.exact is None and x.op in (VARIABLE, negative):
            x = x.args[0]
        number = None if x.shape or not x.dtype.bare else scalar_value(x) if x.exact is None else x.exact.item()
        if number and (abs(number) < _FLOAT32.tiny.item() or _FLOAT32.max.item() < abs(number) < math.inf):
            return True
    return False


def _refusing_rounded(function: str, operands: Sequence[Node], result: Node) -> Node:
    """Where whole numbers are held as float64."""
    if function in ("mod", "floor_divide") and result.dtype.is_bare_int and result.exact is None:
        message = f"{function} needs every digit, and this whole number is known only as a float64 past 2^53"
        hint = "compute in integers from the start, as with int64(x)"
    elif function in _MIXING_SIGNS and result.dtype is FLOAT64 and _mixes_signs(operands):
        message = f"overflow: {function} takes uint64 with a signed integer as float64, which rounds past 2^53"
        hint, operands = "cast both with int64(x), or both with uint64(x)", [*operands, result]
    else:
        return result
    for floats in [cast(x, FLOAT64) for x in operands]:
        result = guarded(result, (abs_(floats) >= 2.0**53) & isfinite(floats), message, hint)
    return result


def _mixes_signs(operands: Sequence[Node]) -> bool:
    dtypes = {x.dtype for x in operands if x.dtype.counts_as != "b" and not x.dtype.is_bare_int}
    return UINT64 in dtypes and {dtype.kind for dtype in dtypes} == {"i", "u"}


def _without_overflow(function: str, result: Value, since: int) -> Value:
    from tcalc.ops.overflow import without_overflow

    if isinstance(result, Node):
        return without_overflow([result], since, function)[0]
    if isinstance(result, Sparse):
        return result.holding(_without_overflow(function, result.values, since))
    if isinstance(result, tuple) and all(isinstance(part, Node) for part in result):
        return getattr(type(result), "_make", tuple)(without_overflow(result, since, function))
    return result
