"""Operands reach workers within the memory limit, and a worker that is unlike this machine is noticed."""

import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest
import threadpoolctl

from tcalc.engine import Settings
from tcalc.engine.cluster.connection import connected
from tcalc.engine.run.threads import limited_blas
from tests.engine.cluster import faults
from tests.support import evaluate, run


@pytest.fixture
def files():
    for number in range(4):
        np.save(f"{number}.npy", np.ones(2_000_000, np.int8))


def test_an_operand_in_memory_is_not_copied(address, maps):
    x, settings = np.ones(4_000_000), Settings(jit="never", cluster=address)
    with connected(settings, print):
        tracemalloc.start()
        try:
            assert evaluate("sum(x * 2)", settings, x=x) == 8e6
            assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4 and maps.called
        finally:
            tracemalloc.stop()


def test_the_only_worker_that_holds_an_operand_dies(farm, monkeypatch):
    victim, spare = farm.workers
    farm.client.run(faults.set_paused, True, workers=[spare])
    farm.client.run(faults.patch, "tcalc.engine.run.tiles.TileWorker.compute", faults.die, workers=[victim])
    monkeypatch.setattr("tcalc.engine.cluster.waiting.PATIENCE", 0.4)

    def notify(note):
        if "paused" in note and farm.losses():
            farm.client.run(faults.set_paused, False, workers=[spare])

    monkeypatch.setattr("tcalc.engine.cluster.waiting._REPEAT_SECONDS", 0)
    settings = Settings(jit="never", cluster=farm.address)
    with connected(settings, notify):
        assert evaluate("sum(x * 2)", settings, x=np.ones(2_000_000)) == 4e6
    assert farm.losses() == [victim]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("name", ["1", "{id}"])
def test_workers_that_cannot_see_the_files(address, files, name):
    # For each process this is its own working folder, as a local disk is for each machine.
    for source, target in [("/proc/self/cwd", "out"), (".", "/proc/self/cwd")][: 1 + ("{" in name)]:
        done = run("x", f"x={source}/{name}.npy", "-o", f"{target}/{name}.npz", "--cluster", address, status=2)
        assert "cannot see this" in done.stderr and len(os.listdir()) == 4


@pytest.mark.parametrize("name", ["1", "{id}"])
def test_a_worker_without_a_compiler_is_an_error_unless_this_machine_has_none(farm, files, name, monkeypatch):
    farm.client.run(faults.hide_the_compiler)
    words = ["sum(exp(sin(x)) + cos(x) * tanh(x))", f"x={name}.npy", "--cluster", farm.address]
    said = run(*words, status=2).stderr
    assert "the worker tcp://127.0.0.1:" in said and "no C compiler" in said and "--jit never" in said
    monkeypatch.setenv("CC", "/nonexistent/cc")
    run(*words)


def test_other_versions(farm, files, monkeypatch):
    words = ["sum(x * 2)", "x=1.npy", "--cluster", farm.address]
    versions = distributed.versions.get_versions()
    versions["packages"]["numpy"] = "0.9.8"
    with monkeypatch.context() as here:
        here.setattr(distributed.versions, "get_versions", lambda: versions)
        assert "0.9.8" in run(*words).stderr
    farm.client.run(faults.patch, "numpy.__version__", "0.9.9")
    assert run(*words).stderr.count("a worker has NumPy 0.9.9") == 1
    farm.client.run(faults.patch, "tcalc.__version__", "0.0.1")
    assert "has tcalc 0.0.1" in run(*words, status=2).stderr


def test_any_thread_can_limit_blas():
    def threads_under_a_limit():
        with limited_blas(1):
            return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        assert min(other.submit(threads_under_a_limit).result()) == 1


def test_products_do_not_depend_on_the_threads_of_a_workers_blas(farm, maps):
    rng = np.random.default_rng(0)
    inputs = {"a": rng.random((333, 1401), np.float32), "b": rng.random((1401, 517), np.float32)}
    settings = Settings(tile=400_000, threads=1, cluster=farm.address)
    want = evaluate("a @ b", settings._replace(cluster=None), **inputs)
    with connected(settings, print):
        for threads in (3, 1):
            farm.client.run(lambda count: threadpoolctl.threadpool_limits(count) and None, threads)
            assert evaluate("a @ b", settings, **inputs).tobytes() == want.tobytes() and maps.called
