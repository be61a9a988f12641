"""Promotion, bare values, comparisons and casts. Where the language follows NumPy, NumPy is the reference."""

import itertools
import operator

import numpy as np
import pytest

from tcalc import TcalcError
from tests.support import BFLOAT16, assert_matches, evaluate, run

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [np.dtype(bool), *INTEGERS, *map(np.dtype, ["float16", "float32", "float64", "complex64", "complex128"])]
ARITHMETIC = {"+": operator.add, "*": operator.mul, "/": operator.truediv, "==": operator.eq}
REAL_ONLY = {"//": operator.floordiv, "%": operator.mod, "<": operator.lt, ">=": operator.ge}


def extremes(dtype):
    ends = np.iinfo(dtype)
    return np.array([ends.min, ends.min + 1, ends.max - 1, ends.max, 0, 1, 7, -1 if ends.min else 2], dtype)


@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_operators_promote_as_in_numpy(left):
    x = np.array([3, 1]).astype(left)
    for y in [*(np.array([2, 5]).astype(right) for right in DTYPES), True, 2, 2.5, 2j]:
        operators = ARITHMETIC | ({} if np.iscomplexobj(x) or np.iscomplexobj(y) else REAL_ONLY)
        results = evaluate(f"({', '.join(f'x {symbol} y' for symbol in operators)})", x=x, y=y)
        for got, function in zip(results, operators.values(), strict=True):
            assert_matches(got, function(x, y), 1e-3)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_integer_arithmetic_wraps_and_never_traps(calc, dtype):
    x, y = extremes(dtype)[:, None], extremes(dtype)
    results = calc("(x + y, x - y, x * y, x // y, x % y, -x, abs(x), x^5)", x=x, y=y)
    with np.errstate(all="ignore"):
        for got, want in zip(results, (x + y, x - y, x * y, x // y, x % y, -x, abs(x), x**5), strict=True):
            assert_matches(got, want)


def test_float_division_matches_numpy_at_every_special_value(calc):
    y = np.array([0.0, -0.0, 0.1, -1, 5, 1e300, np.inf, -np.inf, np.nan])
    x = y[:, None]
    with np.errstate(all="ignore"):
        for got, want in zip(calc("(x // y, x % y, x ^ y)", x=x, y=y), (x // y, x % y, x**y), strict=True):
            assert_matches(got, want, 1e-15)
            assert np.array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5, 2.5])
def test_a_constant_exponent_gives_what_any_other_does(exponent):
    x = np.array([0.0, -0.0, 1e-200, -1.5, 0.3, 1e200, np.inf, -np.inf, np.nan])
    source = "(x^y, grad(x^y, x), grad(grad(x^y, x), x))"
    for got, want in zip(
        evaluate(source, x=x, y=exponent), evaluate(source, x=x, y=np.full(9, exponent, float)), strict=True
    ):
        assert_matches(got, want, 1e-15)


def test_integers_compare_exactly_whatever_their_dtypes():
    for left, right in itertools.product(["int8", "int64", "uint64"], repeat=2):
        x, y = extremes(left)[:, None], extremes(right)
        assert_matches(evaluate("x < y", x=x, y=y), x.astype(object) < y.astype(object))
    for dtype, bound in itertools.product(["uint8", "int64", "uint64"], [-1, 300, 2**63 - 1, 2**63, 2**64, -(2**70)]):
        x = extremes(dtype)
        below, same = evaluate("(x < bound, bound == x)", x=x, bound=bound)
        assert (below.tolist(), same.tolist()) == ([v < bound for v in x.tolist()], [v == bound for v in x.tolist()])


@pytest.mark.parametrize(
    "source, want",
    [
        ("float32([3]) / sqrt(64)", np.float32([0.375])),
        ("int32([2]) ^ 3 + 2*3", np.int32([14])),
        ("int32([2]) * (4/2)", np.float64([4])),
        ("int32([2]) * relu(3) * abs(-1) * floor(2)", np.int32([12])),
        ("2^100", np.float64(2.0**100)),
        ("[1, 2]^-1", np.array([1, 0.5])),
        ("True + True", np.float64(2)),
        ("int64([9007199254740993]) + 2", np.int64([9007199254740995])),
        ("uint64(2^64 - 1)", np.uint64(2**64 - 1)),
        ("exp(int8(0)) + sqrt(bool(1))", np.float32(2)),
        ("exp(int32(0))", np.float64(1)),
        ("float16([0.03125]) * 100000", np.float16([3125])),
        ("float16([0.1]) == 0.1", np.array([True])),
        ("bfloat16([0.1]) == 0.1", np.array([True])),
        ("bfloat16([3]) * 0.5 + int8(1)", np.array([2.5], BFLOAT16)),
        ("bfloat16(1) + float16(1)", np.float32(2)),
        ("bfloat16(1 + 2^-8 + 2^-40)", np.array(1 + 2.0**-7, BFLOAT16)),
        ("complex(float16(1), 2)", np.complex64(1 + 2j)),
        ("int8([1.9, -1.9])", np.int8([1, -1])),
        ("uint8(int16([-1, 300]))", np.uint8([255, 44])),
        ("bool([0, nan, 1j])", np.array([False, True, True])),
        ("where([True, False], float32(1), 0.5)", np.float32([1, 0.5])),
        ("clip(uint8([0, 200]), -1, 300)", np.uint8([0, 200])),
        ("clip(uint8([0, 200]), 5, 300)", np.uint8([5, 200])),
        ("round(float32([1.5, 0.25]), 40)", np.float32([1.5, 0.25])),
        ("round(float32([1.5]), -40)", np.float32([0])),
        ("round(1234.5678, 307)", np.float64(1234.5678)),
        ("round(int16([1250, 1351]), -2)", np.int16([1200, 1400])),
        ("(2^60 + 1) & 3 | 4", np.float64(5)),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_bare_values_and_casts(source, want):
    assert_matches(evaluate(source), want, rtol=0)


@pytest.mark.parametrize(
    "source, message",
    [
        ("uint8([1]) + 300", "300 is out of range for uint8"),
        ("int8([1]) ^ -1", "negative integer power"),
        ("int8([1]) ^ int8([-1])", "negative integer power"),
        ("int8([4]) & 4 == 4", "integer with a boolean"),
        ("float32(1j)", "imaginary"),
        ("1j < 2", "not defined for complex"),
        ("bool(1) - bool(1)", "not defined for booleans"),
        ("1.5 & 1", "not defined for floats"),
        ("gelu(1j)", "gelu is not defined for complex"),
        ("polygamma(1, 1j)", "polygamma is not defined for complex"),
        ("polygamma(-1, 2)", "from 0 to 170"),
        ("index_add(zeros(0), 0, [0], [1])", "out of range"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(TcalcError, match=message):
        evaluate(source)


@pytest.mark.parametrize("jit", ["never", "always"])
@pytest.mark.parametrize("source", ["int32(nan)", "int32(3e9)", "uint8([1.5, -1])", "full(2, inf, int64)"])
def test_a_float_that_no_integer_holds_is_an_error(source, jit):
    assert "out of its range" in run(source, "--jit", jit, status=2).stderr


@pytest.mark.parametrize("source", ["int32([-2^31 - 0.5, 2^31 - 0.5])", "uint8(-0.9)", "x = int32(nan); 1"])
def test_a_cast_that_fits_or_goes_unused_is_no_error(source):
    assert not run(source).stderr
