"""minimize: where it ends, and what it says when that is no minimum."""

import numpy as np
import pytest

from tests.support import run

ROSENBROCK = "f(p) = sum(100*(p[1:] - p[:-1]^2)^2 + (1 - p[:-1])^2)\n"


@pytest.mark.parametrize(
    "program, want",
    [
        (ROSENBROCK + "minimize(f, [-1.2, 1, 0.5])", [1, 1, 1]),
        ("f(p) = 1e-30 * sum((p - [[1, 2]])^2); minimize(f, zeros((1, 2)))", [[1, 2]]),
        ("f(p) = (p/1e7 - 3)^2 + 5; minimize(f, 0)", 3e7),
        ("f(p) = (p^2 - 2)^2; minimize(f, minimize(f, 1))", 2**0.5),
        ("f(p) = 100*p - log(p); minimize(f, 0.5)", 0.01),
        ("f(p) = (p - 5)^2 if p > 1 else 20 - 4*p; minimize(f, -3)", 5),
        ("y = float32([1, 2]); f(p) = sum((p - y)^2); minimize(f, int8([0, 0]))", [1, 2]),
        ("f(p) = sum((p - [1, 2])^2); minimize(f, [9, 9], bounds=[(None, None), (3, None)])", [1, 3]),
        ("from scipy.optimize import minimize\nf(p, c) = (p[0] - c)^2\nminimize(f, 0, args=(4,)).x", [4]),
    ],
)
def test_it_finds_the_minimum(program, want):
    outcome = run(program)
    np.testing.assert_allclose(eval(outcome.stdout), want, rtol=1e-6)
    assert not outcome.stderr


@pytest.mark.parametrize(
    "program, cause",
    [
        ("minimize(sum, [1, 2], maxfun=300)", "did not converge"),
        (ROSENBROCK + "minimize(f, [-1.2, 1], maxfun=5)", "did not converge in 5 evaluations"),
        ("minimize(floor, 0.5)", "no slope at the start"),
    ],
)
def test_what_may_be_no_minimum_is_an_error(program, cause):
    assert cause in run(program, status=2).stderr


def test_a_start_on_a_peak_or_a_saddle_is_left():
    assert float(run("cos(minimize(cos, 0))").stdout) == -1
    assert float(run("f(p) = p[0]^2 + (p[1]^2 - 1)^2; f(minimize(f, [0, 0]))").stdout) < 1e-20
    assert run("minimize(square, 0)").stdout == "0\n"


@pytest.mark.parametrize(
    "program, message",
    [
        ("minimize(exp, [1, 2])", "gives one real number"),
        ("minimize(log, -1)", "not finite at the start"),
        ("minimize([1], [1])", "expected a function"),
        ("c = 2; f(p) = (p - c)^2; grad(minimize(f, 0), c)", "no gradient through minimize"),
    ],
)
def test_errors(program, message):
    assert message in run(program, status=2).stderr
