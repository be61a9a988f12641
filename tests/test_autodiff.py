"""The rules of gradients, as a user meets them."""

import random

import numpy as np
import pytest

import tcalc
from tcalc import TcalcError
from tcalc.autodiff import reverse
from tests.support import BFLOAT16, assert_matches, evaluate, finite_differences, run


@pytest.mark.parametrize(
    "program, want",
    [
        ("x = 3; y = x^2; grad(y, x)", 6),
        ("x = 3; grad(x, x)", 1),
        ("x = 3; y = x^2; grad(y^2, y)", 18),
        ("x = 3; y = x^2; grad(y * x, y)", 3),
        ("a = 3; b = 3; grad(a * b, a)", 3),
        ("a = 3; b = a; grad(a * b, a)", 6),
        ("a = 3; b = a; grad(a * b, b)", 3),
        ("f(t) = grad(t^3, t); x = 2; grad(f(x), x)", 12),
        ("x = 2; f(t) = grad(t * x, t); f(x)", 2),
        ("x = 2; f(t) = grad(t * x, t); grad(x * f(x), x)", 4),
        ("x = 2; y = x^2; x = 5; y", 4),
        ("x = 2; grad(grad(grad(grad(x^4, x), x), x), x)", 24),
        ("x = 3; grad(x * detach(x), x)", 3),
        ("x = [1, 2]; grad(x^2, x, [10, 100])", [20, 400]),
        ("x = [1, 2]; dy = [0, 0]; grad(grad(x^3, x, dy), dy)", [3, 12]),
        ("x = [[1], [2]]; grad(x * [1, 2, 3], x)", [[6], [6]]),
        ("x = 2; grad(x + ones((0, 3)), x)", 0),
        ("x = [1.5, -2]; grad(x * (x > 0) + floor(x), x)", [1, 0]),
        ("x = [1.5, -2]; grad(x * int32(x > 0), x)", [1, 0]),
        ("x = 2; loss = x^2; loss = loss + x; grad(loss, x)", 5),
        ("k = 1; x = 2 * k; x = 3 * x; grad(x^2, k)", 72),
    ],
)
def test_gradients_follow_names(program, want):
    assert_matches(evaluate(program), np.array(want, float))


@pytest.mark.parametrize(
    "step",
    ["w = w - 0.25*grad(w*k*w, w)", "g = grad(k*w^2, w); h = g/4; w = w - h", "s(v) = v - grad(k*v^2, v)/4; w = s(w)"],
)
def test_a_step_starts_a_fresh_variable(step):
    assert evaluate(f"k = 1; w = 8; {step}; {step}; (w, grad(w^2, w), grad(w, k))") == (2, 4, 0)


def test_an_assignment_to_another_name_keeps_its_history():
    assert evaluate("k = 1; w = 8; v = w - 0.25*grad(k*w^2, w); (grad(v, k), grad(v, w))") == (-4, 0.5)


def test_alternating_steps_see_each_other_as_constants():
    a, b = 1.0, 2.0
    for _ in range(30):
        a -= 0.05 * 2 * (a * b - 1) * b
        b -= 0.05 * 2 * (a * b - 1) * a
    steps = "a = a - 0.05*grad((a*b - 1)^2, a); b = b - 0.05*grad((a*b - 1)^2, b);" * 30
    assert_matches(evaluate(f"a = 1; b = 2; {steps} [a, b]"), [a, b])


@pytest.mark.parametrize("function", ["grad", "jacobian", "hessian", "gradcheck"])
@pytest.mark.parametrize(
    "program, message",
    [
        ("x = 2; y = x^2; x = 5; F(y, x)", "y was computed from an earlier x"),
        ("w = 2; y = w^2; w = w - grad(y, w); F(y, w)", "earlier w"),
        ("x = 2; F(x^2, 2 * x)", "with respect to a name"),
        ("x = int32(2); F(x^2, x)", r"float64\(x\)"),
        ("x = ones(2) > 0; F(x * 2.5, x)", r"float64\(x\)"),
        ("x = 2.5; F(int32(x) * 1.5, x)", r"float64\(x\)"),
        ("x = 2; F(int32([1, 2]) * x, x)", r"float64\(x\)"),
    ],
)
def test_what_has_no_gradient_is_an_error(function, program, message):
    with pytest.raises(TcalcError, match=message) as caught:
        evaluate(program.replace("F", function))
    assert caught.value.spans


@pytest.mark.parametrize("dy, message", [("1", "shape"), ("[1, 2, 3]", "shape"), ("[1j, 1]", "complex")])
def test_the_upstream_gradient_must_fit(dy, message):
    with pytest.raises(TcalcError, match=message):
        evaluate(f"x = [1, 2]; grad(x^2, x, {dy})")


@pytest.mark.parametrize(
    "e, note", [("y", "y does not depend on x"), ("detach(x)", "only through detach"), ("x > 0", "only through")]
)
def test_an_unconnected_gradient_is_zeros_with_a_note(e, note):
    outcome = run(f"x = [1, 2]; y = 3; grad({e}, x)")
    assert outcome.stdout == "[0, 0]\n" and note in outcome.stderr


def test_a_bare_target_accumulates_in_float64_and_stays_bare(calc):
    x = np.array([2**24, 1, 1, 1], "float32")
    slope, beside = calc("k = 2; g = grad(k * x, k); (g, g * x)", x=x)
    assert_matches(slope, 2.0**24 + 3, rtol=0)
    assert beside.dtype == np.float32


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_half_gradients_are_rounded_once(calc, dtype):
    w, b = np.array([512] + [1] * 12, dtype), np.ones(1, dtype)
    assert_matches(calc("grad(w * (0 * w + b), b)", w=w, b=b), [524], rtol=0, dtype=dtype)
    assert_matches(calc("grad(b / 1024 * 1024 / 4096 / 8192 * 8192 * 4096, b)", b=b), [1], rtol=0, dtype=dtype)


def test_each_target_gets_its_own_dtype(calc):
    a, b, z = np.float16(2), np.float64(3), np.complex64(1 + 1j)
    for got, want in zip(
        calc("y = a*b*z; (grad(y, a), grad(y, b), grad(y, z))", a=a, b=b, z=z), (a + 1, b - 1, 6), strict=True
    ):
        assert_matches(got, want, dtype=getattr(want, "dtype", "complex64"))


@pytest.mark.parametrize(
    "e, want",
    [("abs(z)^2", 4 + 10j), ("z^2", 4 - 10j), ("real(z)", 1), ("imag(z)", 1j), ("conj(z)", 1), ("1j * z", -1j)],
)
def test_complex_gradients_point_uphill(e, want):
    assert_matches(evaluate(f"z = 2 + 5j; grad({e}, z)"), complex(want))


def test_a_complex_upstream_gradient_is_not_conjugated():
    assert_matches(evaluate("z = 2 + 5j; grad(z^2, z, 1j)"), 1j * (4 - 10j))


X = np.array([-9.0, 0, 4])


@pytest.mark.parametrize(
    "e, first, second",
    [
        ("where(x > 0, sqrt(x), 0)", [0, 0, 1 / 4], [0, 0, -1 / 32]),
        ("where(x <= 0, x^2, log(x))", [-18, 0, 1 / 4], [2, 2, -1 / 16]),
        ("where(x > 0, where(x < 9, 1 / x, log(x - 9)), 0)", [0, 0, -1 / 16], [0, 0, 1 / 32]),
        ("sqrt(x)[2]", [0, 0, 1 / 4], [0, 0, -1 / 32]),
        ("sqrt(x)[[2, 2]]", [0, 0, 1 / 2], [0, 0, -1 / 16]),
        ("log(x)[x > 0]", [0, 0, 1 / 4], [0, 0, -1 / 16]),
        ("(log(x)[:, None] * ones(2)).T[0, 2:]", [0, 0, 1 / 4], [0, 0, -1 / 16]),
        ("where(x > 0, sum(sqrt(x)[:, None] * ones(2), axis=1), 0)", [0, 0, 1 / 2], [0, 0, -1 / 16]),
        ("concatenate([sqrt(x), x])[2:]", [1, 1, 1.25], [0, 0, -1 / 32]),
        ("s = sqrt(x); s[2] + where(x > 1, s * s, 0)[2]", [0, 0, 1.25], [0, 0, -1 / 32]),
        ("where(False, sqrt(x), x)", [1, 1, 1], [0, 0, 0]),
    ],
)
def test_what_was_not_selected_gets_zero(calc, e, first, second):
    got = calc(f"{e}\ny = {e.split('; ')[-1]}; g = grad(y, x); (g, grad(g, x))", x=X)
    assert_matches(np.stack(got), np.array([first, second], float))


def test_a_shared_factor_ignores_the_unselected_too(calc):
    program = "k = 3; dy = ones(3); g = grad(where(x > 0, k * sqrt(x), 0), k, dy); (g, grad(g, x), grad(g, dy))"
    for got, want in zip(calc(program, x=X), (2.0, [0, 0, 0.25], [0, 0, 2.0]), strict=True):
        assert_matches(got, want)


def test_a_zero_that_is_no_selection_does_not_hide_an_infinite_slope():
    assert np.isnan(evaluate("x = 0; grad(sqrt(x)^2, x)"))


UNARY = ["conj(A)", "real(A)", "imag(A)", "abs(A + 5)", "sign(A + 5j)", "imag(log(A + 5))", "sin(A / 2)", "A^2 / 4"]
UNARY += ["sum(A)", "mean(A * z, axis=-1, keepdims=True)", "(A * z)[::-1]", "fft(A * z)", "norm(A * z)", "var(A * z)"]
BINARY = [
    "A + B",
    "A * B",
    "A / (B + 9)",
    "complex(real(A), imag(B))",
    "where([True, False], A, B)",
    "(A * r) @ (B * r)",
]


def random_formula(chooser, depth):
    if depth == 0:
        return chooser.choice(["z", "z", "r", "(0.5 - 1j)"])
    form = chooser.choice(chooser.choice([UNARY, BINARY]))
    return form.translate({ord(name): f"({random_formula(chooser, depth - 1)})" for name in "AB"})


@pytest.mark.parametrize("seed", range(40))
def test_complex_derivatives_match_differences_without_holomorphy(seed):
    e = f"z * {random_formula(random.Random(seed), 3)} + r"
    inputs = {"z": np.array([0.3 - 0.7j, -0.6 + 0.2j]), "r": np.array([0.8, -0.4]), "dy": np.array([1 + 2j, 0.5 - 1j])}
    for source in (e, f"grad({e}, z, dy) * [1j, 2] + grad({e}, r, dy)"):
        function = tcalc.compile(source, {name: (array.shape, array.dtype) for name, array in inputs.items()})
        slopes = evaluate(f"y = {source}; (grad(y, z), grad(y, r), grad(y, dy))", **inputs)
        for name, got in zip(inputs, slopes, strict=True):
            want = finite_differences(lambda v: function(inputs | {name: v}), inputs[name])  # noqa: B023
            assert_matches(got, want, 1e-6, 1e-6)


def test_a_runaway_order_is_refused_and_a_long_expression_is_not(monkeypatch):
    monkeypatch.setattr("tcalc.autodiff.reverse._MOST_NODES", 100)
    with pytest.raises(TcalcError, match=r"order of derivative is too high.* 100 steps"):
        evaluate("x = 0.5; y = tanh(x)\n" + "y = grad(y, x)\n" * 30)
    long_sum = " + ".join(["sin(x)"] * 500)
    assert evaluate(f"x = 0.5; grad(grad({long_sum}, x), x)") == pytest.approx(-500 * np.sin(0.5))


@pytest.mark.parametrize("order", ["ws", "ws[::-1]"])
def test_gradients_for_many_names_share_one_walk(order, monkeypatch):
    walked, walk = [], reverse.whole_ancestry
    monkeypatch.setattr(reverse, "whole_ancestry", lambda *given: walked.append(walk(*given)) or walked[-1])
    source = (
        f"ws = []; L = 0\nfor i in range(100): ws.append(i * 1.); L = L + ws[i]^2\nsum([grad(L, w) for w in {order}])"
    )
    assert evaluate(source) == 9900
    assert sum(map(len, walked)) < 4 * len(walked[-1])
