"""Convolution and correlation of vectors, as sums over sliding windows."""

from __future__ import annotations

from tcalc.dtypes import FLOAT64
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.kinds import WHOLE, Call
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.linalg.contractions import vecdot
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import cast, quicker_on_cpu
from tcalc.ops.pointwise.logic import where
from tcalc.ops.shape.repeating import along_an_axis, flip
from tcalc.ops.shape.views import broadcast_to, concatenate, flatten, place, take_range
from tcalc.ops.shape.windows import windows

# NumPy's own does not stream, and over longer sums BLAS has threads, which would change the last bits.
_LONGEST_SIGNAL, _MOST_TAPS = 1 << 22, 1 << 12
_CORRELATE = Call("correlate", compute=lambda xp, x, taps, mode: xp.correlate(x, taps, mode), over=WHOLE)


def _vectors(function: str, a: Node, v: Node, mode: str) -> tuple[Node, Node]:
    if mode not in ("full", "same", "valid"):
        raise DTypeError('the mode must be "full", "same" or "valid"', operands=[2])
    for position, x in enumerate((a, v)):
        if x.ndim > 1 or not x.size:
            message = f"{function} needs vectors with at least one element, and the shape is {x.shape}"
            hint = "for more axes, use conv1d or conv2d" if x.ndim > 1 else ""
            raise ShapeError(message, operands=[position], hint=hint)
    return flatten(a), flatten(v)


def _correlated(long: Node, short: Node, mode: str) -> Node:
    reach = short.size - 1
    before, after = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    parts = [vecdot(short, windows(long, [0], [short.size]))]
    if before:
        parts.insert(0, _overhanging(take_range(long, 0, range(reach)), short, before, 0))
    if after:
        parts.append(_overhanging(take_range(long, 0, range(long.size - reach, long.size)), short, 0, after))
    plain = concatenate(parts) if len(parts) > 1 else parts[0]
    if plain.dtype.kind != "f" or long.size > _LONGEST_SIGNAL or short.size > _MOST_TAPS:
        return plain
    signal, taps = cast(long, plain.dtype), cast(short, plain.dtype)
    sums = _CORRELATE.node([cast(signal, FLOAT64), cast(taps, FLOAT64)], plain.shape, FLOAT64, mode=mode)
    return quicker_on_cpu(plain, sums)


def _overhanging(end: Node, short: Node, before: int, after: int) -> Node:
    """The sums that reach past one end. Taps out there are dropped: padding would turn an inf among them to NaN."""
    box, shape = (range(before, before + end.size),), (before + end.size + after,)
    is_inside = place(broadcast_to(bare(True), end.shape), box, shape)
    taps, present = (windows(each, [0], [short.size]) for each in (place(end, box, shape), is_inside))
    return vecdot(where(present, short, False), taps)


@along_an_axis.function(
    'The convolution of two vectors: wherever they overlap, where they do wholly ("valid"), or the middle ("same").',
    example="convolve([1, 2, 3], [1, 10])",
)
def convolve(a: Node, v: Node, mode: str = "full") -> Node:
    long, short = sorted(_vectors("convolve", a, v, mode), key=lambda x: -x.size)
    return _correlated(long, conj(flip(short)), mode)


@along_an_axis.function(
    "The sum of a[n + k]*conj(v[n]) for each shift k, with the modes of convolve.",
    example="correlate([1, 2, 3], [1, 10])",
)
def correlate(a: Node, v: Node, mode: str = "valid") -> Node:
    a, v = _vectors("correlate", a, v, mode)
    return _correlated(a, v, mode) if a.size >= v.size else conj(flip(_correlated(v, a, mode)))
