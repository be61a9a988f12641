"""A batch that replaces its inputs changes all of them or none."""

import errno
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tcalc
from tests.support import run

DOUBLE = ["x * 2", "x=d/{f}/{i}.npy", "-o", "d/{f}/{i}.npy"]
PATHS = [f"d/{folder}/{i}.npy" for folder in ("a", "b c") for i in range(3)]


@pytest.fixture(autouse=True)
def ones(save):
    for path in PATHS:
        save(path, np.ones(1))


def values():
    return [np.load(path)[0] for path in PATHS]


def hidden():
    return list(Path().rglob(".tcalc*"))


def run_until(call, count, action, words=DOUBLE):
    """The command in a process of its own, in which `action` runs just before that call of an `os` function."""
    script = f"""
import itertools, os, signal, sys, weakref
from tcalc.cli import launch
real, calls = os.{call}, itertools.count(1)
def patched(*arguments):
    if next(calls) == {count}:
        {action}
    return real(*arguments)
os.{call} = patched
launch()"""
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, input="")


def test_all_are_replaced_and_keep_their_modes():
    os.chmod(PATHS[0], 0o640)
    run(*DOUBLE)
    assert (values(), hidden(), os.stat(PATHS[0]).st_mode & 0o777) == ([2] * 6, [], 0o640)


def test_many_small_items_in_several_processes(save):
    for i in range(300):
        save(f"many/{i}.npy", np.array([i]))
    subprocess.run([sys.executable, "-m", "tcalc", "x + 1", "x=many/{i}.npy", "-o", "many/{i}.npy", "--threads", "2"])
    assert [np.load(f"many/{i}.npy")[0] for i in range(300)] == list(range(1, 301)) and not hidden()


def test_one_bad_item_changes_nothing_anywhere():
    Path("d/b c/9.npy").write_text("spoilt")
    assert "no file was replaced" in run(*DOUBLE, "-o", "x=new/{f}/{i}.npy", status=2).stderr
    assert (values(), hidden(), os.path.exists("new")) == ([1] * 6, [], False)


def test_a_rename_that_fails_takes_the_others_back(monkeypatch):
    def replace(source, target, real=os.replace):
        if target.endswith("b c/1.npy"):
            raise OSError(errno.EIO, "Input/output error")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    assert "input/output" in run(*DOUBLE, status=2).stderr
    assert (values(), hidden()) == ([1] * 6, [])


@pytest.mark.parametrize(
    "call, action, status, value, said",
    [
        ("pwrite", "raise OSError(28, 'No space left on device')", 2, 1, "no file was replaced"),
        ("pwrite", "signal.raise_signal(signal.SIGINT)", 130, 1, "no file was replaced"),
        ("pwrite", "weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)", 143, 1, "no file was replaced"),
        ("replace", "signal.raise_signal(signal.SIGTERM)", 143, 2, "every file was replaced"),
    ],
)
def test_trouble_in_the_middle(call, action, status, value, said):
    done = run_until(call, 4, action)
    assert (done.returncode, values(), hidden()) == (status, [value] * 6, [])
    assert said in done.stderr and "Exception ignored" not in done.stderr


@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM"])
def test_a_signal_in_a_finaliser_stops_a_single_write_too(number):
    action = f"weakref.finalize(set(), signal.raise_signal, signal.{number})"
    done = run_until("pwrite", 1, action, ["[5]", "-o", PATHS[0]])
    assert (done.returncode, done.stderr, values(), hidden()) == (128 + getattr(signal, number), "", [1] * 6, [])


def test_after_a_kill_among_the_renames_every_run_says_how_to_finish():
    run_until("replace", 3, "signal.raise_signal(signal.SIGKILL)")
    assert values() == [2, 2, 1, 1, 1, 1]
    for words in DOUBLE, ["1", "-o", PATHS[0]], ["x", f"x={PATHS[-1]}"]:
        message = run(*words, status=2).stderr
        assert "4 left" in message and "d/a/2.npy" in message
    run(*shlex.split(message.rpartition("tcalc ")[2]))
    assert (values(), hidden()) == ([2] * 6, [])
    assert "no batch" in run("--finish", "d/a", status=2).stderr


def test_after_an_earlier_kill_the_next_run_starts_afresh():
    run_until("pwrite", 4, "signal.raise_signal(signal.SIGKILL)")
    assert values() == [1] * 6 and hidden()
    run(*DOUBLE)
    assert (values(), hidden()) == ([2] * 6, [])


@pytest.mark.parametrize("source", ["raw", "index"])
def test_every_item_loads_the_old_files(save, source):
    for i in range(3):
        save(f"raw/{i}.npy", np.array([i + 1.0])), save(f"index/{i}.npy", np.array([i + 1.0]))
    run('x + load(f"raw/{int(x[0]) % 3}.npy")', f"x={source}/{{i}}.npy", "-o", "raw/{i}.npy")
    assert [np.load(f"raw/{i}.npy")[0] for i in range(3)] == [3, 5, 4]


def test_a_batch_that_loads_other_files_outlives_a_bad_item(save):
    save("scale1.npy", np.array(3.0))
    Path("d/a/1.npy").write_text("spoilt")
    run('x * load(f"scale{int(x[0])}.npy")', "x=d/a/{i}.npy", "-o", "out/{i}.npy", status=2)
    assert sorted(os.listdir("out")) == ["0.npy", "2.npy"]


def test_a_container_that_another_item_loads_is_not_dropped():
    for i in range(2):
        np.savez(f"{i}.npz", a=1.0, b=2.0), np.save(f"other{i}.npy", 1 - i)
    assert "another item loads" in run('load(f"{x}.npz", "a")', "x=other{i}.npy", "-o", "{i}.npz", status=2).stderr
    assert list(tcalc.load("0.npz")) == ["a", "b"]


def test_several_containers_are_replaced_together():
    np.savez("1.npz", a=1.0, b=2.0), np.savez("2.npz", a=np.ones(2), b=3.0)
    run("w + [1, 2, 3]", "w={n}.npz:a", "-o", "{n}.npz:a", status=2)
    assert tcalc.load("1.npz:a") == 1
    run("w * 2", "w={n}.npz:{k}", "-o", "{n}.npz:{k}")
    assert (tcalc.load("1.npz:a"), tcalc.load("2.npz:b"), hidden()) == (2, 6, [])


def test_skip_existing_looks_for_the_key():
    tcalc.save("out/0.npz", {"old": np.ones(1)}), tcalc.save("out/1.npz", {"new": np.zeros(1)})
    run("x", "x=d/a/{i}.npy", "-o", "out/{i}.npz:new", "--skip-existing")
    assert [tcalc.load(f"out/{i}.npz:new")[0] for i in range(3)] == [1, 0, 1]
