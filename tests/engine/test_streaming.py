"""Files that are larger than --memory: what streams, what spills, and what is refused."""

import os
import tempfile
from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax

from tcalc.storage import spill
from tests.support import assert_matches, run

X = np.random.default_rng(0).standard_normal((2000, 500))
W, Y = X[0], X[:, 0]
LIMIT = ["--memory", "4MB", "--jit", "never"]


@pytest.fixture(autouse=True)
def inputs(scratch_folder, tmp_path, monkeypatch):
    np.save("x.npy", X)
    np.savez("m.npz", w=W, y=Y)
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "program, want",
    [
        ("(x - mean(x, axis=0)) / std(x)", lambda: (X - X.mean(0)) / X.std()),
        ("softmax(x)", lambda: softmax(X, axis=1)),
        ("softmax(x, axis=0)", lambda: softmax(X, axis=0)),
        ("x.T", lambda: X.T),
        ("grad(mean((x @ w - y)^2), w)", lambda: X.T @ (X @ W - Y) / 1000),
        ("grad(mean((x @ w - y)^2), x)", lambda: np.outer(X @ W - Y, W) / 1000),
        ("grad(log_softmax(x), x)", lambda: 1 - 500 * softmax(X, axis=1)),
    ],
)
def test_work_on_twice_the_memory(program, want, order):
    np.save("x.npy", np.asarray(X, order=order))
    run(program, "x=x.npy", "w=m.npz:w", "y=m.npz:y", "-o", "o.npy", *LIMIT)
    assert_matches(np.load("o.npy"), want(), 1e-10, 1e-12)


def test_a_large_intermediate_goes_to_a_temporary_file_that_is_removed():
    with mock.patch.object(spill, "spill_store", wraps=spill.spill_store) as spy:
        run("x.T.reshape(-1)[::-2]", "x=x.npy", "-o", "o.npy", *LIMIT)
    assert spy.called and not os.listdir("temporary")
    assert_matches(np.load("o.npy"), X.T.reshape(-1)[::-2])


@pytest.mark.parametrize("words", [["2*x"], ["sort(x.reshape(-1))", "-o", "o.npy"]])
def test_what_cannot_fit_is_refused_with_its_size(words):
    complaint = run(*words, "x=x.npy", *LIMIT, status=2).stderr
    assert "the limit is 4 MB" in complaint and not os.path.exists("o.npy")
    needed = float(complaint.split("needs ")[1].split(" MB")[0])
    assert 8 <= needed < 50


@pytest.mark.parametrize("place", ["i", ":, i", "i.reshape(2, -1), :"])
def test_assigning_to_rows_or_columns_streams(place):
    rng = np.random.default_rng(0)
    x, i = rng.standard_normal((600, 600)), rng.integers(-600, 600, 400)
    np.savez("in.npz", x=x, i=i)
    source = f"y = x * 1; y[{place}] = x[::-1][{place}] + i.size"
    run(f"{source}; y", "x=in.npz:x", "i=in.npz:i", "-o", "y.npy", "--memory", "2MB", "--jit", "never")
    exec(source, names := {"x": x, "i": i})
    np.testing.assert_array_equal(np.load("y.npy"), names["y"])
