"""The binary formats, against the libraries that define them."""

import io
import json
import os
import pickle
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

from tcalc.dtypes import BFLOAT16, DTYPES, FLOAT32, convert
from tcalc.errors import FileError
from tcalc.io import Container, Outputs, keys_of, open_file, open_tensor
from tcalc.storage import Layout, OpenFile, SparseArray

A = np.array([[1.5, 2.25, -3.0], [4.0, 5.5, 6.75]])
BOTH_ZIPS = pytest.mark.parametrize("save", [np.savez, np.savez_compressed])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(path, key=None):
    return open_tensor(path, key, pytest.fail).load()


def refusal(path, key=None):
    with pytest.raises(FileError) as caught:
        load(path, key)
    assert str(caught.value).startswith(path)
    return str(caught.value)


def saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def npy_with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def safetensors_with_header(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


def write(path, **arrays):
    with Outputs() as outputs:
        tensors = {key: (array.shape, DTYPES.get(array.dtype.name, BFLOAT16)) for key, array in arrays.items()}
        for key, store in outputs.add(path, tensors).items():
            store.write(store.layout, arrays[key])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array", [A, A.T, A.astype(">f4"), A.astype(">c8"), A.astype(">i2"), A > 2, np.array(3.0), np.zeros((2, 0, 5))]
)
def test_npy_in_any_order_and_version(array, version):
    Path("x.npy").write_bytes(saved(np.lib.format.write_array, array, version))
    np.testing.assert_array_equal(load("x.npy"), array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.filterwarnings("error")
def test_npy_from_python_2_with_unaligned_data():
    header = "{'descr': '<f8', 'fortran_order': False, 'shape': (2L, 3L), }\n"
    Path("x.npy").write_bytes(npy_with_header(header, A.tobytes()))
    assert load("x.npy").tolist() == A.tolist()


def test_bfloat16_and_trailing_bytes_get_notes():
    Path("x.npy").write_bytes(saved(np.save, A.astype(ml_dtypes.bfloat16)) + bytes(140))
    notes = []
    assert open_file("x.npy", notes.append).load().tobytes() == A.astype(ml_dtypes.bfloat16).tobytes()
    assert "bfloat16" in notes[0]
    assert "140 bytes after" in notes[1]


def test_appended_arrays_make_a_container():
    Path("x.npy").write_bytes(saved(np.save, A) + saved(np.save, np.int8([7])))
    assert keys_of("x.npy") == ["0", "1"]
    assert [open_tensor("x.npy", key, pytest.fail).load().tolist() for key in "01"] == [A.tolist(), [7]]


GOOD = {
    "x.npy": saved(np.save, A),
    "x.npz": saved(np.savez, a=A),
    "x.safetensors": safetensors.numpy.save({"a": A}),
}
ENTRY = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


@pytest.mark.parametrize("name", GOOD)
def test_a_file_cut_anywhere_is_called_truncated(name):
    for size in range(1, len(GOOD[name])):
        Path(name).write_bytes(GOOD[name][:size])
        assert "truncated" in refusal(name)


@pytest.mark.parametrize("name", [*GOOD, "x.csv"])
@pytest.mark.parametrize(
    "content, words",
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 176\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<p>404</p>\n", "HTML"),
        (pickle.dumps([1.0] * 9), "pickle"),
        (A.tobytes(), "raw bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_tensor_file_is_named(name, content, words):
    Path(name).write_bytes(content)
    assert words in refusal(name)


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("x.npy", GOOD["x.npz"], "end in .npz"),
        ("x.npz", GOOD["x.npy"], "end in .npy"),
        ("x.csv", GOOD["x.safetensors"], "end in .safetensors"),
        ("x.npy", b"1,2,3\n4,5,6\n", "text"),
        ("x.npy", saved(np.save, np.array([{}])), "object"),
        ("x.npy", saved(np.save, np.array(["a"])), "text"),
        ("x.npy", saved(np.save, np.zeros(1, "u1,u1")), "structured"),
        ("x.npy", saved(np.save, A.astype(ml_dtypes.float8_e4m3fn)), "V1"),
        ("x.npy", saved(np.save, A.astype(ml_dtypes.float8_e5m2)), "float8"),
        ("x.npy", npy_with_header("{'descr':'<f8','fortran_order':False,'shape':(-1,)}"), "no possible shape"),
        ("x.npy", npy_with_header(f"{{'descr':'<f8','fortran_order':False,'shape':(0,{10**30})}}"), "possible shape"),
        ("x.safetensors", safetensors_with_header({"a": ENTRY, "b": ENTRY}, bytes(4)), "does not start"),
        ("x.safetensors", safetensors_with_header({"a": {**ENTRY, "shape": [2]}}, bytes(8)), "has 4 bytes"),
        ("x.safetensors", safetensors_with_header({"a": {**ENTRY, "dtype": "F3"}}, bytes(4)), "dtype F3"),
        ("x.safetensors", safetensors_with_header('{"a": 1, "a": 2}'), "more than one"),
        ("x.safetensors", safetensors_with_header('{"a":' + "[" * 100_000), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(name, content, words):
    Path(name).write_bytes(content)
    assert words in refusal(name)


@BOTH_ZIPS
def test_npz_members_open_one_by_one(save):
    save("m.npz", **{"layer.0/w": A, "t": A.T.astype(">f4"), "config": np.array({}), "é:.npy": np.array(1)})
    assert keys_of("m.npz") == ["layer.0/w", "t", "config", "é:.npy"]
    assert load("m.npz", "t").tolist() == A.T.tolist()
    assert load("m.npz", "é:.npy") == 1
    assert "object" in refusal("m.npz", "config")
    assert "did you mean layer.0/w" in refusal("m.npz", "layer.1/w")


def test_only_a_binding_unwraps_a_lone_member():
    np.savez("m.npz", A)
    assert isinstance(open_file("m.npz", pytest.fail), Container)
    assert load("m.npz").tolist() == A.tolist()


@BOTH_ZIPS
def test_a_damaged_member_gives_no_numbers(save):
    content = bytearray(saved(save, a=np.random.default_rng(0).random(10_000)))
    content[40_000] ^= 1
    Path("m.npz").write_bytes(content)
    assert "damaged" in refusal("m.npz")


def test_a_huge_member_is_checked_once_much_of_it_is_read(monkeypatch):
    monkeypatch.setattr("tcalc.io.archive._ALWAYS_CHECKED", 1000)
    content = bytearray(saved(np.savez, a=np.ones(10_000)))
    content[40_000] ^= 1
    Path("m.npz").write_bytes(content)
    store = open_tensor("m.npz", "a", pytest.fail)
    assert store.read(Layout.contiguous((2,))).tolist() == [1, 1]
    with pytest.raises(FileError, match="CRC"):
        store.load()


@pytest.mark.parametrize("size", [1000, 1_000_000])
@BOTH_ZIPS
def test_members_are_read_from_threads_and_copies(save, size):
    want = np.arange(size) % 251
    save("m.npz", a=want)
    store = open_tensor("m.npz", "a", pytest.fail)
    parts = [store.layout.sliced((range(start, start + size // 10),)) for start in range(0, size, size // 10)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(store.read, parts))), want)
    store.release()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(store)).load(), want)


@pytest.mark.parametrize("name", [*GOOD, "packed.npz"])
def test_opening_reads_only_headers(name, monkeypatch):
    values = np.random.default_rng(0).random(100_000)
    np.savez_compressed(name, a=values) if name == "packed.npz" else write(name, a=values)
    counts, read_into = [], OpenFile.read_into
    monkeypatch.setattr(OpenFile, "read_into", lambda *args: (counts.append(len(args[2])), read_into(*args)))
    assert open_tensor(name, None, pytest.fail).shape == values.shape
    assert sum(counts) < 10_000


def test_every_dtype_is_written_as_the_libraries_read_it():
    arrays = {name: convert(abs(A), dtype) for name, dtype in DTYPES.items()}
    arrays |= {"scalar": np.array(2.0), "empty": np.zeros((0, 3)), "allow_pickle": A, "é/x": A}
    write("m.npz", **arrays)
    assert zipfile.ZipFile("m.npz").testzip() is None
    del arrays["complex128"]
    write("m.safetensors", **arrays)
    assert keys_of("m.safetensors") == list(arrays)
    with np.load("m.npz") as archive:
        for key, want in arrays.items():
            write("x.npy", out=want)
            ours = open_tensor("m.safetensors", key, pytest.fail).load()
            for got in (np.load("x.npy"), archive[key], safetensors.numpy.load_file("m.safetensors")[key], ours):
                assert (got.shape, got.dtype.str, got.tobytes()) in [
                    (want.shape, name, want.tobytes()) for name in (want.dtype.str, want.dtype.str.replace("|", "<"))
                ]


def test_npz_past_the_limits_of_a_plain_zip(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    write("m.npz", a=A, b=A.T)
    with np.load("m.npz") as archive:
        assert archive["b"].tolist() == load("m.npz", "b").tolist() == A.T.tolist()


def test_safetensors_with_null_metadata_and_no_padding():
    Path("m.safetensors").write_bytes(safetensors_with_header({"__metadata__": None, "a": ENTRY}, b"\0\0\x80?"))
    assert load("m.safetensors").tolist() == [1]


@pytest.mark.parametrize(
    "code, name",
    [
        ("F8_E4M3", "e4m3fn"),
        ("F8_E5M2", "e5m2"),
        ("F8_E4M3FNUZ", "e4m3fnuz"),
        ("F8_E5M2FNUZ", "e5m2fnuz"),
        ("F8_E8M0", "e8m0fnu"),
    ],
)
def test_every_8_bit_float(code, name):
    entry = {"dtype": code, "shape": [256], "data_offsets": [0, 256]}
    Path("m.safetensors").write_bytes(safetensors_with_header({"a": entry}, bytes(range(256))))
    want = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{name}")).astype(np.float32)
    got = pickle.loads(pickle.dumps(open_tensor("m.safetensors", "a", pytest.fail))).load()
    np.testing.assert_array_equal(got, want, strict=True)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize("density", [0, 0.4])
@pytest.mark.parametrize("scheme", ["coo", "csr", "csc", "bsr", "dia"])
def test_sparse_schemes(scheme, density):
    matrix = scipy.sparse.random_array((4, 6), density=density, rng=0)
    scipy.sparse.save_npz("s.npz", matrix.tobsr((2, 3)) if scheme == "bsr" else matrix.asformat(scheme))
    got = open_file("s.npz", pytest.fail)
    dense = np.zeros(got.shape)
    dense[tuple(got.indices.T)] = got.values
    assert dense.tolist() == matrix.toarray().tolist()
    assert got.indices.tolist() == sorted(got.indices.tolist())


def test_sparse_duplicates_are_summed_and_indices_checked():
    parts = {"format": b"coo", "shape": (2, 3), "data": np.float32([3, 1, -1]), "row": [1, 0, 1]}
    np.savez("s.npz", **parts, col=[2, 0, 2])
    got = open_file("s.npz", pytest.fail)
    assert (got.indices.tolist(), got.values.tolist(), got.values.dtype) == ([[0, 0], [1, 2]], [1, 2], np.float32)
    np.savez("s.npz", **parts, col=[2, 0, 3])
    assert "[1, 3] is outside" in refusal("s.npz")


def test_a_dense_npz_may_use_the_keys_of_a_sparse_one():
    np.savez("m.npz", format="NCHW", shape=A.shape, data=A)
    assert load("m.npz", "data").tolist() == A.tolist()


@pytest.mark.parametrize("shape", [(5,), (5, 4), (5, 4, 3)])
@pytest.mark.parametrize("count", [0, 2])
def test_sparse_is_written_for_scipy(shape, count):
    indices = np.array([[0] * len(shape), [2] * len(shape)])[:count]
    with Outputs() as outputs:
        outputs.add_sparse("s.npz", SparseArray(indices, convert(A[0, :count], BFLOAT16), shape))
    theirs, ours = scipy.sparse.load_npz("s.npz"), open_file("s.npz", pytest.fail)
    assert (theirs.shape, theirs.dtype) == (ours.shape, ours.values.dtype) == (shape, FLOAT32.storage)
    assert theirs.toarray()[tuple(indices.T)].tolist() == ours.values.tolist() == A[0, :count].tolist()
    assert ours.indices.tolist() == indices.tolist()


def test_a_rewritten_input_is_noticed_though_its_mtime_is_restored():
    np.save("x.npy", [1.0])
    store, before = open_tensor("x.npy", None, pytest.fail), os.stat("x.npy")
    os.chmod("x.npy", 0o600)
    os.link("x.npy", "backup.npy")
    assert store.load().tolist() == [1]
    time.sleep(0.02)  # a tick of the file system's clock
    np.save("x.npy", [2.0])
    os.utime("x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileError, match="changed"):
        store.load()


def test_no_single_read_or_write_reaches_2_gib(monkeypatch):
    sizes = []
    monkeypatch.setattr(os, "preadv", lambda _, buffers, at: sizes.append(len(buffers[0])) or sizes[-1])
    monkeypatch.setattr(os, "pwrite", lambda _, buffer, at: sizes.append(len(buffer)) or sizes[-1])
    np.save("x.npy", [1.0])
    file, untouched = OpenFile("x.npy", writable=True), np.empty(2**31, np.uint8).data
    file.read_into(0, untouched)
    file.write_from(0, untouched)
    assert max(sizes) < 2**31 and sum(sizes) == 2**32
