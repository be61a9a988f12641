"""How far a quantised format can take an element from the number that it stands for."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from tcalc.diagnose.check.formats import FORMATS
from tcalc.dtypes import FLOAT32
from tcalc.graph.node import Node
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.arithmetic import abs_, minimum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import isfinite, where
from tcalc.ops.reduce.reductions import max_, sum_
from tcalc.ops.shape.views import broadcast_to, reshape
from tcalc.session import Session
from tcalc.storage import Store

_IN_BLOCKS = re.compile(r"(I?Q|TQ|[A-Z]+FP)(\d)(_\w+)?")
"""GGUF's types, with their bits."""
_ON_THE_WHOLE, _AT_WORST = 0.4, 4.5
"""In steps. Rounding gives 0.29 on the whole. With an importance matrix, llama.cpp's worst element is 2 to 4 off."""
_LEAST_CAP = 0.6
"""For the relative L2 error. A format may have no code for 0, and then small elements lose more than their size."""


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
    sizes, finer = _sizes(ref), min(ref, got, key=lambda side: step_of(side.stored_as))
    bound, is_capped = sizes * 0, rms_error <= _cap(session, formats, _sizes(finer))
    for name in formats:
        if name in FORMATS:
            bound += (sizes * step_of(name) + FORMATS[name].finest_gap) / 2
            continue
        steps = _largest_in_block(sizes, name) * step_of(name)
        is_usual = is_capped and rms_error <= _ON_THE_WHOLE * len(formats) ** 0.5 * _rms(session, steps)
        bound += steps * (_AT_WORST if is_usual else _ON_THE_WHOLE / len(formats))
    return session.stores([bound])[0]


def _cap(session: Session, formats: Sequence[str], sizes: Node) -> float:
    """Where a step is larger than most elements, zeros are within 0.4 steps too. But rounding keeps the large ones."""
    if not (halves := [_largest_in_block(sizes, name) * step_of(name) / 2 for name in formats if name not in FORMATS]):
        return math.inf
    worst = math.hypot(*(_rms(session, minimum(sizes, half)) for half in halves))
    return max(worst, _LEAST_CAP * _rms(session, sizes))


def _sizes(store: Store) -> Node:
    return where(isfinite(x := stored(store)), cast(abs_(x), FLOAT32), 0)


def _rms(session: Session, x: Node) -> float:
    (squares,) = session.arrays([sum_(x * x, None)])
    return math.sqrt(float(squares) / x.size)


def _largest_in_block(sizes: Node, name: str) -> Node:
    import gguf

    blocks = reshape(sizes, (-1, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0]))
    return reshape(broadcast_to(max_(blocks, (1,), keepdims=True), blocks.shape), sizes.shape)
