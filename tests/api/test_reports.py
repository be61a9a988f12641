import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tcalc
from tests.support import BFLOAT16, run

X = np.random.default_rng(0).normal(size=(4, 130)).astype("float32")


def test_reports_are_the_commands_own():
    got = np.where(np.arange(130) < 128, X * 2, 0)
    np.savez("got.npz", out=got, grad_x=X * 0 + 2), np.savez("ref.npz", out=X * 2, grad_x=X * 0 + 2), np.save("x", X)
    mapping = {"out": got, "grad_x": X * 0 + 2}
    for report, words, status in (
        (tcalc.diff(mapping, Path("ref.npz"), rtol=1e-3), ["diff", "got.npz", "ref.npz", "--rtol", "1e-3"], 1),
        (tcalc.check("x * 2", {"x": X}, mapping), ["check", "x * 2", "x=x.npy", "--got", "got.npz"], 1),
        (tcalc.show(mapping), ["show", "got.npz"], 0),
    ):
        assert f"{report}\n" == run(*words, status=status).stdout
        assert report.json == run(*words, "--format", "json", status=status).json
        assert bool(report) == (status == 0)


def test_explain_and_why():
    assert run("x = [1, 4]; sqrt(x)", "--explain").stdout == f"{tcalc.explain('x = [1, 4]; sqrt(x)')}\n[1, 2]\n"
    assert "sqrt made a NaN" in str(found := tcalc.why("sqrt(x) + 1", {"x": X})) and not found
    assert tcalc.why("x + 1", {"x": X})


def test_a_report_in_a_notebook_keeps_names_as_text():
    html = tcalc.show({"<b>[red]": X})._repr_html_()
    assert "&lt;b&gt;[red]" in html and "<b>" not in html


def test_assertions():
    tcalc.assert_close((X, X), (X.copy(), X.astype("float64")))
    with pytest.raises(AssertionError, match="out_1"):
        tcalc.assert_close((X, X), (X, -X))
    tcalc.assert_correct(lambda a, b: np.exp(a) * b, "exp(a) * b", X, 3)
    with pytest.raises(AssertionError, match="out: wrong"):
        tcalc.assert_correct(lambda a: np.multiply(a, 0, out=a), "a * 2", X)
    assert X.any()


def test_the_gradients_of_several_results_add_up():
    a, b = X[0], X[1]
    program, inputs = "(x * 2, sum(x * x), x > 0)", {"x": X[2]}
    upstream = a, b[0], None
    assert tcalc.check(program, inputs, {"grad_x": 2 * a + 2 * X[2] * b[0]}, upstream=upstream).verdict == "rounding"
    assert tcalc.check(program, inputs, {"grad_x": 2 * a}, upstream=upstream).verdict == "wrong"


@pytest.mark.parametrize(
    ("got", "options", "cause"),
    [
        ({}, {}, "nothing to check"),
        ({"out": X, "grad_x": None}, {}, "is None"),
        ((X, X), {}, "1 result, and the kernel 2"),
        (X, {"upstream": X}, "without a gradient"),
        ([1.0], {"engine": "tpu"}, "tpu"),
    ],
)
def test_a_check_that_would_check_less_than_it_was_given_is_refused(got, options, cause):
    with pytest.raises(tcalc.TcalcError, match=cause):
        tcalc.check("x", {"x": X}, got, **options)


def test_a_mapping_is_a_container():
    model = {"h": {0: {"w": X}}, "pair": (X, X + 1), "unreadable": "text"}
    assert tcalc.evaluate('sum(m["pair.1"] - m["h.0.w"])', {"m": model}) == pytest.approx(X.size)
    with pytest.raises(TypeError, match=r"m\['unreadable'\] must be a tensor"):
        tcalc.evaluate('m["unreadable"]', {"m": model})


def test_8_bit_floats_are_widened():
    result = tcalc.evaluate("x", {"x": np.array([0.5, 448], ml_dtypes.float8_e4m3fn)})
    assert (result.dtype, result.tolist()) == (np.float32, [0.5, 448])


@pytest.mark.filterwarnings("ignore:.*V2 is read as bfloat16")
@pytest.mark.parametrize("path", ["m.npz", "m.safetensors"])
def test_a_mapping_is_saved_in_its_order_and_loaded_lazily(path):
    tensors = {"z": X.T, "a": np.uint8([1, 2, 3]), "m": X.astype(BFLOAT16), "d": X.astype("float64")}
    tcalc.save(path, tensors)
    loaded = tcalc.load(path)
    assert list(loaded) == list(tensors) and "a" in loaded and loaded.get("b") is None
    for key, tensor in tensors.items():
        np.testing.assert_array_equal(loaded[key], tensor, strict=True)
    np.testing.assert_array_equal(tcalc.load(f"{path}:z"), X.T)
    assert tcalc.evaluate('sum(m["a"])', {"m": loaded}) == 6


def test_a_format_for_one_tensor_takes_no_more():
    tcalc.save("x.npy", X)
    with pytest.raises(tcalc.TcalcError, match="one tensor"):
        tcalc.save("x.npy", {"a": X + 1, "b": X})
    np.testing.assert_array_equal(tcalc.load("x.npy"), X)


def test_pytorch_is_never_imported_unasked():
    code = (
        "import sys, numpy, tcalc; [getattr(tcalc, name) for name in tcalc.__all__]; x = numpy.ones(2);"
        "tcalc.assert_correct(lambda x: x, 'x', x); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("compute", ["float8_e5m2", "fp32", np.int32, 32])
def test_an_unknown_compute_is_refused(compute):
    with pytest.raises(tcalc.TcalcError, match="compute must be one of float64, float32, tf32, float16, bfloat16"):
        tcalc.check("x", {"x": X}, X, compute=compute)


def test_compute_may_be_a_dtype():
    for compute in ("float32", np.float32, X.dtype):
        assert tcalc.check("x * x", {"x": X}, X * X, compute=compute).json["tensors"][0]["compute"] == "float32"
