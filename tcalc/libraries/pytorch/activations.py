"""Activations. At a kink each takes the side that PyTorch does."""

from __future__ import annotations

import math

from tcalc.dtypes import DType
from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.registry import converted, floating, promoting, shared, torch_function, torch_functions
from tcalc.ops.leaves import bare
from tcalc.ops.nn.activations import elu, sigmoid, softplus
from tcalc.ops.nn.softmax import softmax
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.exponential import expm1
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.pointwise.trigonometric import tanh
from tcalc.ops.reduce.reductions import all_
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape.joining import split
from tcalc.ops.shape.views import reshape

shared("F.", "relu gelu elu leaky_relu")


@torch_function("F.hardtanh")
def _hardtanh(input: Node, min_val: float = -1.0, max_val: float = 1.0) -> Node:
    """Unlike clip, it has no gradient at a bound."""
    return where(input <= min_val, min_val, where(input >= max_val, max_val, input))


@torch_function("F.relu6")
def _relu6(input: Node) -> Node:
    return _hardtanh(input, 0, 6)


@torch_function("F.hardsigmoid")
@floating
def _hardsigmoid(input: Node) -> Node:
    return _hardtanh(input + 3, 0, 6) / 6


@torch_function("F.hardswish")
@floating
def _hardswish(input: Node) -> Node:
    return input * _hardtanh(input + 3, 0, 6) / 6


@torch_function("F.hardshrink hardshrink")
def _hardshrink(input: Node, lambd: float = 0.5) -> Node:
    return where(abs_(input) <= lambd, 0, input)


@torch_function("F.softshrink")
@floating
def _softshrink(input: Node, lambd: float = 0.5) -> Node:
    return where(abs_(input) <= lambd, 0, where(input > 0, input - lambd, input + lambd))


@torch_function("F.threshold threshold")
def _threshold(input: Node, threshold: float, value: Node) -> Node:
    return where(input <= threshold, value, input)


@torch_function("F.softplus")
@floating
def _softplus(input: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    return where(input * beta > threshold, input, softplus(input * beta) / beta)


@torch_function("F.mish")
@floating
def _mish(input: Node) -> Node:
    return input * tanh(softplus(input))


@torch_function("F.selu selu")
@floating
def _selu(input: Node) -> Node:
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


@torch_function("F.celu celu")
@floating
def _celu(input: Node, alpha: float = 1.0) -> Node:
    return where(input > 0, input, alpha * expm1(input / alpha))


@torch_function("F.softsign")
@floating
def _softsign(input: Node) -> Node:
    return input / (1 + abs_(input))


@torch_function("F.glu")
@floating
def _glu(context: Context, input: Node, dim: int = -1) -> Node:
    values, gates = split(context, input, bare(2), dim)
    return values * sigmoid(gates)


@torch_function("F.prelu prelu")
@promoting
def _prelu(input: Node, weight: Node) -> Node:
    slopes = reshape(weight, (weight.size,) + (1,) * (input.ndim - 2) if weight.size > 1 else ())
    return where(input > 0, input, input * slopes)


@torch_functions("softmax log_softmax", "{} F.{} special.{}")
def _softmax(ours: str, input: Node, dim: int, dtype: DType | None = None) -> Node:
    return FUNCTIONS[ours].call(converted(input, dtype), (dim,))


@torch_function("_safe_softmax")
def _safe_softmax(input: Node, dim: int, dtype: DType | None = None) -> Node:
    is_masked = all_(equal(input, -math.inf), (dim,), True)
    return where(is_masked, 0, softmax(where(is_masked, 0, converted(input, dtype)), (dim,)))


@torch_function("F.dropout", Sharing.UNLESS_COMPUTED)
def _dropout(input: Node, p: float = 0.5, training: bool = True) -> Node:
    if training and p:
        hint = "give training=False, or a mask of yours"
        raise TcalcError("dropout is random, so it has no reference value", hint=hint)
    return input
