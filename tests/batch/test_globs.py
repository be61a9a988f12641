import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import run


def rows(*words):
    return run(*words, "--format", "csv").stdout.splitlines()


@pytest.mark.parametrize("word", ["x=raw/*.npy", "x=**/*.npy", "x=raw/**", "x=r?w/[0-9]*.npy", "raw/*.npy", "x=raw/*"])
def test_a_glob_matches_in_natural_order(word, folder, save):
    save("raw/.hidden.npy", np.ones(1))
    save(".git/1.npy", np.ones(1))
    os.symlink("..", "raw/up")
    assert rows("x[0]", word) == ["file,out", "raw/1.npy,1", "raw/2.npy,2", "raw/10.npy,10"]


def test_a_name_that_exists_is_no_glob(save):
    save("run[1]/a*.npy", np.ones(1))
    save("run[1]/ab.npy", np.zeros(1))
    assert run("x", "x=run[1]/a*.npy").stdout == "[1]\n"
    assert rows("x[0]", "x=run[1]/*.npy") == ["file,out", "run[1]/a*.npy,1", "run[1]/ab.npy,0"]


def test_a_glob_over_the_folders_of_models():
    for step in (1, 2):
        run(str(step), "-o", f"step-{step}/model.safetensors:w")
    assert rows("w", "w=step-*:w") == rows("w", "w=step-*/") == ["file,out", "step-1,1", "step-2,2"]


def test_a_glob_over_keys():
    np.savez("m.npz", **{"a.w": 1.0, "a.b": 2.0, "b.w": 3.0})
    assert rows("w", "w=m.npz:*.w") == ["key,out", "a.w,1", "b.w,3"]


def test_files_after_the_program_keep_their_order_and_their_names(save):
    names = ["z.npy", "{id}.npy", "lr=0.1/a b.npy", "=cmd.npy"]
    for number, name in enumerate(names):
        save(name, np.array(number))
    assert rows("x * k", "k=2", *names) == ["file,out", "z.npy,0", "{id}.npy,2", "lr=0.1/a b.npy,4", "'=cmd.npy,6"]
    assert run("x", *names[::-1], "--stack").stdout == "[3, 2, 1, 0]\n"


def test_one_file_is_a_batch_only_where_rows_are_asked_for(folder):
    assert run("x", "raw/2.npy").stdout == "[2, 4]\n"
    assert rows("x[1]", "raw/2.npy") == ["file,out", "raw/2.npy,4"]
    run("x", "raw/2.npy", "-o", "out/{stem}.npy")
    assert os.listdir("out") == ["2.npy"]


@pytest.mark.parametrize("words", [["x=in/**/*.npy"], ["in/a/1.npy", "in/b/1.npy"]])
def test_the_stem_names_outputs(words, save):
    for number, name in enumerate("ab", 1):
        save(f"in/{name}/1.npy", np.array(number))
    run("10 * x", *words, "-o", "out/{stem}.npy")
    assert [np.load(f"out/{name}/1.npy") for name in "ab"] == [10, 20]


def test_a_glob_pairs_by_its_stem_and_replaces_its_files(folder, save):
    for number in (1, 2, 10):
        save(f"scale/{number}.npy", np.array(-number))
    run("x * k", f"x={os.getcwd()}/raw/*.npy", "k=scale/{stem}.npy", "-o", "{file}")
    assert np.load("raw/10.npy").tolist() == [-100, -200]


@pytest.mark.parametrize(
    "words, cause",
    [
        (["x", "none/*.npy"], "no match for none/*.npy"),
        (["x + y", "raw/1.npy", "raw/2.npy"], "the free names x and y"),
        (["x", "x=1", "raw/1.npy"], "no free name"),
        (["x", "raw/1.npy", "raw/1.npy"], "given twice"),
        (["x + y", "x=raw/*.npy", "y=raw/1*.npy"], "x and y are globs"),
        (["x", "x=raw/*.npy", "-o", "out/*.npy"], "-o 'out/{stem}.npy'"),
        (["x", "x=**/*.npy", "-o", "out/{stem}.npy"], "a second run"),
        (["x", "raw/1.npy", "raw/2.npy", "--stack", "-o", "raw/2.npy"], "is an input"),
        (["x", "x=raw"], "write 'raw/*.npy'"),
        (["x", "x=raw/"], "write 'raw/*.npy'"),
        (["x", "raw/*.npy", "-o", "out/rows.json"], "--format json > out/rows.json"),
        (["raw"], "tcalc show raw"),
        (["fit.tc", "x=1"], "-f fit.tc"),
    ],
)
def test_refusals(words, cause, folder):
    assert cause in run(*words, status=2).stderr
    assert not Path("out").exists() and np.load("raw/2.npy").tolist() == [2, 4]


def test_show_and_diff_take_globs(folder):
    run("x", "x=raw/*.npy", "-o", "copy/{stem}.npy")
    assert len(run("show", "raw/1*.npy", "--format", "json").json["tensors"]) == 2
    assert "all 3 tensors match" in run("diff", "copy/*.npy", "raw/*.npy").stdout
