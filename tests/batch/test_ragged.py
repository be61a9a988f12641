"""Small items share one job whatever their lengths, and each gets what it would get alone."""

from unittest import mock

import numpy as np
import pytest

import tcalc.batch.item
from tests.support import run

LENGTHS = (5, 9, 4, 1, 0, 7, 2, 300, 8, 3000, 6, 9)
PROGRAMS = [
    ["(x - mean(x)) / std(x)"],
    ["sum(x^2) / len(x)", "--grad", "x"],
    ["len(x)"],
    ["f'{len(x)} rows'"],
    ["x[3]"],
    ["x[1:] - x[:-1]"],
    ["x if len(x) > 6 else -x"],
    ["x[x > 0]"],
    ["cumsum(x), argmax(x)"],
    ["x > -1", "--assert"],
    ["x * 2", "--shapes"],
    ["x + arange(len(x))"],
]


@pytest.fixture(autouse=True)
def items(save):
    rng = np.random.default_rng(0)
    for number, length in enumerate(LENGTHS):
        save(f"raw/{number}.npy", rng.standard_normal(length, "float32"))


def both_ways(*words):
    """What it gives, and what it gives with a job for each shape."""
    yield run(*words, "x=raw/{id}.npy", "--threads", 1, status=None)
    with mock.patch.object(tcalc.batch.item, "_MOST_RAGGED", 0):
        yield run(*words, "x=raw/{id}.npy", "--threads", 1, status=None)


@pytest.mark.parametrize("words", PROGRAMS, ids=" ".join)
def test_the_same_is_printed(words):
    shared, alone = both_ways(*words, "--format", "json")
    assert shared == alone and shared.stdout.count("\n") >= len(LENGTHS) - 4


@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
def test_the_same_is_written(stored, tmp_path):
    words = "x / 3", "-o", "out/{id}.safetensors", "--store", stored
    shared, alone = ({path.name: path.read_bytes() for path in tmp_path.glob("out/*")} for _ in both_ways(*words))
    assert shared == alone and len(shared) == len(LENGTHS)


def test_many_lengths_need_few_jobs(save):
    for length in range(10, 50):
        save(f"long/{length}.npy", np.arange(length, dtype="float32"))
    with mock.patch.object(tcalc.batch.item, "Job", wraps=tcalc.batch.item.Job) as jobs:
        run("x - mean(x)", "x=long/{id}.npy", "-o", "out/{id}.npy", "--threads", 1)
    assert jobs.call_count == 3 and np.array_equal(np.load("out/41.npy"), np.arange(-20, 21))
