"""Workers read and write every format as this machine does."""

import gzip
import json
import os
import pickle
from pathlib import Path

import gguf
import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from PIL import Image
from safetensors.numpy import save_file

from tcalc import io
from tcalc.errors import FileError
from tests.support import run

X = np.random.default_rng(0).integers(0, 200, (320, 256)).astype("float32")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The name of a tensor in each format. All are `X`, or else roundings of it."""
    folder = tmp_path_factory.mktemp("formats")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        np.savez("plain.npz", w=X)
        np.savez_compressed("packed.npz", w=X)
        save_file({"w": X}, "shard.safetensors")
        Path("m.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": "shard.safetensors"}}))
        run("x", "x=plain.npz:w", "-o", "narrow.safetensors:w", "--store", "float8_e4m3fn")
        X.tofile("x.bin")
        with h5py.File("x.h5", "w") as file:
            file["flat"] = X.astype(">f4")
            file.create_dataset("chunked", data=X, chunks=(50, 70), compression="gzip")
        zarr.create_array("x.zarr", data=X, chunks=(50, 70))
        scipy.io.savemat("x.mat", {"w": X}, do_compression=True)
        for name in ("x.nii", "x.nii.gz"):
            nibabel.save(nibabel.Nifti1Image(X, np.eye(4), dtype="int16"), name)
        Image.fromarray(X.astype("uint8")).save("x.png")
        tifffile.imwrite("x.tif", X, compression="zlib")
        with gzip.open("x.csv.gz", "wt", 1) as file:
            np.savetxt(file, X, "%d", ",")
        writer = gguf.GGUFWriter("x.gguf", "test")
        writer.add_tensor("w", gguf.quantize(X, kind := gguf.GGMLQuantizationType.Q8_0), raw_dtype=kind)
        writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    names = "plain.npz:w packed.npz:w m.safetensors.index.json:w narrow.safetensors:w x.bin:float32[320,256] x.h5:flat"
    names += " x.h5:chunked x.zarr x.mat:w x.nii x.nii.gz x.png x.tif x.csv.gz x.gguf:w"
    return [str(folder / name) for name in names.split()]


def test_tiles_of_every_format(inputs, same_files, maps):
    bindings = [f"x{number}={os.path.relpath(name)}" for number, name in enumerate(inputs)]
    results = ", ".join(f"x{number} + 1" for number in range(len(inputs)))
    same_files(f"({results})", *bindings, "-o", "out/all.npz")
    assert maps.called
    for result in np.load("out/all.npz").values():
        assert np.allclose(result, X + 1, 0.07, 1)


def test_items_of_every_format(inputs, same_files, maps):
    os.mkdir("items")
    for number, name in enumerate(inputs):
        path, key = io.split_key(name)
        if not key:
            os.symlink(path, f"items/{number}-{os.path.basename(path)}")
    same_files("y = x + 1; sum(y)", "x=items/{id}", "-o", "y=out/{id}.h5:w")
    assert maps.call_count == 1 and len(os.listdir("out")) == 5
    for number in range(4):
        zarr.create_array(f"items/{number}.zarr", data=X[number])
    same_files("sum(x)", "x=items/{id}.zarr")
    assert maps.call_count == 2


def test_items_that_share_every_format(inputs, same_files, maps):
    np.savez("k.npz", **{f"k{number}": number for number in range(4)})
    Path("t.csv").write_text("step,loss\n1,0.5\n2,0.25\n")
    bindings = [f"x{number}={os.path.relpath(name)}" for number, name in enumerate(inputs)]
    containers = [path for path, key in map(io.split_key, inputs) if key == "w"]
    bindings += [f"c{number}={path}" for number, path in enumerate(containers)]
    terms = [f"x{n}[k]" for n in range(len(inputs))] + [f"c{n}['w'][k]" for n in range(len(containers))]
    same_files(f"sum({' + '.join(terms)}) * t['loss']", "k=k.npz:{key}", "t=t.csv", *bindings)
    assert maps.call_count == 1


@pytest.mark.parametrize(
    "names, more", [("h5 tif bin png npy safetensors csv", []), ("safetensors bin", ["--store", "float4_e2m1fn"])]
)
def test_every_format_as_an_output(same_files, maps, names, more):
    np.save("x.npy", X)
    value = "x / 40" if more else "uint8(x)"
    program = "; ".join(f"{name} = {value}" for name in names.split())
    same_files(program, "x=x.npy", *more, *(word for n in names.split() for word in ("-o", f"{n}=out/y.{n}")))
    assert maps.called and len(os.listdir("out")) == len(names.split())


def test_a_batch_into_one_container_that_keeps_the_rest(same_files, maps):
    save_file({"a": X, "b": X[:3], "c": X.T.copy(), "d": X[1:], "step": np.arange(3)}, "a.safetensors")
    save_file({"a": -X, "b": X[3:6], "c": X.T * 2, "d": X[:-1]}, "b.safetensors")
    words = ["p=a.safetensors:{key}", "q=b.safetensors:{key}", "--keep", "a.safetensors"]
    same_files("(p + q) / 2", *words, "-o", "out/m.safetensors:{key}")
    assert maps.call_count == 3


def test_a_damaged_member_of_an_archive_is_found_before_it_is_shared_out():
    np.savez("x.npz", w=X)
    with open("x.npz", "r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    with pytest.raises(FileError, match="CRC"):
        pickle.dumps(io.open_tensor("x.npz", "w", print))
