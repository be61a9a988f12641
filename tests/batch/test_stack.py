import os
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import psutil
import pytest

from tcalc.batch import stack
from tcalc.batch.stack import stacked
from tcalc.engine import Program, Settings
from tcalc.errors import Script
from tcalc.io import open_tensor
from tcalc.ops.leaves import stored
from tcalc.ops.reduce.reductions import sum_
from tcalc.session import Session
from tests.support import PATHS, assert_matches, run

X = np.arange(5 * 4 * 3).reshape(5, 4, 3)
WRITERS = {
    "plain": lambda file, x, at: np.save(file, x),
    "fortran": lambda file, x, at: np.save(file, np.asfortranarray(x)),
    "mixed orders": lambda file, x, at: np.save(file, np.asarray(x, order="CF"[at % 2])),
    "mixed dtypes": lambda file, x, at: np.save(file, x.astype([">i8", "i1"][at % 2])),
    "compressed": lambda file, x, at: np.savez_compressed(file, x),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_tiles_cross_the_members(kind, settings):
    paths = [f"{at}.np{'z' if kind == 'compressed' else 'y'}" for at in range(len(X))]
    for at, path in enumerate(paths):
        WRITERS[kind](path, X[at], at)
    x = stored(stacked([(path, open_tensor(path, None, print)) for path in paths], PATHS["reference"]))
    got = Program([x + 1, sum_(x, (0,))], settings, print).run()
    assert_matches(got[0], X + 1)
    assert_matches(got[1], X.sum(0))


def test_a_stack_keeps_no_file_open(folder):
    stack = stacked([(name, open_tensor(f"raw/{name}", None, print)) for name in os.listdir("raw")], PATHS["tiles"])
    assert stack.read(stack.layout).sum() == 39
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(os.getcwd())]


def test_stacks_are_paired_and_in_natural_order(folder):
    for number in (10, 2, 1):
        Path(f"{number}.csv").write_text(f"{number}\n0\n")
    words = ["x - y", "x=raw/{id}.npy", "y={id}.csv", "--stack"]
    assert run(*words).stdout == "[[0, 2], [0, 4], [0, 20]]\n"
    assert run(*words, "--shapes").stdout == "out: float64 (3, 2)\n"


def test_a_stack_of_scalar_keys_with_a_gradient():
    np.savez("m.npz", b=2.0, a=1.0)
    assert run("sum(x^2)", "x=m.npz:{k}", "--stack", "--grad", "x").stdout == "out = 5\ngrad_x = [2, 4]\n"
    assert "would drop" in run("x", "x=m.npz:{k}", "--stack", "-o", "m.npz", status=2).stderr


def test_a_stack_with_a_bad_member_is_refused(folder):
    np.save("raw/2.npy", np.ones(3))
    assert "raw/2.npy, of (3,)" in run("x", "x=raw/{id}.npy", "--stack", status=2).stderr
    Path("raw/2.npy").write_bytes(b"")
    done = run("mean(x)", "x=raw/{id}.npy", "--stack", status=2)
    assert "raw/2.npy: the file is empty" in done.stderr and done.stdout == ""


@pytest.mark.parametrize("axis", [0, (1, 2)])
def test_chunks_are_not_decoded_for_every_tile(axis, monkeypatch):
    volumes = np.arange(4 * 16 * 32.0).reshape(4, 16, 32)
    for number, volume in enumerate(volumes):
        with h5py.File(f"{number}.h5", "w") as file:
            file.create_dataset("x", data=volume, compression="gzip")
    monkeypatch.setattr(stack, "_COPIED_UNLESS_PLAIN", 0)
    members = [("", open_tensor(f"{number}.h5", "x", pytest.fail)) for number in range(4)]
    session = Session(settings := Settings(jit="never", tile=32, threads=1), pytest.fail)
    session.bind("x", stored(stack.stacked(members, settings)))
    with mock.patch("h5py.File", wraps=h5py.File) as opening:
        [sums] = session.program([session.value_of(Script(f"sum(x, axis={axis})"))]).run()
    np.testing.assert_array_equal(sums, volumes.sum(axis))
    assert opening.call_count <= (12 if axis == 0 else 4)


def test_tables_are_stacked_by_the_names_of_their_columns():
    Path("1.csv").write_text("step,loss\n1,10\n2,20\n")
    Path("2.csv").write_text("Loss,step\n30,1\n40,2\n")
    assert run("sum(t, axis=0)", "t={run}.csv", "--stack").stdout == "[[2, 40], [4, 60]]\n"
    Path("3.csv").write_text("loss,rate\n30,1\n40,2\n")
    assert "loss, rate" in run("t", "t={run}.csv", "--stack", status=2).stderr


def test_a_stack_does_not_round_long_integers():
    np.save("1.npy", [0.5]), np.save("2.npy", [2**53 + 1])
    assert "would round" in run("t", "t={n}.npy", "--stack", status=2).stderr
