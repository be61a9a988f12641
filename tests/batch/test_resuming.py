import os
from pathlib import Path

import numpy as np
import pytest

from tcalc.batch.item import BatchJob
from tests.support import run

WORDS = ["x=raw/{id}.npy", "-o", "out/{id}.npy"]


def firsts():
    return [np.load(f"out/{number}.npy")[0] for number in (1, 2, 10)]


def make_newest(path):
    later = max(os.stat(each).st_mtime for each in Path().rglob("*")) + 10
    os.utime(path, (later, later))


def test_update_redoes_what_is_missing_or_stale(folder):
    run("x", *WORDS)
    os.remove("out/1.npy")
    make_newest("raw/10.npy")
    assert "skipping 1 of 3 items, whose outputs are up to date" in run("-x", *WORDS, "--update").stderr
    assert firsts() == [-1, 2, -10]


@pytest.mark.parametrize("words", [["x * k", "k=k.npy"], ['x * load("k.npy")'], ["-f", "k.tc"]])
def test_what_every_item_reads_counts_too(words, folder):
    np.save("k.npy", 3.0)
    Path("k.tc").write_text("x * 3")
    run("x", *WORDS)
    run(*words, *WORDS, "--update")
    assert firsts() == [1, 2, 10]
    make_newest("k.tc" if "-f" in words else "k.npy")
    run(*words, *WORDS, "--update")
    assert firsts() == [3, 6, 30]


def test_a_stack_is_as_new_as_its_newest_member(folder):
    words = ["x=raw/{id}.npy", "--stack", "-o", "all.npy", "--update"]
    run("sum(x)", *words), run("-sum(x)", *words)
    assert np.load("all.npy") == 39
    make_newest("raw/2.npy")
    run("-sum(x)", *words)
    assert np.load("all.npy") == -39


@pytest.mark.parametrize("flag", ["--stack", "--concat"])
def test_update_sees_an_old_file_join_leave_or_replace_a_member(flag, save):
    def totals(program):
        run(program, "x={label}_{n}.npy", flag, "-o", "{label}.npy", "--update")
        return [np.load(f"{label}.npy") for label in ("cat", "dog")]

    for name, value in {"cat_1": 1, "dog_1": 2, "spare/a": 10, "spare/b": 100}.items():
        save(f"{name}.npy", [value])
        os.utime(f"{name}.npy", (value, value))
    run("sum(x)", "x={label}_{n}.npy", flag, "-o", "{label}.npy")
    assert totals("-sum(x)") == [1, 2]
    os.rename("spare/a.npy", "cat_2.npy")
    assert totals("-sum(x)") == [-11, 2]
    os.remove("cat_1.npy")
    assert totals("-sum(x)") == [-10, 2]
    os.replace("spare/b.npy", "cat_2.npy")
    assert totals("-sum(x)") == totals("sum(x)") == [-100, 2]


def test_update_keeps_a_stack_whose_output_was_touched(folder):
    words = ["x=raw/{id}.npy", "--stack", "-o", "all.npy", "--update"]
    run("sum(x)", *words)
    os.utime("all.npy", (2e9, 2e9))
    run("-sum(x)", *words)
    assert np.load("all.npy") > 0


def test_update_redoes_a_stack_that_failed_or_that_it_has_no_record_of(folder, monkeypatch, tmp_path):
    words = ["x=raw/{id}.npy", "--stack", "-o", "all.npy", "--update"]
    run("sum(x)", *words)
    os.remove("raw/10.npy")
    run("sum(x[2])", *words, status=2), run("sum(x)", *words)
    assert np.load("all.npy") == 9
    monkeypatch.setenv("TCALC_CACHE", str(tmp_path / "empty"))
    run("-sum(x)", *words)
    assert np.load("all.npy") == -9


@pytest.mark.parametrize(
    "words, cause",
    [
        (["x", "-o", "raw/{id}.npy"], "replaces its own input"),
        (["sum(x)", "-o", "rows.csv"], "whole or not at all"),
        (['load(f"raw/{id}.npy")', "-o", "out/{id}.npy"], "which files the program loads"),
    ],
)
def test_update_refuses_where_times_cannot_tell(words, cause, folder):
    assert cause in run(*words, "x=raw/{id}.npy", "--update", status=2).stderr


@pytest.mark.parametrize(
    "output, is_second_run, advice",
    [
        ("out/{id}.npy", False, "to go on, run it again with --update"),
        ("out/{id}.npy", True, "run it again, since --update would keep the outputs of an earlier run"),
        ("raw/{id}.npy", False, "run it again"),
        ("rows.csv", False, "rows.csv is written whole or not at all, so run it again"),
    ],
)
def test_an_interrupted_batch_says_how_to_go_on(output, is_second_run, advice, folder, monkeypatch):
    if is_second_run:
        run("x", *WORDS)
        for path in Path().rglob("*.npy"):
            os.utime(path, (1, 1))
    prepare = BatchJob.prepare

    def interrupted(job, item, allot):
        if item.values["id"] == "10":
            raise KeyboardInterrupt
        return prepare(job, item, allot)

    monkeypatch.setattr(BatchJob, "prepare", interrupted)
    errors = run("-x", "x=raw/{id}.npy", "-o", output, status=130).stderr
    assert errors.endswith(f"note: interrupted after 2 of 3 items; {advice}\n")
    assert not Path("rows.csv").exists() and np.load("raw/1.npy")[0] == 1
