"""HDF5, and MATLAB's files, of which the latest are HDF5."""

import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tcalc
from tcalc.io import open_tensor, sliced
from tests.io.writers import X, assert_same, of_class, refusal, write_hdf5, write_matlab_73
from tests.support import run


@pytest.mark.parametrize("options", [{}, {"chunks": (1, 2, 3), "compression": "lzf", "shuffle": True}])
@pytest.mark.parametrize("dtype", ["bool", ">i2", "uint64", "float16", ">f8", "complex64"])
def test_datasets(dtype, options):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", data=X.astype(dtype), **options)
    assert_same(tcalc.load("a.h5:x"), X.astype(np.dtype(dtype).newbyteorder("=")))


def test_scalars_and_what_was_never_written():
    with h5py.File("a.h5", "w") as file:
        file["scalar"], file["empty"], file["null"] = 2.5, np.zeros((0, 3)), h5py.Empty("f4")
        file.create_dataset("blank", (2, 2), "int8", fillvalue=7)
    assert {key: x.tolist() for key, x in tcalc.load("a.h5").items()} == {
        "scalar": 2.5,
        "empty": [],
        "blank": [[7, 7]] * 2,
    }


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}])
def test_the_fields_of_records(options):
    records = np.zeros(3, [("id", ">i4"), ("name", "S3"), ("at", [("xyz", "f4", (4,))]), ("z", "c16")])
    records["id"], records["at"]["xyz"], records["z"] = [5, 6, 7], X[1], [1j, 2, 3]
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("t", data=records, **options)
    found = tcalc.load("a.h5")
    assert list(found) == ["t/id", "t/at/xyz", "t/z"]
    assert_same(found["t/id"], np.int32([5, 6, 7])), assert_same(found["t/at/xyz"], X[1])
    assert_same(found["t/z"], records["z"])
    assert "text" in refusal("a.h5:t/name")


def test_links_within_the_file():
    write_hdf5("a.h5")
    with h5py.File("a.h5", "a") as file:
        file["hard"], file["g/up"] = file["g"], file["/"]
        for name, target in {"soft": "g/x", "again": "/soft", "group": "/g", "self": "self", "gone": "/no"}.items():
            file[name] = h5py.SoftLink(target)
    for key in "/g/x", "soft", "again", "group/x", "hard/x", "g/up/hard/x":
        assert_same(tcalc.load(f"a.h5:{key}"), X)
    assert "a link to /no" in refusal("a.h5:gone") and "a link" in refusal("a.h5:self")


def test_no_other_file_is_read():
    write_hdf5("other.h5")
    X.tofile("other.bin")
    with h5py.File("a.h5", "w") as file:
        file["own"], file["link"], file["soft"] = X, h5py.ExternalLink("other.h5", "g/x"), h5py.SoftLink("link")
        file.create_dataset("bytes", X.shape, X.dtype, external="other.bin")
        (layout := h5py.VirtualLayout(X.shape, X.dtype))[...] = h5py.VirtualSource("other.h5", "g/x", X.shape)
        file.create_virtual_dataset("virtual", layout)
        (layout := h5py.VirtualLayout(X.shape, X.dtype))[...] = h5py.VirtualSource(".", "link", X.shape)
        file.create_virtual_dataset("indirect", layout)
    for key in "link", "soft", "bytes", "virtual", "indirect":
        assert "a link to another file" in refusal(f"a.h5:{key}")
    assert_same(tcalc.load("a.h5:own"), X)


def test_chunks_that_cannot_be_decoded():
    with h5py.File("a.h5", "w") as file:
        for name, code in ("damaged", "gzip"), ("plugin", 399):
            dataset = file.create_dataset(name, (4,), "f4", compression=code, allow_unknown_filter=True)
            dataset.id.write_direct_chunk((0,), b"nonsense")
    assert "damaged (" in refusal("a.h5:damaged") and "filter 399" in refusal("a.h5:plugin")


def test_reading_across_the_chunks(monkeypatch):
    """With room for one block, the others are decoded again, and then come from a temporary file."""
    monkeypatch.setattr(sliced, "_BLOCK", 8), monkeypatch.setattr(sliced.Sliced, "cache_limit", 8)
    write_hdf5("a.h5", chunks=(1, 2, 3))
    store = open_tensor("a.h5", "g/x", pytest.fail)
    for start in [*range(20), *range(20)]:
        store.read_run(start, run_of_five := np.empty(5, "float32"))
        assert_same(run_of_five, X.ravel()[start : start + 5])


def test_keep_copies_every_other_object():
    write_hdf5("a.h5", compression="gzip")
    with h5py.File("a.h5", "a") as file:
        file["w"], file["soft"], file["far"] = X, h5py.SoftLink("g"), h5py.ExternalLink("b.h5", "x")
        file["t"] = np.ones(2, "i4,f8")
        file.attrs["run"], file["w"].attrs["unit"], file["g/x"].attrs["step"] = 7, "mm", 0.5
    run("x * 2", "x=a.h5:w", "-o", "a.h5:w", "--keep", "a.h5")
    with h5py.File("a.h5") as file:
        assert_same(file["w"][...], X * 2), assert_same(file["soft/x"][...], X)
        assert (file.attrs["run"], file["w"].attrs["unit"], file["g/x"].attrs["step"]) == (7, "mm", 0.5)
        assert (file["g/x"].compression, file["note"][()], file["t"][1]["f1"]) == ("gzip", b"text", 1)
        assert file.get("far", getlink=True).filename == "b.h5"
    for key in "g", "t/f0", "far/x":
        assert "cannot write" in run("1", "-o", f"c.h5:{key}", "--keep", "a.h5", status=2).stderr


MATRIX = np.array([[0, 2.5, 0], [-1, 0, 3]])


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_5(compressed):
    cell, mask = np.array([X, "text"], object), scipy.sparse.csc_array(MATRIX > 0)
    given = {"z": X * 1j, "b": X > 3, "s": {"inner": {"m": MATRIX}}, "c": cell, "mask": mask}
    scipy.io.savemat("a.mat", given, do_compression=compressed)
    want = {"z": X * 1j, "b": X > 3, "s.inner.m": MATRIX, "c.0": X, "mask": MATRIX > 0}
    found = tcalc.load("a.mat")
    assert list(found) == list(want)
    for key, array in want.items():
        assert_same(found[key], array)


def test_matlab_5_with_an_object():
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    scipy.io.savemat("a.mat", {"x": X})
    opaque = element(6, struct.pack("<II", 17, 0)) + b"".join(element(1, text) for text in (b"s", b"MCOS", b"string"))
    with open("a.mat", "ab") as file:
        file.write(element(14, opaque + element(14, b"")))
    assert list(tcalc.load("a.mat")) == ["x"]
    assert_same(tcalc.load("a.mat:x"), X)


def test_matlab_73():
    def fill(file):
        def add(name, data, kind, **attributes):
            return of_class(file.create_dataset(name, data=data), kind, **attributes)

        add("b", np.uint8(X.T > 3), "logical"), add("text", np.uint16([[104], [105]]), "char")
        add("z", np.ascontiguousarray((X * 1j).T).view([("real", "f4"), ("imag", "f4")]), "single")
        add("empty", np.uint64([0, 3]), "double", MATLAB_empty=1)
        of_class(file.create_group("s"), "struct"), add("s/m", MATRIX.T, "double")
        cell = add("c", np.array([[add("#refs#/a", X.T, "single").ref], [file["s"].ref]], h5py.ref_dtype), "cell")
        cell[1, 0] = cell.ref
        sparse, columns = of_class(file.create_group("sp"), "double", MATLAB_sparse=2), scipy.sparse.csc_array(MATRIX)
        sparse["data"], sparse["ir"], sparse["jc"] = columns.data, np.uint64(columns.indices), np.uint64(columns.indptr)

    write_matlab_73("a.mat", fill)
    want = {"b": X > 3, "c.0": X, "empty": np.zeros((0, 3)), "s.m": MATRIX, "sp": MATRIX, "z": X * 1j}
    found = tcalc.load("a.mat")
    assert list(found) == list(want)
    for key, array in want.items():
        assert_same(found[key], array)
    assert "is text" in refusal("a.mat:text")
