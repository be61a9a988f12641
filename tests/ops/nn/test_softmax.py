import mpmath as mp
import numpy as np
import pytest
from scipy import special

from tcalc import TcalcError
from tests.support import BFLOAT16, assert_matches, evaluate, widen

INF, NAN = np.inf, np.nan
FUNCTIONS = {
    "softmax(x)[0]": lambda *x: mp.exp(x[0]) / sum(map(mp.exp, x)),
    "log_softmax(x)[0]": lambda *x: x[0] - mp.log(sum(map(mp.exp, x))),
    "logsumexp(x)": lambda *x: mp.log(sum(map(mp.exp, x))),
}


@pytest.mark.parametrize("source", FUNCTIONS)
def test_a_dominant_entry_leaves_the_small_results_accurate(calc, source):
    for x in ([0, -45, -47], [-45, 0, -2], [3, 3, -40]):
        got = calc(f"y = {source}; g = grad(y, x); (y, g, grad(g[0], x))", x=np.float32(x))
        with mp.workprec(200):
            value = FUNCTIONS[source](*map(mp.mpf, x))
            first = [mp.diff(FUNCTIONS[source], x, orders) for orders in [(1, 0, 0), (0, 1, 0), (0, 0, 1)]]
            second = [mp.diff(FUNCTIONS[source], x, orders) for orders in [(2, 0, 0), (1, 1, 0), (1, 0, 1)]]
        assert_matches(got[0], np.float32(value), 1e-6)
        assert_matches(got[1], np.float32(first), 1e-6)
        # A tie puts the second derivative of softmax at one of its zeros.
        assert_matches(got[2], np.float32(second), 1e-6, 1e-7 if x[0] == x[1] else 0)


def test_masked_infinite_and_huge_rows(calc):
    x = np.float32([[-INF, -INF], [-INF, 4], [INF, 1], [5e9, 5e9], [NAN, 1], [-3e38, 3e38]])
    got = calc("total = logsumexp(x, axis=1); (softmax(x), log_softmax(x), total, grad(total, x))", x=x)
    shares = np.float32([[NAN, NAN], [0, 1], [1, 0], [0.5, 0.5], [NAN, NAN], [0, 1]])
    assert_matches(got[0], shares)
    with np.errstate(divide="ignore"):
        assert_matches(got[1], np.log(shares), 1e-6)
    assert_matches(got[2], np.float32([-INF, 4, INF, 5e9, NAN, 3e38]))
    assert_matches(got[3], np.float32([[0.5, 0.5], *shares[1:]]))


def test_a_masked_row_passes_no_nan_to_two_derivatives(calc):
    x = np.array([[-INF, -INF], [3, 3]])
    first, second = calc("g = grad(logsumexp(logsumexp(x, axis=1)), x); (g, grad(g[1, 0], x))", x=x)
    assert_matches(first, [[0, 0], [0.5, 0.5]])
    assert_matches(second, [[0, 0], [0.25, -0.25]])


def test_several_axes_and_none():
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert_matches(evaluate("softmax(x, axis=(2, 0))", x=x), special.softmax(x, axis=(0, 2)))
    assert_matches(evaluate("log_softmax(x, axis=None)", x=x), special.log_softmax(x))
    assert_matches(evaluate("logsumexp(x, axis=(0, -1))", x=x), special.logsumexp(x, axis=(0, 2)))
    assert evaluate("(softmax(3), log_softmax(3), logsumexp(3))") == (1, 0, 3)
    assert_matches(evaluate("logsumexp(zeros((3, 0)), axis=1)"), np.full(3, -INF))


def test_half_types_are_summed_wide_and_rounded_once():
    x = np.random.default_rng(0).normal(size=4000).astype(BFLOAT16)
    assert_matches(evaluate("softmax(x)", x=x), special.softmax(widen(x)), 2.0**-8, dtype=BFLOAT16)


@pytest.mark.parametrize(
    "source, message",
    [("softmax([1j])", "softmax is not defined for complex"), ("logsumexp([1], axis=1)", "axis 1 is out of range")],
)
def test_errors(source, message):
    with pytest.raises(TcalcError, match=message):
        evaluate(source)
