"""The FFT of short lines of complex64, in double precision.

cuFFT computes in the dtype that it reads. In single precision it would lose the small coefficients and could overflow,
and copies in double precision take twice as long as the transform.
"""

from __future__ import annotations

import math
import struct

from tcalc.dtypes import COMPLEX128
from tcalc.engine.gpu.cuda.geometry import THREADS
from tcalc.engine.gpu.cuda.operands import header, preamble
from tcalc.engine.gpu.launches import Launches, SlotView

_SPAN = 16 * THREADS
_ROOTS = """
double2 root;
sincospi(-2.0 * TC_THREAD / given.length, &root.y, &root.x);
if (TC_THREAD < given.length) __stcs((double2 *)given.roots + TC_THREAD, root);"""
_TRANSFORM = """
const double scale = __longlong_as_double(given.scale);
tc_fft((const float2 *)given.x, (float2 *)given.out, (const double2 *)given.roots, given.count, scale);"""


def has_kernel(length: int) -> bool:
    return 16 <= length <= _SPAN and length.bit_count() == 1


def transformed(launches: Launches, x: SlotView, out: SlotView, *, inverse: bool, norm: str | None) -> None:
    """Along the last axis. Both views are contiguous."""
    length, count = x.shape[-1], x.layout.size
    scale = 1 / math.sqrt(length) if norm == "ortho" else 1 / length if inverse != (norm == "forward") else 1
    words: dict[str, int | SlotView] = {"roots": launches.temporary((length,), COMPLEX128), "length": length}
    launches.launch(preamble(), _ROOTS, -(-length // THREADS), THREADS, words)
    words |= {"x": x, "out": out, "count": count, "scale": struct.unpack("q", struct.pack("d", scale))[0]}
    start = preamble(LEVELS=length.bit_length() - 1, SIGN=-1 if inverse else 1) + header("fourier.h")
    launches.launch(start, _TRANSFORM, -(-count // _SPAN), THREADS, words)
