"""Each format in each command, and each one cut short."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import tcalc
from tcalc.io import open_tensor, registry
from tcalc.repl.loop import transcript
from tests.io.writers import FILES, X, assert_same, refusal
from tests.support import run


@pytest.mark.parametrize("name", FILES)
def test_in_every_command(name):
    key, want, write = FILES[name]
    write(f"1{name}"), write(f"2{name}")
    np.save("want.npy", want), np.save("other.npy", want[::-1] + 1)
    value, total = f"1{name}{key}", want.sum()

    assert_same(tcalc.load(value), want)
    run("x[1:].T", f"x={value}", "-o", "out.npy")
    assert_same(np.load("out.npy"), want[1:].T)
    rows = run("sum(x)", f"x={{n}}{name}{key}", "--format", "csv").stdout
    assert rows == f"n,out\n1,{total:g}\n2,{total:g}\n"
    assert run("sum(x)", f"x={{n}}{name}{key}", "--stack").stdout == f"{2 * total:g}\n"
    assert run("show", value, "--format", "json").json["tensors"][0]["max"] == want.max()
    run("diff", value, "want.npy"), run("diff", value, "other.npy", status=1)
    run("check", "x", "x=want.npy", "--got", value), run("check", "x", "x=other.npy", "--got", value, status=1)
    assert f"{total:g}" in transcript([f'x = load("{value}")', "sum(x)"]).splitlines()[-1]
    for_a_worker = pickle.dumps(open_tensor(f"1{name}", key[1:] or None, len))
    assert_same(pickle.loads(for_a_worker).load(), want)


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(("shards", ".zarr"))])
def test_from_a_pipe_and_cut_short(name):
    key, want, write = FILES[name]
    write(name)
    whole = Path(name).read_bytes()
    if not name.endswith(".gz"):
        assert run("sum(x)", f"x=-{key}", stdin=whole).stdout == f"{want.sum():g}\n"
    Path("out.npy").write_bytes(b"old")
    for size in (0, 3, len(whole) // 7, len(whole) // 2 - 1):
        Path(name).write_bytes(whole[:size])
        if (outcome := run("x", f"x={name}{key}", "-o", "out.npy", status=None)).status == 0:
            # What it holds of this tensor may be whole.
            assert_same(np.load("out.npy"), want.reshape(-1, 3, 4)[: size // 48] if name == "raw.bin" else want)
            Path("out.npy").write_bytes(b"old")
        else:
            assert outcome.stderr.startswith(f"error: {name}") and Path("out.npy").read_bytes() == b"old"
    assert sorted(os.listdir()) == sorted([name, "out.npy"])


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("plain.h5", "h5py", "h5py"), ("v73.mat", "h5py", "h5py"), ("a.png", "PIL", "pillow"), ("a.gguf", "gguf", "gguf")],
)
def test_a_missing_library_is_named(name, module, package, monkeypatch):
    FILES[name][2](name)
    monkeypatch.setitem(sys.modules, module, None)
    for ours in [ours for ours in sys.modules if ours.startswith("tcalc.io.formats.")]:
        monkeypatch.delitem(sys.modules, ours)
    assert f"pip install {package}" in refusal(name)


def test_a_folder_skips_what_is_no_part_of_the_dump():
    for folder in "got", "ref":
        os.mkdir(folder)
        np.save(f"{folder}/x.npy", X)
        Path(folder, "broken.h5").write_bytes(b"\0" * 99)
        Path(folder, "tokens.bin").write_bytes(b"\1" * 99)
    FILES["a.png"][2]("got/plot.png")
    notes = run("diff", "got", "ref").stderr
    assert all(name in notes for name in ("broken.h5", "tokens.bin", "plot.png"))


@pytest.mark.parametrize("suffix", registry.WRITTEN_SUFFIXES)
def test_save_and_load(suffix):
    pixels = X.reshape(4, 6).astype("float64" if "sv" in suffix or "txt" in suffix else "uint8")
    for given in pixels, {"out": pixels}:
        tcalc.save(path := Path(f"a{suffix}"), given)
        found = tcalc.load(path, dtype="uint8", shape=(4, -1)) if suffix == ".bin" else tcalc.load(path)
        assert_same(tcalc.evaluate("x", {"x": found}), pixels)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".h5"])
def test_a_mapping_keeps_its_order(suffix):
    tcalc.save(f"a{suffix}", {"z": X > 3, "block": {"b": X, "a": 2.5}})
    assert list(tcalc.load(f"a{suffix}")) == ["z", "block.b", "block.a"]
    tcalc.save(f"a{suffix}", tcalc.load(f"a{suffix}"))
    assert_same(tcalc.load(f"a{suffix}")["z"], X > 3)
    tcalc.save(f"a{suffix}:w", X)
    assert list(tcalc.load(f"a{suffix}")) == ["z", "block.b", "block.a", "w"]
