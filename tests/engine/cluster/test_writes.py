"""No write is lost on a network file system, and none comes late."""

import os
import signal
import subprocess
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.engine.cluster import faults
from tests.engine.cluster.farm import ENVIRONMENT, command, until
from tests.support import run


@pytest.fixture
def x(small_tiles):
    np.save("x.npy", array := np.random.default_rng(0).random((1001, 997)))
    return array


@pytest.fixture
def items():
    os.mkdir("raw")
    for number in range(64):
        np.save(f"raw/{number}.npy", [float(number)])
    return lambda: [np.load(f"raw/{number}.npy").item() - number for number in range(64)]


@pytest.mark.parametrize(
    "program, least_by_workers",
    [("x + 1", 0.8), ("(int8(x * 99), x * 2, sum(x, axis=0), float16(x))", 0.5), ("x.T + 1", 0), ("cumsum(x, 0)", 0)],
)
def test_no_page_has_two_writers(farm, x, program, least_by_workers):
    words = [program, "x=x.npy", "--jit", "never"]
    run(*words, "-o", "here.npz")
    farm.client.run(faults.patch, "os.pwrite", faults.recording_pwrite)
    with mock.patch("os.pwrite", faults.recording_pwrite), mock.patch.object(faults, "WRITES", []) as own:
        run(*words, "-o", "there.npz", "--cluster", farm.address)
    remote = [write for writes in farm.client.run(faults.recorded_writes).values() for write in writes]
    writers = defaultdict(set)
    for writer, file, start, stop in own + remote:
        for page in range(start // 65536, (stop - 1) // 65536 + 1):
            writers[file, page].add(writer)
    assert max(map(len, writers.values())) == 1
    assert sum(stop - start for _, _, start, stop in remote) >= least_by_workers * os.path.getsize("there.npz")
    assert Path("here.npz").read_bytes() == Path("there.npz").read_bytes()


def test_workers_read_what_the_client_has_spilled_although_it_caches_writes(address, x, maps):
    cached = defaultdict(list)

    def pwrite(descriptor, data, position):
        cached[descriptor].append((bytes(data), position))
        return len(data)

    def close(descriptor, write=os.pwrite, real=os.close):
        for data, position in cached.pop(descriptor, ()):
            write(descriptor, data, position)
        real(descriptor)

    words = ["y = x[:, :20] @ x[:20]; y - mean(y)", "x=x.npy", "--memory", "6MB", "--threads", "1"]
    run(*words, "-o", "here.npy")
    with mock.patch("os.pwrite", pwrite), mock.patch("os.close", close):
        run(*words, "-o", "there.npy", "--cluster", address)
    assert Path("here.npy").read_bytes() == Path("there.npy").read_bytes() and maps.called


def test_workers_that_number_inodes_in_their_own_way(farm, x, items):
    farm.client.run(faults.renumber_inodes)
    run("x + 1", "x=x.npy", "-o", "y.npy", "--cluster", farm.address)
    assert np.array_equal(np.load("y.npy"), x + 1)
    run("x + 1", "x=raw/{id}.npy", "-o", "raw/{id}.npy", "--cluster", farm.address)
    assert items() == [1] * 64


def test_a_frozen_worker_is_named_and_cannot_reach_the_output_when_it_wakes(farm, x, signs, on_note):
    farm.client.run(faults.around_write, 0, faults.freeze, signs)

    def is_named(note):
        return (signs / "victim").is_symlink() and f"does not hear from the worker {faults.victim(signs)}" in note

    on_note[is_named] = lambda: farm.give_up_on(faults.victim(signs))
    try:
        run("x + 1", "x=x.npy", "-o", "y.npy", "--cluster", farm.address)
        assert np.array_equal(np.load("y.npy"), x + 1)
        np.save("y.npy", np.zeros_like(x))  # in the same inode
        os.kill(farm.workers[faults.victim(signs)].pid, signal.SIGCONT)
        until((signs / "written").exists)
    finally:
        (process := farm.workers[faults.victim(signs)]).kill()
        process.join()
    assert not np.load("y.npy").any()
    assert sorted(os.listdir()) == ["x.npy", "y.npy"]


def test_no_item_lands_after_the_batch_is_stopped(farm, items, signs):
    farm.client.run(faults.around_write, 1, faults.stall, signs)
    words = ["x + 1", "x=raw/{id}.npy", "-o", "raw/{id}.npy", "--cluster", farm.address]
    with subprocess.Popen(command(*words), env=ENVIRONMENT, stderr=subprocess.PIPE) as batch:
        try:
            faults.victim(signs)
        finally:
            batch.terminate()
        assert (batch.communicate()[1], batch.returncode) == (b"", 143)
    when_stopped = items()
    (signs / "go").touch()
    until(lambda: not any(farm.client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    assert (signs / "written").exists()
    assert items() == when_stopped and len(os.listdir("raw")) == 64


def test_a_worker_dies_in_a_batch_that_replaces_its_inputs(farm, items, signs):
    farm.client.run(faults.around_write, 6, faults.die, signs)
    done = run("x + 1", "x=raw/{id}.npy", "-o", "raw/{id}.npy", "--cluster", farm.address)
    assert until(farm.losses) == [faults.victim(signs)] and not done.stderr
    assert items() == [1] * 64 and len(os.listdir("raw")) == 64
