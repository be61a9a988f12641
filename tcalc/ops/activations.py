"""Activation functions."""

from __future__ import annotations

import math

from tcalc.graph import Node
from tcalc.ops.arithmetic import abs_, maximum, minimum
from tcalc.ops.complex_numbers import real
from tcalc.ops.elementwise import Elementwise, elementwise, same
from tcalc.ops.exponential import exp, log, log1p
from tcalc.ops.kinds import Selected
from tcalc.ops.logic import where
from tcalc.ops.registry import Family
from tcalc.ops.special import erf, erfc
from tcalc.ops.trigonometric import tanh

family = Family("activations")


def _decay(x: Node) -> Node:
    return exp(where(real(x) < 0, x, -x) if x.dtype.kind == "c" else -abs_(x))


sigmoid: Elementwise = elementwise(
    family,
    "sigmoid",
    "1/(1 + exp(-x)).",
    example="sigmoid([-100, 0, 2])",
    expand=lambda x: where(real(x) < 0, _decay(x), 1) / (1 + _decay(x)),
    textbook=lambda x: 1 / (1 + exp(-x)),
    slope=lambda x, out: _SIGMOID_SLOPE(x),
)
_SIGMOID_SLOPE = Elementwise(
    "sigmoid_slope",
    expand=lambda x: _decay(x) / (1 + _decay(x)) ** 2,
    textbook=lambda x: sigmoid(x) * (1 - sigmoid(x)),
    slope=lambda x, out: -out * tanh(x / 2),
)
softplus = elementwise(
    family,
    "softplus",
    "log(1 + exp(x)), without overflow.",
    example="softplus([-100, 0, 1000])",
    accepts="f",
    expand=lambda x: maximum(x, 0) + log1p(_decay(x)),
    textbook=lambda x: log(1 + exp(x)),
    slope=lambda x, out: sigmoid(x),
)
log_sigmoid = elementwise(
    family,
    "log_sigmoid",
    "log(sigmoid(x)), accurate in both tails.",
    example="log_sigmoid([-1000, 0, 100])",
    accepts="f",
    expand=lambda x: minimum(x, 0) - log1p(_decay(x)),
    textbook=lambda x: -log(1 + exp(-x)),
    slope=lambda x, out: sigmoid(-x),
)
relu = elementwise(
    family,
    "relu",
    "maximum(x, 0). Its slope at 0 is 0.",
    example="relu([-2, 0, 3])",
    dtype=same,
    accepts="biuf",
    expand=lambda x: maximum(x, False),
    slope=lambda x, out: Selected(1, ~(x <= 0)),
    keeps_zero=True,
)
silu = elementwise(
    family,
    "silu",
    "x*sigmoid(x).",
    example="silu([-2, 0, 3])",
    accepts="f",
    expand=lambda x: x * sigmoid(x),
    slope=lambda x, out: sigmoid(x) * (1 + x * sigmoid(-x)),
    keeps_zero=True,
)
gelu = elementwise(
    family,
    "gelu",
    "x times the normal distribution function of x: the erf form.",
    example="gelu([-10, 0, 1])",
    accepts="f",
    expand=lambda x: 0.5 * x * erfc(-x / math.sqrt(2)),
    textbook=lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    slope=lambda x, out: 0.5 * erfc(-x / math.sqrt(2)) + x * exp(-x * x / 2) / math.sqrt(2 * math.pi),
    keeps_zero=True,
)
