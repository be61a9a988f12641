"""Sound files that are easy to misread, and odd members that must not hide the others."""

import json
import os
import struct
import zlib
from pathlib import Path

import gguf
import h5py
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import tcalc
from tests.io.writers import assert_same, of_class, refusal, write_matlab_73
from tests.support import run

COLOURS = np.arange(72, dtype="uint8").reshape(2, 3, 4, 3)


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}])
@pytest.mark.parametrize(
    "stored, attributes, want",
    [
        (np.int16([100, -1, 3]), {"scale_factor": 0.5, "add_offset": 7.0, "_FillValue": -1}, [57, np.nan, 8.5]),
        (np.array([100, 3], ">i2"), {"scale_factor": np.float32([0.5])}, np.float32([50, 1.5])),
        (np.int32([2**24 + 1, 9]), {"add_offset": np.float32(1), "missing_value": 9}, [2**24 + 2, np.nan]),
        (np.int8([-2, -1]), {"scale_factor": 2.0, "_Unsigned": "true", "_FillValue": np.int8(-1)}, [508, np.nan]),
        (np.int16([5, -1]), {"_FillValue": -1}, np.int16([5, -1])),
    ],
)
def test_packed_variables_of_netcdf(stored, attributes, want, options):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("t", data=stored, **options).attrs.update(attributes)
    np.testing.assert_array_equal(tcalc.load("a.h5:t"), want, strict=True)


def test_hdf5_that_this_process_has_open():
    with h5py.File("a.h5", "w") as file:
        file["x"] = [1.0, 2.0]
        file["x"][1] = 5
        assert tcalc.load("a.h5:x").tolist() == [1, 5]
    with h5py.File("a.h5"):
        assert tcalc.load("a.h5:x").tolist() == [1, 5]


def test_odd_members_of_hdf5():
    with h5py.File("a.h5", "w") as file:
        file["x"], file[b"temp \xb0C"], file["scaled"] = [1.0], [3.0], [1]
        file["scaled"].attrs["scale_factor"] = "much"
        file.create_dataset("huge", (2**40, 2**40), "f4", chunks=(1, 1))
        file.create_dataset("deep", (1,) * 30, "(1,1,1)f4")
    run("[2]", "-o", "a.h5:x")
    assert "Latin-1" in run("[2]", "-o", "a.h5:temp °C", status=2).stderr
    found = tcalc.load("a.h5")
    assert (found["x"], found["temp °C"]) == (2, 3)
    assert "scale_factor" in refusal("a.h5:scaled") and "shape" in refusal("a.h5:huge") + refusal("a.h5:deep")


def test_odd_members_of_checkpoints():
    entries = {"deep": ([1] * 40, [0, 1]), "x": ([1], [1, 2])}
    text = json.dumps({key: {"dtype": "U8", "shape": s, "data_offsets": at} for key, (s, at) in entries.items()})
    Path("a.safetensors").write_bytes(struct.pack("<Q", len(text)) + text.encode() + b"\1\2")
    assert tcalc.load("a.safetensors:x") == 2 and "40 axes" in refusal("a.safetensors:deep")
    writer = gguf.GGUFWriter("a.gguf", "llama")
    writer.add_tensor("new", np.ones(1, "f4")), writer.add_tensor("x", np.full(1, 2, "f4"))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    described = b"new" + struct.pack("<IQ", 1, 1)
    Path("a.gguf").write_bytes(Path("a.gguf").read_bytes().replace(described + b"\0", described + b"\xee"))
    assert tcalc.load("a.gguf:x") == 2 and "number 238" in refusal("a.gguf:new")


def test_links_in_a_zarr_group():
    zarr.open_group("a.zarr", mode="w").create_array("own", data=np.ones(1))
    zarr.open_group("b.zarr", mode="w").create_array("x", data=np.full(1, 2.0))
    for name, target in {"array": "../b.zarr/x", "group": "../b.zarr", "loop": ".", "gone": "../none"}.items():
        os.symlink(target, f"a.zarr/{name}")
    found = tcalc.load("a.zarr")
    assert (found["array"], found["group/x"], found["own"]) == (2, 2, 1)
    assert "nowhere" in refusal("a.zarr:gone") and "a link" in refusal("a.zarr:loop")
    assert run("diff", "a.zarr", "a.zarr", status=None).status


def element(kind, data):
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def matrix(flags, shape, name, *parts):
    head = element(6, struct.pack("<II", *flags)) + element(5, struct.pack("<2i", *shape)) + element(1, name)
    return element(14, head + b"".join(parts))


@pytest.mark.parametrize("form", ["plain", "compressed", "in a cell"])
def test_matlab_doubles_that_are_stored_as_integers(form):
    def load(flags, shape, *parts):
        body = matrix(flags, shape, b"" if form == "in a cell" else b"z", *parts)
        if form == "compressed":
            body = struct.pack("<II", 15, len(packed := zlib.compress(body))) + packed
        body = matrix((1, 0), (1, 1), b"z", body) if form == "in a cell" else body
        Path("z.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM" + body)
        (found,) = tcalc.load("z.mat").values()
        return found

    parts = element(5, np.int32([2**24 + 1, 7]).tobytes()), element(9, np.float64([0.1, 1e-60]).tobytes())
    assert_same(load((6 | 0x800, 0), (1, 2), *parts), np.array([[2**24 + 1 + 0.1j, 7 + 1e-60j]]))
    places = element(5, np.int32([0, 1]).tobytes()), element(5, np.int32([0, 1, 2]).tobytes())
    assert_same(load((5, 2), (2, 2), *places, element(2, b"\1\xff")), np.diag([1.0, 255]))
    assert_same(load((5 | 0x200, 2), (2, 2), *places, element(2, b"\1\1")), np.eye(2, dtype=bool))


def test_matlab_73_with_complex_integers_and_a_broken_variable():
    def fill(file):
        of_class(file.create_dataset("iq", data=np.array([[(1, -2)]], [("real", "i2"), ("imag", "i2")])), "int16")
        of_class(file.create_dataset("broken", data=[b"text"]), "double")

    write_matlab_73("a.mat", fill)
    assert tcalc.load("a.mat:iq").tolist() == [[1 - 2j]] and "no numbers" in refusal("a.mat:broken")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("pixels", [COLOURS, COLOURS[0]])
def test_the_planes_of_a_tiff_come_last(pixels, compression):
    planes = np.moveaxis(pixels, -1, -3)
    tifffile.imwrite("a.tif", planes, photometric="rgb", planarconfig="separate", compression=compression)
    assert_same(tcalc.load("a.tif"), pixels)


@pytest.mark.parametrize("path", ["a.nii", "a.nii.gz"])
def test_a_nifti_in_colour(path):
    nibabel.save(nibabel.Nifti1Image(COLOURS.view([(name, "u1") for name in "RGB"])[..., 0], np.eye(4)), path)
    assert_same(tcalc.load(path), COLOURS)


def test_a_missing_codec_is_named():
    tifffile.imwrite("a.tif", COLOURS[0], compression="zlib")
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(int(tifffile.COMPRESSION.THUNDERSCAN))
    assert "no decoder" in (message := refusal("a.tif")) and "damaged" not in message


def test_an_animation_is_not_taken_for_its_first_frame():
    first, second = map(Image.fromarray, COLOURS)
    first.save("a.png", save_all=True, append_images=[second])
    assert "2 frames" in refusal("a.png")
