"""stress without PyTorch: a kernel in NumPy, and a program as the reference."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tcalc

X = np.random.default_rng(0).normal(size=(4, 12)).astype("float32")


def test_a_kernel_that_ignores_strides():
    def kernel(x):
        return x.ravel("K").reshape(x.shape) * 2

    assert tcalc.stress(lambda x: x * 2, "x * 2", X, cases=60)
    (finding,) = tcalc.stress(kernel, "x * 2", X, cases=60).json["findings"]
    assert (finding["cause"], finding["shapes"]) == ("a transposed layout in x", "x (2, 2)")
    exec(finding["test"], names := {"np": np, "tcalc": tcalc, "kernel": kernel})
    with pytest.raises(AssertionError, match="out: wrong"):
        names["test_stress_finding"]()


def test_a_write_beside_a_view():
    def kernel(x):
        x.base.reshape(-1)[-1] = 7
        return x * 2

    with pytest.raises(AssertionError, match="wrote to 1 element of the memory around it"):
        tcalc.assert_correct(kernel, "x * 2", X.copy()[:3])


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_kernel_that_kills_the_process_leaves_word(tmp_path):
    script = """
import os, numpy as np, tcalc
tcalc.stress(lambda x: x * 2, "x * 2", np.ones(5), cases=3)
tcalc.stress(lambda x: os.kill(os.getpid(), 9) if len(x) == 17 else x * 2, "x * 2", np.arange(5.0) - 2)
"""
    root = str(Path(tcalc.__file__).parents[1])
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {root!r})\n{script}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (file,) = tmp_path.glob("tcalc-crash-*.py")
    assert done.returncode == -9 and "randn(17)" in file.read_text() and file.read_text() in done.stderr


def test_a_kernel_that_gives_nothing_has_failed_and_not_refused():
    report = tcalc.stress(lambda x: None if x.shape[-1] % 4 else x * 2, "x * 2", X, vary=["sizes"], cases=14)
    assert report.json["findings"][0]["cause"] == "a last axis that is no multiple of 4" and not report.json["refused"]

    def refuses(x):
        if x.shape[-1] % 4:
            raise tcalc.TcalcError("unsupported")
        return x * 2

    assert tcalc.stress(refuses, "x * 2", X, vary=["sizes"], cases=14)


def test_families_that_can_vary_nothing_are_an_error():
    with pytest.raises(tcalc.TcalcError, match="no dtypes to vary"):
        tcalc.assert_correct(lambda x: x * 2, "x * 2", X, stress=["dtypes"])


def test_a_mask_that_allows_no_other_size_leaves_the_rest_to_vary():
    mask = np.tri(*X.shape, dtype=bool)

    def kernel(x):
        return np.where(mask, x * 2, np.nan)

    with pytest.raises(tcalc.TcalcError, match="no sizes to vary"):
        tcalc.assert_correct(kernel, "x * 2", X, where=mask, stress=["sizes"])
    for vary in (None, ["sizes", "values"]):
        with pytest.warns(RuntimeWarning, match="untested: other sizes"):
            assert tcalc.stress(kernel, "x * 2", X, where=mask, vary=vary, cases=8)
    assert not tcalc.stress(lambda x: kernel(x.clip(-50, 50)), "x * 2", X, where=mask, cases=60)
    assert tcalc.stress(kernel, "x * 2", X, where=mask, vary=["values"], cases=5)


def test_a_mask_stays_where_the_example_only_seems_not_to_need_it():
    rows = np.arange(4)[:, None] < 3
    assert tcalc.stress(lambda x: x * 2 * rows, "x * 2", X * rows, where=rows, cases=30)


ROWS = np.broadcast_to(np.arange(4)[:, None] < 3, X.shape)


@pytest.mark.parametrize(("where", "padding"), [(X > 0, 2), (np.ones(X.shape, bool), 2), (ROWS, 7), ({"out": ROWS}, 7)])
def test_a_mask_keeps_only_the_lengths_that_it_has_to(where, padding):
    def honest(x):
        return np.concatenate([x[:3] * 2, x[3:] * padding])

    def kernel(x):
        return honest(x) * (x.shape[-1] % 4 == 0)

    assert tcalc.stress(honest, "x * 2", X, where=where, vary=["sizes"], cases=14).json["shapes_passed"] > 5
    (finding,) = tcalc.stress(kernel, "x * 2", X, where=where, vary=["sizes"], cases=14).json["findings"]
    assert finding["cause"] == "a last axis that is no multiple of 4"
    exec(finding["test"], names := {"np": np, "tcalc": tcalc, "kernel": kernel, "where": where})
    with pytest.raises(AssertionError, match="out: wrong"):
        names["test_stress_finding"]()
