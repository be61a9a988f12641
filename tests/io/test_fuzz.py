"""Whatever a file holds, reading it gives tensors or a TcalcError. TCALC_FUZZ_ROUNDS asks for a longer run."""

import contextlib
import io
import random
import sys

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

from tcalc.errors import TcalcError
from tcalc.io import Container, open_file, open_tensor
from tcalc.storage import Store
from tests.io.damage import ROUNDS, mutated

pytestmark = pytest.mark.filterwarnings("error")

A = np.array([[1.5, 0, -3.0, 0], [4.0, 5.5, 0, 1]])


def saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


SAMPLES = {
    "npy": saved(np.save, A),
    "npz": saved(np.savez, a=A, b=A.T),
    "compressed npz": saved(np.savez_compressed, a=A, b=A.T),
    "safetensors": safetensors.numpy.save({"a": A, "b": A > 1}, {"format": "pt"}),
    "csv": b'Run 7\n\n,a,b\n0,1.5,"2"\n1,,-3e2\n',
    "semicolons": b"a;b\n1,5;2\n1.000;3\n",
    "spaces": b"# a b\n1 2\n3 4\n",
    "column": b"a\n1\n",
}


def count_tensors(content, monkeypatch, key=None):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    count = 0
    with contextlib.suppress(TcalcError):
        found = open_tensor("-", key, len) if key else open_file("-", len)
        for tensor in map(found.get, found.keys()) if isinstance(found, Container) else [found]:
            if isinstance(tensor, Store):
                assert tensor.load().shape == tensor.shape
            else:
                assert tensor.indices.shape == (len(tensor.values), len(tensor.shape))
                assert ((tensor.indices >= 0) & (tensor.indices < tensor.shape)).all()
            count += 1
    return count


@pytest.mark.parametrize("kind", SAMPLES)
def test_damaged_bytes(kind, monkeypatch):
    rng = random.Random(kind)
    outcomes = {
        bool(count_tensors(mutated(SAMPLES[kind], rng), monkeypatch, rng.choice([None, None, "a"])))
        for _ in range(ROUNDS)
    }
    assert outcomes == {True, False}


@pytest.mark.parametrize("scheme", ["coo", "csr", "csc", "bsr", "dia"])
def test_sparse_parts_that_do_not_fit(scheme, monkeypatch):
    rng = random.Random(scheme)
    parts = dict(np.load(io.BytesIO(saved(scipy.sparse.save_npz, scipy.sparse.coo_array(A).asformat(scheme)))))
    outcomes = set()
    for _ in range(ROUNDS // 4):
        changed = dict(parts)
        for key in rng.sample(sorted(parts.keys() - {"format"}), rng.choice([1, 1, 2])):
            shape = rng.choice([parts[key].shape, [rng.randrange(4) for _ in range(rng.randrange(4))]])
            changed[key] = np.resize(rng.choices([0, 1, 2, 3, 5, -1, 2**40, 2**63 - 1], k=9), shape)
        outcomes.add(count_tensors(saved(np.savez, **changed), monkeypatch))
    assert outcomes == {0, 1}
