"""Softmax, norms and distances."""

from __future__ import annotations

from tcalc.dtypes import DType
from tcalc.errors import DTypeError, ShapeError, TcalcError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.derivatives import gradients_for
from tcalc.interpreter.library.pytorch_functions.reductions import norm
from tcalc.interpreter.library.pytorch_functions.registry import spelled
from tcalc.interpreter.sequences import is_named_list
from tcalc.interpreter.values import Value, as_tensor
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.registry import Context


def _define_softmax(name: str) -> None:
    @spelled(name, f"F.{name}")
    def normalised(context: Context, input: Node, dim: int, dtype: DType | None = None) -> Node:
        return own(context, name, astype(input, dtype) if dtype else input, dim)


for _name in ("softmax", "log_softmax"):
    _define_softmax(_name)


@spelled("F.normalize")
def _normalize(context: Context, input: Node, p: Value = 2, dim: Axes = (1,), eps: Value = 1e-12) -> Node:
    """input divided by its norm along an axis."""
    return input / own(context, "maximum", norm(context, input, p, dim, True), eps)


@spelled("F.cosine_similarity", "cosine_similarity")
def _cosine_similarity(context: Context, x1: Node, x2: Node, dim: Axes = (1,), eps: Value = 1e-8) -> Node:
    both = own(context, "broadcast_arrays", x1, x2)
    first, second = (_normalize(context, x, 2, dim, eps) for x in both)
    return own(context, "sum", first * second, dim)


@spelled("F.dropout")
def _dropout(input: Node, p: float = 0.5, training: bool = True) -> Node:
    if training and p:
        raise TcalcError(
            "dropout is random, so it has no reference value", hint="give training=False, or a mask of yours"
        )
    return input


@spelled("F.pairwise_distance")
def _pairwise_distance(
    context: Context, x1: Node, x2: Node, p: Value = 2, eps: float = 1e-6, keepdim: bool = False
) -> Node:
    return norm(context, x1 - x2 + eps, p, (-1,), keepdim)


@spelled("F.instance_norm")
def _instance_norm(
    context: Context, input: Node, *, weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5
) -> Node:
    return own(context, "group_norm", input, input.shape[checked_axis(1, input.ndim)], weight, bias, eps)


@spelled("autograd.grad")
def _grad(
    context: Context,
    outputs: Node,
    inputs: Value,
    grad_outputs: Node | None = None,
    retain_graph: Value = None,
    create_graph: bool = False,
) -> tuple[Node, ...]:
    if grad_outputs is None and outputs.size != 1:
        raise ShapeError("the gradient of several elements needs grad_outputs", operands=[0])
    if is_named_list(inputs):
        raise DTypeError("a list with a name is one tensor here", operands=[1], hint="write the list in the call")
    targets = [*map(as_tensor, inputs if isinstance(inputs, tuple | list) else [inputs])]
    return tuple(gradients_for(context, outputs, targets, grad_outputs))
