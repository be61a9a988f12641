"""Losses."""

from __future__ import annotations

import math

from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.libraries.pytorch.pointwise import xlogy
from tcalc.libraries.pytorch.registry import floating, torch_function
from tcalc.ops.checks import one_of
from tcalc.ops.nn.activations import log_sigmoid, softplus
from tcalc.ops.pointwise.arithmetic import abs_, maximum
from tcalc.ops.pointwise.elementwise import cast, in_kernels
from tcalc.ops.pointwise.exponential import exp, log, log1p
from tcalc.ops.pointwise.logic import equal, not_equal, where
from tcalc.ops.pointwise.power import square
from tcalc.ops.reduce.reductions import mean, sum_
from tcalc.ops.registry import Context
from tcalc.ops.search.picking import take, take_along_axis
from tcalc.ops.shape.views import expand_dims, squeeze
from tcalc.ops.variables import detach, straight_through


def _reduced(losses: Node, reduction: str) -> Node:
    if one_of("reduction", reduction, "mean", "sum", "none") == "none":
        return losses
    return mean(losses) if reduction == "mean" else sum_(losses)


def _errors(context: Context, input: Node, target: Node) -> Node:
    if input.shape != target.shape:
        context.notify(f"this loss broadcasts an input of {input.shape} with a target of {target.shape}")
    return input - target


@torch_function("F.mse_loss")
@floating
def _mse_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean") -> Node:
    """The mean, or by `reduction` the sum or each, of the squared errors."""
    return _reduced(square(_errors(context, input, target)), reduction)


@torch_function("F.l1_loss")
@floating
def _l1_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean") -> Node:
    return _reduced(abs_(_errors(context, input, target)), reduction)


def _huber(errors: Node, delta: float) -> Node:
    return where(abs_(errors) < delta, errors * errors / 2, delta * (abs_(errors) - delta / 2))


@torch_function("F.huber_loss")
@floating
def _huber_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean", delta: float = 1.0) -> Node:
    return _reduced(_huber(_errors(context, input, target), delta), reduction)


@torch_function("F.smooth_l1_loss")
@floating
def _smooth_l1_loss(context: Context, input: Node, target: Node, *, reduction: str = "mean", beta: float = 1.0) -> Node:
    errors = _errors(context, input, target)
    return _reduced(_huber(errors, beta) / beta if beta else abs_(errors), reduction)


@torch_function("F.nll_loss")
def _nll_loss(
    input: Node, target: Node, weight: Node | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Node:
    axis = min(input.ndim - 1, 1)
    if axis < 0 or target.shape != input.shape[:axis] + input.shape[axis + 1 :]:
        raise ShapeError(f"classes of shape {target.shape} do not fit an input of {input.shape}", operands=(0, 1))
    counted, wide = not_equal(target, ignore_index), input.dtype.floating.wide
    classes = where(counted, target, 0)
    surprise = -squeeze(take_along_axis(cast(input, wide), expand_dims(classes, (axis,)), axis), (axis,))
    weights = where(counted, cast(take(weight, classes) if weight else 1, wide), 0)
    losses = where(counted, surprise * weights, 0)
    total = sum_(losses) / sum_(weights) if reduction == "mean" else _reduced(losses, reduction)
    return cast(total, input.dtype) if input.dtype.is_half else total


def _require_same_shapes(input: Node, target: Node) -> None:
    if input.shape != target.shape:
        raise ShapeError(f"the input has shape {input.shape}, and the target {target.shape}", operands=(0, 1))


@torch_function("F.binary_cross_entropy")
@floating
def _binary_cross_entropy(input: Node, target: Node, weight: Node | None = None, *, reduction: str = "mean") -> Node:
    """Logarithms stop at -100, and the slope's denominator at 1e-12."""
    _require_same_shapes(input, target)
    is_zero, is_one, spread = equal(input, 0), equal(input, 1), input * (1 - input)
    yes = where(is_zero, -100, maximum(log(where(is_zero, 1, input)), -100))
    no = where(is_one, -100, maximum(log1p(-where(is_one, 0, input)), -100))
    losses = -(target * yes + (1 - target) * no)
    at_the_ends = input * detach((input - target) / 1e-12) + target * detach(no - yes)
    losses = where(spread < 1e-12, straight_through(losses, at_the_ends), losses)
    return _reduced(losses * weight if weight else losses, reduction)


@torch_function("F.binary_cross_entropy_with_logits")
@floating
def _binary_cross_entropy_with_logits(
    input: Node, target: Node, weight: Node | None = None, *, reduction: str = "mean", pos_weight: Node | None = None
) -> Node:
    _require_same_shapes(input, target)
    positive = target * pos_weight if pos_weight else target
    # PyTorch's own formula cancels where the prediction is confident.
    steps = (1 - target) * input - (1 - target + positive) * log_sigmoid(input)
    losses = in_kernels(positive * softplus(-input) + (1 - target) * softplus(input), steps)
    return _reduced(losses * weight if weight else losses, reduction)


@torch_function("F.kl_div")
@floating
def _kl_div(input: Node, target: Node, *, reduction: str = "mean", log_target: bool = False) -> Node:
    losses = exp(target) * (target - input) if log_target else xlogy(target, target) - target * input
    return sum_(losses) / math.prod(input.shape[:1]) if reduction == "batchmean" else _reduced(losses, reduction)
