"""The rounding of library routines such as `solve` and `fft`, whose steps are not in the graph.

A sound algorithm gives the right answer for operands that are a little off, so try some.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from tcalc.diagnose.check.precision import UNBOUNDED, Precision, in_quadrature
from tcalc.dtypes import FLOAT64
from tcalc.graph.node import Node
from tcalc.ops.linalg.products import MatrixCall
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.pointwise.power import hypot, sqrt
from tcalc.ops.reduce.reductions import max_, mean

_PROBES = 8


def probed(value: Node, deviations: Mapping[int, Node], precision: Precision, signs: Callable[[Node], Node]) -> Node:
    """The deviation of `value`, from those of its floating operands by position. `signs` draws random ones."""
    scale = 1e-8 / precision.unit
    shakes = {}
    for position, deviation in deviations.items():
        shake = hypot(deviation, _backward_error(value, abs_(value.args[position]), precision))
        shakes[position] = where(shake < UNBOUNDED, shake, 0) * scale
    changes = []
    for _ in range(_PROBES):
        args = list(value.args)
        for position, shake in shakes.items():
            args[position] = args[position] + shake * signs(shake)
        changes.append(abs_(Node(value.op, tuple(args), value.shape, value.dtype, value.params) - value))
    spread = in_quadrature(changes) / (scale * math.sqrt(_PROBES))
    if value.op.name == "sort":
        return spread
    if value.op.name in ("fft", "ifft"):
        spread = sqrt(mean(spread * spread, (value.params["axis"],), keepdims=True))
    if value.op.name == "spectral_values":
        # Every one of many rotations rounds at the scale of the largest value.
        rotations = math.sqrt(value.shape[-1]) * precision.wide_unit
        spread = hypot(spread, max_(abs_(value), (-1,), keepdims=True) * rotations)
    return hypot(spread, precision.rounding(value, 2))


def _backward_error(node: Node, size: Node, precision: Precision) -> Node:
    if node.op.name == "sort":
        return cast(0.0, FLOAT64)
    if isinstance(node.op, MatrixCall) or node.op.name == "recomposed":
        # Elimination mixes a row's elements, so a small one is off by as much as its neighbours.
        row = sqrt(mean(size * size, (-1,), keepdims=True))
        return hypot(size, row) * (precision.wide_unit * math.sqrt(4 + max(node.args[0].shape[-2:])))
    if node.op.name in ("fft", "ifft"):
        return size * (precision.wide_unit * math.sqrt(4 + 3 * math.log2(size.shape[node.params["axis"]])))
    return size * precision.unit
