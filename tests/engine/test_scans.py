"""Scans along any axis take their elements in order, however the tiles cut them."""

import numpy as np
import pytest

from tcalc.engine import Settings
from tests.engine.plans import plan_of
from tests.support import assert_matches, evaluate

X = np.random.default_rng(0).uniform(0.5, 1.6, (23, 5, 70))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_forwards_and_backwards(axis, calc):
    sums, products, backwards = calc(f"s = cumsum(x*2, {axis}); (s, cumprod(x, {axis}), grad(s, x, x))", x=X)
    assert_matches(sums, np.cumsum(X * 2, axis), rtol=0)
    assert_matches(products, np.cumprod(X, axis), rtol=0)
    assert_matches(backwards, np.flip(np.cumsum(np.flip(X, axis), axis), axis) * 2, rtol=0)


@pytest.mark.parametrize("jit", ["never", "always"])
def test_a_row_longer_than_any_tile_keeps_its_wide_total(jit):
    x = np.full(300_001, 0.1, "float32")
    want = np.cumsum(x, dtype="float64").astype("float32")
    sums, backwards = evaluate("s = cumsum(x); (s, grad(s, x, x))", Settings(jit=jit, tile=7000, threads=3), x=x)
    assert_matches(sums, want, rtol=0)
    assert_matches(backwards, want[::-1], rtol=0)


def test_narrow_integers_down_a_few_columns(calc):
    x = np.random.default_rng(0).integers(-128, 128, (150, 3), "int8")
    assert_matches(calc("cumsum(x, 0)", x=x), np.cumsum(x, 0))


def test_a_zero_absorbs_factors_that_would_overflow(calc):
    x = np.full((300, 2), 1e30)
    x[0] = 0, -0.0
    assert calc("cumprod(x, 0)", x=x).tobytes() == np.cumprod(x, 0).tobytes()


@pytest.mark.parametrize("tile", [6, 100])
def test_the_gpu_hands_totals_from_tile_to_tile(tile, cupy):
    x = X[:, 0, :9].astype("float32")
    sums, backwards = evaluate("s = cumsum(x, 0); (s, grad(s, x, x))", Settings(engine="cupy", tile=tile), x=x)
    assert_matches(sums, np.cumsum(x, 0, "float64"), 1e-7, dtype="float32")
    assert_matches(backwards, np.cumsum(x[::-1], 0, "float64")[::-1], 1e-7, dtype="float32")


def test_a_scan_is_fused_with_its_operand():
    assert str(plan_of("cumsum(exp(x), axis=0)", x=(5000, 5000))) == "out0 = fused[exp cumsum](in0)"
