"""Large reductions that seem to need two passes read their operand once, and keep every rule of the small ones."""

import numpy as np
import pytest
import scipy.special

from tcalc.engine import Settings
from tcalc.ops.reduce.blocks import BLOCK
from tests.engine.plans import plan_of
from tests.support import CUPY, assert_matches, evaluate

RNG = np.random.default_rng(0)


@pytest.fixture(params=["never", "always", "cupy"])
def calc(request, monkeypatch):
    """Small tensors count as large."""
    monkeypatch.setattr("tcalc.ops.reduce.blocks._LONGEST_ROW_IN_CACHE", 100)
    if request.param == "cupy":
        request.getfixturevalue("cupy")
    settings = CUPY if request.param == "cupy" else Settings(jit=request.param, tile=5000)
    return lambda source, **inputs: evaluate(source, settings, **inputs)


@pytest.mark.parametrize(
    "source",
    ["argmax(x)", "argmin(x, 0)", "argmax(x, 1)", "var(x)", "(mean(x, 0), std(x, 0))", "norm(x)", "logsumexp(x)"],
)
@pytest.mark.parametrize("shape", [(3000, 5000), (300, 1_000_003)])
def test_the_operand_is_read_once(source, shape):
    plan = plan_of(source, x=shape)
    reads = [(buffer, stage.layouts[at]) for stage in plan.stages for at, buffer in enumerate(stage.reads)]
    size = np.prod(shape)
    assert size <= sum(layout.unbroadcast().size for buffer, layout in reads if buffer.size == size) < 1.01 * size
    assert max(buffer.size for stage in plan.stages for buffer in stage.writes) < size / 100


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_first_extreme_down_columns_and_across_blocks(dtype, calc):
    x = RNG.integers(-3, 4, (6, BLOCK + 50)).astype(dtype)
    x[4, BLOCK + 7] = x[5, 3] = 9
    if dtype == "float32":
        x[:, :3] = np.array([[-0.0, 0, -1, 0, -0.0, -2], [1, np.inf, -np.nan, 2, np.nan, -np.inf], [-np.inf] * 6]).T
    got = calc("(argmax(x, 0), argmin(x, 0), argmax(x, 1), argmin(x), argmax(x[:, 3:]))", x=x)
    for ours, theirs in zip(got, (x.argmax(0), x.argmin(0), x.argmax(1), x.argmin(), x[:, 3:].argmax()), strict=True):
        assert_matches(ours, theirs)


def test_variance_where_the_first_elements_are_unlike_the_rest(calc):
    x = RNG.standard_normal((2048, 6)).astype("float32")
    x[:8, 0] += 1e6
    x[:, 1] += 1e6
    x[:, 2] = 0.1
    x[:, 3] *= 1e18
    x[0, 4], x[-1, 5] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_matches(calc("var(x, 0)", x=x), x.astype(float).var(0), 7e-8, dtype="float32")


def test_logsumexp_of_peaks_that_tie_within_and_across_blocks(calc):
    x = np.full((3, 2 * BLOCK), -200, "float32")
    x[0, [1, 2]] = x[1, [1, BLOCK]] = x[2, [1, 2, BLOCK, -1]] = 0
    assert_matches(calc("logsumexp(x, 1)", x=x), np.log([2, 2, 4]), 1e-7, dtype="float32")


def test_logsumexp_across_blocks(calc):
    x = RNG.standard_normal((6, 2 * BLOCK + 9)).astype("float32")
    x[1] -= 60
    x[1, BLOCK + 1] = 0
    x[2, :BLOCK] = x[3] = -np.inf
    x[4, -1], x[5, 0] = np.inf, np.nan
    want = scipy.special.logsumexp(x.astype(float), 1)
    assert 0 < want[1] < 1e-20
    assert_matches(calc("logsumexp(x, 1)", x=x), want, 3e-7, dtype="float32")


@pytest.mark.parametrize("q", [0, 0.3, 0.5, 1])
def test_a_single_quantile_of_long_lines(q, calc):
    x = RNG.standard_normal((3, 1000))
    x[2, 5] = np.nan
    value, gradient = calc(f"m = quantile(x, {q}, axis=1); (m, grad(m[:2], x))", x=x)
    assert_matches(value, np.quantile(x, q, axis=1))
    assert_matches((gradient[:2] * x[:2]).sum(1), value[:2])


@pytest.mark.parametrize("q", [0.001, 0.25, 0.5])
def test_selection_from_a_sample_that_misleads(q):
    length = 200_000
    x = np.stack([RNG.standard_normal(length), RNG.integers(0, 3, length), np.arange(length) % 59, np.arange(length)])
    x = np.concatenate([x, np.where(RNG.random((1, length)) < 0.6, np.nan, 1)])
    assert_matches(evaluate(f"quantile(x, {q}, axis=1)", x=x), np.quantile(x, q, axis=1))
