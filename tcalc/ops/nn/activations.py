"""Activation functions."""

from __future__ import annotations

import math

from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node
from tcalc.ops.pointwise import exponential
from tcalc.ops.pointwise.arithmetic import abs_, maximum, minimum
from tcalc.ops.pointwise.complex_numbers import real
from tcalc.ops.pointwise.elementwise import Elementwise, cast, elementwise, same
from tcalc.ops.pointwise.exponential import decay, exp, log, log1p
from tcalc.ops.pointwise.formulas import bounded, gap
from tcalc.ops.pointwise.logic import where
from tcalc.ops.pointwise.trigonometric import tanh
from tcalc.ops.registry import Family
from tcalc.ops.special.error_function import GAUSSIAN, cut_off, erf, scaled_erfc

family = Family("activations")

# A value and its slope are written around the same exponential, so that a kernel that needs both computes it once.


def _expand_sigmoid(x: Node) -> Node:
    small, total = decay(x)
    return where(real(x) < 0, small, 1) / total


def _expand_sigmoid_slope(x: Node) -> Node:
    small, total = decay(x)
    return small / (total * total)


def _softplus_excess(x: Node) -> Node:
    """softplus(x) - relu(x)."""
    return log1p(decay(x)[0])


_SIGMOID_SLOPE: Elementwise = Elementwise(
    "sigmoid_slope",
    expand=_expand_sigmoid_slope,
    textbook=lambda x: sigmoid(x) * (1 - sigmoid(x)),
    slope=lambda x, out: -out * tanh(x / 2),
)
sigmoid = elementwise(
    family,
    "sigmoid",
    "1/(1 + exp(-x)).",
    example="sigmoid([-100, 0, 2])",
    expand=_expand_sigmoid,
    textbook=lambda x: 1 / (1 + exp(-x)),
    slope=lambda x, out: _SIGMOID_SLOPE(x),
)
softplus = elementwise(
    family,
    "softplus",
    "log(1 + exp(x)), without overflow.",
    example="softplus([-100, 0, 1000])",
    accepts="f",
    expand=lambda x: maximum(x, 0) + _softplus_excess(x),
    textbook=lambda x: log(1 + exp(x)),
    slope=lambda x, out: sigmoid(x),
)
log_sigmoid = elementwise(
    family,
    "log_sigmoid",
    "log(sigmoid(x)), accurate in both tails.",
    example="log_sigmoid([-1000, 0, 100])",
    accepts="f",
    expand=lambda x: minimum(x, 0) - _softplus_excess(x),
    textbook=lambda x: -log(1 + exp(-x)),
    slope=lambda x, out: sigmoid(-x),
)
logaddexp = elementwise(
    exponential.family,
    "logaddexp",
    "log(exp(x) + exp(y)), without overflow.",
    example="logaddexp(1000, 1000)",
    operands="x y",
    accepts="f",
    expand=lambda x, y: maximum(x, y) + _softplus_excess(gap(x, y)),
    textbook=lambda x, y: log(exp(x) + exp(y)),
    slope=(lambda x, y, out: sigmoid(gap(x, y)), lambda x, y, out: sigmoid(-gap(x, y))),
)
relu = elementwise(
    family,
    "relu",
    "maximum(x, 0). Its slope at 0 is 0.",
    example="relu([-2, 0, 3])",
    dtype=same,
    accepts="biuf",
    expand=lambda x: maximum(x, False),
    exact=lambda x: x * (x > 0),
    slope=lambda x, out: Selected(1, ~(x <= 0)),
    keeps_zero=True,
)


def _silu_parts(x: Node) -> tuple[Node, Node, Node]:
    """|x|, and exp(-|x|) as two factors: it turns subnormal, and loses digits, before its product with x does."""
    size = minimum(abs_(x), 1000)
    far = size > 64
    return size, exp(where(far, 32 - size, -size)), where(far, cast(math.exp(-32), x.dtype), 1)


def _expand_silu(x: Node) -> Node:
    size, lifted, scale = _silu_parts(x)
    return where(x < 0, -size * lifted * scale, x) / (1 + lifted * scale)


def _expand_silu_slope(x: Node) -> Node:
    size, lifted, scale = _silu_parts(x)
    small = lifted * scale
    total = 1 + small
    return where(x < 0, (1 - size + small) * lifted * scale, total + size * small) / (total * total)


_SILU_SLOPE = Elementwise(
    "silu_slope",
    expand=_expand_silu_slope,
    textbook=lambda x: sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    slope=lambda x, out: _SIGMOID_SLOPE(x) * (2 - bounded(x) * tanh(x / 2)),
)
silu = elementwise(
    family,
    "silu",
    "x*sigmoid(x).",
    example="silu([-2, 0, 3])",
    accepts="f",
    expand=_expand_silu,
    textbook=lambda x: x * sigmoid(x),
    slope=lambda x, out: _SILU_SLOPE(x),
    keeps_zero=True,
)

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _gelu_parts(x: Node) -> tuple[Node, Node, Node]:
    """|x|, and the normal distribution's tail beyond it as a slowly changing factor times exp(-x^2/2)."""
    size = abs_(cut_off(x))
    return size, 0.5 * scaled_erfc(size * math.sqrt(0.5)), GAUSSIAN(x, rate=0.5)


def _expand_gelu(x: Node) -> Node:
    size, ratio, bell = _gelu_parts(x)
    return maximum(x, 0) - size * ratio * bell


def _expand_gelu_slope(x: Node) -> Node:
    size, ratio, bell = _gelu_parts(x)
    on_the_left = (ratio - size * _NORMAL_PEAK) * bell
    return where(x < 0, on_the_left, 1 - on_the_left)


def _gelu_curvature(x: Node, out: Node) -> Node:
    bell = GAUSSIAN(x, rate=0.5)
    return _NORMAL_PEAK * (2 - cut_off(x) ** 2) * bell


_GELU_SLOPE = Elementwise(
    "gelu_slope",
    expand=_expand_gelu_slope,
    textbook=lambda x: 0.5 * (1 + erf(x / math.sqrt(2))) + x * exp(-0.5 * x**2) * _NORMAL_PEAK,
    slope=_gelu_curvature,
)
gelu = elementwise(
    family,
    "gelu",
    "x times the normal distribution function of x: the erf form.",
    example="gelu([-10, 0, 1])",
    accepts="f",
    expand=_expand_gelu,
    textbook=lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    slope=lambda x, out: _GELU_SLOPE(x),
    keeps_zero=True,
)
