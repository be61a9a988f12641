"""What programs mean: syntax, dtypes, pasted NumPy, names and steps."""

import numpy as np
import pytest

from tcalc import TcalcError
from tests.support import BFLOAT16, assert_matches, evaluate, run


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("a = 1; b = 2\n\n# a comment\na + b  # another", 3),
        ("sum([1,\n  2,  # inside\n  3,])", 6),
        ("y = 2 + 3", 5),
        ("[3, 2.1, 1e-3, .5, 1_000, 5.]", [3, 2.1, 0.001, 0.5, 1000, 5]),
        ("2j * 2j", -4),
        ("[pi, e, inf, -inf]", [np.pi, np.e, np.inf, -np.inf]),
        ("True + True", 2),
        ("e = 2; pi = 3; sum = 4; e * pi * sum", 24),
        ("x = 4; [[1, 2], [3, x]]", [[1, 2], [3, 4]]),
        ("einsum('i,i', [1, 2], [3, 4]) + einsum(\"i->\", [1])", 12),
        ("[-2^2, 2^3^2, 2**3**2, 2^-1, -2**-2, (-2)^2]", [-4, 512, 512, 0.5, -0.25, 4]),
        ("[1 + 2*3, 8/4/2, 7 // 2 * 2, -7 % 3, 1 - 2 - 3, +-+1]", [7, 1, 6, 2, -4, -1]),
        ("2 * [[1, 2], [3, 4]] @ [1, 1] + 1", [7, 15]),
        ("x = [-1, .5, 2]; x > 0 & x < 1", [False, True, False]),
        ("x = [-1, .5, 2]; 0 < x <= 2 != x", [False, True, False]),
        ("True | False & False", True),
        ("~([1, 2] > 1) | False", [True, False]),
        ("(6 & 3) + (6 | 1)", 9),
        ("x = ones((2, 3)); x.sum(axis=0) + sum(x, 0) + x.sum(0, keepdims=True)", [[6, 6, 6]]),
        ("x = ones((2, 3)); [x.ndim, x.size, x.shape[0], x.T.shape[0], x.shape[-1]]", [2, 6, 2, 3, 3]),
        ("x = ones((2, 3)); zeros(x.shape[:1] + (1,))", [[0], [0]]),
        ("z = [1 + 2j]; [z.real, z.imag]", [[1], [2]]),
        ("f(a, b) = a*b + 1; f(2, b=[1, 2])", [3, 5]),
        ("f(x) = x + k; k = 1; x = 100; f(2)", 3),
        ("twice(f, x) = f(f(x)); twice(sqrt, 16)", 2),
        ("parts = ([1, 2], [3]); concatenate(parts)", [1, 2, 3]),
        ("total = [1, 2].sum; total()", 3),
        ("2^100", 2.0**100),
        ("[1, 2]^-1", [1, 0.5]),
        ("zeros(4/2)", [0, 0]),
        ("int64([9007199254740993])", [9007199254740993]),
        ("int8(127) + 1", -128),
    ],
)
def test_meaning(source, want):
    assert evaluate(source).tolist() == want


@pytest.mark.parametrize(
    "source",
    [
        "np.sum(x, axis=(0, 1), keepdims=True)",
        "numpy.linalg.norm(x, ord=np.inf, axis=1)",
        "np.max(x, 0) + x.min(0) + np.amax(x, 0)",
        "np.fft.fft(x).real",
        "x.reshape(3, -1).transpose(1, 0).ravel()",
        "x[:, np.newaxis].squeeze().astype(np.float32)",
        "x.astype('int32') + np.zeros(3, dtype=int)",
        "np.clip(x, a_min=1, a_max=None)",
        "np.concatenate((x, x), axis=None)",
        "np.stack(x, axis=1)",
        "np.std(a=x, correction=1)",
        "np.power(x, 2) * np.pi + np.arctan2(x, np.e)",
        "np.ones(x.shape, dtype=x.dtype) * np.prod(x.shape)",
        "np.pad(x, 1, mode='constant', constant_values=(7, 8))",
        "np.roll(x, (1, -1), axis=(0, 1))",
        "np.asarray(x, dtype=float)[np.argsort(-x[:, 0])]",
        "x * float(2) + int(2.7)",
    ],
)
def test_pasted_numpy(source):
    x = np.array([[0.5, 4, 2], [3, -1, 7]])
    assert_matches(evaluate(source, x=x), eval(source, {"np": np, "numpy": np, "x": x}))


@pytest.mark.parametrize(
    ("source", "given", "want"),
    [
        ("x^2.1", "float32", "float32"),
        ("k = sqrt(64); x / k", "float32", "float32"),
        ("x / x.shape[0]", "float16", "float16"),
        ("x * np.array([1, 2])", "float32", "float64"),
        ("x * array([1, 2])", "float32", "float32"),
        ("k = 3; x * grad(k^2, k)", "float32", "float32"),
        ("x * std([1, 2]) * diag([1, 2]) * [1, 2][[1, 0]]", "float32", "float32"),
        ("x^3 * (2*3) * argmax([1, 2])", "int32", "int32"),
        ("x * (4/2)", "int32", "float64"),
        ("x * 2.0", "int32", "float64"),
        ("x * 1j", "float32", "complex64"),
        ("x * ones(2)", "float32", "float64"),
        ("exp(x)", "int8", "float32"),
        ("exp(x)", "int64", "float64"),
        ("x + int8(1)", "uint8", "int16"),
        ("x + bf16(1)", "float16", "float32"),
        ("x + bf16(1)", "int8", BFLOAT16),
        ("[x[0], 2]", "float32", "float32"),
        ("astype(x, f16)", "int8", "float16"),
    ],
)
def test_dtypes(source, given, want):
    assert evaluate(source, x=np.array([1, 2], given)).dtype == want


def test_a_tuple_gives_several_results():
    assert run("x = 2; x, [x, 1]").stdout == "out_0 = 2\nout_1 = [2, 1]\n"


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("x = 3; y = x^2; grad(y, x)", 6),
        ("x = 3; u = 2*x; grad(u^2 + x, u)", 12),
        ("a = 3; b = a; grad(a*b, b)", 3),
        ("a = 3; b = 3; grad(a*b, a)", 3),
        ("x = 2; y = x^2; x = 5; y", 4),
        ("w = 2; loss = w*w; loss = loss + w; grad(loss, w)", 5),
        ("slope(t) = grad(t^3, t); x = 2; grad(slope(x), x)", 12),
        # Under another name, an update is no step.
        ("a = 4; w = a; v = w - 0.25*grad(w^2, w); grad(v * a, a)", 4),
        ("a = 4; w = a; w = w/2; grad(w * a, a)", 4),
    ],
)
def test_gradients_follow_names(source, want):
    assert evaluate(source) == want


def test_many_steps_stay_small():
    assert evaluate("w = 0\n" + "w = w - 0.25*grad((w - 3)^2, w)\n" * 200) == pytest.approx(3)


def test_a_gradient_for_a_replaced_name_is_an_error_and_any_other_unconnected_one_a_note():
    with pytest.raises(TcalcError, match="y was computed from an earlier x"):
        evaluate("x = 2; y = x^2; x = 5; grad(y, x)")
    done = run("x = 2; y = 3; grad(y, x)")
    assert done.stdout == "0\n" and "does not depend on x" in done.stderr


def test_load_takes_a_path_and_a_key(tmp_path):
    np.save(tmp_path / "x.npy", np.int16([1, 2]))
    np.savez(tmp_path / "d.npz", a=np.int16([10, 20]), b=np.int16(100))
    x, d = tmp_path / "x.npy", tmp_path / "d.npz"
    got = evaluate(f'd = load("{d}"); load("{x}") + load("{d}", "a") + load("{d}:b") + d["b"]')
    assert_matches(got, np.int16([211, 222]))
    with pytest.raises(TcalcError, match="key in quotes"):
        evaluate(f'load("{d}")[0]')


def test_shapes_and_dtypes_compare_as_wholes():
    x = np.zeros((2, 3), np.float32)
    assert evaluate("[x.shape == (2, 3), x.shape != (2,), x.shape != x.T.shape, x[0, 0].shape == ()]", x=x).all()
    assert evaluate("[x.dtype == np.float32, x.dtype == 'f32', x.dtype != f64, x.dtype == x.T.dtype]", x=x).all()
    assert not evaluate("[x.shape == (3, 2), x.shape == (2, 3, 1), x.dtype == int32]", x=x).any()


def test_a_transpose_in_pytorchs_sense_gets_a_note():
    assert "swapaxes" in run("eye(2).transpose(-2, -1)").stderr
    assert not run("eye(2).transpose(1, 0)").stderr
