"""What patterns match, how matches pair, and which outputs are refused."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import run


def rows(*words, **options):
    return run(*words, "--format", "csv", **options).stdout.splitlines()


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_matches_come_in_natural_order_without_dotfiles_and_folders(folder, save):
    save("raw/._1.npy", 0)
    save("raw/deep.npy/3.npy", 0)
    assert rows("x[0]", "x=raw/{id}.npy") == ["id,out", "1,1", "2,2", "10,10"]
    assert rows("x", "x=raw/._{id}.npy") == ["id,out", "1,0"]
    assert rows("x[0]", "x=raw/1{rest}") == ["rest,out", "0.npy,10", ".npy,1"]


def test_everything_but_a_name_is_literal(save):
    save("a[1]*/x.(7).npy", 7)
    save("a1/x.(8).npy", 8)
    save("a[1]*/x-(9).npy", 9)
    assert rows("x", "x=a[1]*/x.({n}).npy") == ["n,out", "7,7"]


def test_names_in_folders_and_a_name_that_repeats(save):
    for path in ("a/t/a_1", "a/t/b_2", "b/t/b_3", "c/u/c_4"):
        save(path, int(path[-1]))
    assert rows("x", "x={d}/t/{d}_{n}.npy") == ["d,n,out", "a,1,1", "b,3,3"]


def test_a_pattern_with_fewer_names_serves_several_items(save):
    for path in ("a/1", "a/2", "b/1"):
        save(f"raw/{path}", int(path[-1]))
    for name, scale in {"a": 10, "b": 100, "c": 0}.items():
        save(f"scale/{name}", scale)
    done = run("k*x", "k=scale/{s}.npy", "x=raw/{s}/{n}.npy", "--format", "csv", status=2)
    assert done.stdout.split() == ["s,n,out", "a,1,10", "a,2,20", "b,1,100"]
    assert "nothing goes with scale/c.npy" in done.stderr


def test_unpaired_items_of_either_side_are_reported(folder, save):
    save("mask/1.npy", 1)
    save("mask/7.npy", 1)
    done = run("x[0]*m", "x=raw/{id}.npy", "m=mask/{id}.npy", status=2)
    assert done.stdout == "id\tout\n1\t1\n"
    for missing in ("mask/2.npy", "raw/7.npy", "mask/10.npy"):
        assert f"unpaired: there is no {missing}" in done.stderr
    assert "3 of 4 items failed" in done.stderr


def test_keys_columns_and_files_together():
    np.savez("r1.npz", **{"l.10/w": 1, "l.2/w": 2, "l.2/b": 3})
    Path("r2.npz").write_bytes(b"")
    np.savez("gold.npz", **{"l.10/w": 10, "l.2/w": 20})
    done = run("x + y", "x=r{run}.npz:{k}/w", "y=gold.npz:{k}/w", "--format", "csv", status=2)
    assert done.stdout.split() == ["run,k,out", "1,l.2,22", "1,l.10,11"]
    assert "r2.npz: the file is empty" in done.stderr
    Path("t.csv").write_text("a,b\n1,2\n3,4\n")
    assert rows("sum(x)", "x=t.csv:{column}") == ["column,out", "a,4", "b,6"]


def test_keys_of_a_container_on_stdin():
    np.savez("m.npz", a=1, b=2)
    assert rows("x", "x=-:{k}", stdin=Path("m.npz").read_bytes()) == ["k,out", "a,1", "b,2"]


def test_dry_run_shows_the_pairing_and_writes_nothing(folder):
    before = files()
    words = ["x", "x=raw/{id}.npy", "-o", "out/{id}.npy", "--dry-run"]
    assert run(*words).stdout.splitlines()[:2] == ["id\tx\toutput", "1\traw/1.npy\tout/1.npy"]
    first = json.loads(run(*words, "--format", "json").stdout.splitlines()[0])
    assert first == {"id": "1", "x": "raw/1.npy", "output": "out/1.npy"}
    assert files() == before and not os.path.exists("out")


@pytest.mark.parametrize(
    "words, cause",
    [
        (["x=raw/{id}.npz"], "no match for raw/{id}.npz"),
        (["x=none/{id}.npy"], "there is no folder none/"),
        (["x=none.npz:{k}"], "none.npz: no such file"),
        (["x=raw/{a}.npy", "y=raw/{b}.npy"], "cannot be paired"),
        (["x=raw/{id}.npy", "k=none.npy", "-o", "out/{id}.npy"], "error: none.npy: no such file"),
        (["x=raw/{id}.npy", "-o", "same.npy"], "would both be written to same.npy"),
        (["x=raw/{id}.npy", "-o", "-"], "would both be written"),
        (["x=raw/{id}.npy", "-o", "out/{idx}.npy"], "did you mean id"),
        (["x=1", "-o", "out/{id}.npy"], "no input does"),
        (["x=raw/{id}.npy", "-o", "raw/{id}_new.npy"], "a second run"),
        (["x=raw/{id}.npy", "-o", "./link/{id}0.npy"], "a second run"),
        (["x=raw/{id}.npy", "--stack", "-o", "raw/all.npy"], "a second run"),
        (["x=raw/{id}.npy", "--stack", "-o", "raw/{id}.npy"], "a second run"),
        (["x=raw/{id}.npy", "k=out/2.npy", "-o", "out/{id}.npy"], "which every item reads"),
        (["x=raw/{id}.npy", "--skip-existing"], "without -o"),
        (["x=raw/{id}.npy", "--explain"], "--explain has no meaning"),
        (["x=raw/{out}.npy"], "has the name of a result"),
    ],
)
def test_refusals_come_before_anything_is_written(folder, save, words, cause):
    save("out/2.npy", 5)
    os.symlink("raw", "link")
    before = files()
    done = run("x", *words, status=2)
    assert cause in done.stderr and done.stdout == ""
    assert files() == before


def test_an_item_may_replace_its_own_input(folder):
    run("x + 1", "x=raw/{id}.npy", "-o", "raw/{id}.npy")
    assert np.load("raw/10.npy").tolist() == [11, 21]


def test_an_item_may_not_replace_the_container_of_the_others():
    np.savez("m.npz", m=1, n=2)
    assert "which k=n reads" in run("x", "x=m.npz:{k}", "-o", "{k}.npz", status=2).stderr


def test_keys_stay_text_and_inside_the_output_folder(tmp_path):
    np.savez("m.npz", **dict.fromkeys(["a/b", "..", "../up", "c/../../up", f"{tmp_path}/top", "=1\x1b"], 1))
    done = run("x", "x=m.npz:{k}", "-o", "out/{k}/x.npy", status=2)
    assert done.stderr.count("lead out of the output folder") == 4
    assert set(map(str, files())) == {"m.npz", "out/a/b/x.npy", "out/=1\x1b/x.npy"}
    for chosen in ("plain", "pretty", "csv", "json"):
        assert "\x1b" not in run("x", "x=m.npz:{k}", "--format", chosen).stdout
    assert "'=1\\x1b,1" in rows("x", "x=m.npz:{k}")
