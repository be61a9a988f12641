"""Comparisons, logic and casts."""

import numpy as np

from tests.ops.samples import ANY, LONG, OTHER, POSITIVE, WIDE, Extreme, Row
from tests.support import BFLOAT16

SOME_EQUAL = np.where(ANY > 1, ANY, OTHER)
SOME_ZERO = np.array([[0.0, 2.0, 1.0], [0.0, 0.0, 3.0]])
SPECIAL = np.array([0.0, -1.5, np.inf, -np.inf, np.nan])


def pair(name, kinds, x=ANY, y=SOME_EQUAL, numpy=""):
    return Row(f"{name}(x, y)", lambda x, y: getattr(np, numpy or name)(x, y), x=x, y=y, kinds=kinds)


def single(name, kinds, x):
    return Row(f"{name}(x)", lambda x: getattr(np, name)(x), x=x, kinds=kinds)


def cast(dtype):
    if dtype.kind in "biu":
        return Row(f"{dtype}(x)", lambda x: x.astype(dtype), x=POSITIVE, kinds="biuf")
    kinds = "biufc" if dtype.kind == "c" else "biuf"
    return Row(f"{dtype}(x)", lambda x: x + (0j if dtype.kind == "c" else 0.0), x=ANY, kinds=kinds, dtype=dtype)


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*map(np.dtype, ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]), BFLOAT16]

ROWS = [
    *(pair(name, "biuf") for name in ("less", "less_equal", "greater", "greater_equal")),
    *(pair(name, "biufc") for name in ("equal", "not_equal", "isclose")),
    *(pair(name, "biu") for name in ("bitwise_and", "bitwise_or")),
    pair("xor", "biu", numpy="bitwise_xor"),
    *(pair(f"logical_{name}", "biufc", SOME_ZERO, SOME_ZERO[::-1]) for name in ("and", "or", "xor")),
    *(pair(name, "iu", y=POSITIVE * 8) for name in ("left_shift", "right_shift")),
    single("invert", "biu", ANY),
    single("logical_not", "biufc", SOME_ZERO),
    *(single(name, "f", SPECIAL) for name in ("isnan", "isinf", "isfinite")),
    Row("where(x > y, x, y*y)", lambda x, y: np.where(x > y, x, y * y), x=ANY, y=OTHER, kinds="biuf"),
    Row("where(c, x, 2)", lambda c, x: np.where(c, x, 2), c=[True, False, True], x=ANY, kinds="biufc"),
    *map(cast, DTYPES),
    Row("astype(x, int16)", lambda x: x.astype(np.int16), x=ANY, kinds="biuf"),
    Row("array(x)", lambda x: x, x=ANY, kinds="biufc"),
]

EXTREMES = [
    Extreme("isclose(x, x[0], rtol=0, atol=5)", [True, False, True, False], x=LONG),
    Extreme("isclose(x, x[0], rtol=0, atol=5)", [True, False, False, False], x=WIDE),
    Extreme("isclose(x, -x, rtol=[1.5, 2.5])", [False, True], x=np.float64([1.7e308, 1.7e308])),
    Extreme("isclose(x, 2^64 - 2, rtol=0, atol=1)", [True, False], x=np.uint64([2**64 - 1, 2**64 - 4])),
    Extreme("[2^53 + 1 == 2^53, 2^53 + 1 > 2^53, isclose(2^80, 2^80 + 9, 0, 5)]", [False, True, False]),
    Extreme("int64(where([1, 2] > 1 & True, 2^53 + 1, 0))", [0, 2**53 + 1]),
    Extreme("[(left_shift(1, 70) | 5) % 7, right_shift(-2^70, 68)]", [(1 << 70 | 5) % 7, -4]),
    Extreme("left_shift(arange(4) & 1, 62)", [0, 2**62, 0, 2**62]),
    Extreme(
        "stack([left_shift(x, n), right_shift(x, n)])",
        [[0, 0, -128], [-1, -1, -1]],
        x=np.int8([-3]),
        n=np.int8([8, -1, 7]),
    ),
    Extreme("where(c, 2^53 + 1, 0)", [2**53 + 1, 0], c=[True, False]),
]
