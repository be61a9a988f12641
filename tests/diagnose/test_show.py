import csv
import io
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from tests.diagnose.dumps import HOSTILE_NAMES, changed, normal, save
from tests.support import BFLOAT16, run


def rows(*words, status=0):
    return run("show", *words, "--format", "json", status=status).json["tensors"]


def row_of(array):
    save(x=array)
    return rows("x.npy")[0]


def assert_statistics(row, values):
    wide = values.astype(np.float64)
    got = [row[key] for key in ("min", "max", "mean", "std")]
    np.testing.assert_allclose(got, [wide.min(), wide.max(), wide.mean(), wide.std()], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", BFLOAT16, "float32", ">f8"], ids=str)
def test_statistics_are_those_of_numpy(dtype, tiling):
    x = np.floor(np.abs(normal(13, 21)) * 5).astype(dtype)
    row = row_of(x)
    assert (row["dtype"], row["shape"], row["nan"], row["inf"]) == (x.dtype.name, [13, 21], 0, 0)
    assert_statistics(row, x)


@pytest.mark.parametrize("order", "CF")
def test_nan_and_inf_are_counted_placed_and_left_out(order, tiling):
    x = normal(13, 21)
    x[[2, 9], [20, 0]], x[[12, 5, 6], [1, 19, 0]] = np.nan, [np.inf, -np.inf, np.inf]
    row = row_of(np.asarray(x, order=order))
    assert (row["nan"], row["first_nan"], row["inf"], row["first_inf"]) == (2, [2, 20], 3, [5, 19])
    assert_statistics(row, x[np.isfinite(x)])
    assert "2, first at [2, 20]  3, first at [5, 19]" in run("show", "x.npy").stdout


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_extreme_values_neither_overflow_nor_vanish(scale, tiling):
    x = normal(100, dtype="float64")
    row = row_of(x * scale)
    np.testing.assert_allclose([row["mean"], row["std"]], [x.mean() * scale, x.std() * scale], rtol=1e-12)


def test_a_large_mean_does_not_swallow_the_spread(tiling):
    x = 1e9 + normal(200, dtype="float64")
    assert row_of(x)["std"] == pytest.approx(x.std(), rel=1e-6)


def test_large_integers_are_exact():
    row = row_of(np.array([2**63 - 1, -(2**53) - 1]))
    assert (row["min"], row["max"]) == (-(2**53) - 1, 2**63 - 1)
    assert "9223372036854775807" in run("show", "x.npy").stdout


@pytest.mark.parametrize("x", [np.zeros((0, 3)), np.full(3, np.nan), np.array(np.inf)], ids=["empty", "nan", "inf"])
def test_without_finite_values_there_are_no_statistics(x):
    row = row_of(x)
    assert [row[key] for key in ("min", "max", "mean", "std")] == [None] * 4
    assert run("show", "x.npy").stdout.split().count("-") == 4


def test_complex_numbers_count_by_magnitude():
    assert_statistics(row_of(np.array([3 + 4j, 1j])), np.array([5, 1]))
    assert "magnitudes" in run("show", "x.npy").stdout


def test_the_zeros_of_a_sparse_tensor_count():
    x = changed(np.zeros((5, 7)), ([1, 2, 4], [6, 0, 3]), [2, 5, np.nan])
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(x))
    (row,) = rows("x.npz")
    assert (row["shape"], row["first_nan"]) == ([5, 7], [4, 3])
    assert_statistics(row, x[np.isfinite(x)])


def test_the_histogram_shows_gaps_and_peaks(tiling):
    save(x=np.repeat([0.0, 6.5, 12], [100, 1, 100]))
    assert "@_____.____@" in run("show", "x.npy").stdout


def test_containers_and_folders_are_in_natural_order():
    save("d/sub", b=np.ones(1), **{".hidden": np.ones(1)})
    np.savez("d/m.npz", layer10=1, layer2=2)
    assert [row["name"] for row in rows("d")] == ["m.npz:layer2", "m.npz:layer10", "sub/b.npy"]
    assert [row["name"] for row in rows("d/m.npz")] == ["layer2", "layer10"]
    assert [row["name"] for row in rows("d/m.npz:layer10", "d/sub")] == ["d/m.npz:layer10", "d/sub/b.npy"]
    assert run("d/m.npz").stdout == run("show", "d/m.npz").stdout


def test_what_cannot_be_read_costs_the_others_nothing():
    np.savez("m.npz", config={"lr": 1}, w=np.ones(2))
    outcome = run("show", "gone.npy", "m.npz", "--format", "json", status=2)
    assert [row["name"] for row in outcome.json["tensors"]] == ["m.npz:w"]
    assert "gone.npy" in outcome.stderr and "config" in outcome.stderr


@pytest.mark.parametrize(
    ("words", "message"), [([], "needs a file"), (["empty"], "no tensors"), (["empty", "--rtol", "1"], "--rtol")]
)
def test_misuse(words, message):
    Path("empty").mkdir()
    assert message in run("show", *words, status=2).stderr


def test_hostile_names_stay_text():
    np.savez("m.npz", **dict.fromkeys(HOSTILE_NAMES, np.ones(2)))
    assert {row["name"] for row in rows("m.npz")} == set(HOSTILE_NAMES)
    assert run("show", "m.npz").stdout.isascii()
    for style in ("plain", "pretty"):
        text = run("show", "m.npz", "--format", style).stdout
        assert all(name in text for name in ("[bold red]x[/]", ":smile:", r"\x1b[2Jx", r"a\nb: ok"))
    table = list(csv.DictReader(io.StringIO(run("show", "m.npz", "--format", "csv").stdout)))
    assert len(table) == len(HOSTILE_NAMES) and not any(row["name"].startswith("=") for row in table)


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_narrow_terminal_loses_no_figure(width, monkeypatch):
    np.savez("m.npz", **{"encoder.layers.0.attention.weight": normal(30, 4), "b": changed(normal(9), 3, np.nan)})
    monkeypatch.setenv("COLUMNS", "200")
    wide = run("show", "m.npz", "--format", "pretty").stdout
    monkeypatch.setenv("COLUMNS", str(width))
    narrow = run("show", "m.npz", "--format", "pretty").stdout
    assert max(map(len, narrow.splitlines())) <= width
    assert set(wide.split()) <= set(narrow.split())


def test_the_columns_of_a_table_stay_in_their_order():
    Path("t.csv").write_text("name,step,loss,acc\na,1,2,3\n")
    assert [row["name"] for row in run("show", "t.csv", "--format", "json").json["tensors"]] == ["step", "loss", "acc"]
