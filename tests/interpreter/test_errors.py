"""Errors: what they say, where they point, and the limits."""

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.errors import LimitError
from tests.support import evaluate

INPUTS = {"m": np.ones((3, 4)), "v": np.ones(3), "n": np.int32([1, 4])}


def error_of(source):
    with pytest.raises(TcalcError) as caught:
        evaluate(source, **INPUTS)
    return caught.value


# The places that an error must point at are in braces.
@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("pow({m}, {v})", "write v[:, None]"),
        ("pow({y=v}, {x=m})", "cannot broadcast (3, 4) with (3,)"),
        ("1 + {m}.maximum({v})", "write v[:, None]"),
        ("np.maximum({m}, {v})", "cannot broadcast"),
        ("0 < {m} < {v}", "write v[:, None]"),
        ("where(True, {m}, {v})", "cannot broadcast"),
        ("m.reshape(4, 3).sum({2})", "axis 2 is out of range"),
        ("sum(m, keepdims=True, {axis=(0, -2)})", "repeated"),
        ("squeeze(m, {0})", "its length is not 1"),
        ("m.sum(0).{reshape(5)}", "which has 4 elements"),
        ("m.reshape({2}, {1.5})", "whole number, not 1.5"),
        ("m.T.{summ}(0)", "did you mean sum"),
        ("np.{sqr}", "did you mean sqrt"),
        ("{sqr}(2)", "did you mean sqrt"),
        ("1 + {w}", "unknown name w"),
        ("sum({sin})", "call it"),
        ("{m.sum} + 1", "call it"),
        ("zeros(3, float32, {5})", "at most 2 arguments"),
        ("sum(m, {axes=0})", "did you mean axis"),
        ("sum(m, 0, {axis=0})", "given twice"),
        ("sum(m, {keepdims=2})", "True or False"),
        ("{pow(m)}", "pow needs y"),
        ("pow(m, {'3'})", 'the string "3"'),
        ("stack([{v}, v, {m}])", "cannot stack (3,) with (3, 4)"),
        ("concatenate([{m}, m, {m.T}])", "other axes must agree"),
        ("concatenate([v, {'a'}])", "not the string"),
        ("concatenate([{v}, {[v]}], 0)", "cannot join"),
        ("1 + [{[1, 2]}, {[3]}]", "cannot stack (2,) with (1,)"),
        ("a = [[[1], [2]], [{[3]}, {[4, 5]}]]", "tuple"),
        ("[1, {'a'}]", "not the string"),
        ("[int8(1), {300}]", "300 is out of range for int8"),
        ("m[0, {4}]", "index 4 is out of range for axis 1 of length 4"),
        ("m[:, {[0, -5]}]", "index -5 is out of range"),
        ("m[0, {::0}]", "step"),
        ("m[{0.5:}, 0]", "whole number"),
        ("m[{[0, 1]}, {[0, 1, 2]}]", "cannot be paired"),
        ("m[:, {v > 0}]", "the mask has shape (3,)"),
        ("v[{0}, {0}]", "needs 2 axes"),
        ("m[{...}, 0, {...}]", "only once"),
        ("m[{'a'}]", "no part named"),
        ("m[{1j}]", "complex"),
        ("at = (0, 9); m[{at}]", "index 9"),
        ("m.shape[{2}]", "a tuple of length 2"),
        ("{sin}[0]", "call it"),
        ("{v}(0)", "square brackets"),
        ("sum = 1; {sum}(v)", "np.sum"),
        ("f(a) = {a} @ {a}; f(m)", "inner lengths"),
        ("f(a) = {a} @ {a}\n1 + {f(m)}", "inner lengths"),
        ("f(a) = a; {f(1, 2)}", "do not fit f(a)"),
        ("{True = 1}", "constant"),
        ("grad(v, {2*v})", "with respect to a name"),
        ("grad(n, {n})", "float64(n)"),
        ("{n}^{-1}", "negative"),
        ("argmax({zeros(0)})", "empty axis"),
        ("median({1j})", "complex"),
        ("{quantile(v, v + 1)}", "between 0 and 1"),
        ("{norm(m, 3)}", "no norm of order 3"),
        ("{pad(v, 1, 'edgy')}", "mode cannot be"),
        ("diag({ones((2, 2, 2))})", "use diagonal"),
        # Habits
        ("{n} & {4 == 4}", "(flags & 4) == 4"),
        ("{(v > 0)} ^ {(v < 2)}", "xor"),
        ("max(v, {0})", "maximum"),
        ("{(1, 2)} * 2", "square brackets"),
        ("zeros(2, {3})", "zeros((2, 3))"),
        ("{a, b} = v", "2 names for 3 items"),
        ("sum({runs}/x.npy)", 'load("runs/x.npy")'),
        ("{model}.pt", 'load("model.pt")'),
        ("{sparse(v)}^2", "though square"),
    ],
)
def test_errors_point_at_their_cause(marked, words):
    pieces = marked.replace("}", "{").split("{")
    places = [(len("".join(pieces[:at])), pieces[at]) for at in range(1, len(pieces), 2)]
    error = error_of("".join(pieces))
    assert words in str(error)
    assert sorted((span.start, span.text) for span in error.spans) == places


def calls(depth):
    return "f0(x) = x + 1\n" + "".join(f"f{k + 1}(x) = f{k}(x)\n" for k in range(depth - 1)) + f"f{depth - 1}(1)"


@pytest.mark.parametrize(
    ("program", "most"),
    [
        (lambda n: "(" * n + "2" + ")" * n, 200),
        (lambda n: "abs(" * n + "2" + ")" * n, 200),
        (calls, 200),
        (lambda n: "sum(" + "[" * n + "2" + "]" * n + ")", 32),
        (lambda n: "t = 2\n" + "t = (t,)\n" * n + "sum(t)", 32),
        (lambda n: "t = 2\n" + "t = [t]\n" * n + "sum(t)", 32),
        (lambda n: "2" + " " * (n - 1), 1 << 20),
    ],
)
def test_limits_at_their_edge(program, most):
    assert evaluate(program(most)) == 2
    with pytest.raises(LimitError):
        evaluate(program(most + 1))


@pytest.mark.parametrize(
    "source",
    [
        "f(x) = f(x); f(1)",
        "f(x) = g(x); g(x) = f(x); f(1)",
        "t = (1, 2)\n" + "t = (t, t)\n" * 31 + "sort(t)",
        "t = (1, 2)\n" + "t = (t, t)\n" * 5000 + "sum(t)",
        "t = (1, 2)\n" + "t = t + t\n" * 40,
        "t = [1, 2]\n" + "t = [t, t]\n" * 40,
        "t = ones(2)\n" + "t = concatenate([t, t])\n" * 70,
        "tile(ones(9), (1e9, 1e9))",
        "pad(ones(2), 1e18)",
        "diag(ones(1e7))",
        "dense(sparse([[0, 0]], [1], (1e12, 1e12)))",
    ],
)
def test_runaway_growth_is_refused(source):
    assert isinstance(error_of(source), LimitError)


def test_long_chains_are_no_nesting():
    assert evaluate("x = 1; grad(" + " + ".join(["x"] * 3000) + ", x)") == 3000
    assert evaluate("x = [2]; " + "-" * 2000 + "x" + ".T" * 2000).tolist() == [2]
