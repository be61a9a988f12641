"""PNG, JPEG and TIFF, and volumes in NIfTI and Zarr."""

import json
import os
import pickle
import struct
import zlib
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import tcalc
from tests.io.writers import FILES, PIXELS, X, assert_same, refusal
from tests.support import run

DEEP = np.random.default_rng(0).integers(0, 2**16, (5, 32, 48), "uint16")


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_as_stored(channels, dtype):
    pixels = DEEP[:channels].T.squeeze().astype(dtype, order="C")
    Path("a.png").write_bytes(imagecodecs.png_encode(pixels))
    assert_same(tcalc.load("a.png"), pixels)


def test_a_palette_gives_indices_and_says_so():
    (image := Image.fromarray(PIXELS[..., :3]).quantize(4)).save("a.png")
    outcome = run("x", "x=a.png", "-o", "a.npy")
    assert_same(np.load("a.npy"), np.asarray(image))
    assert "palette" in outcome.stderr


def test_a_bad_png():
    FILES["a.png"][2]("a.png")
    whole = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**5, 10**5) + whole[24:29]
    Path("a.png").write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    assert "too large" in refusal("a.png")
    Path("a.png").write_bytes(whole[:-14] + bytes([whole[-14] ^ 1]) + whole[-13:])
    assert "damaged" in refusal("a.png")


@pytest.mark.parametrize(
    ("program", "path", "hint"),
    [("eye(3)", "a.png", "uint8("), ("uint8([1])", "a.png", "height"), ("eye(3) > 0", "a.tif", "uint8(x)")],
)
def test_what_an_image_cannot_hold(program, path, hint):
    assert hint in run(program, "-o", path, status=2).stderr
    assert not os.listdir()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw", "predictor": True},
        {"tile": (16, 16)},
        {"byteorder": ">", "bigtiff": True},
        {"imagej": True},
    ],
)
def test_a_tiff_stack(options):
    tifffile.imwrite("a.tif", DEEP, **options)
    assert_same(tcalc.load("a.tif"), DEEP)
    run("x[1:, ::2]", "x=a.tif", "-o", "b.tif")
    assert_same(tifffile.imread("b.tif"), DEEP[1:, ::2])


def test_pages_of_pillow_and_series_of_tifffile():
    first, *others = map(Image.fromarray, DEEP)
    first.save("a.tif", save_all=True, append_images=others)
    assert_same(tcalc.load("a.tif"), DEEP)
    os.truncate("a.tif", os.path.getsize("a.tif") * 7 // 10)
    assert "damaged" in refusal("a.tif")
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(DEEP), tiff.write(X[0])
    assert_same(tcalc.load("a.tif:1"), X[0])


def test_a_tiff_that_would_expand_without_bound():
    tifffile.imwrite("a.tif", PIXELS[0], compression="zlib", metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
            tiff.pages[0].tags[tag].overwrite(2**24)
    assert "in one piece" in refusal("a.tif")


@pytest.mark.parametrize("path", ["a.nii", "a.nii.gz"])
def test_nifti_is_scaled(path):
    nibabel.save(nibabel.Nifti1Image(X / 7 - 1, np.eye(4), nibabel.Nifti1Header(endianness=">"), dtype="int16"), path)
    assert nibabel.load(path).dataobj.slope != 1
    assert_same(tcalc.load(path), nibabel.load(path).get_fdata())
    assert run("show", path, "--format", "json").json["tensors"][0]["stored"] == "int16"


@pytest.mark.parametrize(
    "options", [{"zarr_format": 2, "order": "F"}, {"shards": (2, 2, 4), "compressors": zarr.codecs.BloscCodec()}]
)
def test_a_zarr_array(options):
    zarr.create_array("a.zarr", shape=(3, 3, 4), dtype="f4", chunks=(1, 2, 2), fill_value=-1, **options)[:2] = X
    assert_same(tcalc.load("a.zarr"), np.concatenate([X, np.full((1, 3, 4), -1, "f4")]))


def test_no_code_in_a_zarr_runs():
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    zarr.save_array("a.zarr", X, zarr_format=2)
    Path("a.zarr/0.0.0").write_bytes(pickle.dumps(Marker()))
    assert "damaged" in refusal("a.zarr")
    described = json.loads(Path("a.zarr/.zarray").read_text())
    Path("a.zarr/.zarray").write_text(json.dumps(described | {"compressor": {"id": "pickle"}}))
    assert "pickle" in refusal("a.zarr")
    zarr.save_array("b.zarr", X, zarr_format=3)
    os.replace("a.zarr/0.0.0", "b.zarr/c/0/0/0")
    described = json.loads(Path("b.zarr/zarr.json").read_text())
    described["codecs"][1] = {"name": "numcodecs.zlib", "configuration": {"id": "pickle"}}
    Path("b.zarr/zarr.json").write_text(json.dumps(described))
    assert "pickle" in refusal("b.zarr") and not os.path.exists("ran")
