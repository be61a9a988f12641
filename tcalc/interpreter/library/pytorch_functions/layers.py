"""Layers and losses."""

from __future__ import annotations

from tcalc.dtypes import DType
from tcalc.errors import DTypeError, TcalcError
from tcalc.graph.broadcasting import Axes
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.pytorch_functions.reductions import norm
from tcalc.interpreter.library.pytorch_functions.registry import spelled
from tcalc.interpreter.values import Value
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


def _define_loss(name: str, of_error: str) -> None:
    @spelled(f"F.{name}")
    def loss(context: Context, input: Node, target: Node, *, reduction: str = "mean") -> Node:
        """The mean, or by `reduction` the sum or each, of the errors."""
        if reduction not in ("none", "mean", "sum"):
            raise DTypeError('the reduction is "mean", "sum" or "none"')
        if input.shape != target.shape:
            context.notify(f"{name} broadcasts an input of {input.shape} with a target of {target.shape}")
        errors = own(context, of_error, input - target)
        return errors if reduction == "none" else own(context, reduction, errors)


_define_loss("mse_loss", "square")
_define_loss("l1_loss", "abs")
