"""Writing: all or nothing, whatever goes wrong."""

import errno
import io
import os
import pickle
import shutil
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tcalc.dtypes import COMPLEX128, FLOAT64
from tcalc.errors import FileError
from tcalc.io import Outputs, keys_of, open_tensor
from tcalc.storage import OpenFile, SparseArray

A = np.array([[1.5, 2.25, -3.0], [4.0, 5.5, 6.75]])
ONE = {"out": (A.shape, FLOAT64)}
EACH_FORMAT = pytest.mark.parametrize("name", ["o.npy", "o.npz", "o.safetensors", "o.csv"])
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*paths, inputs=(), names=("out",), then=lambda: None):
    with Outputs(inputs) as outputs:
        for path in paths:
            for store in outputs.add(path, dict.fromkeys(names, ONE["out"])).values():
                store.write(store.layout, A)
        then()


def load(path):
    return open_tensor(path, None, pytest.fail).load().tolist()


@EACH_FORMAT
def test_a_copy_of_the_store_fills_the_file_and_the_original_reads_it_back(name):
    with Outputs() as outputs:
        store = outputs.add(f"new/folder/{name}", ONE)["out"]
        pickle.loads(pickle.dumps(store)).write(store.layout, A)
        assert store.load().tolist() == A.tolist()
        assert not os.path.exists(f"new/folder/{name}")
    assert load(f"new/folder/{name}") == A.tolist()
    assert os.listdir("new/folder") == [name]


@EACH_FORMAT
def test_without_positioned_calls_as_on_windows(name, monkeypatch):
    for missing in ("preadv", "pwrite", "chown"):
        monkeypatch.delattr(os, missing, raising=False)
    write(name)
    write(name)
    assert load(name) == A.tolist()


@EACH_FORMAT
def test_an_interrupt_leaves_the_old_file_and_nothing_else(name):
    def interrupt():
        raise KeyboardInterrupt

    Path(name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(name, f"a/b/{name}", f"a/c/{name}", then=interrupt)
    assert (os.listdir(), Path(name).read_text()) == ([name], "old")


def test_a_disk_that_fills_while_the_last_file_is_finished_replaces_none(monkeypatch):
    def full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("first.npy").write_text("old")
    with pytest.raises(FileError, match=r"last.npz: cannot write: no space left"):
        write("first.npy", "last.npz", then=lambda: monkeypatch.setattr(OpenFile, "_write_some", full))
    assert (os.listdir(), Path("first.npy").read_text()) == (["first.npy"], "old")


@EACH_FORMAT
def test_a_result_larger_than_the_disk_is_refused_at_once(name, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=10**9, used=0, free=10**9))
    with pytest.raises(FileError, match="needs 8 GB, and 1 GB are free"), Outputs() as outputs:
        outputs.add(name, {"out": ((10**9,), FLOAT64)})
    assert not os.listdir()


@POSIX
@pytest.mark.parametrize("locked, words", [("folder", "permission denied"), ("folder/o.npy", "read-only")])
def test_what_is_read_only_stays_whole(locked, words):
    if os.geteuid() == 0:
        pytest.skip("root may write anywhere")
    os.mkdir("folder")
    Path("folder/o.npy").write_text("old")
    os.chmod(locked, 0o555)
    with pytest.raises(FileError, match=words):
        write("folder/o.npy")
    os.chmod(locked, 0o755)
    assert (os.listdir("folder"), Path("folder/o.npy").read_text()) == (["o.npy"], "old")


def test_a_kill_leaves_the_old_file_and_the_next_large_write_clears_up():
    Path("o.npy").write_text("old")
    script = (
        "from tcalc.io import Outputs; from tcalc.dtypes import FLOAT64\n"
        "with Outputs() as outputs:\n"
        "    outputs.add('o.npy', {'out': ((9,), FLOAT64)}); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert Path("o.npy").read_text() == "old"
    assert [name[0] for name in sorted(os.listdir())] == [".", "o"]
    with Outputs() as outputs:
        outputs.add("running.npy", ONE)
        outputs.add("o.npy", {"out": ((2**20,), FLOAT64)})
    assert sorted(os.listdir()) == ["o.npy", "running.npy"]


@POSIX
def test_links_and_modes_are_kept():
    Path("real.npy").write_text("old")
    usual = os.stat("real.npy").st_mode
    os.chmod("real.npy", 0o640)
    os.symlink("real.npy", "link.npy")
    write("link.npy", "new.npy")
    assert os.path.islink("link.npy")
    assert load("real.npy") == A.tolist()
    assert (os.stat("real.npy").st_mode & 0o777, os.stat("new.npy").st_mode) == (0o640, usual)


def test_stdout_is_an_npy(capfdbinary):
    write("-")
    assert np.load(io.BytesIO(capfdbinary.readouterr().out)).tolist() == A.tolist()


def test_stdout_is_never_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(isatty=lambda: True))
    with pytest.raises(FileError, match="terminal"):
        write("-")


@POSIX
def test_a_closed_pipe_is_no_file_error(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with io.TextIOWrapper(open(writing, "wb", buffering=0)) as stream, pytest.raises(BrokenPipeError):
        monkeypatch.setattr(sys, "stdout", stream)
        write("o.npy", "-")
    assert not os.listdir()


@POSIX
def test_a_named_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe.csv")
    writer = threading.Thread(target=write, args=["pipe.csv"], daemon=True)
    writer.start()
    assert Path("pipe.csv").read_text() == "1.5,2.25,-3.0\n4.0,5.5,6.75\n"
    writer.join()
    assert Path("pipe.csv").is_fifo()


@pytest.mark.parametrize("name", ["o.npy", "o.npz", "o.safetensors", os.devnull])
def test_finishing_takes_little_memory(name):
    write(name)
    with Outputs() as outputs:
        outputs.add(name, {"out": ((2**22,), FLOAT64)})
        tracemalloc.start()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


@pytest.mark.parametrize(
    "path, tensors, words",
    [
        ("o.wav", ONE, "suffix"),
        ("new/", ONE, "suffix"),
        (".", ONE, "folder"),
        ("", ONE, "name of a file"),
        ("o.npy", {**ONE, "grad_x": ONE["out"]}, "out, grad_x"),
        ("o.safetensors", {"out": ((), COMPLEX128)}, "complex128"),
        ("o.safetensors", {"__metadata__": ONE["out"]}, "reserves"),
        ("o.csv", {"out": ((), COMPLEX128)}, "complex"),
        ("o.csv", {"out": ((1, 2, 3), FLOAT64)}, r"\(1, 2, 3\)"),
        ("o.npz", {"a\0b": ONE["out"]}, "key"),
    ],
)
def test_refusals(path, tensors, words):
    with pytest.raises(FileError, match=words), Outputs() as outputs:
        outputs.add(path, tensors)
    assert not os.listdir()


def test_one_file_twice_and_sparse_to_a_dense_format_are_refused():
    with pytest.raises(FileError, match="two outputs"):
        write("o.npy", "./o.npy")
    with pytest.raises(FileError, match=r"dense\(x\)"), Outputs() as outputs:
        outputs.add_sparse("o.npy", SparseArray(np.zeros((0, 1), int), np.zeros(0), (3,)))


@pytest.mark.parametrize(
    "path, held, key, written, dropped",
    [
        ("m.npz", "ab", "a", ["a"], "tensors b"),
        ("m.safetensors", "ab", None, ["out"], "tensors a, b"),
        ("m.npz", "a", "a", ["out"], "tensors a"),
        ("t.csv", "ab", "a", ["out"], "columns"),
        ("m.npz", "ab", None, ["a", "b", "c"], ""),
        ("m.npz", "a", None, ["out"], ""),
        ("t.csv", "ab", None, ["out"], "header"),
    ],
)
def test_an_input_is_overwritten_only_if_nothing_is_dropped(path, held, key, written, dropped):
    Path(path).write_text("a,b\n1,2\n") if path == "t.csv" else write(path, names=held)
    inputs = [(os.path.abspath(path), key), ("-", None)]
    if dropped:
        with pytest.raises(FileError, match=f"drop its {dropped}"):
            write(path, inputs=inputs, names=written)
        assert keys_of(path) == list(held)
    else:
        write(path, inputs=inputs, names=written)
        assert keys_of(path) == written
