"""Gradients as functions of the language."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.autodiff import gradients
from tcalc.errors import DTypeError, ShapeError, TcalcError
from tcalc.graph import Node, ancestry
from tcalc.ops import variables
from tcalc.ops.elementwise import cast
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape import broadcast_to
from tcalc.ops.variables import VARIABLE, gradient_of

family = Family("derivatives")


@family.function(
    "The gradient of sum(e), or of sum(e * dy), with respect to the name x.", example="x = [1, 2, 3]; grad(x^2, x)"
)
def grad(context: Context, e: Node, x: Node, dy: Node | None = None) -> Node:
    return gradients_for(context, e, [x], dy)[0]


def gradients_for(context: Context, e: Node, targets: Sequence[Node], dy: Node | None = None) -> list[Node]:
    """Several gradients from one backward pass."""
    for x in targets:
        check_target(x)
    if dy is not None and dy.shape != e.shape:
        message = f"the upstream gradient has shape {dy.shape}, and must have that of the value, {e.shape}"
        raise ShapeError(message, operands=(0, 2))
    if dy is not None and dy.dtype.kind == "c" and e.dtype.kind != "c":
        raise DTypeError("the upstream gradient is complex, and the value is not", operands=(0, 2))
    results = gradients(e, targets, dy)
    return [
        gradient_of(_unconnected(context, e, x) if g is None else g, x) for x, g in zip(targets, results, strict=True)
    ]


def check_target(x: Node) -> None:
    if x.op is not VARIABLE:
        hint = "give it a name first, and use that name in the expression"
        raise TcalcError("a gradient is taken with respect to a name", operands=[1], hint=hint)
    if not x.dtype.is_inexact:
        name = x.params["name"]
        message = f"there is no gradient with respect to {name}, which is {x.dtype}"
        raise DTypeError(message, operands=[1], hint=f"cast it first: {name} = float64({name})")


def _unconnected(context: Context, e: Node, x: Node) -> Node:
    name = x.params["name"]
    subject = e.params["name"] if e.op is VARIABLE else "the expression"
    for node in ancestry([e], lambda node: node.op is not variables.DETACH):
        is_namesake = node.op is VARIABLE and node.params == x.params and not x.params["parameter"]
        if is_namesake and node.serial < x.serial:
            message = f"{subject} was computed from an earlier {name}, which has since been replaced"
            hint = f"compute it again, or define it as a function: f({name}) = ..."
            raise TcalcError(message, operands=(0, 1), hint=hint)
    context.notify(f"{subject} does not depend on {name}, so that gradient is zero")
    return broadcast_to(cast(0.0, x.dtype.floating), x.shape)


@family.function("x, but a constant to every gradient.", example="x = 3; grad(x * detach(x), x)")
def detach(x: Node) -> Node:
    return variables.detach(x)
