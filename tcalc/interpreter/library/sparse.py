"""What the functions of dense tensors do with a sparse one. None of them ever fills in its zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.library.derivatives import gradients_for
from tcalc.interpreter.values import Value
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import truth
from tcalc.ops.registry import FUNCTIONS, Context, Function
from tcalc.ops.shape.gather import take
from tcalc.ops.shape.views import flatten
from tcalc.ops.sparse.spmm import sparse_matmul
from tcalc.ops.sparse.tensor import Sparse, elements_of, sparse_sum

_EXCEPTIONS = {
    "multiply": ", except with a single number",
    "divide": ", except by a single number",
    "pow": ", though square, sqrt and cbrt do",
    "dot": ", though @ does",
    "sum": ", except as sum(x, axis)",
}


def apply(function: Function, arguments: list[Any], context: Context) -> Value:
    """`arguments` has a value for every parameter, and at least one is sparse."""
    places = [place for place, argument in enumerate(arguments) if isinstance(argument, Sparse)]
    first = arguments[places[0]]
    # A namesake under a prefix, such as torch.autograd.grad, has other parameters.
    name = function.name if FUNCTIONS.get(function.name) is function else None
    if (function.keeps_zero and places == [0]) or name in ("detach", "array"):
        return first.holding(function.apply([first.values, *arguments[1:]], context))
    match name:
        case "sum" if all(option is None for option in arguments[4:]):
            return sparse_sum(*arguments[:4])
        case "matmul":
            return sparse_matmul(*arguments)
        case "grad":
            e, x, dy = arguments
            return gradients(context, e, [x], dy)[0]
        case "multiply" | "divide" if len(places) == 1 and not arguments[1 - places[0]].shape:
            if function.name == "multiply" or places == [0]:
                return _scaled(function, arguments, places[0], context)
    raise refusal(f"{function.name} does not work on a sparse tensor{_EXCEPTIONS.get(function.name, '')}", places)


def refusal(message: str, places: list[int]) -> DTypeError:
    return DTypeError(message, operands=places, hint=f"make it dense first, with dense(<{places[0]}>)")


def _scaled(function: Function, arguments: list[Any], place: int, context: Context) -> Sparse:
    def applied_to(values: Node) -> Node:
        return function.call(*arguments[:place], values, *arguments[place + 1 :])

    x = arguments[place]
    if context.force(truth(applied_to(cast(False, x.dtype)))):
        raise refusal("this would turn the zeros of a sparse tensor into NaN", [place])
    return x.holding(applied_to(x.values))


def gradients(context: Context, e: Node | Sparse, targets: Sequence[Node | Sparse], dy: Value) -> list[Node | Sparse]:
    """`gradients_for`, where anything may be sparse. Only stored values vary, so a sparse target's gradient is too."""
    if dy is not None and dy.shape != e.shape:
        message = f"the upstream gradient has shape {dy.shape}, and must have that of the value, {e.shape}"
        raise ShapeError(message, operands=(0, 2))
    if isinstance(dy, Sparse):
        if not isinstance(e, Sparse) or not np.array_equal(context.force(e.indices), context.force(dy.indices)):
            raise refusal("a sparse upstream gradient must have the indices of the value", [2])
        dy = dy.values
    elif isinstance(e, Sparse) and dy is not None:
        dy = take(flatten(dy), e.positions(range(len(e.shape))), distinct=True)
    output, *variables = map(elements_of, (e, *targets))
    found = gradients_for(context, output, variables, dy)
    return [x.holding(g) if isinstance(x, Sparse) else g for x, g in zip(targets, found, strict=True)]
