"""Ops that change no value, but tell gradients where to start and stop."""

from __future__ import annotations

from typing import Any

from tcalc.errors import DTypeError
from tcalc.graph.kinds import ELEMENTS, Composite
from tcalc.graph.node import Node, ancestry


def _itself(x: Any, **params: Any) -> Any:
    return x


def handing_on(name: str, over: str = ELEMENTS, **rules: Any) -> Composite:
    """An op that gives the value of its first operand. Unless it states an adjoint, the gradient goes there too."""
    rules.setdefault("adjoint", lambda g, node, position: None if position else g)
    return Composite(name, local=True, over=over, same_as=0, **rules)


VARIABLE = handing_on("variable", exact=_itself)
GRADIENT = handing_on("gradient")
_COPY = handing_on("copy", exact=_itself)
DETACH = Composite("detach", exact=_itself, over=ELEMENTS, same_as=0)


def variable(value: Node, name: str, *, parameter: bool = False) -> Node:
    """A fresh target for gradients: an assigned name, or the `parameter` of one call of a user's function."""
    return VARIABLE.node([value], value.shape, value.dtype, name=name, parameter=parameter)


def gradient_of(value: Node, target: Node) -> Node:
    """Marks `value` as a gradient with respect to `target`, which the step rule looks for."""
    return GRADIENT.node([value], value.shape, value.dtype, target=target)


def without_names(x: Node) -> Node:
    """The value that a variable holds, through any chain of them."""
    while x.op is VARIABLE:
        x = x.args[0]
    return x


def copied(x: Node) -> Node:
    """The same value, but no view of x."""
    return _COPY.node([x], x.shape, x.dtype)


def detach(x: Node) -> Node:
    return DETACH.node([x], x.shape, x.dtype)


def stepped(x: Node) -> Node:
    """The value of a gradient step, which starts afresh."""
    return DETACH.node([x], x.shape, x.dtype, step=True)


_STRAIGHT_THROUGH = handing_on("straight_through", adjoint=lambda g, node, position: g if position else None)


def straight_through(value: Node, source: Node) -> Node:
    """`value`, whose gradient goes to `source` unchanged."""
    return _STRAIGHT_THROUGH.node([detach(value), source], value.shape, value.dtype)


def binding_of(target: Node) -> Node:
    """The name that was passed for a parameter, so that a step can be wrapped in a function."""
    while target.params["parameter"] and target.args[0].op is VARIABLE:
        target = target.args[0]
    return target


def _option_adjoint(g: Node, node: Node, position: int) -> Node:
    if position:
        message = f"there is no gradient through {node.params['what']}"
        raise DTypeError(message, at=node.span, hint="write the formula out, or hold it constant with detach")
    return g


_OPTION = handing_on("option", adjoint=_option_adjoint)


def depending_on(x: Node, option: Node, what: str) -> Node:
    """x, which was built for the present value of `option`. A gradient for that fails, rather than miss a term."""
    if not any(node.op is VARIABLE for node in ancestry([option])):
        return x
    return _OPTION.node([x, option], x.shape, x.dtype, what=what)
