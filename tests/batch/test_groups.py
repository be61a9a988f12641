"""Groups, --concat, and the names of a pattern as values."""

import os
from pathlib import Path

import numpy as np
import pytest

import tcalc
from tcalc.batch.stack import stacked
from tcalc.engine import Program
from tcalc.io import open_tensor
from tcalc.ops.leaves import stored
from tests.support import PATHS, assert_matches, run


@pytest.fixture
def classes(save):
    """d/{label}_{n}.npy has n rows of [n, -n]."""
    for label, n in (("cat", 1), ("cat", 3), ("dog", 2)):
        save(f"d/{label}_{n}.npy", np.full((n, 1), n, "float32") * np.float32([1, -1]))


def test_a_result_for_each_group(classes):
    words = ["mean(x, axis=0)", "x=d/{label}_{n}.npy", "--concat", "-o"]
    run(*words, "means.npz:{label}")
    run(*words, "mean/{label}.npy")
    for label, mean in (("cat", 2.5), ("dog", 2)):
        assert np.load("means.npz")[label].tolist() == np.load(f"mean/{label}.npy").tolist() == [mean, -mean]


def test_a_row_for_each_group(classes):
    words = ['{"rows": len(x), "top": max(x)}', "x=d/{label}_*.npy", "--concat", "-o"]
    assert not run(*words, "rows.csv:{label}").stderr
    assert Path("rows.csv").read_text().split() == ["label,rows,top", "cat,4,3", "dog,2,2"]
    assert "-o 'rows.csv:{label}'" in run(*words, "all.csv").stderr
    assert "did you mean label?" in run(*words, "rows.csv:{labl}", status=2).stderr


def test_update_cannot_tell_the_age_of_a_key(classes):
    assert "one time for all" in run("x", "x=d/{name}.npy", "-o", "o/{name}.npz:a", "--update", status=2).stderr


def test_tables_with_other_columns_are_not_joined():
    Path("1.csv").write_text("a,b\n1,2\n")
    Path("2.csv").write_text("a,z\n3,400\n")
    assert "with the columns a, z" in run("x", "x={n}.csv", "--concat", status=2).stderr


def test_a_bad_member_costs_only_its_group(classes):
    errors = run("x", "x=d/{label}_{n}.npy", "--stack", "-o", "o/{label}.npy", status=2).stderr
    assert "label=cat: cannot stack d/cat_1.npy" in errors and os.listdir("o") == ["dog.npy"]


def test_an_unpaired_member_stops_its_stack(classes, save):
    save("w/dog_2.npy", np.ones(1))
    words = ["w", "x=d/{label}_{n}.npy", "w=w/{label}_{n}.npy", "--stack"]
    assert "nothing was computed" in run(*words, status=2).stderr
    assert "label=cat: unpaired: there is no w/cat_1.npy" in run(*words, "-o", "o/{label}.npy", status=2).stderr
    assert os.listdir("o") == ["dog.npy"]


def test_within_a_group_its_names_and_its_shared_files_are_not_stacked(save):
    for person, day in ((1, 5), (1, 7), (2, 5), (2, 6)):
        save(f"scans/{person}/{day}.npy", np.ones(2))
        save(f"masks/{person}.npy", np.array([person, 0.0]))
    inputs = "x=scans/{person}/{day}.npy", "m=masks/{person}.npy"
    run("day @ x * m + person", *inputs, "--stack", "-o", "o/{person}.npy")
    assert [np.load(f"o/{person}.npy").tolist() for person in (1, 2)] == [[13, 1], [24, 2]]


def test_joined_tiles_cross_members_of_any_length_order_and_dtype(settings):
    x = np.arange(30).reshape(10, 3)
    parts = [x[:1], x[1:1], np.asfortranarray(x[1:6]), x[6:].astype("i1")]
    for at, part in enumerate(parts):
        np.save(f"{at}.npy", part)
    members = [(str(at), open_tensor(f"{at}.npy", None, print)) for at in range(len(parts))]
    joined = stored(stacked(members, PATHS["reference"], concatenates=True))
    assert_matches(Program([joined + 1], settings, print).run()[0], x + 1)


def test_joined_tables_keep_their_columns():
    Path("1.csv").write_text("a,b\n1,2\n3,4\n")
    Path("2.csv").write_text("b,a\n6,5\n")
    assert run('t["a"]', "t={n}.csv", "--concat").stdout == "[1, 3, 5]\n"


def test_a_histogram_streams(save):
    x = np.random.default_rng(0).normal(size=(1001, 1000))
    save("1.npy", x[:300]), save("2.npy", x[300:])
    counts = run("histogram(x, 5)[0]", "x={n}.npy", "--concat", "--memory", "4MB", "--format", "json").json["out"]
    assert counts["data"] == np.histogram(x, 5)[0].tolist()


def test_a_name_is_a_bare_number_or_a_string(save):
    for name in ("007", "1e-3", "9007199254740993"):
        save(f"n/{name}.npy", np.float32(1))
    assert run("n", "x=n/{n}.npy").stdout.split()[3::2] == ["0.001", "7", "9007199254740993"]
    assert run("(x * size).dtype", "x=n/{size}.npy").stdout.split()[3::2] == ["float32"] * 3
    tcalc.save("m.npz", {"a.bias": np.ones(1), "a.weight": np.ones(1)})
    assert run('0 if "bias" in key else 1', "w=m.npz:{key}").stdout.split()[3::2] == ["0", "1"]


def test_under_concat_a_name_has_an_element_for_each_row(classes):
    assert run("x[n == 3, 1]", "x=d/{label}_{n}.npy", "--concat").stdout == "[-3, -3, -3]\n"
    assert "'cat' is no number" in run('x[label == "cat"]', "x=d/{label}_{n}.npy", "--concat", status=2).stderr


@pytest.mark.parametrize("words", [["n = 5; n"], ["n", "n=5"], ["n(a) = a; n(5)"], ["[n for n in [5]][0]"]])
def test_the_programs_own_names_come_first(words, save):
    save("1.npy", np.ones(1))
    assert run(*words, "x={n}.npy").stdout == "n\tout\n1\t5\n"


def test_a_function_stays_one_and_a_constant_is_ambiguous(folder):
    assert run("max(x)", "x=raw/{max}.npy").stdout.split()[3::2] == ["2", "4", "20"]
    assert "could be the constant" in run("x * e", "x=raw/{e}.npy", status=2).stderr
