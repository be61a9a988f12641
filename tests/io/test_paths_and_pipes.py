"""What names a file, and files that can be read only once."""

import gc
import io
import os
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pytest

from tcalc.errors import FileError
from tcalc.io import is_container_path, is_path, keys_of, open_tensor, split_key
from tests.support import run

A = np.array([[1.5, 2.25, -3.0], [4.0, 5.5, 6.75]])


@pytest.mark.parametrize(
    "text, path, key",
    [
        ("x.npy", "x.npy", None),
        ("UPPER.NPY", "UPPER.NPY", None),
        ("12:30.npy", "12:30.npy", None),
        ("m.npz:a:b", "m.npz", "a:b"),
        ("m.npz:w.npy", "m.npz", "w.npy"),
        ("m.npz.d/log.csv:train loss", "m.npz.d/log.csv", "train loss"),
        (r"C:\m.safetensors:layer.0", r"C:\m.safetensors", "layer.0"),
        ("/dev/fd/63", "/dev/fd/63", None),
        ("../a:b", "../a", "b"),
        ("-", "-", None),
        ("-:loss", "-", "loss"),
    ],
)
def test_paths_and_keys(text, path, key):
    assert is_path(text)
    assert split_key(text) == (path, key)


@pytest.mark.parametrize("text", ["2.1", "-1", "1/2", ".5", "x", "y[1:2]", "x.npyx", 'sum(load("m.npz:w"))', ""])
def test_expressions_are_no_paths(text):
    assert not is_path(text)


def test_container_paths():
    assert [is_container_path(path) for path in ("m.NPZ", "m.safetensors", "x.npy", "-")] == [True, True, False, False]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed, np.savetxt])
def test_stdin_is_recognised_by_content(save, monkeypatch):
    save(stream := io.BytesIO(), A)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stream.getvalue())))
    assert keys_of("-") == []
    assert open_tensor("-", None, pytest.fail).load().tolist() == A.tolist()
    with pytest.raises(FileError, match=r"stdin: .*empty"):
        open_tensor("-", None, pytest.fail)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_long_pipe_waits_in_a_temporary_file_that_goes_with_its_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    os.mkfifo(pipe := tmp_path / "pipe")
    np.savez(stream := io.BytesIO(), want := np.arange(1e6))
    threading.Thread(target=pipe.write_bytes, args=[stream.getvalue()], daemon=True).start()
    store = open_tensor(str(pipe), None, pytest.fail)
    gc.collect()
    np.testing.assert_array_equal(store.load(), want)
    assert len(os.listdir(tmp_path)) == 2
    del store
    assert os.listdir(tmp_path) == ["pipe"]


@pytest.mark.parametrize(
    "name, key, words",
    [("weight.npy", None, "did you mean weights.npy"), (".", None, "folder"), ("weights.npy", "w", "no key 'w'")],
)
def test_wrong_paths(tmp_path, name, key, words):
    np.save(tmp_path / "weights.npy", A)
    with pytest.raises(FileError, match=words):
        open_tensor(str(tmp_path / name), key, pytest.fail)


@pytest.mark.parametrize("name, save", [("x.npy", np.save), ("x.npz", np.savez), ("x.npz", np.savez_compressed)])
def test_an_input_that_changes_after_it_was_opened(tmp_path, name, save):
    save(tmp_path / name, A)
    store = open_tensor(str(tmp_path / name), None, pytest.fail)
    os.truncate(tmp_path / name, 140)
    with pytest.raises(FileError, match="changed"):
        store.load()


def test_an_npy_imports_no_other_format(tmp_path):
    np.save(tmp_path / "x.npy", A)
    script = (
        "import sys, numpy; before = set(sys.modules); from tcalc.io import Outputs, open_tensor\n"
        "x = open_tensor('x.npy', None, print)\n"
        "with Outputs() as outputs: outputs.add('y.npy', {'out': (x.shape, x.dtype)})\n"
        "print(*set(sys.modules) - before)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"zipfile", "json", "csv", "tempfile", "shutil", "webencodings"} & set(done.stdout.split())


def test_a_colon_in_a_name_without_a_suffix(tmp_path):
    (tmp_path / "run 12:30").write_text("1\n2\n")
    (tmp_path / "a:b").write_text("1\n2\n")
    assert run("sum(x + y)", "x=./a:b", "y=./run 12:30").stdout == "6\n"
