"""What many tests share: the ways to run a program, and references that do not use the code under test."""

import contextlib
import io
import json
import os
import sys
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np

from tcalc.api import evaluation
from tcalc.api.tensors import value_of
from tcalc.cli.main import main
from tcalc.engine import Settings
from tcalc.session import Session

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
COMMAND = [sys.executable, "-m", "tcalc"]

PATHS = {
    "reference": Settings(jit="never"),
    "tiles": Settings(jit="never", tile=7, threads=2),
    "c": Settings(jit="always", tile=200, threads=2),
}
CUPY = Settings(engine="cupy")
"""It needs the `cupy` fixture."""
ON_A_GPU = bool(os.environ.get("TCALC_TEST_GPU"))


def evaluate(source, settings=PATHS["reference"], /, **inputs):
    """Like tcalc.evaluate, with every setting in reach and notes dropped."""
    session = Session(settings, lambda note: None, seed=0)
    for name, given in inputs.items():
        session.bind(name, value_of(name, given))
    return evaluation.Compiled(session, source, {})()


def widen(array):
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def assert_matches(got, want, rtol=1e-12, atol=0.0, dtype=None):
    """The same shape, the dtype of `want` unless one is given, and close values."""
    want = np.asarray(want)
    assert got.shape == want.shape
    assert got.dtype == (want.dtype if dtype is None else dtype)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(widen(got), widen(want), rtol=rtol, atol=atol)


def finite_differences(function, x, step=1e-6):
    """The gradient of real(sum(function(x))), for a complex x as dL/dRe + i dL/dIm."""
    x = widen(x)
    units = (1, 1j) if x.dtype.kind == "c" else (1,)
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = [sum(u * np.sum(function(x + u * d) - function(x - u * d)).real for u in units) for d in nudges]
    return np.array(slopes, x.dtype).reshape(x.shape) / (2 * step)


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def run(*words, status=0, stdin=b"", may_fault=False):
    """The command line in this process, with no terminal."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    data = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)
    piped = io.TextIOWrapper(io.BufferedReader(data), encoding="utf-8")
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), mock.patch("sys.stdin", piped):
        code = main([str(word) for word in words])
    outcome = Outcome(code, out.buffer.getvalue().decode(errors="surrogateescape"), err.getvalue())
    assert status is None or code == status, outcome
    assert may_fault or "a fault in tcalc" not in outcome.stderr, outcome
    return outcome
