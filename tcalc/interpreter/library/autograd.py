"""PyTorch's autograd: `backward`, `grad` and `no_grad`, over the gradients of the graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tcalc.autodiff.jacobian import jacobian_of
from tcalc.autodiff.reverse import gradients
from tcalc.errors import DTypeError, ShapeError, TcalcError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.interpreter.library.dispatch import require_grad
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.sequences import is_named_list
from tcalc.interpreter.values import Callback, Value, as_tensor, describe, mutables_in
from tcalc.libraries.mutable import PYTORCH, Mutable, Sharing
from tcalc.libraries.saved import refuse_overwritten
from tcalc.libraries.table import Entry, under
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.shape.creation import zeros
from tcalc.ops.variables import detach

FUNCTIONS: dict[str, Entry] = {}
"""By dotted path. They get the tensors themselves, and not their nodes."""
_under = functools.partial(under, table=FUNCTIONS)


class GradMode(NamedTuple):
    """For `with`: whether operations are recorded inside, and afterwards."""

    inside: bool
    afterwards: bool


@_under("torch.", "torch.inference_mode")
def _no_grad(context: Host) -> GradMode:
    return GradMode(False, context.libraries.records)


@_under("torch.")
def _enable_grad(context: Host) -> GradMode:
    return GradMode(True, context.libraries.records)


@_under("torch.")
def _set_grad_enabled(context: Host, mode: bool) -> GradMode:
    before, context.libraries.records = context.libraries.records, mode
    return GradMode(mode, before)


def as_pytorchs(value: Value) -> Mutable:
    if isinstance(value, Mutable) and value.library == PYTORCH:
        return value
    return Mutable(PYTORCH, cast(node := as_tensor(value), node.dtype.concrete))


@_under("torch.Tensor.requires_grad_", sharing=Sharing.IN_PLACE)
def set_requires_grad(context: Host, input: Value, requires_grad: bool = True) -> Mutable:
    require_grad(tensor := as_pytorchs(input), context, is_required=requires_grad)
    return tensor


@_under("torch.Tensor.detach_", sharing=Sharing.IN_PLACE)
def _detach(input: Value) -> Mutable:
    (tensor := as_pytorchs(input)).require_grad(is_required=False)
    return tensor


@_under("torch.nn.Parameter")
def _parameter(context: Host, data: Value, requires_grad: bool = True) -> Mutable:
    source = as_pytorchs(data)
    tensor = Mutable(PYTORCH, detach(source.node)).share([source], Sharing.VIEW)
    return set_requires_grad(context, tensor, requires_grad)


@_under("torch.Tensor.")
def _retain_grad(context: Host, input: Value) -> None:
    context.libraries.watched.add(_requiring_grad(input))


def _requiring_grad(value: Value) -> Mutable:
    if isinstance(value, Mutable) and value.requires_grad:
        return value
    hint = "make its inputs with requires_grad=True, or write grad(y, x), for which nothing needs marking"
    raise TcalcError("this tensor does not require a gradient", hint=hint)


def _listed(value: Value) -> list[Value]:
    if is_named_list(value):
        raise DTypeError("a list with a name is one tensor here", hint="write the list in the call")
    return list(value) if isinstance(value, tuple | list) else [value]


def _pulled_back(context: Host, outputs: Value, upstreams: Value, targets: Sequence[Node]) -> list[Node | None]:
    ends = [as_tensor(output) for output in _listed(outputs)]
    is_list_of_tensors = isinstance(upstreams, tuple | list) and len(upstreams) == len(ends)
    weights = upstreams if is_list_of_tensors else [upstreams] * len(ends)
    shares, since = [], next_serial()
    for end, weight in zip(ends, (None if each is None else as_tensor(each) for each in weights), strict=True):
        if weight is None and (end.size != 1 or end.dtype.kind == "c"):
            message = f"the gradient of {describe(end)} needs an upstream gradient"
            raise ShapeError(message, hint="or take a real sum first")
        if weight and weight.shape != end.shape:
            raise ShapeError(f"the upstream gradient has shape {weight.shape}, and the value {end.shape}")
        shares.append(gradients(end, targets, weight) if targets else [])
    parts = ([share for share in each if share] for each in zip(*shares, strict=True))
    found = [functools.reduce(operator.add, each) if each else None for each in parts]
    refuse_overwritten(context.libraries, ends, [*filter(None, found)], since)
    return found


def _past_of(values: Value) -> list[Node]:
    """All that gradients of these pass through, down to the leaves."""
    ends = [as_tensor(value) for value in _listed(values)]
    return ancestry(ends, lambda node: node.op.adjoint and node.dtype.is_inexact and "leaf" not in node.params)


def _refuse_stale(past: Iterable[Node], tensors: Iterable[Mutable]) -> None:
    """A leaf's earlier value would keep its share of the gradient to itself."""
    now = {tensor.leaf: tensor.node for tensor in tensors if tensor.leaf}
    if stale := [node for node in past if now.get(node.params.get("leaf", 0), node) is not node]:
        message = f"this was computed from an earlier {stale[0].params['name']}, which has since been changed in place"
        raise TcalcError(message, hint="compute it again")


def _as_gradient(node: Node, *, create_graph: bool) -> Mutable:
    tensor = as_pytorchs(node if create_graph else detach(node))
    tensor.requires_grad = tensor.has_history = create_graph and any("leaf" in x.params for x in _past_of(node))
    return tensor


@_under("torch.Tensor.", "torch.autograd.")
def _backward(
    context: Host,
    input: Value,
    gradient: Value = None,
    retain_graph: Value = None,
    create_graph: bool = False,
    inputs: Value = None,
) -> None:
    """Adds the gradient to the .grad of each leaf."""
    watched = context.libraries.watched if inputs is None else [*map(_requiring_grad, _listed(inputs))]
    tensors = {tensor.target: tensor for tensor in watched if tensor.requires_grad}
    past = set(_past_of([_requiring_grad(output) for output in _listed(input)]))
    _refuse_stale(past, tensors.values())
    targets = sorted(past & tensors.keys(), key=lambda node: node.serial)
    for target, found in zip(targets, _pulled_back(context, input, gradient, targets), strict=True):
        tensor = tensors[target]
        if found and tensor.grad and not create_graph:
            tensor.grad.write(tensor.grad.node + found, is_recorded=False)
        elif found:
            tensor.grad = _as_gradient(tensor.grad.node + found if tensor.grad else found, create_graph=create_graph)
            tensor.grad.name(f"{target.params.get('name', 'x')}.grad", parameter=False)
    context.libraries.steps += not create_graph


@_under("torch.autograd.")
def _grad(
    context: Host,
    outputs: Value,
    inputs: Value,
    grad_outputs: Value = None,
    retain_graph: Value = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Mutable | None, ...]:
    _refuse_stale(_past_of(outputs), mutables_in([inputs]))
    targets = [x.target if isinstance(x, Mutable) else as_tensor(x) for x in _listed(inputs)]
    found = _pulled_back(context, outputs, grad_outputs, targets)
    if None in found and not allow_unused:
        raise TcalcError("the outputs do not depend on one of the inputs", hint="for None, pass allow_unused=True")
    context.libraries.steps += not create_graph
    return tuple(_as_gradient(gradient, create_graph=create_graph) if gradient else None for gradient in found)


@_under("torch.autograd.functional.")
def _jacobian(context: Host, func: Callback, inputs: Value) -> Mutable:
    return _derivative(context, func, inputs, 1)


@_under("torch.autograd.functional.")
def _hessian(context: Host, func: Callback, inputs: Value) -> Mutable:
    return _derivative(context, func, inputs, 2)


def _derivative(context: Host, func: Callback, inputs: Value, order: int) -> Mutable:
    if isinstance(inputs, tuple):
        raise DTypeError("this takes a function of one tensor here", hint="stack the inputs, or call it for each")
    x = set_requires_grad(context, detach(as_tensor(inputs)))
    x.name("inputs", parameter=True)
    before, context.libraries.records = context.libraries.records, True
    try:
        y = as_tensor(func(x))
    finally:
        context.libraries.records = before
    for _ in range(order):
        y = jacobian_of(y, x.node) if gradients(y, [x.node])[0] else zeros(y.shape + x.shape, x.dtype)
    return _as_gradient(y, create_graph=False)
