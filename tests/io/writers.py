"""A small file of each format, by the library that defines it, and what the tests of formats share."""

import gzip
import json
import os
import shutil
import zipfile
from pathlib import Path

import gguf
import h5py
import nibabel
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import tifffile
import zarr
from PIL import Image

import tcalc

# tests/pytorch/test_saved.py writes these with torch.save, and checks that they are still what it writes.
SAVED_BY_PYTORCH = Path(__file__).parent / "data"
X = np.arange(24, dtype="float32").reshape(2, 3, 4)
PIXELS = X.astype("uint8")


def assert_same(got, want):
    np.testing.assert_array_equal(got.toarray() if hasattr(got, "toarray") else got, want, strict=True)


def refusal(path):
    with pytest.raises(tcalc.TcalcError) as caught:
        dict(found) if hasattr(found := tcalc.load(path), "keys") else found
    return str(caught.value)


def rezipped(path, changes, compression=zipfile.ZIP_STORED):
    """The checkpoint with other bytes in some members, and without those that are None."""
    with zipfile.ZipFile(SAVED_BY_PYTORCH / "checkpoint.pt") as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            if (data := changes.get(name.partition("/")[2], old.read(name))) is not None:
                new.writestr(name, data)
    return path


def write_gguf(path, tensors, **options):
    """A quantised tensor comes with its type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "b"])
    for key, tensor in tensors.items():
        tensor, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(key, tensor, raw_dtype=kind)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()


def write_shards(folder, tensors):
    os.mkdir(folder)
    shard_of = {key: f"model-{number}.safetensors" for number, key in enumerate(tensors)}
    for key, shard in shard_of.items():
        safetensors.numpy.save_file({key: tensors[key]}, f"{folder}/{shard}", {"format": "pt"})
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))


def write_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("g/x", data=X, **options)
        file["note"] = "text"


def write_matlab_73(path, fill):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill(file)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def of_class(item, name, **attributes):
    item.attrs.update(MATLAB_class=np.bytes_(name), **attributes)
    return item


def _zarr(path, version):
    zarr.open_group(path, mode="w", zarr_format=version).create_array("g/x", data=X, chunks=(1, 2, 3))


def _single(file):
    of_class(file.create_dataset("x", data=X.T, compression="gzip"), "single")


def _table(path):
    Path(path).write_bytes(gzip.compress(b"name,x\na,1\nb,2.5\n"))


# The end of a path, its key, what that holds, and the writer.
FILES = {
    "zip.pt": (":model.w", X, lambda path: shutil.copy(SAVED_BY_PYTORCH / "checkpoint.pt", path)),
    "old.pth": (":model.w", X, lambda path: shutil.copy(SAVED_BY_PYTORCH / "legacy.pt", path)),
    "raw.bin": (":float32[-1,3,4]", X, X.tofile),
    "shards": (":x", X, lambda path: write_shards(path, {"w": -X, "x": X})),
    "a.gguf": (":x", X, lambda path: write_gguf(path, {"x": X, "w": -X})),
    "plain.h5": (":g/x", X, write_hdf5),
    "chunks.hdf5": (":g/x", X, lambda path: write_hdf5(path, chunks=(1, 2, 3), compression="gzip")),
    "v2.zarr": (":g/x", X, lambda path: _zarr(path, 2)),
    "v3.zarr": (":g/x", X, lambda path: _zarr(path, 3)),
    "v5.mat": (":x", X, lambda path: scipy.io.savemat(path, {"x": X, "s": {"t": "text", "y": 1.0}})),
    "v7.mat": (":x", X, lambda path: scipy.io.savemat(path, {"x": X}, do_compression=True)),
    "v73.mat": (":x", X, lambda path: write_matlab_73(path, _single)),
    "a.nii": ("", X, lambda path: nibabel.save(nibabel.Nifti1Image(X, np.eye(4)), path)),
    "a.nii.gz": ("", X, lambda path: nibabel.save(nibabel.Nifti2Image(X, np.eye(4)), path)),
    "a.png": ("", PIXELS, lambda path: Image.fromarray(PIXELS).save(path)),
    "a.jpg": ("", np.full((8, 8), 128, "uint8"), lambda path: Image.new("L", (8, 8), 128).save(path)),
    "plain.tif": ("", X, lambda path: tifffile.imwrite(path, X, photometric="minisblack")),
    "packed.tiff": ("", X, lambda path: tifffile.imwrite(path, X, photometric="minisblack", compression="zlib")),
    "a.json": (":g.x", X.astype(float), lambda path: Path(path).write_text(json.dumps({"g": {"x": X.tolist()}}))),
    "a.csv.gz": (":x", np.array([1, 2.5]), _table),
}
