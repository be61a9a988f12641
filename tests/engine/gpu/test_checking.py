"""`check` and `assert_correct` on tensors that lie on the device give the host's reports, and leave them there."""

import numpy as np
import pytest

import tcalc
from tcalc.diagnose.check import subject
from tests.engine.gpu.double.cuda import counted
from tests.support import BFLOAT16, ON_A_GPU

X = np.random.default_rng(0).standard_normal((48, 32), np.float32)
LAYER, Y = "relu(x @ x.T) / 7", np.maximum(X @ X.T, 0) / 7
CASES = {
    "float32": (LAYER, Y, "rounding"),
    "bfloat16": (LAYER, Y.astype(BFLOAT16), "rounding"),
    "scaled": (LAYER, Y * np.float32(1.001), "wrong"),
    "a NaN": (LAYER, np.where(Y.max() == Y, np.nan, Y), "wrong"),
    "complex": ("complex(x, 1) * x", (X + 1j) * X, "rounding"),
    "integer": ("int32(x * 9) // 2", (X * 9).astype("int32") // 3, "wrong"),
}


@pytest.mark.parametrize("name", CASES)
def test_check(cupy, name):
    source, got, verdict = CASES[name]
    report = tcalc.check(source, {"x": cupy.asarray(X)}, cupy.asarray(got))
    assert report.verdict == verdict
    assert ON_A_GPU or str(report) == str(tcalc.check(source, {"x": X}, got))


@pytest.mark.skipif(ON_A_GPU, reason="it reads the double's counters")
def test_a_kernel_that_passes_brings_down_only_statistics(cupy, monkeypatch):
    monkeypatch.setattr(subject, "_SAMPLE", 16)
    x = cupy.asarray(np.vstack([X, X + 1]))
    with counted() as counts:
        tcalc.assert_correct(lambda x: cupy.maximum(x @ x.T, 0) / 7 + 99 - 99, f"{LAYER} + 99 - 99", x)
    assert counts.products > 2 and counts.bytes_out < len(x) ** 2 * 4 / 10
    with pytest.raises(AssertionError, match="out: wrong"):
        tcalc.assert_correct(lambda x: (x @ x.T) / 7, LAYER, x)
