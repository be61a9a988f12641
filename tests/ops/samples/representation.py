"""Bits, narrow floats, and questions about dtypes."""

import ml_dtypes
import numpy as np

from tests.ops.samples import ANY, HUGE, OTHER, POSITIVE, TINY, Extreme, Row

NARROW = ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn"]
HALVES = np.arange(1 << 16, dtype=np.uint16)[::37].view(np.float16)
EDGES = np.float32([0, -0.0, 1e-45, 2.0**-127, 464, 465, 61440, 3e38, np.inf, -np.inf, *HALVES[~np.isnan(HALVES)]])


def narrowed(x, name):
    with np.errstate(all="ignore"):
        return x.astype(np.float32).astype(getattr(ml_dtypes, name)).astype(np.float32)


def narrow_row(name):
    return Row(f"{name}(x)", lambda x: narrowed(x, name), x=POSITIVE, kinds="f", dtype="float32", orders=0)


def viewed(x, dtype):
    return Extreme(f"view(x, {np.dtype(dtype)})", x.view(dtype), x=x, dtype=dtype, ulp=0)


ROWS = [
    *map(narrow_row, NARROW),
    Row("tf32(x)", lambda x: x, x=ANY, kinds="f", dtype="float32", orders=0),
    Row("view(float32(x), int32)", lambda x: x.astype(np.float32).view(np.int32), x=ANY, kinds="f"),
    Row("signbit(x)", lambda x: np.signbit(x), x=ANY, kinds="if"),
    Row("copysign(x, y)", lambda x, y: np.copysign(x, y), x=ANY, y=OTHER, kinds="if", floating=True),
    Row("nextafter(x, y)", lambda x, y: np.nextafter(x, y), x=ANY, y=OTHER, kinds="f"),
    Row(
        "spacing(float32(x)) * 2^23",
        lambda x: np.spacing(x.astype("f")) * 2**23,
        x=ANY,
        kinds="f",
        dtype="float32",
        orders=0,
    ),
    Row("frexp(x)[0]", lambda x: np.frexp(x)[0], x=ANY, kinds="f"),
    Row("ldexp(x, n)", lambda x, n: np.ldexp(x, n), x=ANY, n=[-2, 0, 3], kinds="f"),
    Row("bitwise_count(x)", lambda x: np.bitwise_count(x), x=ANY * 40, kinds="iu"),
    Row("finfo(float16)[2] + iinfo(int8)[2]", lambda: np.float16(65504) - 128),
    Row("can_cast(int8, result_type(uint8, int8)) & isdtype(uint8, ('bool', 'integral'))", lambda: True),
]

EXTREMES = [
    *(Extreme(f"{name}(x)", narrowed(EDGES, name), x=EDGES, ulp=0) for name in NARROW),
    Extreme("x.astype(float8_e4m3fn)", 1.125, x=1.0625 + 1e-12, ulp=0),
    Extreme("tf32(x)", [2048, 2052, 2.0**-136, np.inf], x=np.float32([2049, 2051, 2.0**-136 * 1.2, 3.4028e38]), ulp=0),
    viewed(EDGES[8:].astype(np.float16), np.uint16),
    viewed(HALVES.view(np.int16), np.float16),
    viewed(HUGE, np.uint16),
    viewed(np.uint8([[1, 2, 3, 255]]), np.int32),
    viewed(np.float32([1, -np.inf]), np.complex64),
    viewed(np.array([1 - 2j]), np.int64),
    Extreme("bfloat16(x).view(uint16).view(bfloat16) == x", [True] * 3, x=[-1.5, 2.0**-133, np.inf]),
    Extreme("nextafter(x, -1)", np.nextafter(EDGES, -1), x=EDGES, ulp=0),
    Extreme("spacing(x)", np.spacing([*HUGE, *TINY, 0]), x=[*HUGE, *TINY, 0], ulp=0),
    Extreme("float32(spacing(bfloat16([1, -256])))", [2.0**-7, -2], ulp=0),
    Extreme("frexp(x)[1]", np.frexp(TINY)[1], x=TINY),
    Extreme("ldexp(x, [2000, -2097, 10^9])", [2.0**926, 5e-324, np.inf], x=[5e-324, 2.0**1023, 1], ulp=0),
    Extreme("[finfo(float8_e4m3fn)[2], finfo(bfloat16)[1], finfo(complex64)[4]]", [448, 2.0**-7, 2.0**-126], ulp=0),
    Extreme("iinfo(uint64)[1] % 10", 5),
]
