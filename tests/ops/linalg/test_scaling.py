"""Badly scaled matrices against exact fractions, and one factorisation for a value and its gradients."""

from fractions import Fraction

import numpy as np
import pytest

from tests.engine.plans import plan_of
from tests.support import assert_matches, evaluate


def exact(a):
    """The determinant and the inverse, by Gauss-Jordan elimination in fractions."""
    n, size = len(a), Fraction(1)
    m = np.array([[Fraction(v) for v in row] for row in np.hstack([a, np.eye(n)])])
    for k in range(n):
        if (p := next(row for row in range(k, n) if m[row, k])) != k:
            m[[k, p]], size = m[[p, k]], -size
        size, m[k] = size * m[k, k], m[k] / m[k, k]
        for row in {*range(n)} - {k}:
            m[row] -= m[row, k] * m[k]
    return size, m[:, n:]


@np.vectorize
def rounded(number):
    return float(number) if abs(number) < 2**1024 else np.inf if number > 0 else -np.inf


def scrambled(n, spread, density, seed):
    """A well-conditioned matrix, with its rows shuffled and every row and column at a scale of its own."""
    rng = np.random.default_rng(seed)
    a = rng.integers(1, 8, (n, n)) * rng.choice([-1, 1], (n, n)) * (rng.random((n, n)) < density) + 8 * n * np.eye(n)
    return np.ldexp(rng.permutation(a), rng.integers(-spread, spread, (n, 1)) + rng.integers(-spread, spread, n))


MATRICES = {
    "a large row": [[3, 7e17], [2, 1]],
    "a large row of three": [[10, 2e18, 1e18], [4, 1, 3], [2, 5, 1]],
    "a subnormal pivot": [[6e-310, 1e300], [3e-310, 4e300]],
    "subnormals": [[6e-310, 1e-311], [3e-310, 4e-310]],
    "sums that overflow": [[1.5e308, 1.5e308], [-1.5e308, 1.5e308]],
    "a cofactor that overflows": np.diag([1e200, 1e200, 1e-250]),
    "the whole range": np.diag([1e-300, 1e300]),
    "a small block": [[1, 1, 1], [1, 1e-20, 2e-20], [1, 3e-20, 1e-20]],
    "a chain": np.eye(4) + 1e90 * np.eye(4, k=1),
    **{f"sparse {seed}": scrambled(5, 400, 0.5, seed) for seed in range(3)},
    "LAPACK's size": scrambled(17, 30, 0.3, 0),
}


@pytest.mark.parametrize("a", MATRICES.values(), ids=MATRICES)
def test_bad_scaling_costs_no_digits(calc, a):
    a = np.array(a, float)
    b, (size, inverse) = a[:, 0] / 3 + a[:, -1] / 2, exact(a)
    logarithm = float(
        np.log(float(abs(size) / Fraction(2) ** (bits := size.numerator.bit_length() - size.denominator.bit_length())))
    )
    wanted = {
        "det(a)": rounded(size),
        "slogdet(a)[0]": 1.0 if size > 0 else -1.0,
        "slogdet(a)[1]": logarithm + bits * np.log(2),
        "inv(a)": rounded(inverse),
        "grad(det(a), a)": rounded(size * inverse.T),
        "grad(slogdet(a)[1], a)": rounded(inverse.T),
        "solve(a, eye(a.shape[0]))": rounded(inverse),
        "grad(solve(a, b)[0], b)": rounded(inverse[0]),
    }
    for got, (source, want) in zip(calc(f"({', '.join(wanted)})", a=a, b=b), wanted.items(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-320, err_msg=source)


@pytest.mark.parametrize(
    "source, want",
    [
        ("solve([[3, 7e17], [2, 1]], [7e17, 3])", [1, 1]),
        ("solve([[3j, 7e17], [2j, 1]], [7e17, 3])", [-1j, 1]),
        ("solve(eye(2), [1e300, 1e-300])", [1e300, 1e-300]),
        ("solve([[1, 0], [3, 1]] * [1e-30, 1], [1e-30, 1])", [1, 1]),
        ("det([[6e-310j, 1e300], [3e-310j, 4e300]])", 2.1e-9j),
        ("slogdet(diag([1e-320, 1e300j]))[0]", 1j),
        ("slogdet([[1 + 2^-40]])[1]", np.log1p(2.0**-40)),
        ("a = diag([1e200, 1e-250, 0]); grad(det(a), a)", np.diag([0, 0, 1e-50])),
        ("a = diag([1e200, 1e200, 1e-250, 1]); grad(grad(det(a), a)[0, 0], a)", np.diag([0, 1e-250, 1e200, 1e-50])),
        ("cholesky([[3, 1], [1, 3]] * 2^-1060) * 2^530", np.linalg.cholesky([[3, 1], [1, 3]])),
        ("ifft([1.5e308, 1.5e308])", [1.5e308, 0]),
    ],
)
def test_no_step_leaves_the_range(calc, source, want):
    np.testing.assert_allclose(calc(source), want, rtol=1e-12)


def test_a_long_product_of_pivots_stays_in_range():
    assert evaluate("det(diag(concatenate([full(600, 2^-20), full(600, 2^20)])))") == 1


@pytest.mark.parametrize("n", [2, 17])
def test_a_nan_spares_the_rest_of_its_stack(calc, n):
    a = np.stack([np.eye(n)[::-1], 2 * np.eye(n)])
    a[0, -1, 0] = np.nan
    for got in calc("(inv(a), solve(a, eye(a.shape[-1])), grad(slogdet(a)[1], a))", a=a):
        assert np.isnan(got[0]).all()
        assert_matches(got[1], np.eye(n) / 2)


@pytest.mark.parametrize("shapes", [((4, 4), (4,)), ((3, 4, 4), (3, 4, 2)), ((4, 4), (3, 4, 2))], ids=str)
def test_one_factorisation_serves_values_and_gradients(shapes):
    source = "x = solve(a, b); y = sum(x^2) + sum(slogdet(a)[1] + det(a)); g = grad(y, a); (y, g, grad(g^2, b), inv(a))"
    plan = plan_of(source, a=shapes[0], b=shapes[1])
    assert [stage.op.name for stage in plan.stages if hasattr(stage, "op")].count("lu") == 1
