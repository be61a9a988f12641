"""What torch.save writes, shards, GGUF, raw bytes and narrow floats."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tcalc
from tcalc.float_formats import NARROW_FLOATS
from tests.io.writers import SAVED_BY_PYTORCH, X, assert_same, refusal, rezipped, write_gguf, write_shards
from tests.support import run


@pytest.mark.parametrize("name", ["checkpoint.pt", "legacy.pt"])
def test_a_checkpoint(name):
    want = {
        "model.w": X,
        "model.view": X[1].T[1:],
        "acts.0": X > 3,
        "acts.1.0": X.astype(ml_dtypes.bfloat16),
        "mean": np.asfortranarray(X[0]),
        "sparse": np.eye(3, dtype="float32"),
    }
    found = tcalc.load(path := SAVED_BY_PYTORCH / name)
    assert list(found) == list(want)
    for key, array in want.items():
        assert_same(found[key], array)
    assert "an object of argparse.Namespace" in refusal(f"{path}:options")
    assert ":model.{key}" in refusal(f"{path}:model")


def test_a_compressed_checkpoint():
    assert_same(tcalc.load(rezipped("a.pt", {}, zipfile.ZIP_DEFLATED))["model.view"], X[1].T[1:])


def view(offset, shape, strides):
    """The pickle of a tensor in the first storage, which holds X."""
    storage = b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI24\ntQ"
    numbers = b"".join(pickle.dumps(part, 2)[2:-1] for part in (offset, shape, strides))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + numbers + b"tR"


def with_pickle(opcodes):
    return rezipped("a.pt", {"data.pkl": b"\x80\x02" + opcodes + b"."})


def test_no_code_in_a_checkpoint_runs():
    calls = b"cos\nmkdir\n(Vran\ntR" + b"(Vran\nios\nmkdir\n" + b"(cos\nmkdir\nVran\no" + b"cthis\ns\n"
    assert_same(tcalc.load(with_pickle(b"(" + view(20, (4,), (1,)) + calls + b"l"))["0"], X[1, 2])
    assert os.listdir() == ["a.pt"]


@pytest.mark.parametrize(
    ("opcodes", "cause"),
    [
        (view(21, (4,), (1,)), "reaches byte 100 of a storage that has 96"),
        (view(0, (2, 2), (23, 1)), "reaches byte 100"),
        (view(-1, (4,), (1,)), "impossible"),
        (view(8, (4,), (-1,)), "impossible"),
        (view(0, (2**40,), (0,)), "would expand"),
        (view(0, (4,), (1,)).replace(b"V0", b"V99"), "missing"),
        (b"(Va.b\n" + view(0, (), ()) + b"Va\n(Vb\n" + view(1, (), ()) + b"dd", "two tensors have this key"),
        (view(0, (), ()) + b"2\x86" * 60, "no end"),
        (view(0, (), ()) + b"\x85" * 5000, "nested more than"),
        (b"\x8e\xff\xff\xff\xff\xff\xff\xff\x0f", "damaged"),
        (b"Nr\xff\xff\xff\xff", "no tensors"),
        (b"]2a", "no tensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_pickle(opcodes, cause):
    assert cause in refusal(with_pickle(opcodes))


def test_a_bad_archive():
    assert "a storage that has 40" in refusal(rezipped("a.pt", {"data/0": b"\0" * 40}))
    whole = (SAVED_BY_PYTORCH / "checkpoint.pt").read_bytes()
    Path("a.pt").write_bytes(whole.replace(X.tobytes(), (X + 1).tobytes()))
    assert "checksum" in refusal("a.pt:model.w")
    Path("a.pt").write_bytes(pickle.dumps({"x": 1}))
    assert "never unpickles" in refusal("a.pt")


def test_a_bin_is_known_by_its_content():
    os.rename(rezipped("a.pt", {}), "a.bin")
    assert_same(tcalc.load("a.bin:model.w"), X)
    assert "not raw bytes" in refusal("a.bin:uint8[-1]")
    assert tcalc.load("a.bin:uint8[-1]@0").tobytes() == Path("a.bin").read_bytes()


def test_raw_bytes():
    Path("dump").write_bytes(b"head" + X.tobytes())
    assert_same(tcalc.load("dump", dtype=np.float32, shape=(-1, 3, 4), offset=4), X)
    assert run('sum(load("dump", dtype=float32, shape=(6, 4), offset=4))').stdout == "276\n"
    assert "takes 96 bytes, and the file has 100" in refusal("./dump:f32[24]")
    assert "a multiple of 12 bytes" in refusal("./dump:f32[-1,3]")
    for dtype in ">f4", "<i2", ">c8", float, ml_dtypes.bfloat16, np.dtype("uint8"):
        X.astype(dtype).tofile("a.bin")
        assert_same(tcalc.load("a.bin", dtype=dtype), X.ravel().astype(np.dtype(dtype).newbyteorder("=")))
    assert "dtype and shape" in refusal("a.bin")
    for options in {"dtype": "flaot32"}, {"dtype": object}, {"shape": 3}, {"dtype": "f32", "offset": 99}:
        with pytest.raises(tcalc.TcalcError):
            tcalc.load("a.bin", **options)


def test_shards_equal_the_whole():
    write_shards("parts", tensors := {"a": X, "b": -X})
    os.mkdir("whole")
    safetensors.numpy.save_file(tensors, "whole/model.safetensors")
    for parts in "parts", "parts/model.safetensors.index.json":
        for whole in "whole", "whole/model.safetensors":
            assert "all 2 tensors match" in run("diff", parts, whole).stdout
    assert run('sum(m["b"] + a)', "m=whole", "a=whole:a").stdout == "0\n"
    assert "shard of an input" in run("x", "x=parts:a", "-o", "parts/model-1.safetensors", status=2).stderr
    run("x", "x=whole:a", "-o", "whole/model.safetensors", status=2)


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("gone.safetensors", "is missing"),
        ("../outside.safetensors", "outside the checkpoint's folder"),
        ("{here}/outside.safetensors", "outside the checkpoint's folder"),
        ("model.safetensors.index.json", "holds no tensors"),
        ("model-0.safetensors", "does not hold it"),
        (3, "no weight_map"),
    ],
)
def test_a_bad_shard(shard, cause):
    write_shards("parts", {"a": X})
    safetensors.numpy.save_file({"b": X}, "outside.safetensors")
    index = json.dumps({"weight_map": {"a": "model-0.safetensors", "b": shard}})
    Path("parts/model.safetensors.index.json").write_text(index.replace("{here}", Path.cwd().as_posix()))
    assert cause in refusal("parts")


@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q8_0", "Q4_K", "Q6_K", "IQ4_XS", "TQ2_0", "MXFP4"])
def test_gguf_is_dequantised(name):
    kind = gguf.GGMLQuantizationType[name]
    count, width = gguf.GGML_QUANT_SIZES[kind]
    packed = np.random.default_rng(0).integers(0, 60, (3, 512 // count * width), "uint8")
    write_gguf("a.gguf", {"w": (packed, kind)})
    assert_same(tcalc.evaluate("w[1:, 7:300]", {"w": tcalc.load("a.gguf")}), gguf.dequantize(packed, kind)[1:, 7:300])
    assert run("show", "a.gguf", "--format", "json").json["tensors"][0]["stored"] == name


def test_gguf_in_parts_and_in_the_other_byte_order():
    write_gguf("m.gguf", {"a": X, "b": -X}, split_max_tensors=1)
    assert_same(tcalc.load("m-00001-of-00002.gguf:b"), -X)
    os.remove("m-00002-of-00002.gguf")
    assert "is missing" in refusal("m-00001-of-00002.gguf")
    write_gguf("m.gguf", {"a": X.copy()}, endianess=gguf.GGUFEndian.BIG)
    assert_same(tcalc.load("m.gguf:a"), X)


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_every_code_of_a_narrow_float(name):
    bits = NARROW_FLOATS[name].bits
    codes = np.arange(2**bits, dtype="uint8")
    np.packbits(np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little"), bitorder="little").tofile("a.bin")
    narrow = codes.view(getattr(ml_dtypes, name))
    assert_same(tcalc.load("a.bin", dtype=name), narrow.astype("float32"))
    tcalc.save("a.safetensors", {"w": narrow, "b": X})
    assert_same(tcalc.load("a.safetensors:w"), narrow.astype("float32"))
    assert tcalc.show("a.safetensors:w").json["tensors"][0]["stored"] == (name if bits != 6 else "float32")
