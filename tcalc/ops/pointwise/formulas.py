"""Pieces of the formulas that keep functions and their derivatives accurate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import COMPLEX128, FLOAT64
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.arithmetic import clip
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.elementwise import Elementwise, cast
from tcalc.ops.pointwise.logic import equal, where

# fmt: off
LGAMMA_AT_TWO = (
    0, 0.42278433509846713, 0.3224670334241133, -0.0673523010531981, 0.020580808427784553, -0.007385551028673988,
    0.002890510330741523, -0.0011927539117032612, 0.0005096695247430426, -0.00022315475845357936, 9.945751278180857e-05,
    -4.4926236738133156e-05, 2.0507212775670688e-05, -9.439488275268398e-06, 4.3748667899074865e-06,
    -2.039215753801366e-06, 9.551412130407415e-07, -4.492469198764565e-07, 2.1207184805554667e-07,
    -1.0043224823968102e-07, 4.76981016936398e-08, -2.2711094608943164e-08, 1.0838659214896953e-08,
    -5.183475041970047e-09, 2.4836745438024785e-09, -1.1921401405860912e-09, 5.731367241678861e-10,
    -2.7595228851242334e-10,
)
"""The Taylor series of lgamma(2 + t), for |t| up to 1/2. From t^2 on, its terms are (-1)^k * (zeta(k) - 1)/k."""
# fmt: on


def limits(x: Node) -> np.finfo[Any]:
    return np.finfo(x.dtype.storage)


def _expand_bounded(x: Node) -> Node:
    largest = float(limits(x).max)
    return x if x.dtype.kind == "c" else clip(x, bare(-largest), bare(largest))


bounded = Elementwise("bounded", expand=_expand_bounded, textbook=lambda x: x, slope=lambda x, out: 1)
"""x, with the largest float for infinity. As a factor it lets one that has decayed to 0 win."""

gap = Elementwise(
    "gap",
    expand=lambda x, y: where(equal(x, y), 0, x - y),
    textbook=lambda x, y: x - y,
    slope=(lambda x, y, out: 1, lambda x, y, out: -1),
)
"""x - y, and 0 for equal infinities."""


def plus_one(z: Node) -> Node:
    """z + 1 would turn an imaginary part of -0 into 0, which is the other side of a branch cut."""
    return z - -1


def one_minus(z: Node) -> Node:
    """1 - z, on the right side of a branch cut."""
    return -(z - 1) if z.dtype.kind == "c" else 1 - z


def times_i(z: Node) -> Node:
    """Exact for infinities and signed zeros too."""
    return complex_(-imag(z), real(z))


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Of a node or an array. The constant term comes first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def in_double(formula: Callable[..., Node]) -> Callable[..., Node]:
    """An expansion that computes in double precision, so that single precision is rounded once."""

    def expand(*operands: Node, **params: Any) -> Node:
        return formula(*(cast(x, COMPLEX128 if x.dtype.kind == "c" else FLOAT64) for x in operands), **params)

    return expand
