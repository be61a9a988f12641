import numpy as np
import pytest

from tcalc.repl.loop import transcript
from tests.diagnose.dumps import changed, save
from tests.support import run


def why(*words):
    return run(*words, "--why").stderr.removeprefix("why: ").splitlines()


def test_the_operation_its_place_the_element_and_the_operands():
    assert why("1 + pow(x, y)", "x=[[1, 2], [-3, -4]]", "y=[2, 0.5]") == [
        "pow made a NaN at [1, 1], which reaches the result",
        "  1 + pow(x, y)",
        "      ^^^^^^^^^",
        "  x is -4",
        "  y is 0.5",
    ]


@pytest.mark.parametrize(
    ("program", "first"),
    [
        ("sum(sqrt(x))", "sqrt made a NaN at [0]"),
        ("sqrt(x)[1:]", "sqrt made a NaN at [1]"),
        ("where(x < -1, 0, sqrt(x))", "sqrt made a NaN at [1]"),
        ("where(x < 0, 0, sqrt(x)) + asin(x)", "asin made a NaN at [0]"),
        ("unused = log(x); acos(x)[2:]", "acos made a NaN at [3]"),
        ("a = sqrt(x); asin(x) + a", "sqrt made a NaN at [0]"),
        ("(outer(sqrt(x), x) @ x)[1]", "sqrt made a NaN at [1]"),
        ("sort(sqrt(-x))", "sqrt made a NaN at [3]"),
        ("f(a) = 1 / a; f(x)", "divide made inf at [2]"),
        ("sqrt(sparse(diag(-x)))", "sqrt made a NaN at [3, 3] of the sparse tensor"),
        ("where(x > 0, log(x), 0)", "there is no NaN or inf"),
        ("int32(x) // 0", "there is no NaN or inf"),
    ],
)
def test_only_what_reaches_the_result_is_blamed(program, first):
    assert why(program, "x=[-2, -1, 0, 3]")[0].startswith(first)


@pytest.mark.parametrize(
    ("program", "first"),
    [
        ("cumsum(x / y)[1]", "cumsum made inf at [1]"),
        ("cumprod(x / y)[1]", "cumprod made inf at [1]"),
        ("cumsum(x / y)[2]", "divide made inf at [2]"),
        ("grad(y[[0, 0, 1]], y, x / y)[0]", "the gradient of subscript made inf at [0]"),
        ("grad(y[[0, 0, 1]], y, x / y)[1]", "divide made inf at [2]"),
    ],
)
def test_a_sum_over_part_of_a_line_is_not_blamed_on_the_rest(program, first):
    assert why(program, "x=[1e308, 1e308, 1]", "y=[1.0, 1, 0]")[0].startswith(first)


@pytest.mark.parametrize(
    "program",
    ["median(x, axis=0)", "quantile(x, [0.1, 0.9])", "nanmax(x[1, 1:])", "softmax(x)", "std(x)", "det(x)", "cumsum(x)"],
)
def test_a_function_that_hands_on_a_nan_did_not_make_it(program):
    save(x=[[1, 2], [3, np.nan]])
    assert why(program, "x=x.npy") == ["the input x held a NaN at [1, 1], which reaches the result"]


def test_a_nan_is_traced_to_the_overflow_before_it():
    lines = why("exp(x) / sum(exp(x))", "x=float16([1, 12, 3])")
    assert lines[0] == "exp made inf at [1]" and lines[4].endswith("is too large for float16")
    assert lines[5] == "then divide made a NaN at [1], which reaches the result"


@pytest.mark.parametrize(
    "call", ["var(r, axis=1, ddof=d)", "std(r, 1, ddof=d)", "norm(r, 2 + d, axis=1)", "norm(r, ord=d + 1, axis=1)"]
)
def test_a_named_option_hides_nothing(call):
    assert why(f"r = sqrt(x); {call}[1]", "x=[[1, -1], [2, -3]]", "d=1")[0].startswith("sqrt made a NaN at [1, 1]")


@pytest.mark.parametrize(
    ("program", "made", "absorbed"),
    [
        ("h * rsqrt(mean(h^2))", "pow made inf at [1]", "then rsqrt made 0 of it, "),
        ("1 / (1 + exp(h))", "exp made inf at [1]", "then divide made 0 of it at [1], "),
        ("tanh(h * h)[1]", "multiply made inf at [1]", "then tanh made 1 of it at [1], "),
        ("m = softmax(h + [-inf, 0]); m / sum((m * h)^2)", "pow made inf at [1]", "then divide made 0 of it at [0], "),
        ("(h^2 > 9)[::-1]", "pow made inf at [1]", "then greater made True of it at [1], "),
        ("int32(9 / h^2)", "pow made inf at [1]", "then divide made 0 of it at [1], "),
        ("mean(argmax(h^2) == [0, 1])", "pow made inf at [1]", "then argmax made 1 of it, "),
        ("argmax(sqrt(2 - h))", "sqrt made a NaN at [1]", "then argmax made 1 of it, "),
    ],
)
def test_an_inf_or_nan_that_became_a_finite_number(program, made, absorbed):
    first, second = (line for line in why(program, "h=f16([1, 300])") if line[0] != " ")
    assert first == made and second.startswith(absorbed)


@pytest.mark.parametrize(
    "program",
    [
        "tanh(h * h)[0]",
        "softmax(h + [0, -inf])",
        "softmax(where(h > 1, -inf, h))",
        "min(h^2)",
        "nanmax(h * [1, nan])",
        "(h^2 > 9)[0]",
        "grad(min(h^2), h)",
        "where(h < 2, sqrt(2 - h), 0) > 0",
    ],
)
def test_an_inf_that_was_given_or_dropped_is_not_reported(program):
    assert why(program, "h=f16([1, 300])") == ["there is no NaN or inf in the result"]


def test_the_backward_pass():
    lines = why("sum(sqrt(x) * w)", "x=[4, 0]", "w=[1, 0]", "--grad", "x")
    assert lines[0] == "the gradient of sqrt made a NaN at [1], which reaches grad_x"
    assert lines[2:] == ["      ^^^^^^^", "  the gradient from sqrt(x) * w is 0", "  x is 0"]


def test_an_input_is_named_but_what_was_made_comes_first():
    save(x=[np.nan, 1, -1])
    assert why("x + 1", "x=x.npy") == ["the input x held a NaN at [0], which reaches the result"]
    assert why("sqrt(x)", "x=x.npy")[0].startswith("sqrt made a NaN at [2]")


def test_the_first_element_among_many_tiles():
    save(x=np.asfortranarray(changed(np.ones((700, 600), np.float32), ([699, 650], [0, 599]), [-1, -2])))
    lines = why("sum(log(x))", "x=x.npy", "--jit", "never", "--threads", 2)
    assert lines[0].startswith("log made a NaN at [650, 599]") and lines[-1] == "  x is -2"


def test_stdout_and_the_status_are_left_alone():
    assert run("sqrt(-1)", "--why", "--format", "json").json["out"]["data"] == "nan"


def test_a_new_nan_gets_a_note_unasked():
    assert run("sqrt([1, -1])").stderr.startswith("note: sqrt made a NaN at [1]")
    assert run("sqrt([1, -1])", "--why").stderr.count("sqrt made") == 1


@pytest.mark.parametrize(
    "words", ["x=x.npy -o y.npy", "x=x.npy -o x.npy", "x={n}.npy -o o/{n}.npy", "x={n}.npy -o {n}.npy"]
)
def test_so_does_one_that_is_written_even_over_its_input(words):
    save(x=[1.0, -1.0])
    assert (
        "sqrt made a NaN at [1], which reaches the result\n  sqrt(x)\n  ^^^^^^^\n  x is -1"
        in run("sqrt(x)", *words.split()).stderr
    )
    assert np.isnan(np.load(words.split()[-1].replace("{n}", "x"))[1])


@pytest.mark.parametrize("words", ["x+1 x=x.npy", "nan+1", "1/0", "sqrt(-1) --quiet", "x+1 x=x.npy -o y.npy"])
def test_no_note_unasked(words):
    save(x=[np.nan])
    assert run(*words.split()).stderr == ""


def test_source_stays_text():
    np.savez("m.npz", **{"\x1b[2J": -1.0, "b": 2.0})
    text = "\n".join(why('sqrt(m["\x1b[2J"])', "m=m.npz"))
    assert r'm["\x1b[2J"] is -1' in text and "\x1b" not in text


def test_the_repl_looks_back_through_earlier_lines():
    screen = transcript(["x = [1, -1];", "y = log(x);", "z = 2 * y;", ":why z + 1", ":why x"])
    assert "log made a NaN at [1], which reaches the result\n  y = log(x)" in screen
    assert screen.endswith("there is no NaN or inf in the result\n")
