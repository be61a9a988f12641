"""jacobian, hessian and gradcheck."""

import numpy as np
import pytest

from tcalc.errors import LimitError, TcalcError
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.registry import FUNCTIONS
from tests.ops.samples import all_rows
from tests.support import assert_matches, evaluate, run

# Elementwise functions are all batched by one rule, so those of the other rows stand for them.
ELEMENTWISE = tuple(f"{name}(x" for name, function in FUNCTIONS.items() if isinstance(function.call, Elementwise))
ROWS = [row for row in all_rows() if row.orders and row.varied and "f" in row.kinds]


@pytest.mark.parametrize("row", [row for row in ROWS if not row.source.startswith(ELEMENTWISE)], ids=str)
def test_every_function_can_be_batched(row):
    """Rows and columns of a Jacobian, a Hessian and gradcheck all run a graph on a stack of values."""
    value, x = evaluate(row.source, **row.inputs), row.varied[0]
    if value.dtype not in (np.float64, np.complex128):
        return
    u, v = (np.random.default_rng(0).normal(size=shape) for shape in (value.shape, row.inputs[x].shape))
    results = f"jacobian(e, {x}), grad(e, {x}, u_), hessian(e^2, {x}), grad(grad(e^2, {x}), {x}, v_), gradcheck(e, {x})"
    jacobian, slope, hessian, curvature, holds = evaluate(f"e = {row.source}; ({results})", u_=u, v_=v, **row.inputs)
    assert_matches(np.tensordot(u, jacobian, u.ndim), slope, 1e-9, 1e-11)
    assert_matches(np.tensordot(v, hessian, v.ndim), curvature, 1e-9, 1e-10)
    assert holds


def test_an_infinite_slope_stays_in_its_own_place(calc):
    x = np.array([0.0, 4, 1], "float32")
    assert_matches(calc("jacobian(sqrt(x), x)", x=x), np.diag([np.inf, 0.25, 0.5]), dtype="float32")
    assert_matches(calc("hessian(sqrt(x), x)", x=x), np.diag([-np.inf, -1 / 32, -0.25]), dtype="float32")
    tall = calc("jacobian(sqrt(x) * ones((20, 1)), x)", x=x)
    assert_matches(tall, np.tile(np.diag([np.inf, 0.25, 0.5]), (20, 1, 1)), dtype="float32")


def test_a_jacobian_has_derivatives(calc):
    x, want = np.array([1.0, 2]), np.zeros((2, 2, 2))
    want[0, 0, 0], want[1, 1, 1] = 6, 12
    assert_matches(calc("jacobian(jacobian(x^3, x), x)", x=x), want)


def test_a_thousand_variables():
    x = np.linspace(0, 1, 1000)
    share = np.exp(x) / np.exp(x).sum()
    assert_matches(evaluate("hessian(logsumexp(x), x)", x=x), np.diag(share) - np.outer(share, share), atol=1e-17)


def test_many_values_of_few_variables():
    t = np.linspace(0, 1, 100_000)
    got = evaluate("w = [2, 3]; jacobian(w[0] * exp(w[1] * t), w)", t=t)
    assert_matches(got, np.stack([np.exp(3 * t), 2 * t * np.exp(3 * t)], axis=1))


def test_rows_that_take_several_batches():
    got = evaluate("x = arange(5); jacobian(mean(x[:, None]^2 * ones(800000), axis=1), x)")
    assert_matches(got, np.diag(2.0 * np.arange(5)))


def test_constant_and_empty_jacobians():
    assert_matches(evaluate("x = [1, 2]; hessian(3 * x, x)"), np.zeros((2, 2)))
    assert_matches(evaluate("x = float32([1, 2]); jacobian(ones(3), x)"), np.zeros((3, 2), "float32"))
    assert evaluate("x = ones((0, 2)); jacobian(sum(x, axis=0), x)").shape == (2, 0, 2)


def test_a_complex_value_of_a_real_variable_gets_a_note():
    assert "real part" in run("x = [1, 2]; jacobian(fft(x), x)").stderr


def test_a_newton_step_is_a_step():
    program = "w = [3, 1]; old = w; w = w - jacobian(sum(w^2), w); grad(w, old)"
    assert_matches(evaluate(program), [0.0, 0.0])


@pytest.mark.parametrize("call", ["jacobian(x, x)", "hessian(x^3, x)", "gradcheck(x * ones((9, 1)), x)"])
def test_too_much_is_refused(call):
    with pytest.raises(LimitError, match=r"too (large|many)"):
        evaluate(f"x = ones(1e6); {call}")


SCALED = [
    ("x^2.34", "float16([0.5, 3])"),
    ("1e-200 * sin(x)", "[1, 2]"),
    ("1e10 + sin(x)", "[1, 2]"),
    ("(x + 1e10) - 1e10", "[0.3, 0]"),
    ("sin(1e9 * x)", "[0, 1e-9, 1e-3]"),
    ("sin(x)", "[1e8, 1e-30]"),
    ("exp(x)", "[-700, 0, 700, 1e-300]"),
    ("log(x)", "[1e-300, 1e300]"),
    ("log(x + 1e-20)", "0"),
    ("1 / (x - 1)", "1.000001"),
    ("sum(x^2 * [1e4, 1e-4])", "[1, 2]"),
    ("abs(x - 1)", "1.0000001"),
    ("softmax(x)", "[1, 2, -inf]"),
    ("abs(x)^2 * x", "[1 + 2j, 1e-9j]"),
    ("cholesky(x, upper=False)", "[[1, 0], [0.9999, 1]]"),
    ("svdvals(outer(x, x) + eye(3))", "[-1.9, -7e-8, 17.5]"),
    ("grad(max(x^3), x)", "[1, 2]"),
    ("sum(tanh(x))", "linspace(-1, 1, 1500)"),
]


@pytest.mark.parametrize("e, x", SCALED)
def test_gradcheck_tells_right_from_wrong_at_any_scale(e, x):
    program = f"x = {x}; e = {e}; (gradcheck(e, x), gradcheck(1.125 * e - 0.125 * detach(e), x))"
    assert evaluate(program) == (True, False)


@pytest.mark.parametrize(
    "program, holds, note",
    [
        ("x = [1, 2]; gradcheck(x^3 - detach(x^3) * 1e-4, x)", False, "wrong for 2 of 2 elements"),
        ("x = [3]; gradcheck(x * detach(x), x)", False, "x[0] is 3 by grad, and 6 by differences"),
        ("x = [1, 2]; gradcheck(softmax(detach(x)), x)", False, "only through detach"),
        ("x = 0.3; gradcheck(x + detach(round(x) - x), x)", False, "is 1 by grad, and 0 by"),
        ("x = 1 + 1j; gradcheck(real(x) + detach(imag(x)), x)", False, "imaginary part of x"),
        ("x = [1, -1]; gradcheck(log(x), x)", False, "at [1] is NaN"),
        ("x = 0; gradcheck(sqrt(x^4), x)", False, "nan by grad"),
        ("x = [0, 1]; gradcheck(abs(x) * detach(x + 1), x)", False, "1 of 2 elements of x at a kink"),
        ("x = [1, 0]; gradcheck(relu(x), x)", True, "kink, a jump or the edge of a domain"),
        ("x = [2, 2, 1]; gradcheck(max(x), x)", True, "2 of 3 elements of x at a kink"),
        ("x = [0.5, 1]; gradcheck(floor(x), x)", True, "the first is x[1]"),
        ("x = [0, 1]; gradcheck(sign(x) + cbrt(x), x)", True, "the first is x[0]"),
        ("x = [0, 1]; gradcheck(cumsum(sqrt(x)), x)", True, "the first is x[0]"),
        ("x = 30; gradcheck(tanh(x), x)", True, "rounding hides"),
        ("x = 1; gradcheck(1 + 1e-20 * sin(1e10 * x), x)", True, "rounding hides"),
        ("x = [0, 0.3]; gradcheck(x^3 + cos(x) + round(x), x)", True, ""),
        ("x = [0, 1]; gradcheck(sin(x) - x, x)", True, ""),
        ("x = [1, 2]; gradcheck(sum(softmax(x)), x)", True, ""),
        ("x = [1, 2]; gradcheck(x - detach(max(x)) - logsumexp(x - detach(max(x))), x)", True, ""),
        ("x = ones(0); gradcheck(x, x)", True, ""),
    ],
)
def test_gradcheck_says_what_it_found(program, holds, note):
    outcome = run(program)
    assert outcome.stdout == f"{holds}\n"
    assert note in outcome.stderr if note else not outcome.stderr


def test_gradcheck_on_each_path(calc):
    assert calc("x = [1, 2]; (gradcheck(x^2, x), gradcheck(x * detach(x), x))") == (True, False)


@pytest.mark.parametrize("call", ["norm(x, p)", "var(x, ddof=p - 2)", "std(x, ddof=p - 2)"])
def test_a_gradient_through_a_real_option_is_refused_and_not_left_out(call):
    start = "x = [1, 2, 4]; p = 3; "
    assert evaluate(f"{start}grad({call}, x) == grad({call.replace('p', '3')}, x)").all()
    with pytest.raises(TcalcError, match=r"no gradient through the (ord|ddof)"):
        evaluate(f"{start}grad({call} + p, p)")
