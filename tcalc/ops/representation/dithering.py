"""Rounding to a randomly stretched grid, with which `check` simulates a kernel in float64.

Real rounding is a function of the value: equal values stay equal, their order is kept, and a value that fits is left
alone. Rounding `x*stretch` and dividing again keeps all that, and gives other errors for each stretch. It needs no
random numbers, so it fuses and streams like any other arithmetic.
"""

from __future__ import annotations

from typing import Any

from tcalc.graph.kinds import Library
from tcalc.ops.pointwise.elementwise import Elementwise

# Under a smaller gain, too many float64 values would fit by chance.
_LEAST_GAIN_TO_FIT = 2.0**26


def _dither(xp: Library, x: Any, floor: Any, stretch: Any, gain: Any) -> Any:
    # Adding a far larger number pushes the low bits out.
    size = xp.maximum(xp.abs(x), floor)
    large = size * xp.maximum(gain, _LEAST_GAIN_TO_FIT)
    change = x + large
    change -= large
    change -= x
    large = size * (gain * stretch)
    rounded = x * stretch + large
    rounded -= large
    rounded /= stretch
    return xp.where(xp.abs(change) > 0, rounded, x)


_DITHER = """
TC_INLINE $T tc_dither_$N($T x, $T floor, $T stretch, $T gain) {
    $T size = fabs$f(x) > floor ? fabs$f(x) : floor;
    $T fitting = size * (gain > 67108864 ? gain : 67108864), large = size * (gain * stretch);
    return fabs$f((x + fitting) - fitting - x) > 0 ? ((x * stretch + large) - large) / stretch : x;
}"""

dither = Elementwise(
    "dither",
    operands="x floor stretch gain",
    accepts="f",
    compute=_dither,
    c="tc_dither_$N($a, $b, $c, $d)",
    c_helper=_DITHER,
    cost=4,
)
"""x with `log2(gain)` bits fewer than float64 has, and no finer than a number of the size of `floor` would be."""
