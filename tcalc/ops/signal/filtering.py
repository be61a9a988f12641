"""Convolution and correlation of vectors, as sums over sliding windows."""

from __future__ import annotations

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.ops.linalg.contractions import conjugate, vecdot
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import flatten, place
from tcalc.ops.shape.windows import windows


def _vectors(function: str, a: Node, v: Node, mode: str) -> tuple[Node, Node]:
    if mode not in ("full", "same", "valid"):
        raise DTypeError('the mode must be "full", "same" or "valid"', operands=[2])
    for position, x in enumerate((a, v)):
        if x.ndim > 1 or not x.size:
            message = f"{function} needs vectors with at least one element, and the shape is {x.shape}"
            raise ShapeError(message, operands=[position], hint="for more axes, use conv1d or conv2d" * (x.ndim > 1))
    return flatten(a), flatten(v)


def _correlated(long: Node, short: Node, mode: str) -> Node:
    reach = short.size - 1
    before, after = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    padded = place(long, (range(before, before + long.size),), (before + long.size + after,))
    return vecdot(short, windows(padded, [0], [short.size]))


@along_an_axis.function(
    'The convolution of two vectors: wherever they overlap, where they do wholly ("valid"), or the middle ("same").',
    example="convolve([1, 2, 3], [1, 10])",
)
def convolve(a: Node, v: Node, mode: str = "full") -> Node:
    long, short = sorted(_vectors("convolve", a, v, mode), key=lambda x: -x.size)
    return _correlated(long, conjugate(flip(short)), mode)


@along_an_axis.function(
    "The sum of a[n + k]*conj(v[n]) for each shift k, with the modes of convolve.",
    example="correlate([1, 2, 3], [1, 10])",
)
def correlate(a: Node, v: Node, mode: str = "valid") -> Node:
    a, v = _vectors("correlate", a, v, mode)
    return _correlated(a, v, mode) if a.size >= v.size else conjugate(flip(_correlated(v, a, mode)))
