"""`--plot` in `diff` and `check`."""

from pathlib import Path

import numpy as np
import pytest

from tests.diagnose.dumps import changed, normal, save
from tests.support import run

X = normal(3, 4, 10)
CHECK = ["check", "2 * x", "x=x.npy", "--got"]


@pytest.fixture(autouse=True)
def dumps(scratch_folder):
    save(x=X, ref=2 * X, got=changed(changed(2 * X, (1, 2, 3), np.nan), (2, 0, 9), 2 * X[2, 0, 9] + 5))


def test_the_map_of_one_tensor():
    drawn = run("diff", "got.npy", "ref.npy", "--plot", "-", status=1).stdout.split("|got - ref|")[1]
    assert "1 NaN at [6, 3]" in drawn and "the rows of (3, 4, 10)" in drawn and "█ 5" in drawn
    run(*CHECK, "got.npy", "--plot", "map.svg", status=1)
    assert "error / rounding" in Path("map.svg").read_text()


def test_a_check_maps_the_worst_tensor():
    words = ["check", "y = 2 * x; y", "x=x.npy", "--got", "out=ref.npy", "--got", "y=got.npy", "--plot", "-"]
    assert "y: wrong  error / rounding" in run(*words, status=1).stdout


def test_a_model_is_drawn_along_its_layers():
    names = "fedcba"
    np.savez("ref.npz", **dict.fromkeys(names, 2 * X))
    np.savez("got.npz", **{name: X * (2 + (name < "d")) for name in names})
    assert "the error jumps at tensor 3, c" in run("diff", "got.npz", "ref.npz", "--plot", "-", status=1).stdout
    words = ["check", "; ".join(f"{name} = 2 * x" for name in names), "x=x.npy", "--got", "got.npz", "--plot", "-"]
    assert "the first wrong one is tensor 3, c" in run(*words, status=1).stdout


@pytest.mark.parametrize("words", [["diff", "got.npy"], CHECK])
def test_what_cannot_be_drawn(words):
    save(short=X[0])
    assert "nothing was plotted" in run(*words, "short.npy", "--plot", "map.png", status=1).stderr
    assert not Path("map.png").exists()
    assert not run(*words, "ref.npy", "--plot", "map.gif", status=2).stdout
    assert "stdout carries data" in run(*words, "ref.npy", "--plot", "-", "--format", "json", status=2).stderr
