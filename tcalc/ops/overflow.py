"""Guards on the integer arithmetic that one call of a function has built, where its operands come from files."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tcalc.dtypes import DTYPES, FLOAT64, DType
from tcalc.graph.kinds import ELEMENTS, Product
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.guards import GUARD, guarded
from tcalc.ops.pointwise.arithmetic import abs_, add, floor_divide, multiply, negative, subtract
from tcalc.ops.pointwise.casts import as_machine, cast_hint
from tcalc.ops.pointwise.elementwise import CAST, CONVERT, EXACT_CAST, WHERE, Elementwise, cast
from tcalc.ops.pointwise.logic import equal, isfinite, not_equal, truth, where, xor
from tcalc.ops.reduce.cumulative import CUMSUM
from tcalc.ops.reduce.reductions import SUM, UNCOMPENSATED_SUM


def without_overflow(results: Sequence[Node], since: int, function: str) -> list[Node]:
    """The results again, with a guard on each step that could wrap and that is younger than the serial `since`."""
    made = [node for node in ancestry(results, lambda node: node.serial > since) if node.serial > since]
    watched = {node.args[0] for node in made if node.op is GUARD}
    new: dict[Node, Node] = {}
    for old in made:
        with originating(old.origin):
            node = _on(old, [new.get(arg, arg) for arg in old.args])
            is_due = node.dtype.kind in "biu" and node.provenance.must_not_wrap and node.size and old not in watched
            new[old] = _guarded(node, function) if is_due else node
    return [new.get(result, result) for result in results]


def _on(node: Node, args: Sequence[Node]) -> Node:
    if tuple(args) == node.args:
        return node
    twin = Node(node.op, tuple(args), node.shape, node.dtype, node.params, node.exact)
    twin.provenance = node.provenance
    return twin


def _guarded(node: Node, function: str) -> Node:
    result, op = node, node.op
    if node.dtype.kind == "b":
        message, hint = "overflow: add gives 2 for two booleans", "to count, write int64(a) + b, and for `or`, a | b"
        return guarded(node, node.args[0] & node.args[1], message, hint) if op is add else node
    if op.name in ("floor_divide", "mod", "fmod") and _constant(node.args[1]) in (None, 0):
        message = f"{function} divides an integer by 0, and {node.dtype} has no value for that"
        result = guarded(result, equal(node.args[1], 0), message, "choose with where(y != 0, ...), or use floats")
    if op.wraps and node.args[0].dtype.kind in "biu" and not _is_in_range(node):
        # The test does arithmetic of its own, which may wrap.
        operands = [as_machine(arg) if arg.dtype.is_integer else arg for arg in node.args]
        if (wrong := _EXACT_TESTS.get(op.name, _by_floats)(node, as_machine(node), *operands)) is not None:
            message = f"overflow: {function} gives a value that {node.dtype} cannot hold"
            result = guarded(result, wrong, message, cast_hint(node))
    return result


def _constant(node: Node) -> int | None:
    return node.params["value"].item() if node.op is EXACT_CAST and node.size == 1 else None


def _largest(node: Node) -> int:
    """A bound on its magnitudes."""
    while node.op.same_as == 0 or (node.op is CAST and node.args[0].dtype.itemsize < node.dtype.itemsize):
        if node.args[0].dtype.kind not in "biu" or (node.args[0].dtype.kind, node.dtype.kind) == ("i", "u"):
            break
        node = node.args[0]
    if (value := _constant(node)) is not None:
        return abs(value)
    return 1 if node.dtype.kind == "b" else max(np.iinfo(node.dtype.storage).max, -np.iinfo(node.dtype.storage).min)


def _is_in_range(node: Node) -> bool:
    """Whether the dtypes alone rule an overflow out, as for a sum of bytes."""
    op, most = node.op, np.iinfo(node.dtype.storage).max
    if op is SUM or op.adds:
        return _largest(node.args[0]) * node.args[0].size <= most
    if op is add or (op is subtract and node.dtype.kind == "i"):
        return sum(map(_largest, node.args)) <= most
    if op is multiply or isinstance(op, Product):
        return math.prod(map(_largest, node.args)) * (1 if op is multiply else node.args[0].shape[-1]) <= most
    return op is CONVERT or op.name in ("sign", "floor", "ceil", "trunc", "rint")


def _of_sum(node: Node, out: Node, x: Node, y: Node) -> Node:
    return out < x if out.dtype.kind == "u" else (xor(x, out) & xor(y, out)) < 0


def _of_difference(node: Node, out: Node, x: Node, y: Node) -> Node:
    return x < y if out.dtype.kind == "u" else (xor(x, y) & xor(x, out)) < 0


def _of_running_sum(node: Node, out: Node, x: Node) -> Node:
    x = cast(x, out.dtype)
    return _of_sum(node, out, out - x, x)


def _twice_as_wide(dtype: DType) -> DType | None:
    return DTYPES.get(f"{dtype.name.rstrip('0123456789')}{16 * dtype.itemsize}")


def _of_product(node: Node, out: Node, x: Node, y: Node) -> Node:
    for factor, other in ((x, node.args[1]), (y, node.args[0])):
        if (scale := _constant(other)) and scale > 0:
            ends = np.iinfo(out.dtype.storage)
            return (factor > ends.max // scale) | (factor < -(-ends.min // scale))
    if wide := _twice_as_wide(out.dtype):
        return not_equal(cast(x, wide) * cast(y, wide), cast(out, wide))
    return _far_from(cast(x, FLOAT64) * cast(y, FLOAT64), out)


def _of_power(node: Node, out: Node, x: Node, y: Node | None = None) -> Node | None:
    if (exponent := 2 if y is None else _constant(node.args[1])) is None:
        return _by_floats(node, out, x, *([] if y is None else [y]))
    if exponent < 2:
        return None
    ends = np.iinfo(out.dtype.storage)
    high = _root(ends.max, exponent)
    return (x > high) | (x < -(_root(-ends.min, exponent) if exponent % 2 else high))


def _root(number: int, degree: int) -> int:
    guess = round(number ** (1 / degree))
    return guess - 1 if guess > 1 and guess**degree > number else guess


def _is_least(x: Node) -> Node:
    return equal(x, int(np.iinfo(x.dtype.storage).min))


def _of_quotient(node: Node, out: Node, x: Node, y: Node) -> Node | None:
    return _is_least(x) & equal(y, -1) if out.dtype.kind == "i" and _constant(node.args[1]) in (None, -1) else None


def _by_floats(node: Node, out: Node, *operands: Node) -> Node:
    return _far_from(in_floats(node, operands), out)


def in_floats(node: Node, operands: Sequence[Node]) -> Node:
    """What an integer op would give if it could not wrap, to the precision of float64."""
    op = UNCOMPENSATED_SUM if node.op is SUM else node.op
    floats = tuple(arg if at in op.indices else cast(arg, FLOAT64) for at, arg in enumerate(operands))
    true = op.unwrapped(*floats) if op.unwrapped else Node(op, floats, node.shape, FLOAT64, node.params)
    # An integer over 0 is 0: no wrapping.
    return where(isfinite(true) | truth(floats[-1]), true, 0) if op.over == ELEMENTS else true


def _far_from(true: Node, out: Node) -> Node:
    """Wrapping moves a value by a multiple of the dtype's range, and rounding moves it by far less."""
    return abs_(true - cast(out, FLOAT64)) >= 2.0 ** (8 * out.dtype.itemsize - 1)


_EXACT_TESTS: dict[str, Callable[..., Node | None]] = {
    add.name: _of_sum,
    subtract.name: _of_difference,
    multiply.name: _of_product,
    floor_divide.name: _of_quotient,
    negative.name: lambda node, out, x: _is_least(x) if out.dtype.kind == "i" else truth(x),
    abs_.name: lambda node, out, x: out < 0 if out.dtype.kind == "i" else None,
    CUMSUM.name: _of_running_sum,
    "pow": _of_power,
    "square": _of_power,
}


def guarded_where_chosen(choice: Node) -> Node:
    """`where(a > b, a - b, b - a)` is right for unsigned integers: what a branch leaves out may be anything."""
    if choice.op is not WHERE:
        return choice
    condition, *branches = choice.args
    return _on(choice, [condition, *map(_narrowed, branches, (lambda: condition, lambda: ~condition))])


def _narrowed(branch: Node, mask: Callable[[], Node]) -> Node:
    new: dict[Node, Node] = {}
    for node in ancestry([branch], _is_elementwise):
        if _is_elementwise(node):
            args = [new.get(arg, arg) for arg in node.args]
            if node.op is GUARD:
                args[1] = args[1] & mask()
            with originating(node.origin):
                new[node] = _on(node, args)
    return new.get(branch, branch)


def _is_elementwise(node: Node) -> bool:
    return isinstance(node.op, Elementwise) or node.op in (GUARD, CAST)
