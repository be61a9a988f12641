"""A real scheduler and real worker processes, all on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import distributed
import numpy as np
import pytest

from tcalc.engine import Settings
from tcalc.engine.run import cluster
from tests.engine import random_programs as programs
from tests.support import assert_matches, evaluate, run

ROOT = Path(__file__).parents[2]
WORKER = """
import asyncio, sys, distributed
async def main():
    async with distributed.Worker(sys.argv[1], host="127.0.0.1", nthreads=2, dashboard=False, memory_limit=0) as worker:
        await worker.finished()
asyncio.run(main())
"""


def scheduler():
    options = {"dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=options)


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """The address, and the workers, which run in another folder than the tests."""
    folder, environment = tmp_path_factory.mktemp("workers"), {**os.environ, "PYTHONPATH": str(ROOT)}
    with scheduler() as running:
        command = [sys.executable, "-c", WORKER, running.scheduler_address]
        workers = [subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            deadline = time.monotonic() + 90
            while len(running.scheduler.workers) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield running.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def address(farm):
    return farm[0]


@pytest.fixture
def maps():
    """Counts what is sent to the cluster."""
    with mock.patch.object(cluster.Cluster, "map", autospec=True, side_effect=cluster.Cluster.map) as spy:
        yield spy


@pytest.mark.parametrize("seed, jit", [(0, "never"), (1, "never"), (2, "never"), (3, "always")])
def test_random_programs_give_the_same_bits(address, seed, jit):
    source, inputs, last = programs.random_program(
        seed, programs.FLOATS[:2], programs.SMOOTH_UNARY, programs.SMOOTH_BINARY
    )
    source += f"\n({', '.join(last)}, grad({last[-1]}, a))"
    remote = Settings(jit=jit, tile=16, cluster=address)
    with cluster.connected(remote):
        got = evaluate(source, remote, **inputs)
    assert [a.tobytes() for a in got] == [
        a.tobytes() for a in evaluate(source, remote._replace(cluster=None), **inputs)
    ]


def test_files_with_a_spilled_intermediate(address):
    np.save("x.npy", np.random.default_rng(0).random((1000, 1000)))
    words = ["y = x.T.reshape(-1); (y - mean(y))^2", "x=x.npy", "--grad", "x", "--memory", "6MB"]
    run(*words, "-o", "here.npz")
    with mock.patch.object(cluster, "spill_store", wraps=cluster.spill_store) as spy:
        run(*words, "-o", "there.npz", "--cluster", address)
    assert spy.call_args.args[2] == os.getcwd()
    assert Path("here.npz").read_bytes() == Path("there.npz").read_bytes()
    assert sorted(os.listdir()) == ["here.npz", "there.npz", "x.npy"]


def test_batch_items_with_relative_paths_and_a_bad_file(address, maps):
    os.mkdir("raw")
    for number in range(20):
        np.save(f"raw/{number}.npy", [float(number)])
    Path("raw/7.npy").write_bytes(b"")
    np.save("b.npy", 0.5)
    words = ['y = k*x + load("b.npy"); y[0]', "x=raw/{id}.npy", "k=-", "-o", "y=out/{id}.npy", "--cluster", address]
    done = run(*words, status=2, stdin="2\n")
    assert done.stdout.splitlines()[1:] == [f"{n}\t{2 * n}.5" for n in range(20) if n != 7]
    assert "7.npy: the file is empty" in done.stderr and maps.call_count == 1
    assert_matches(np.load("out/19.npy"), [38.5])
    assert sorted(os.listdir()) == ["b.npy", "out", "raw"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("name", ["1", "{id}"])
def test_workers_that_cannot_see_the_files(address, name):
    for number in range(4):
        np.save(f"{number}.npy", np.ones(2_000_000, np.int8))
    # For each process this is its own working folder, as a local disk is for each machine.
    done = run("x", f"x=/proc/self/cwd/{name}.npy", "-o", f"out/{name}.npy", "--cluster", address, status=2)
    assert "cannot see this" in done.stderr and not os.path.exists("out")


def test_an_unreachable_scheduler_is_an_error_even_for_a_tiny_program(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach a scheduler at {address}" in run("1 + 1", "--cluster", address, status=2).stderr


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.1)
    with scheduler() as idle:
        assert "has no workers" in run("1 + 1", "--cluster", idle.scheduler_address, status=2).stderr


def test_a_worker_is_killed_in_the_middle_of_a_run(farm):
    """The last test, since it leaves one worker."""
    address, (victim, _) = farm
    np.save("x.npy", np.random.default_rng(0).random((2000, 1000)))
    words = ["x^y", "x=x.npy", "y=linspace(1, 2, 1000)", "--grad", "y", "--jit", "never"]
    run(*words, "-o", "here.npz")
    add = cluster.Collector.add

    def add_and_kill(collector, index, partials):
        if index == 3:
            victim.kill()
        add(collector, index, partials)

    with mock.patch.object(cluster.Collector, "add", add_and_kill):
        run(*words, "-o", "there.npz", "--cluster", address)
    assert victim.wait(5) < 0
    assert Path("here.npz").read_bytes() == Path("there.npz").read_bytes()
