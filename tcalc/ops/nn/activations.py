"""Activation functions."""

from __future__ import annotations

import math

from tcalc.errors import DTypeError
from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node, Operand
from tcalc.ops.leaves import as_node
from tcalc.ops.pointwise import exponential
from tcalc.ops.pointwise.arithmetic import abs_, clip, maximum, minimum
from tcalc.ops.pointwise.complex_numbers import real
from tcalc.ops.pointwise.elementwise import (
    Elementwise,
    ElementwiseFamily,
    cast,
    in_kernels,
    in_wide,
    require_kind,
    same,
)
from tcalc.ops.pointwise.exponential import decay, exp, expm1, log, log1p
from tcalc.ops.pointwise.formulas import bounded, gap
from tcalc.ops.pointwise.logic import where
from tcalc.ops.pointwise.trigonometric import tanh
from tcalc.ops.special.error_function import GAUSSIAN, cut_off, erf, scaled_erfc

family = ElementwiseFamily("activations")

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
sigmoid = family.elementwise(
    "sigmoid",
    "1/(1 + exp(-x)).",
    example="sigmoid([-100, 0, 2])",
    expand=_expand_sigmoid,
    textbook=lambda x: 1 / (1 + exp(-x)),
    slope=lambda x, out: _SIGMOID_SLOPE(x),
)
softplus = family.elementwise(
    "softplus",
    "log(1 + exp(x)), without overflow.",
    example="softplus([-100, 0, 1000])",
    accepts="f",
    expand=lambda x: maximum(x, 0) + _softplus_excess(x),
    textbook=lambda x: log(1 + exp(x)),
    slope=lambda x, out: sigmoid(x),
)
log_sigmoid = family.elementwise(
    "log_sigmoid",
    "log(sigmoid(x)), accurate in both tails.",
    example="log_sigmoid([-1000, 0, 100])",
    accepts="f",
    expand=lambda x: minimum(x, 0) - _softplus_excess(x),
    textbook=lambda x: -log(1 + exp(-x)),
    slope=lambda x, out: in_kernels(sigmoid(-x), 1 - sigmoid(x)),
)
logaddexp = exponential.family.elementwise(
    "logaddexp",
    "log(exp(x) + exp(y)), without overflow.",
    example="logaddexp(1000, 1000)",
    accepts="f",
    expand=lambda x, y: maximum(x, y) + _softplus_excess(gap(x, y)),
    textbook=lambda x, y: log(exp(x) + exp(y)),
    slope=(lambda x, y, out: sigmoid(gap(x, y)), lambda x, y, out: sigmoid(-gap(x, y))),
)
relu = family.elementwise(
    "relu",
    "maximum(x, 0). Its slope at 0 is 0.",
    example="relu([-2, 0, 3])",
    dtype=same,
    accepts="biuf",
    expand=lambda x: maximum(x, False),
    exact=lambda x: x * (x > 0),
    slope=lambda x, out: Selected(1, ~(x <= 0)),
    sides=lambda x: [x < 0, x > 0],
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
silu = family.elementwise(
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
_GELU = Elementwise(
    "gelu",
    accepts="f",
    expand=_expand_gelu,
    textbook=lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    slope=lambda x, out: _GELU_SLOPE(x),
)

# The tanh form is x*sigmoid(u), with this cubic u. Written so, its left tail does not cancel.
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def _cubic(x: Node) -> tuple[Node, Node, Node]:
    """x as far as the sigmoid still changes, u, and the slope of u."""
    x = clip(x, as_node(-30), as_node(30))
    return x, x * (2 * _LINEAR + 2 * _LINEAR * _CUBIC * (x * x)), 2 * _LINEAR + 6 * _LINEAR * _CUBIC * (x * x)


def _expand_tanh_gelu(x: Node) -> Node:
    near, u, _ = _cubic(x)
    return maximum(x, near) * sigmoid(u)


def _expand_tanh_gelu_slope(x: Node) -> Node:
    near, u, rise = _cubic(x)
    return sigmoid(u) + near * rise * _SIGMOID_SLOPE(u)


def _tanh_gelu_curvature(x: Node, out: Node) -> Node:
    near, u, rise = _cubic(x)
    return _SIGMOID_SLOPE(u) * (2 * rise + near * (12 * _LINEAR * _CUBIC * near - tanh(u / 2) * rise * rise))


def _textbook_tanh(x: Node) -> Node:
    return tanh(_LINEAR * (x + _CUBIC * x**3))


def _textbook_tanh_gelu_slope(x: Node) -> Node:
    t = _textbook_tanh(x)
    return 0.5 * (1 + t) + 0.5 * x * (1 - t**2) * _LINEAR * (1 + 3 * _CUBIC * x**2)


_TANH_GELU_SLOPE = Elementwise(
    "tanh_gelu_slope", expand=_expand_tanh_gelu_slope, textbook=_textbook_tanh_gelu_slope, slope=_tanh_gelu_curvature
)
_TANH_GELU = Elementwise(
    "tanh_gelu",
    accepts="f",
    expand=_expand_tanh_gelu,
    textbook=lambda x: 0.5 * x * (1 + _textbook_tanh(x)),
    slope=lambda x, out: _TANH_GELU_SLOPE(x),
    formula='gelu({}, approximate="tanh")',
)


@family.function(
    'x times the normal distribution function of x, or with approximate="tanh" the form that GPT-2 uses.',
    example="gelu([-10, 0, 1])",
    keeps_zero=True,
)
def gelu(x: Node, approximate: str = "none") -> Node:
    if approximate not in ("none", "tanh"):
        raise DTypeError('approximate must be "none" or "tanh"', operands=[1])
    require_kind("gelu", x.dtype.floating, "f", [x])
    return _TANH_GELU(x) if approximate == "tanh" else _GELU(x)


@family.function(
    "x where it is above 0, and x*negative_slope elsewhere.", example="leaky_relu([-2, 0, 3])", keeps_zero=True
)
def leaky_relu(input: Node, negative_slope: Operand = 0.01) -> Node:
    require_kind("leaky_relu", input.dtype.floating, "f", [input])
    return in_wide(
        lambda x, slope: where(x > 0, x, x * slope), cast(input, input.dtype.floating), as_node(negative_slope)
    )


@family.function("x where it is above 0, and alpha*expm1(x) elsewhere.", example="elu([-2, 0, 3])", keeps_zero=True)
def elu(input: Node, alpha: Operand = 1.0) -> Node:
    require_kind("elu", input.dtype.floating, "f", [input])
    return in_wide(
        lambda x, alpha: where(x > 0, x, alpha * expm1(x)), cast(input, input.dtype.floating), as_node(alpha)
    )
