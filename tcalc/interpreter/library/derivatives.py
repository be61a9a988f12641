"""Gradients as functions of the language."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.autodiff.jacobian import jacobian_of
from tcalc.autodiff.reverse import gradients
from tcalc.dtypes import Shape
from tcalc.errors import DTypeError, ShapeError, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.steps import refuse_partial
from tcalc.interpreter.values import Callback, Value
from tcalc.ops import variables
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape.views import CONCATENATE, RESHAPE, broadcast_to, stack
from tcalc.ops.variables import VARIABLE, gradient_of

family = Family("derivatives")


@family.function(
    "The gradient of sum(e), or of sum(e * dy), with respect to the name x.", example="x = [1, 2, 3]; grad(x^2, x)"
)
def grad(context: Context, e: Node, x: Node, dy: Node | None = None) -> Node:
    items = [part.args[0] for part in x.args if part.op is RESHAPE] if x.op is CONCATENATE else []
    if items and (len(items), *items[0].shape) == x.shape and all(item.op is VARIABLE for item in items):
        return stack(gradients_for(context, e, items, dy))  # a list of Python's, whose items are each a variable
    return gradients_for(context, e, [x], dy)[0]


def gradients_for(context: Context, e: Node, targets: Sequence[Node], dy: Node | None = None) -> list[Node]:
    """Several gradients from one backward pass."""
    for x in targets:
        check_target(x)
        refuse_partial(e, x)
    if dy is not None and dy.shape != e.shape:
        message = f"the upstream gradient has shape {dy.shape}, and must have that of the value, {e.shape}"
        raise ShapeError(message, operands=(0, 2))
    if dy is not None and dy.dtype.kind == "c" and e.dtype.kind != "c":
        raise DTypeError("the upstream gradient is complex, and the value is not", operands=(0, 2))
    results = gradients(e, targets, dy, memo=context.backward_pass)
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
    if x in ancestry([e], lambda node: node.serial > x.serial):
        context.notify(f"{subject} depends on {name} only through detach, a step or a test, so that gradient is zero")
        return _zeros(x, x.shape)
    for node in ancestry([e], lambda node: node.op is not variables.DETACH):
        is_namesake = node.op is VARIABLE and node.params == x.params and not x.params["parameter"]
        if is_namesake and node.serial < x.serial:
            message = f"{subject} was computed from an earlier {name}, which has since been replaced"
            hint = f"compute it again, or define it as a function: f({name}) = ..."
            raise TcalcError(message, operands=(0, 1), hint=hint)
    context.notify(f"{subject} does not depend on {name}, so that gradient is zero")
    return _zeros(x, x.shape)


def _zeros(x: Node, shape: Shape) -> Node:
    return broadcast_to(cast(0.0, x.dtype.floating), shape)


@family.function(
    "The gradient of each element of e, in the shape e.shape + x.shape.", example="x = [1, 2]; jacobian(x * x[0], x)"
)
def jacobian(context: Context, e: Node, x: Node) -> Node:
    check_target(x)
    refuse_partial(e, x)
    if gradients(e, [x]) == [None]:
        return gradient_of(broadcast_to(_unconnected(context, e, x), e.shape + x.shape), x)
    if e.dtype.kind == "c" and x.dtype.kind != "c":
        context.notify("this is the Jacobian of the real part alone: jacobian(imag(e), x) gives the rest")
    return gradient_of(jacobian_of(e, x), x)


@family.function("jacobian(grad(e, x), x).", example="x = [1, 2]; hessian(x[0]^2 * x[1], x)")
def hessian(context: Context, e: Node, x: Node) -> Node:
    slope = grad(context, e, x)
    is_constant = gradients(slope, [x]) == [None]
    return gradient_of(_zeros(x, x.shape + x.shape) if is_constant else jacobian_of(slope, x), x)


@family.function(
    "Whether the slope of each element of e agrees with finite differences, in float64. Kinks are set aside.",
    example="x = [1, 2]; gradcheck(x * detach(x), x)",
)
def gradcheck(context: Context, e: Node, x: Node) -> Node:
    from tcalc.autodiff.gradcheck import gradient_holds

    grad(context, e, x)  # for its errors and notes
    return bare(gradient_holds(context, e, x))


@family.function("x, but a constant to every gradient.", example="x = 3; grad(x * detach(x), x)")
def detach(x: Node) -> Node:
    return variables.detach(x)


@family.function(
    "The x at which the function f is least, by L-BFGS from x0, in float64. bounds has a (low, high) for each element.",
    example="f(p) = (p[0] - 3)^2 + (p[1] - p[0]/2)^2; minimize(f, [0, 0])",
)
def minimize(context: Host, f: Callback, x0: Node, *, bounds: Value = None, maxfun: int = 15000) -> Node:
    from tcalc.interpreter.library.minimizing import search

    found, problem = search(context, f, x0, (), bounds, maxfun)
    if problem:
        raise TcalcError(problem, hint="for the best point all the same, write scipy.optimize.minimize(f, x0).x")
    return found.x
