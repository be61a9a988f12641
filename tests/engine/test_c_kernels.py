"""What is particular to compiled kernels: their arithmetic, their layouts, and getting them built."""

import math
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tcalc.engine import Settings
from tests.support import BFLOAT16, COMMAND, assert_matches, evaluate, run

COMPILED = Settings(jit="always")
SPECIAL = [0.0, -0.0, 1, -1, 2, 0.5, -3, 1e-42, 5e-324, 1e38, np.inf, -np.inf, np.nan]


def any_bits(dtype, count=20_000):
    return np.random.default_rng(0).integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def assert_within_ulps(got, exact, most):
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded) & (rounded != 0)
        assert (np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))).max() <= most
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[rounded == 0]), np.signbit(rounded[rounded == 0]))


@pytest.mark.parametrize("dtype, wider", [("float32", np.float64), ("float64", np.longdouble)])
def test_exp_log_tanh_and_pow_over_the_whole_range(dtype, wider):
    if np.finfo(wider).eps >= np.finfo(dtype).eps:
        pytest.skip("long double is no wider than float64 here")
    rng = np.random.default_rng(0)
    special = np.array(SPECIAL, dtype)
    x = np.concatenate([any_bits(dtype), rng.uniform(-30, 30, 20_000).astype(dtype), np.repeat(special, len(special))])
    y = np.concatenate([rng.uniform(-1, 1, 20_000), rng.uniform(-70, 70, 20_000), np.tile(special, len(special))])
    y = y.astype(dtype)
    with np.errstate(all="ignore"):
        wide = x.astype(wider)
        exact = np.exp(wide), np.log(wide), np.tanh(wide), wide**y
    for got, want in zip(evaluate("(exp(x), log(x), tanh(x), x^y)", COMPILED, x=x, y=y), exact, strict=True):
        assert_within_ulps(got, want, 4)


def test_whole_powers_that_fit_are_exact():
    x, y = np.arange(1.0, 40)[:, None], np.arange(10.0)
    assert_matches(evaluate("x^y", COMPILED, x=x, y=y), (x.astype(int) ** y.astype(int)).astype(float), rtol=0)


@pytest.mark.parametrize("half", [np.dtype("float16"), BFLOAT16], ids=str)
def test_half_types_convert_and_round_like_the_libraries(half, calc):
    every = np.arange(0, 1 << 16, 61, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        ties = (every.astype("float32") + (every.view(np.uint16) + 1).view(half).astype("float32")) / 2
        x = np.concatenate([any_bits("float32", 1000), ties, np.nextafter(ties, 0), np.float32([65519.9, 65520, -0.0])])
        want = every.astype("float32"), x.astype(half), x.astype(half).astype("float32")
    for got, expected in zip(calc(f"(f32(h), {half}(x), f32({half}(x)))", h=every, x=x), want, strict=True):
        with np.errstate(invalid="ignore"):  # some of the NaNs signal
            assert_matches(got, expected, rtol=0)


def test_float64_is_rounded_to_a_half_type_once(calc):
    above_ties = np.array([1 + 2.0**-8, 1 + 2.0**-11]) + 2.0**-40
    to_bfloat16, to_float16 = calc("(bf16(x), f16(x))", x=above_ties)
    assert (float(to_bfloat16[0]), float(to_float16[1])) == (1 + 2.0**-7, 1 + 2.0**-10)


def test_equal_elements_give_equal_results_wherever_they_lie():
    for values in evaluate("(sin(x), x^y, erf(x))", COMPILED, x=np.full(1003, 0.7, "float32"), y=np.float32(1.3)):
        assert len(set(values.tolist())) == 1


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_transposed_operands(dtype):
    t = np.random.default_rng(0).integers(0, 100, (2, 131, 83)).astype(dtype)
    x = np.ones((2, 83, 131), dtype)
    assert_matches(evaluate("x + t.swapaxes(1, 2)", COMPILED, x=x, t=t), x + t.swapaxes(1, 2), rtol=0)


def test_patches_of_transposed_operands_under_reductions_and_scans():
    rng = np.random.default_rng(0)
    t, u, x = (rng.integers(0, 9, shape) * 1.0 for shape in [(600, 2, 150), (600, 2, 300), (150, 2, 600)])
    y = x + t.T + u[..., ::-2].T
    for source, want in {
        "y": y,
        "sum(y, 0)": y.sum(0),
        "sum(y)": y.sum(),
        "y - max(y, axis=2, keepdims=True)": y - y.max(2, keepdims=True),
        "cumsum(y, 0)": y.cumsum(0),
    }.items():
        got = evaluate(f"y = x + t.T + u[..., ::-2].T; {source}", Settings(jit="always"), x=x, t=t, u=u)
        assert_matches(got, want, rtol=0)


@pytest.mark.parametrize("length", [49, 188, 1100])
def test_spaced_operands_and_a_last_block_that_overlaps(length):
    x = np.random.default_rng(0).integers(0, 9, (5, length, 4)).astype("float32")
    y = x[..., 1] + x[:, ::-1, 0]
    source = "y = x[..., 1] + x[:, ::-1, 0]; (y, sum(y, 1), cumsum(y, 1), cumsum(y), x[..., 2::-1] + 1)"
    got = evaluate(source, Settings(jit="always", tile=3000), x=x)
    for ours, theirs in zip(got, (y, y.sum(1), y.cumsum(1), y.cumsum(), x[..., 2::-1] + 1), strict=True):
        assert_matches(ours, theirs, rtol=0)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(3, 3, 1), (2, 5, 11)])
def test_stacks_of_tiny_products(rows, inner, columns):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, (300, *shape)).astype("float32") for shape in [(rows, inner), (inner, columns)])
    got = evaluate("(a @ b, a @ t.mT, a[:1] @ b[::-1])", Settings(jit="always"), a=a, b=b, t=b.mT.copy())
    for ours, theirs in zip(got, (a @ b, a @ b, a[:1] @ b[::-1]), strict=True):
        assert_matches(ours, theirs, rtol=0)


def test_the_magnitude_of_complex64_at_every_scale():
    rng = np.random.default_rng(0)
    parts = rng.uniform(-1, 1, (20_000, 2)) * np.logspace(-44, 38, 20_000)[:, None]
    z = parts.astype("float32").view("complex64")[:, 0]
    assert_within_ulps(evaluate("abs(z)", Settings(jit="always"), z=z), abs(z.astype(complex)), 1.3)


def test_sums_down_wide_columns():
    x = np.random.default_rng(0).integers(0, 9, (3, 7, 1100)).astype("float32")
    got = evaluate("(sum(x, 1), max(x, axis=(0, 1)))", Settings(jit="always"), x=x)
    assert_matches(got[0], x.sum(1), rtol=0)
    assert_matches(got[1], x.max((0, 1)), rtol=0)


def test_long_float64_sums_stay_accurate():
    x = np.full(1_000_000, 0.1)
    assert_matches(evaluate("sum(x)", COMPILED, x=x), math.fsum(x), rtol=1e-15)


LARGE = "sum(cos(arange(2e7) * 0))"


def compiler_that(script):
    Path("cc").write_text(f"#!/bin/sh\n{script}\n")
    os.chmod("cc", 0o755)
    return os.path.abspath("cc")


@pytest.mark.parametrize(
    "script, words",
    [
        ("echo 'fatal error: no luck' >&2; exit 1", "no luck"),
        ("exit 0", "built nothing"),
        ('while [ "$1" != -o ]; do shift; done; echo junk > "$2"', "cannot compile"),
    ],
)
def test_a_broken_compiler_costs_only_speed(script, words, monkeypatch):
    monkeypatch.setenv("CC", compiler_that(script))
    monkeypatch.setenv("TCALC_CACHE", "cache")
    done = run(LARGE)
    assert done.stdout == "20000000\n" and words in done.stderr
    assert words in run(LARGE, "--jit", "always", status=2).stderr


def test_without_a_compiler_only_always_complains(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert run(LARGE)[1:] == ("20000000\n", "")
    assert "no C compiler" in run(LARGE, "--jit", "always", status=2).stderr


def start(cache):
    words = [*COMMAND, "sum(exp(arange(9) * 0))", "--jit", "always"]
    env = {**os.environ, "TCALC_CACHE": cache}
    return subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_runs_share_a_cold_cache_and_mend_a_damaged_one():
    assert [process.communicate()[0] for process in [start("cache") for _ in range(3)]] == ["9\n"] * 3
    whole = {path: path.stat().st_size for path in Path("cache").iterdir()}
    assert len(whole) == 2
    for path in whole:
        os.truncate(path, whole[path] // 2)
    assert start("cache").communicate()[0] == "9\n"
    assert all(path.stat().st_size > 0.9 * size for path, size in whole.items())


@pytest.mark.parametrize("cache", ["file/cache", "/proc"])
def test_a_cache_that_cannot_be_written_is_no_error(cache):
    Path("file").touch()
    assert start(cache).communicate()[0] == "9\n"


@pytest.mark.parametrize("dtype", ["int8", "int16", "float16"])
def test_a_short_row_of_narrow_elements(dtype):
    x = np.arange(6, dtype=dtype)
    assert_matches(evaluate("square(x)", COMPILED, x=x), x * x)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_division_through_floats_is_exact(dtype):
    ends = np.iinfo(dtype)
    edges = np.array([ends.min, ends.min + 1, 0, 1, 2, 3, 7, ends.max - 1, ends.max], dtype)
    edges = np.concatenate([edges, ~edges])
    # Sorted by size, so that whole blocks stay on the fast path; and around exact multiples, where rounding tells.
    shifts = np.repeat(np.arange(ends.bits, dtype=dtype), 20_000 // ends.bits)
    a = any_bits(dtype)[: len(shifts)] >> shifts
    b = any_bits(dtype)[::-1][: len(shifts)] >> np.maximum(shifts, np.random.default_rng(0).permutation(shifts))
    with np.errstate(all="ignore"):
        a = np.concatenate([a, a // b * b, a // b * b - 1, np.repeat(edges, len(edges))])
        b = np.concatenate([b, b, b, np.tile(edges, len(edges))])
        want = a // b, a % b
    for got, expected in zip(evaluate("(a // b, a % b)", COMPILED, a=a, b=b), want, strict=True):
        assert_matches(got, expected)


def test_every_division_of_bytes():
    a, b = np.mgrid[:256, :256].astype("uint8")
    got = evaluate("(a // b, a % b, b // a[:, :1])", COMPILED, a=a, b=b)
    with np.errstate(all="ignore"):
        for ours, theirs in zip(got, (a // b, a % b, b // a), strict=True):
            assert_matches(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floored_division_of_floats_has_numpys_bits(dtype):
    rng, special = np.random.default_rng(0), np.array(SPECIAL, dtype)
    b = rng.uniform(-3, 3, 4096).astype(dtype)
    a = np.concatenate([b * rng.integers(-9, 9, 4096).astype(dtype), b[::-1] * 50, np.repeat(special, len(special))])
    b = np.concatenate([b, b, np.tile(special, len(special))])
    with np.errstate(all="ignore"):
        want = a // b, a % b
    for got, expected in zip(evaluate("(a // b, a % b)", COMPILED, a=a, b=b), want, strict=True):
        assert_matches(got, expected, rtol=0)
        assert (np.signbit(got) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype, large", [("complex64", 89.0), ("complex128", 710.0)])
def test_complex_special_values(dtype, large):
    parts = np.array([0.0, -0.0, 1, -2.5, 0.78, large, 1e-30, 1e30, np.inf, -np.inf, np.nan])
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    with np.errstate(all="ignore"):
        want = np.abs(z), np.exp(z), z == z.T, np.isfinite(z), (z.astype("complex128") / z.T).astype(dtype)
    got = evaluate("(abs(z), exp(z), z == z.T, isfinite(z), z / z.T)", COMPILED, z=z)
    for ours, theirs in zip(got, want, strict=True):
        for part in (np.real, np.imag):
            assert_matches(part(ours), part(theirs), rtol=8 * np.finfo(dtype).eps)


def test_a_value_of_a_whole_row_has_the_bits_that_it_has_in_a_lane():
    x = np.random.default_rng(0).uniform(0, 9, (500, 1)).astype("float32")
    source = "(sin(x) + 0*y, sin(x + 0*y), bitwise_and(uint8(y), 1) + sin(x + 0*y))"
    once, *others = evaluate(source, COMPILED, x=x, y=np.zeros((500, 20), "float32"))
    assert all(other.tobytes() == once.tobytes() for other in others)
