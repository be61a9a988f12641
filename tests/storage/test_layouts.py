"""Layouts and stores against NumPy's own views."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from tcalc.dtypes import FLOAT64, INT64
from tcalc.errors import TcalcError
from tcalc.storage import ArrayStore, FileStore, Layout, OpenFile
from tcalc.storage.generated import Random
from tcalc.storage.spill import spill_store
from tests.engine.random_programs import scattered


def file_store(array, **options):
    array.tofile("raw")
    return FileStore(OpenFile("raw", **options), 0, INT64, Layout.contiguous(array.shape))


def random_view(rng, shape):
    """A box with steps, and an order of the axes."""
    steps = rng.choice([1, 1, 1, -1, 2, -3, 50], len(shape))
    slices = tuple(slice(rng.integers(n), None, int(step)) for n, step in zip(shape, steps, strict=True))
    return slices, tuple(range(n)[s] for n, s in zip(shape, slices, strict=True)), rng.permutation(len(shape))


@pytest.mark.parametrize(
    "shape", [(9,), (5, 7), (4, 3, 6), (600_000,), (300, 3000), (3, 200_000), (40, 50, 300)], ids=str
)
def test_any_view_of_a_file_reads_like_numpy(shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    store, rng = file_store(array), np.random.default_rng(0)
    for _ in range(12):
        slices, box, order = random_view(rng, shape)
        part = store.layout.sliced(box).transposed(order)
        np.testing.assert_array_equal(store.read(part), array[slices].transpose(order))
        np.testing.assert_array_equal(store.read(part.broadcast((2, *part.shape)))[1], array[slices].transpose(order))


@pytest.mark.parametrize("seed", range(40))
def test_a_reshape_is_a_view_just_where_numpy_s_is(seed):
    rng = np.random.default_rng(seed)
    array = scattered(rng, np.arange(24).reshape([(24,), (4, 6), (2, 3, 4), (2, 1, 12)][seed % 4]))
    store = ArrayStore(array)
    for shape in [(24,), (6, 4), (2, 12), (2, 2, 6), (1, 8, 3), (2, 3, 2, 2)]:
        layout = store.layout.reshaped(shape)
        assert (layout is not None) == np.shares_memory(array.reshape(shape), array)
        if layout:
            np.testing.assert_array_equal(store.read(layout), array.reshape(shape))


def test_a_box_is_written_in_place():
    want = np.zeros((4, 5, 6), np.int64)
    store = file_store(want, writable=True)
    want[1:3, 2:, :4] = values = np.arange(24).reshape(2, 3, 4)
    store.write(
        store.layout.sliced((range(1, 3), range(2, 5), range(4))).transposed((2, 0, 1)), values.transpose(2, 0, 1)
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(store)).load(), want)


def test_an_unaligned_array_is_read_right():
    array = np.frombuffer(b"\0" + np.arange(3.0).tobytes(), offset=1)
    assert ArrayStore(array).load().tolist() == [0, 1, 2]


def test_random_numbers_do_not_depend_on_how_they_are_read():
    store = Random((50_000,), FLOAT64, (7, 1), "standard_normal")
    np.testing.assert_array_equal(store.read(Layout((20_000,), (1,), 15_000)), store.load()[15_000:35_000])
    assert len(set(store.load())) == 50_000


def test_a_spill_file_goes_with_its_store_and_needs_room(tmp_path):
    store = spill_store((3,), INT64, str(tmp_path))
    assert len(list(tmp_path.iterdir())) == 1
    del store
    assert not list(tmp_path.iterdir())
    with pytest.raises(TcalcError, match="temporary space"):
        spill_store((10**17,), INT64, str(tmp_path))


def test_closing_a_file_does_not_take_its_descriptor_from_a_read(monkeypatch):
    Path("ours").write_bytes(b"a"), Path("theirs").write_bytes(b"b")
    file, preadv = OpenFile("ours"), os.preadv

    def overtaken(*arguments):
        file.close()
        with open("theirs"):
            return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", overtaken)
    file.read_into(0, buffer := memoryview(bytearray(1)))
    assert buffer == b"a"
