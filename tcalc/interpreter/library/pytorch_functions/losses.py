"""Losses and activations. On half types they compute in float32 and round once, as the language's own layers do."""

from __future__ import annotations

import math
from collections.abc import Callable

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.pytorch_functions.registry import spelled
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import Context
from tcalc.ops.shape.views import reshape


def _wide(x: Node) -> Node:
    return cast(x, x.dtype.floating.wide)


def _reduced(context: Context, losses: Node, reduction: str, input: Node) -> Node:
    if reduction not in ("none", "mean", "sum"):
        raise DTypeError('the reduction is "mean", "sum" or "none"')
    total = losses if reduction == "none" else own(context, reduction, losses)
    return cast(total, input.dtype) if input.dtype.is_half else total


def _errors(context: Context, input: Node, target: Node) -> Node:
    if input.shape != target.shape:
        context.notify(f"this loss broadcasts an input of {input.shape} with a target of {target.shape}")
    return _wide(input) - target


@spelled("F.mse_loss")
def _mse_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean") -> Node:
    """The mean, or by `reduction` the sum or each, of the squared errors."""
    return _reduced(context, own(context, "square", _errors(context, input, target)), reduction, input)


@spelled("F.l1_loss")
def _l1_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean") -> Node:
    return _reduced(context, own(context, "abs", _errors(context, input, target)), reduction, input)


def _huber(context: Context, errors: Node, delta: float) -> Node:
    sizes = own(context, "abs", errors)
    return where(sizes < delta, errors * errors / 2, delta * (sizes - delta / 2))


@spelled("F.huber_loss")
def _huber_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean", delta: float = 1.0) -> Node:
    return _reduced(context, _huber(context, _errors(context, input, target), delta), reduction, input)


@spelled("F.smooth_l1_loss")
def _smooth_l1_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean", beta: float = 1.0) -> Node:
    errors = _errors(context, input, target)
    losses = _huber(context, errors, beta) / beta if beta else own(context, "abs", errors)
    return _reduced(context, losses, reduction, input)


@spelled("F.nll_loss")
def _nll_loss(
    context: Context,
    input: Node,
    target: Node,
    weight: Node | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Node:
    axis = min(input.ndim - 1, 1)
    if axis < 0 or target.shape != input.shape[:axis] + input.shape[axis + 1 :]:
        raise ShapeError(f"classes of shape {target.shape} do not fit an input of {input.shape}", operands=(0, 1))
    counted = own(context, "not_equal", target, ignore_index)
    chosen = own(context, "bool", own(context, "one_hot", where(counted, target, 0), input.shape[axis]))
    chosen &= own(context, "expand_dims", counted, -1)
    surprise = -own(context, "moveaxis", _wide(input), axis, -1)
    weights = cast(1 if weight is None else weight, surprise.dtype)
    losses = own(context, "sum", where(chosen, surprise * weights, 0), -1)
    if reduction == "mean":
        losses, reduction = losses / own(context, "sum", where(chosen, weights, 0)), "sum"
        losses = where(own(context, "any", counted), losses, math.nan)
    return _reduced(context, losses, reduction, input)


def _require_same_shapes(input: Node, target: Node) -> None:
    if input.shape != target.shape:
        raise ShapeError(f"the input has shape {input.shape}, and the target {target.shape}", operands=(0, 1))


@spelled("F.binary_cross_entropy")
def _binary_cross_entropy(
    context: Context, input: Node, target: Node, weight: Node | None = None, *, reduction: str = "mean"
) -> Node:
    """Logarithms stop at -100."""
    _require_same_shapes(input, target)
    logs = own(context, "log", _wide(input)), own(context, "log1p", -_wide(input))
    yes, no = (where(log < -100, -100, log) for log in logs)
    losses = -(target * yes + (1 - _wide(target)) * no)
    return _reduced(context, losses if weight is None else losses * weight, reduction, input)


@spelled("F.binary_cross_entropy_with_logits")
def _binary_cross_entropy_with_logits(
    context: Context,
    input: Node,
    target: Node,
    weight: Node | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Node | None = None,
) -> Node:
    _require_same_shapes(input, target)
    yes, no = (own(context, "softplus", sign * _wide(input)) for sign in (-1, 1))
    losses = target * (yes if pos_weight is None else yes * pos_weight) + (1 - _wide(target)) * no
    return _reduced(context, losses if weight is None else losses * weight, reduction, input)


@spelled("F.kl_div")
def _kl_div(context: Context, input: Node, target: Node, *, reduction: str = "mean", log_target: bool = False) -> Node:
    target = _wide(target)
    if log_target:
        losses = own(context, "exp", target) * (target - input)
    else:
        losses = where(own(context, "equal", target, 0), 0, target * own(context, "log", target)) - target * input
    if reduction == "batchmean":
        losses, reduction = losses / math.prod(input.shape[:1]), "sum"
    return _reduced(context, losses, reduction, input)


def _clamped(x: Node, low: float, high: float) -> Node:
    """Unlike clip, it has no gradient at a bound."""
    return where(x <= low, low, where(x >= high, high, x))


def _activated(formula: Callable[[Node], Node], x: Node) -> Node:
    return cast(formula(_wide(x)), x.dtype.floating)


@spelled("F.hardtanh")
def _hardtanh(input: Node, min_val: float = -1.0, max_val: float = 1.0) -> Node:
    return _clamped(input, min_val, max_val)


@spelled("F.relu6")
def _relu6(input: Node) -> Node:
    return _clamped(input, 0, 6)


@spelled("F.hardsigmoid")
def _hardsigmoid(input: Node) -> Node:
    return _activated(lambda x: _clamped(x + 3, 0, 6) / 6, input)


@spelled("F.hardswish")
def _hardswish(input: Node) -> Node:
    return _activated(lambda x: x * _hardsigmoid(x), input)


@spelled("F.softplus")
def _softplus(context: Context, input: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    return _activated(lambda x: where(x * beta > threshold, x, own(context, "softplus", x * beta) / beta), input)


@spelled("F.mish")
def _mish(context: Context, input: Node) -> Node:
    return _activated(lambda x: x * own(context, "tanh", own(context, "softplus", x)), input)


@spelled("F.selu", "selu")
def _selu(context: Context, input: Node) -> Node:
    return _activated(lambda x: 1.0507009873554805 * own(context, "elu", x, 1.6732632423543772), input)


@spelled("F.softsign")
def _softsign(context: Context, input: Node) -> Node:
    return _activated(lambda x: x / (1 + own(context, "abs", x)), input)


@spelled("F.glu")
def _glu(context: Context, input: Node, dim: int = -1) -> Node:
    values, gates = own(context, "split", input, 2, dim)
    return _activated(lambda x: x * own(context, "sigmoid", _wide(gates)), values)


@spelled("F.prelu")
def _prelu(input: Node, weight: Node) -> Node:
    slopes = reshape(weight, (weight.size,) + (1,) * (input.ndim - 2) if weight.size > 1 else ())
    return where(input > 0, input, input * slopes)
