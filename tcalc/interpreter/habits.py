"""Where pasted NumPy or a habit would silently mean something else."""

from __future__ import annotations

from tcalc.errors import DTypeError, Span, shorten
from tcalc.graph import Node
from tcalc.interpreter.values import Value, as_tensor
from tcalc.ops.registry import Context, Function


def check_operator(symbol: str, operands: list[Value]) -> None:
    if tuples := [position for position, operand in enumerate(operands) if isinstance(operand, tuple)]:
        message = f"{symbol.removeprefix('unary ')} does not work on a tuple"
        raise DTypeError(message, operands=tuples, hint="a tensor is written with square brackets")
    if symbol == "^" and all(isinstance(x, Node | list) and as_tensor(x).dtype.kind == "b" for x in operands):
        raise DTypeError(
            "^ is a power, and these are booleans", operands=(0, 1), hint="for exclusive or, write xor(a, b)"
        )


def check_call(function: Function, positional: list[Value]) -> None:
    """For a function called by its plain name."""
    name = function.name
    if name in ("max", "min") and len(positional) > 1:
        raise DTypeError(
            f"the second argument of {name} could be a value or an axis",
            operands=[1],
            hint=f"write {name}imum(a, b) to compare elements, or {name}(x, axis=0) to reduce",
        )


def note_outer_broadcast(
    function: Function, operands: list[Value], result: Value, span: Span, context: Context
) -> None:
    if not isinstance(result, Node) or result.ndim != 2 or not 1 < result.shape[0] == result.shape[1]:
        return
    length = result.shape[0]
    shapes = {operand.shape for operand in operands if isinstance(operand, Node)}
    if {(length, 1), (length,)} <= shapes and result.shape not in shapes and function.family != "linear algebra":
        context.notify(
            f"{shorten(' '.join(span.text.split()))} broadcasts ({length}, 1) with ({length},) to {result.shape};"
            " if you meant element by element, flatten the column"
        )
