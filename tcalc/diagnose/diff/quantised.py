"""How far a quantised format can take an element from the number that it stands for."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from tcalc.diagnose.check.formats import FORMATS
from tcalc.dtypes import FLOAT16, FLOAT32, FLOAT64
from tcalc.graph.node import Node
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.arithmetic import abs_, maximum, minimum, rint
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.float_parts import exponent, ldexp
from tcalc.ops.pointwise.logic import isfinite, where
from tcalc.ops.reduce.reductions import max_, sum_
from tcalc.ops.representation.narrow_floats import narrowed
from tcalc.ops.shape.views import broadcast_to, reshape
from tcalc.session import Session
from tcalc.storage import Store

_IN_BLOCKS = re.compile(r"(I?Q|TQ|[A-Z]+FP)(\d)(_\w+)?")
"""GGUF's types, with their bits."""
_ON_THE_WHOLE, _AT_WORST = 0.4, 4.5
"""In steps. Rounding gives 0.29 on the whole. With an importance matrix, llama.cpp's worst element is 2 to 4 off."""
_LEAST_CAP = 0.6
"""For the relative L2 error. A format may have no code for 0, and then small elements lose more than their size."""
_WHOLE_CODES = {"Q4_0": (-7, 8), "Q5_0": (-15, 16), "Q8_0": (-127, 127), "TQ1_0": (-1, 1), "TQ2_0": (-1, 1)}
"""The least and the greatest. The greatest stands for the block's largest value, whatever its sign."""
_AT_THE_TOP = {"IQ2_XXS": 0.75, "IQ3_XXS": 0.75, "IQ3_S": 0.75, "IQ4_NL": 0.5, "IQ4_XS": 0.5}
"""In steps. These codebooks suit a bell curve, and lose so much where all values are near the largest."""


def step_of(stored_as: str) -> float:
    """The gap between neighbouring values, as a share of the element or of its block's largest. 0 for a plain dtype."""
    if stored_as in FORMATS:
        return FORMATS[stored_as].epsilon
    if not (found := _IN_BLOCKS.fullmatch(stored_as)):
        return 0.0
    is_even = found[1] in ("Q", "IQ")  # ternary and floating codes have gaps that are twice as wide
    return min(2.0 ** ((1 if is_even else 2) - int(found[2])), 1)


def allowed_error(session: Session, formats: Sequence[str], got: Store, ref: Store, rms_error: float) -> Store:
    """For each element. An error that is too large on the whole gets a bound that shows where it is."""
    sizes, finer = abs_(_finite(ref)), _finite(min(ref, got, key=lambda side: step_of(side.stored_as)))
    bound, is_capped = sizes * 0, rms_error <= _cap(session, formats, abs_(finer))
    own_error = rms_error / math.sqrt(len(formats))
    for name in formats:
        if name in FORMATS:
            bound += (sizes * step_of(name) + FORMATS[name].finest_gap) / 2
            continue
        steps = _steps(sizes, name)
        # Values that crowd together do not spread over a step, so all of them may lie far from a code.
        is_usual = is_capped and (
            own_error <= _ON_THE_WHOLE * _rms(session, steps)
            or own_error <= 1.05 * _rms(session, _honest_error(finer, name))
        )
        # A block's scale is a float16, which underflows. In the long blocks it is multiplied by up to 128 * 32.
        underflow = 2.0**-25 * (4096 if _block_length(name) == 256 else 128)
        bound += steps * _AT_WORST + underflow if is_usual else steps * (_ON_THE_WHOLE / len(formats))
    return session.stores([bound])[0]


def _cap(session: Session, formats: Sequence[str], sizes: Node) -> float:
    """Where a step is larger than most elements, zeros are within 0.4 steps too. But rounding keeps the large ones."""
    if not (halves := [_steps(sizes, name) / 2 for name in formats if name not in FORMATS]):
        return math.inf
    worst = math.hypot(*(_rms(session, minimum(sizes, half)) for half in halves))
    return max(worst, _LEAST_CAP * _rms(session, sizes))


def _honest_error(x: Node, name: str) -> Node:
    """What the usual quantiser loses of x, for the types in which that can be more than 0.4 steps."""
    largest = _block_max(abs_(x), 16 if name == "NVFP4" else _block_length(name))
    if name in _WHOLE_CODES:
        least, greatest = _WHOLE_CODES[name]
        scale = where(_block_max(x, _block_length(name)) < largest, -largest, largest) / greatest
        nearest = minimum(maximum(rint(x / scale), least), greatest) * cast(cast(scale, FLOAT16), FLOAT32)
    elif name in ("MXFP4", "NVFP4"):
        power_of_two = ldexp(cast(1, FLOAT32), exponent(largest) - 3)
        scale = power_of_two if name == "MXFP4" else narrowed(largest / 6, "float8_e4m3fn", saturate=True)
        nearest = narrowed(x / scale, "float4_e2m1fn") * scale
    else:
        return x * (_AT_THE_TOP.get(name, 0) * step_of(name))
    return where(isfinite(nearest), nearest - x, 0)


def _finite(store: Store) -> Node:
    return where(isfinite(x := stored(store)), cast(abs_(x) if x.dtype.kind == "c" else x, FLOAT32), 0)


def _rms(session: Session, x: Node) -> float:
    x = cast(x, FLOAT64)
    (squares,) = session.arrays([sum_(x * x, None)])
    return math.sqrt(float(squares) / x.size)


def _steps(sizes: Node, name: str) -> Node:
    return _block_max(sizes, _block_length(name)) * step_of(name)


def _block_length(name: str) -> int:
    import gguf

    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0]


def _block_max(x: Node, length: int) -> Node:
    blocks = reshape(x, (-1, length))
    return reshape(broadcast_to(max_(blocks, (1,), keepdims=True), blocks.shape), x.shape)
