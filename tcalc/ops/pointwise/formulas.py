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


def limits(x: Node) -> np.finfo[Any]:
    return np.finfo(x.dtype.storage)


def _expand_bounded(x: Node) -> Node:
    largest = float(limits(x).max)
    return x if x.dtype.kind == "c" else clip(x, bare(-largest), bare(largest))


bounded = Elementwise("bounded", expand=_expand_bounded, textbook=lambda x: x, slope=lambda x, out: 1)
"""x, with the largest float for infinity. As a factor it lets one that has decayed to 0 win."""

gap = Elementwise(
    "gap",
    operands="x y",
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
