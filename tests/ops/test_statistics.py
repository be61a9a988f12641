"""Reductions where they are hard: extreme scales, kinks, zeros, ties, half types and empty axes."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.engine import Settings
from tcalc.ops.reduce import prod
from tests.support import assert_matches, evaluate, finite_differences

PATTERN = np.array([3.0, -4.0, 12.0, 1.0])


@pytest.mark.parametrize(
    ("dtype", "powers"), [("float32", [-120, -70, 0, 70, 123]), ("float64", [-1010, -520, 0, 520, 1020])]
)
def test_norm_and_std_keep_their_digits_at_every_scale(dtype, powers, settings):
    scales = 2.0 ** np.array(powers)
    x, rtol = np.outer(scales, PATTERN).astype(dtype), 4 * np.finfo(dtype).eps
    source = "n = norm(x, axis=1); s = std(x, 1); n, s, norm(x, 3, 1), grad(n, x), grad(s, x)"
    norm, std, cubic, for_norm, for_std = evaluate(source, settings, x=x)
    assert_matches(norm, scales * np.linalg.norm(PATTERN), rtol, dtype=dtype)
    assert_matches(std, scales * PATTERN.std(), rtol, dtype=dtype)
    assert_matches(cubic, scales * np.linalg.norm(PATTERN, 3), rtol, dtype=dtype)
    assert_matches(for_norm, np.tile(PATTERN / np.linalg.norm(PATTERN), (5, 1)), rtol, dtype=dtype)
    assert_matches(for_std, np.tile((PATTERN - 3) / PATTERN.std() / 4, (5, 1)), rtol, dtype=dtype)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("std([1.5e308, 1.7e308])", 1e307),
        ("std([1.7e308, -1.7e308, -1.7e308])", 1.7e308 / 3 * math.sqrt(8)),
        ("var([1.2e154, -1.2e154])", 1.44e308),
        ("var([1e200, -1e200])", np.inf),
        ("var(1e16 + [0, 2, 2])", 8 / 9),
        ("norm([3e-200j, 4e-200])", 5e-200),
        ("norm([inf, 1])", np.inf),
        ("norm([nan, 1e300])", np.nan),
        ("std([inf, 1])", np.nan),
        ("var([1, 2], ddof=2)", np.inf),
        ("int64(prod([3^19, -3^20])) == int64(-3^39)", True),
        pytest.param("k = 3;" + "k = prod([k, k]);" * 60 + "k", np.inf, id="squarings"),
        ("median([1.7e308, 1.5e308])", 1.6e308),
        ("quantile([-1.7e308, 1.7e308], 0.75)", 8.5e307),
        ("quantile([-inf, 1, 2, inf], [0, 1/3, 0.5, 2/3, 0.9])", [-np.inf, 1, 1.5, 2, np.inf]),
        ("median([[1, nan, 2], [inf, inf, 1]], 1)", [np.nan, np.inf]),
        ("nanmax([[nan, nan], [nan, -inf]], 1)", [np.nan, -np.inf]),
        ("nanmean([[nan, nan], [nan, 1]], 1)", [np.nan, 1]),
        ("argmax([[1, nan, nan], [2, 5, 5]], 1)", [1.0, 1]),
        ("o = zeros(0); [prod(o), norm(o), norm(o, inf), norm(o, 3), nansum(o)]", [1.0, 0, 0, 0, 0]),
        ("o = zeros(0); [var(o), std(o), median(o), nanmean(o)]", [np.nan] * 4),
    ],
)
def test_edge_values(source, want):
    assert_matches(evaluate(source), want)


@pytest.mark.parametrize(
    ("x", "function", "want"),
    [
        ([0, 0], "norm(x)", [0, 0]),
        ([0, 0], "norm(x)^2 + norm(x, 3) + norm(x, 0.5) + norm(x, 1) + norm(x, inf)", [0, 0]),
        ([0.1] * 3, "std(x) + std(f32(x))", [0, 0, 0]),
        ([[0.7, 0.7], [1, 3]], "std(x, 1)", [[0, 0], [-0.5, 0.5]]),
        ([2, -2, 1], "norm(x, inf)", [0.5, -0.5, 0]),
        ([5, np.nan, 5, 1], "nanmax(x)", [0.5, 0, 0.5, 0]),
        ([np.nan, 4], "nansum(sqrt(x)) + nanmean(sqrt(x)) + nanmin(sqrt(x))", [0, 0.75]),
        ([2, 9, 2, 0, 5], "median(x)", [0.5, 0, 0.5, 0, 0]),
        ([0, 4, 9], "median(sqrt(x))", [0, 0.25, 0]),
        ([0, 4], "sort(sqrt(x))[-1]", [0, 0.25]),
        ([[0, 4], [4, 0]], "tril(sqrt(x), -1) + triu(sqrt(x), 1)", [[0, 0.25], [0.25, 0]]),
        ([[4, 0], [0, 4]], "diagonal(sqrt(x))", [[0.25, 0], [0, 0.25]]),
        ([0, 0.25, 1], "quantile([1, 3, 7], x)", [4, 4, 8]),
        ([1e-200, 1e-200, 3], "prod(x)", [3e-200, 3e-200, 0]),
        ([np.inf, 2], "prod(x)", [2, np.inf]),
    ],
)
def test_gradients_at_kinks_and_ties(x, function, want):
    assert_matches(evaluate(f"grad({function}, x)", x=np.array(x, float)), np.array(want, float))


@pytest.mark.parametrize("x", [[3, 0, 4, 2], [0, 5, 0, 2], [0, 0, 0, 7]])
def test_products_have_every_derivative_at_zeros(x):
    def derivative(length, by):
        """Of the product of the first few elements."""
        if len(set(by)) < len(by) or max(by) >= length:
            return 0
        return math.prod(x[at] for at in range(length) if at not in by)

    for name, lengths in (("prod", [4]), ("cumprod", range(1, 5))):
        got = evaluate(f"h = hessian({name}(x), x); grad({name}(x), x), h, jacobian(h, x)", x=np.array(x, float))
        for order, tensor in enumerate(got, 1):
            want = [sum(derivative(n, by) for n in lengths) for by in itertools.product(range(4), repeat=order)]
            assert tensor.ravel().tolist() == want


def test_the_streaming_gradient_of_a_product_takes_zeros_and_infinities(monkeypatch, settings):
    monkeypatch.setattr(prod, "_MOST_ELEMENTS_TO_SCAN", 0)
    x = np.array([[2, 4, 6], [5, 0, -3], [0, 7, 0], [-np.inf, 2, 3], [np.inf, -np.inf, 2], [np.nan, 2, 3]])
    want = [[np.delete(row, at).prod() for at in range(3)] for row in x]
    assert_matches(evaluate("grad(prod(x, 1), x)", settings, x=x), want)


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("cumsum(bf16(ones(1000)))[-1]", 1000),
        ("x = bf16(ones(1000)); grad(cumsum(x), x)[0]", 1000),
        ("prod(f16([256, 256, 256, 2^-12]))", 4096),
        ("cumprod(f16([256, 256, 2^-12]))[-1]", 16),
        ("std(f16([-40000, 40000]))", 40000),
        ("var(bf16(tile([255, 253], 500)))", 1),
        ("norm(f16([3000, 4000]))", 5000),
        ("nanmean(f16([40000, nan, 56000]))", 48000),
        ("median(f16([40000, 56000]))", 48000),
        ("sum(sparse(bf16(ones((1000, 1)))), 0)[0]", 1000),
    ],
)
def test_half_types_accumulate_wide(source, want):
    got = evaluate(source)
    assert got.itemsize == 2 and float(got) == want


def test_variance_is_exact_beside_a_large_mean():
    x = 1e9 + np.random.default_rng(0).normal(size=50) * 1e-5
    mean = sum(map(Fraction, x)) / 50
    assert_matches(evaluate("var(x)", x=x), float(sum((Fraction(v) - mean) ** 2 for v in x) / 50), 1e-15)


@pytest.mark.parametrize("axis", [1, (0, 2), (2, 1)])
@pytest.mark.parametrize("order", [None, 0, 1, -1, 2, -2, 0.5, np.inf, -np.inf, "fro", "nuc"])
def test_every_order_of_norm(order, axis):
    x, source = np.random.default_rng(1).normal(size=(2, 3, 4)), f"norm(x, {order!r}, {axis}, True)"
    try:
        want = np.linalg.norm(x, order, axis, True)
    except ValueError:
        with pytest.raises(TcalcError, match="no norm of order"):
            evaluate(source, x=x)
        return
    got, gradient = evaluate(f"{source}, grad({source}, x)", x=x)
    assert_matches(got, want)
    assert_matches(gradient, finite_differences(lambda v: np.linalg.norm(v, order, axis), x), 1e-5, 1e-7)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 0, (2, 0)])
def test_quantiles_over_any_axes(axis, keepdims):
    x, q = np.random.default_rng(2).normal(size=(4, 3, 2)), np.array([[0, 0.35], [0.5, 1]])
    got = evaluate(f"quantile(x, q, {axis}, {keepdims})", x=x, q=q)
    assert_matches(got, np.quantile(x, q, axis, keepdims=keepdims))


@pytest.mark.parametrize(
    "function",
    ["std(x, 0)", "var(x)", "norm(x)", "prod(x, 1)", "nanmean(x)", "nanmax(x, 0)", "cumsum(x, 1)", "argmax(x) * x"],
)
def test_values_and_gradients_stream(function):
    source = f"x = linspace(1, 1.001, 1100^2).reshape(1100, 1100); y = {function}; sum(y) + sum(grad(y, x))"
    assert np.isfinite(evaluate(source, Settings(jit="never", memory=6_000_000)))


@pytest.mark.parametrize(
    "method",
    [
        "lower",
        "higher",
        "nearest",
        "midpoint",
        "inverted_cdf",
        "averaged_inverted_cdf",
        "closest_observation",
        "interpolated_inverted_cdf",
        "hazen",
        "weibull",
        "median_unbiased",
        "normal_unbiased",
    ],
)
def test_every_method_of_quantile(method):
    x, q = np.random.default_rng(0).normal(size=(2, 8)), np.arange(17) / 16
    holes = np.where([[0, 1, 0, 0, 0, 1, 1, 1], [0] * 8], np.nan, x)
    for name, data in (("quantile", x), ("quantile", np.int16(9 * x)), ("nanquantile", holes)):
        want = getattr(np, name)(data, q, 1, method=method)
        assert_matches(evaluate(f"{name}(x, q, 1, method='{method}')", x=data, q=q), want, atol=1e-14)
    long = np.sin(np.arange(300.0))
    assert_matches(evaluate(f"quantile(x, 0.9, method='{method}')", x=long), np.quantile(long, 0.9, method=method))


def test_a_partial_sum_may_overflow():
    x = np.array([[1.5e308, 1.5e308, -1.5e308], [5e-324, 0, 0], [1.5e308, 1.5e308, 0]])
    assert evaluate("sum(x, 1)", x=x).tolist() == [1.5e308, 5e-324, np.inf]


def test_bins_that_no_float_can_tell_apart_are_refused():
    with pytest.raises(TcalcError, match="too narrow for 10 bins"):
        evaluate("histogram(x)[0]", x=1700000000000000000 + np.array([0, 900]))
