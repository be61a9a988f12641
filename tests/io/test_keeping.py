"""What a write keeps of the file that it meets."""

import json
import os
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import scipy.sparse
import tifffile
from PIL import Image

import tcalc
from tcalc.dtypes import FLOAT64
from tcalc.errors import FileError
from tcalc.io import Outputs
from tests.support import run

CONTAINERS = pytest.mark.parametrize("path", ["m.npz", "m.safetensors", "m.h5"])


def held(path):
    return {key: x.tolist() for key, x in tcalc.load(path).items()}


def refusal(*words):
    """The message of a run that must leave every file as it was."""
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    message = run(*words, status=2).stderr
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before
    return message


@CONTAINERS
def test_a_key_is_added_or_replaced_and_the_order_stays(path):
    tcalc.save(path, {"z": np.ones(2), "b": np.ones(3, "int8"), "a": np.ones(1)})
    run("[5, 6]", "-o", f"{path}:c")
    run("float32(b[:2]) * 2", f"b={path}:b", "-o", f"{path}:b")
    assert list(held(path).items()) == [("z", [1, 1]), ("b", [2, 2]), ("a", [1]), ("c", [5, 6])]
    run("7", "-o", path)
    assert held(path) == {"out": 7}


@CONTAINERS
def test_a_batch_keeps_what_its_program_loads(path):
    tcalc.save(path, {"a": np.ones(2), "b": np.ones(2), "scale": np.array(3.0)})
    tcalc.save("new.npz", {"a": np.full(2, 2.0), "n": np.ones(1)})
    run(f'w * load("{path}", "scale")', "w=new.npz:{k}", "-o", f"{path}:{{k}}")
    assert held(path) == {"a": [6, 6], "b": [1, 1], "scale": 3, "n": [3]}


@CONTAINERS
@pytest.mark.parametrize("base", ["b.npz", "b.safetensors", "b.h5"])
def test_keep_is_laid_over_an_existing_file(path, base):
    tcalc.save(path, {"own": np.ones(1), "both": np.ones(1), "w": np.ones(1)})
    tcalc.save(base, {"both": np.full(2, 2.0), "theirs": np.full(1, 3.0), "w": np.ones(1)})
    run("[4]", "-o", f"{path}:w", "--keep", base)
    assert held(path) == {"own": [1], "both": [2, 2], "theirs": [3], "w": [4]}


@CONTAINERS
@pytest.mark.parametrize("content", [b"version https://git-lfs.github.com/spec/v1\n", b"\x93NUMPY\x01\0", None])
def test_a_file_that_cannot_be_kept_is_not_touched(path, content):
    tcalc.save(path, {"a": np.ones(999)})
    Path(path).write_bytes(content or Path(path).read_bytes()[:-4000])
    assert "remove it first" in refusal("1", "-o", f"{path}:b")


@CONTAINERS
def test_what_another_run_wrote_meanwhile_is_not_lost(path):
    tcalc.save(path, {"a": np.ones(1)})
    with pytest.raises(FileError, match=r"meanwhile|changed"), Outputs() as outputs:
        outputs.add(path, {"slow": ((), FLOAT64)}, merges=True)
        tcalc.save(f"{path}:quick", np.ones(1))
    assert list(held(path)) == ["a", "quick"] and os.listdir() == [path]


def test_an_npz_keeps_every_member_as_it_is():
    np.savez_compressed("m.npz", b=np.ones(2), zeros=np.zeros(99999), names=np.array(["x"]), config={"lr": 1})
    with zipfile.ZipFile("m.npz", "a") as archive:
        archive.writestr("notes/read me.txt", "hello")
        archive.comment = b"run 7"
    run("b * 2", "b=m.npz:b", "-o", "m.npz:b")
    found = np.load("m.npz", allow_pickle=True)
    assert (found["b"].tolist(), found["names"].tolist(), found["config"].item()) == ([2, 2], ["x"], {"lr": 1})
    assert (found.zip.testzip(), found.zip.comment, found["notes/read me.txt"]) == (None, b"run 7", b"hello")
    assert os.path.getsize("m.npz") < 9999


def test_sparse_tensors_share_no_file():
    scipy.sparse.save_npz("s.npz", scipy.sparse.eye_array(2))
    np.savez("m.npz", a=1)
    assert "sparse" in refusal("1", "-o", "s.npz:a") and "sparse" in refusal("sparse([1])", "-o", "m.npz:s")


def test_safetensors_keeps_metadata_and_types_that_tcalc_cannot_read():
    header = {"__metadata__": {"by": "me"}, "odd": {"dtype": "F3_NEW", "shape": [8], "data_offsets": [0, 3]}}
    text = json.dumps(header).encode()
    Path("m.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + b"abc")
    run("[1.5]", "-o", "m.safetensors:w")
    data = Path("m.safetensors").read_bytes()
    found = json.loads(data[8 : (base := 8 + struct.unpack("<Q", data[:8])[0])])
    assert (found["__metadata__"], found["odd"]["dtype"]) == ({"by": "me"}, "F3_NEW")
    assert data[base:][slice(*found["odd"]["data_offsets"])] == b"abc" and tcalc.load("m.safetensors:w") == 1.5


def write_netcdf(path):
    with h5py.File(path, "w", track_order=True, userblock_size=512) as file:
        file["time"], file["title"] = [0.0, 1, 2], "run 7"
        t = file.create_dataset("t", data=np.int16([100, -1, 300]), compression="gzip", maxshape=(None,))
        t.attrs.update(scale_factor=0.5, add_offset=1.0, _FillValue=np.int16(-1), units=np.bytes_("K"))
        file["time"].make_scale("time")
        t.dims[0].attach_scale(file["time"])
        file.create_dataset("refs", data=[t.ref, file["title"].ref], dtype=h5py.ref_dtype)
        file.attrs["middle"], file["alias"] = t.regionref[1:], h5py.SoftLink("/t")
        file["a"] = [1.0]
        file["twin"] = file["a"]


@pytest.mark.parametrize("words", [["-o", "m.h5:/t"], ["-o", "new.h5:t", "--keep", "m.h5"]])
def test_hdf5_keeps_references_dimensions_and_attributes(words):
    write_netcdf("m.h5")
    for _ in range(1 + ("--keep" in words)):  # The second time, the output exists.
        run("t * 2", "t=m.h5:t", *words)
    with h5py.File(words[1].partition(":")[0]) as file:
        t = file["t"]
        np.testing.assert_array_equal(file["alias"], [102, np.nan, 302])
        assert list(file) == ["time", "title", "t", "refs", "alias", "a", "twin"]
        assert (sorted(t.attrs), t.attrs["units"]) == (["DIMENSION_LIST", "units"], b"K")
        assert (t.compression, t.maxshape, file.userblock_size) == ("gzip", (None,), 512)
        assert [file[reference].name for reference in file["refs"]] == ["/t", "/title"]
        assert t.dims[0][0].name == "/time" and h5py.h5ds.is_attached(t.id, file["time"].id, 0)
        assert t[file.attrs["middle"]][1] == 302


def test_hdf5_replaces_a_scale_and_one_of_two_names():
    write_netcdf("m.h5")
    run("time = time * 2; a = [9]", "time=m.h5:time", "-o", "time=m.h5:time", "-o", "a=m.h5:a")
    with h5py.File("m.h5") as file:
        assert (file["t"].dims[0][0][...].tolist(), file["a"][0], file["twin"][0]) == ([0, 2, 4], 9, 1)
    assert "dimensions" in refusal("[1]", "-o", "m.h5:t")


def test_hdf5_is_not_replaced_under_a_program_that_writes_it():
    with h5py.File("m.h5", "w") as file:
        file["a"] = [1.0]
        assert "open for writing" in run("2", "-o", "m.h5:b", status=2).stderr
    with h5py.File("m.h5"):
        run("2", "-o", "m.h5:b")
    assert held("m.h5") == {"a": [1], "b": 2}


def test_hdf5_does_not_grow_when_a_key_is_replaced():
    tcalc.save("m.h5", {"w": np.ones(99999), "b": np.ones(2)})
    for _ in range(3):
        run("w * 2", "w=m.h5:w", "-o", "m.h5:w")
    assert os.path.getsize("m.h5") < 1.1 * 8 * 99999 and tcalc.load("m.h5:w")[-1] == 8


def test_a_whole_input_that_is_rewritten_keeps_its_attributes_or_is_refused():
    for name in "out", "x":
        with h5py.File(f"{name}.h5", "w") as file:
            file[name] = [1.0]
            file[name].attrs["units"] = "K"
    run("x * 2", "x=out.h5", "-o", "out.h5")
    with h5py.File("out.h5") as file:
        assert (file["out"][0], file["out"].attrs["units"]) == (2, "K")
    assert "drop its attributes" in refusal("x * 2", "x=x.h5", "-o", "x.h5")


def test_other_formats_drop_no_part_of_an_input():
    pixels = np.ones((2, 2), "uint8")
    Image.fromarray(pixels).convert("P").save("palette.png")
    tifffile.imwrite("map.tif", pixels, extratags=[(33550, "d", 3, (30, 30, 0))])
    safetensors.numpy.save_file({"w": pixels}, "m.safetensors", {"by": "me"})
    Path("dump.bin").write_bytes(b"HEAD" + bytes(4))
    with open("two.npy", "wb") as file:
        np.save(file, pixels), np.save(file, pixels)
    lost = {"palette.png": "palette", "map.tif": "ModelPixelScale", "m.safetensors": "metadata"}
    for source, what in {**lost, "dump.bin:uint8[4]@4": "first 4 bytes", "two.npy:0": "tensors 0, 1"}.items():
        assert what in refusal("x", f"x={source}", "-o", source.partition(":")[0])
    for path in "own.png", "own.tif":
        tcalc.save(path, pixels)
        run("x * 2", f"x={path}", "-o", path)
        assert tcalc.load(path).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(
    "old, new",
    [
        (b"step,loss\n1,0.5\n", b"step,loss\n2.0,1.0\n"),
        (b"Run 7\r\n\r\n# by me\r\nn;T \xb0C\r\n1;0,25\r\n", b"Run 7\r\n\r\n# by me\r\nn;T \xb0C\r\n2,0;0,5\r\n"),
        (b"\xef\xbb\xbft\tx\ns\tkg\n1\t2\n", b"\xef\xbb\xbft\tx\ns\tkg\n2.0\t4.0\n"),
        (b"1 2\n", b"2.0,4.0\n"),
    ],
)
def test_a_table_keeps_what_stands_above_its_numbers(old, new):
    Path("t.csv").write_bytes(old)
    run('load("t.csv") * 2', "-o", "t.csv")
    assert Path("t.csv").read_bytes() == new


@pytest.mark.parametrize(
    "text, source, lost",
    [
        ("name,loss\na,1\n", 't["loss"]', "column of text: name"),
        (",a\n0,1\n1,2\n", "t", "index"),
        ("a,b\n1,2\n# pause\n3,4\n", "t", "comments"),
        ("a,b\n1,2\n", "t[:, 0]", "header"),
    ],
)
def test_a_table_that_cannot_be_kept_is_refused(text, source, lost):
    Path("t.csv").write_text(text)
    assert lost in refusal(source, "t=t.csv", "-o", "t.csv")
