"""A batch into one container, with --keep and --store."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tcalc
from tests.support import run

W = np.linspace(-3, 3, 12, dtype="float32").reshape(3, 4)


@pytest.fixture(autouse=True)
def models():
    base = {"q.weight": W, "k.weight": 2 * W, "steps": np.array([7])}
    safetensors.numpy.save_file(base, "base.safetensors", {"format": "pt", "by": "me"})
    np.savez("lora.npz", **{"q.A": W[:1], "q.B": W[:, :1]})


def contents():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize("target", ["base.safetensors", "new.safetensors", "new.npz", "new.h5"])
def test_a_merge_keeps_the_other_tensors(target):
    inputs = "w=base.safetensors:{k}.weight", "a=lora.npz:{k}.A", "b=lora.npz:{k}.B"
    order = list(tcalc.load("base.safetensors"))
    run("w + b @ a", *inputs, "-o", f"{target}:{{k}}.weight", "--keep", "base.safetensors")
    merged = tcalc.load(target)
    assert list(merged) == order
    np.testing.assert_array_equal(merged["q.weight"], W + W[:, :1] @ W[:1])
    np.testing.assert_array_equal(merged["k.weight"], 2 * W)
    if target.endswith(".safetensors"):
        with safetensors.safe_open(target, "np") as file:
            assert file.metadata() == {"format": "pt", "by": "me"} and file.get_tensor("steps") == 7


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["w + a", "a=lora.npz:{k}.A"], "--keep"),
        (["w[int64(max(w)) - 3]"], "gaps"),
    ],
)
def test_a_container_is_written_whole_or_not_at_all(words, cause):
    before = contents()
    assert cause in run(*words, "w=base.safetensors:{k}.weight", "-o", "lora.npz:{k}.weight", status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_store_rounds_only_the_floats(name):
    run("w", "w=base.safetensors:{k}", "-o", "small.safetensors:{k}", "--store", name)
    run("1", "-o", "again.safetensors:one", "--keep", "small.safetensors")
    for path in "small.safetensors", "again.safetensors":
        rows = run("show", path, "--format", "json").json["tensors"]
        assert [row["stored"] for row in rows if row["name"] != "one"] == [name, name, "int64"]
        np.testing.assert_array_equal(
            np.float32(tcalc.load(path)["q.weight"]), np.float32(W.astype(getattr(ml_dtypes, name)))
        )


def test_store_says_what_it_could_not_hold():
    cases = {"1e6": "float16", "500": "float8_e4m3fn", "8": "float4_e2m1fn", "int64(300)": "uint8", "-1.0": "uint8"}
    for value, name in cases.items():
        source = f"pad([{value}], (99999, 0))"
        assert f"{name} cannot hold" in run(source, "--store", name, "-o", "a.safetensors", status=2).stderr
    assert not os.path.exists("a.safetensors")
    assert "cannot hold float8_e5m2" in run("[1.5]", "--store", "float8_e5m2", "-o", "a.npy", status=2).stderr


def test_files_become_the_keys_of_one_container(folder):
    run("x * 2", "x=raw/{id}.npy", "-o", "all.h5:run/{id}")
    assert {key: x[0] for key, x in tcalc.load("all.h5").items()} == {"run/1": 2, "run/2": 4, "run/10": 20}


@pytest.mark.parametrize("output", ["{file}", "new/{file}"])
def test_changed_containers_are_written_under_their_own_names(output):
    names = ["a.npz", "b.npz", "c.safetensors"]
    for number, name in enumerate(names):
        tcalc.save(name, {"w": W + number, "steps": np.array(number)})
    run('m["w"] = m["w"] * 2; m', *names, "-o", output)
    for number, name in enumerate(names):
        found = tcalc.load(output.format(file=name))
        assert found.keys() == {"w", "steps"} and found["steps"] == number
        np.testing.assert_array_equal(found["w"], 2 * (W + number))


def test_each_item_writes_what_its_own_format_holds():
    np.save("a.npy", W), np.savez("b.npz", W), np.save("c.npy", W)
    assert "file=c.npy" in run('{"p": x, "q": -x}', "a.npy", "b.npz", "c.npy", "-o", "new/{file}", status=2).stderr
    assert os.listdir("new") == ["b.npz"] and tcalc.load("new/b.npz").keys() == {"p", "q"}
