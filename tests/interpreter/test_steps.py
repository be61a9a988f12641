"""Gradients beside steps, and second derivatives at the tip of a cone."""

import numpy as np
import pytest

from tcalc import TcalcError
from tests.support import evaluate, run

LOSS = "X = [1., 2]; loss(w) = sum((X*w - 1)^2); lr = 0.05; w0 = 1.; w = w0\n"


@pytest.mark.parametrize("passes", [1, 12, 60])
@pytest.mark.parametrize(
    "before, step, target",
    [
        ("", "w -= lr*grad(loss(w), w)", "lr"),
        ("", "w -= lr*grad(loss(w), w)", "w0"),
        ("s = -3.; rate = exp(s)", "w -= rate*grad(loss(w), w)", "s"),
        ("s = 2.; w = s/2", "w -= lr*grad(loss(w), w)", "s"),
        ("b = 0.5; m = 0", "m = b*m + grad(loss(w), w); w -= lr*m", "b"),
        ("rates = full(99, 0.05)", "w -= rates[i]*grad(loss(w), w)", "rates"),
        ("", "g = grad(loss(w), w); w = w - lr*g", "w0"),
        ("step(v) = v - 0.05*grad(loss(v), v)", "w = step(w)", "w0"),
        ("step(v, r) = v - r*grad(loss(v), v)", "w = step(w, lr)", "lr"),
        ("ws = [v for v in (1., 2.)]", "ws = [v - lr*grad(loss(v), v) for v in ws]; w = ws[0]", "lr"),
        ("", "w -= lr*grad(loss(w) * lr + (w - w0)^2, w)", "lr"),
        ("", "w -= lr*grad(loss(w) + (w - w0)^2, w)", "w0"),
    ],
)
def test_what_steers_a_step_gets_no_partial_gradient(before, step, target, passes):
    source = f"{LOSS}{before}\nfor i in range({passes}):\n  {step}\n"
    with pytest.raises(TcalcError, match=f"{target} is a coefficient or the starting point"):
        evaluate(f"{source}grad(loss(w) + sum({target}), {target})")
    assert evaluate(f"{source}w = detach(w); sum(grad(loss(w) + sum({target}), {target}))") in (1, 99)


def test_every_kind_of_gradient_is_refused():
    for words in ["; jacobian(w * lr, lr)"], ["; hessian(w * lr^2, lr)"], ["; w + lr", "--grad", "lr"]:
        assert "coefficient" in run(f"w -= lr*grad(w^2, w){words[0]}", "w=1", "lr=0.1", *words[1:], status=2).stderr


def test_a_step_under_another_name_is_differentiated():
    assert evaluate("lr = 0.1; w = 1; w1 = w - lr*grad(w^2, w); grad(w1^2 + lr, lr)") == pytest.approx(-2.2)


@pytest.mark.parametrize("before", ["", "lr = 0.1 / sum(X^2)", "w = X[0]"])
@pytest.mark.parametrize("passes", [1, 60])
def test_the_data_of_a_fit_gets_its_partial_gradient(before, passes):
    w, got = evaluate(f"{LOSS}{before}\nfor i in range({passes}):\n  w -= lr*grad(loss(w), w)\nw, grad(loss(w), X)")
    np.testing.assert_allclose(got, 2 * (np.array([1, 2]) * w - 1) * w)


def test_alternating_updates_stay_partial():
    a, b = 1, 2
    for _ in range(30):
        a -= b / 4
        b -= a / 4
    source = "a = 1; b = 2\nfor i in range(30):\n  a -= grad(a*b, a)/4\n  b -= grad(a*b, b)/4\n[a, b]"
    np.testing.assert_allclose(evaluate(source), [a, b])


@pytest.mark.parametrize(
    "source, want",
    [
        ("norm(x)^2", 2 * np.eye(2)),
        ("n * n", 2 * np.eye(2)),
        ("norm(x) * norm(x)", 2 * np.eye(2)),
        ("exp(-n^2 / 2)", -np.eye(2)),
        ("n^3", np.zeros((2, 2))),
        ("n", np.zeros((2, 2))),
        ("sum(norm(stack([x, x + 1]), axis=1)^2)", 4 * np.eye(2)),
        ("sum(cos(abs(x)) * [1, 3])", -np.diag([1, 3])),
        ("norm(abs(x))^2", 2 * np.eye(2)),
        ("abs(x[0] + 1j*x[1])^2", 2 * np.eye(2)),
        ("hypot(x[0], 2*x[1])^2", np.diag([2, 8])),
        ("std(x, ddof=1)^2", [[1, -1], [-1, 1]]),
    ],
)
def test_a_smooth_function_of_a_cone_has_its_hessian_at_the_tip(calc, source, want):
    np.testing.assert_allclose(calc(f"x = [0., 0]; n = norm(x); hessian({source}, x)"), want, atol=1e-15)


def test_a_fourth_derivative_at_the_tip_is_right_or_nan():
    fourth = "x = 0.; grad(grad(grad(grad({}^4, x), x), x), x)"
    assert evaluate(fourth.format("abs(x)")) == 24 and np.isnan(evaluate(fourth.format("norm([x, 0])")))


@pytest.mark.parametrize(
    "source, want",
    [
        ("z = [[0, 0], [-inf, -inf]]; grad(cross_entropy(z, [0, -100]), z)", [[-0.5, 0.5], [0, 0]]),
        (
            "z = [[0, 0], [nan, 1]]; grad(cross_entropy(z, [0, 7], ignore_index=7, label_smoothing=0.5), z)",
            [[-0.25, 0.25], [0, 0]],
        ),
        ("cross_entropy([[0, 0, -inf]], [[1., 0, 0]])", np.log(2)),
        ("z = [[0, 0, -inf]]; grad(cross_entropy(z, [[1., 0, 0]]), z)", [[-0.5, 0.5, 0]]),
        ("cross_entropy([[0, 0, -inf]], [0], [1, 1, 0], label_smoothing=0.3)", 0.9 * np.log(2)),
        ("cross_entropy([[0, 0, -inf]], [2])", np.inf),
    ],
)
def test_masked_rows_and_classes_cost_nothing(source, want):
    np.testing.assert_allclose(evaluate(source), want)
