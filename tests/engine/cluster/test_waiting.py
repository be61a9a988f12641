"""Every wait makes progress, says what it is for, or ends in an error that names the cause."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import distributed
import numpy as np
import pytest

from tcalc.engine import Settings
from tcalc.engine.cluster import connection, waiting
from tests.engine.cluster import faults
from tests.engine.cluster.farm import ENVIRONMENT, Farm, command, until
from tests.support import COMMAND, evaluate, run

JOB = "sum(x * 2)", "x=x.npy", "--cluster"


@pytest.fixture(autouse=True)
def ones():
    np.save("x.npy", np.ones(2_000_000))


@contextlib.contextmanager
def slow_link(farm, bytes_per_second, notes):
    """Another address for the scheduler, from which data comes slowly. After a second's worth, it needs a note."""

    async def pipe(reader, writer, rate):
        busy = 0
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 14):
                await asyncio.sleep(seconds := len(data) / rate)
                busy += seconds
                while busy > 1 and not notes:
                    await asyncio.sleep(0.02)
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(farm.address.rpartition(":")[2]))
        await asyncio.gather(pipe(reader, far_writer, 1e12), pipe(far_reader, writer, bytes_per_second))

    server = farm.client.sync(asyncio.start_server, serve, "127.0.0.1", 0)
    try:
        yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        farm.client.loop.add_callback(server.close)


def test_a_result_that_takes_seconds_to_arrive(farm, monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE", 0.3)
    notes = []
    with slow_link(farm, 320_000, notes) as address:
        settings = Settings(jit="never", tile=100_000, cluster=address)
        with connection.connected(settings, notes.append):
            assert np.array_equal(evaluate("arange(100_001) * 2", settings), np.arange(100_001) * 2)
    assert any(note.startswith("waiting") for note in notes)


def test_paused_workers_are_named_and_the_run_goes_on_when_they_do(farm, on_note):
    farm.client.run(faults.set_paused, True)
    on_note[f"paused the worker {min(farm.workers)} and 1 more"] = lambda: farm.client.run(faults.set_paused, False)
    assert run(*JOB, farm.address).stdout == "4000000\n"


def test_an_adaptive_cluster_starts_from_no_workers_and_grows():
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "worker_dashboard_address": "127.0.0.1:0"}
    no_dashboard = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(
        n_workers=0, processes=False, threads_per_worker=1, memory_limit=0, **loopback, **no_dashboard
    ) as cluster:
        adaptive = cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000, target_duration="5s")
        settings = Settings(jit="never", tile=50_000, cluster=cluster.scheduler_address)
        with connection.connected(settings, print):
            assert evaluate("sum(x * 2)", settings, x=np.ones(500_000)) == 1e6
            # Four tasks are under half a second of work, and one worker would do.
            adaptive.maximum, adaptive.target_duration = 2, 1
            remote = connection.cluster_at(settings.cluster, print)
            assert any(number > 8 and len(cluster.workers) == 2 for number in remote.map(faults.nap, range(900)))


def test_a_scheduler_without_workers_that_freezes_and_is_killed(tmp_path_factory, on_note, monkeypatch):
    farm = Farm(tmp_path_factory.mktemp("idle"))
    try:
        assert run("1 + 1", "--cluster", farm.file).stdout == "2\n"

        def freeze():
            os.kill(farm.scheduler.pid, signal.SIGSTOP)
            on_note["which does not answer"] = lambda: monkeypatch.setattr(waiting, "SCHEDULER_SECONDS", 0)

        on_note["has no workers"] = freeze
        assert f"{farm.address} has not answered" in run(*JOB, farm.file, status=2).stderr
        os.kill(farm.scheduler.pid, signal.SIGCONT)

        def tasks():
            return farm.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

        until(lambda: not tasks())
        with subprocess.Popen(command(*JOB, farm.file), env=ENVIRONMENT, stderr=subprocess.PIPE) as job:
            try:
                until(tasks)
                farm.client.close()
            finally:
                farm.scheduler.kill()
            assert (
                job.communicate()[1].decode() == f"error: the connection to the scheduler at {farm.address} was lost\n"
            )
    finally:
        farm.close()


def test_a_scheduler_that_is_frozen_from_the_start():
    # The system accepts connections for a frozen process too.
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"tcp://127.0.0.1:{mute.getsockname()[1]}"
        impatient = command("1", "--cluster", address, setup="waiting.SCHEDULER_SECONDS = 1")
        done = subprocess.run(impatient, env=ENVIRONMENT, capture_output=True, text=True, timeout=90)
    assert done.returncode == 2 and f"error: the scheduler at {address} has not answered" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_local_cluster_starts_and_ends_with_the_command():
    done = subprocess.run([*COMMAND, *JOB, "local", "--threads", "1", "--quiet"], env=ENVIRONMENT, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"4000000\n", b"")


def test_an_unreachable_scheduler_is_an_error_even_for_a_tiny_program(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach a scheduler at tcp://{place}" in run("1", "--cluster", f"tcp://{place}", status=2).stderr
        assert f"tls://{place} needs certificates" in run("1", "--cluster", f"tls://{place}", status=2).stderr


@pytest.mark.parametrize("place", ["ftp://127.0.0.1:1", "tcp://127.0.0.1", "127.0.0.1:port", "127.0.0.1:65536"])
def test_a_malformed_address(place):
    assert f"{place} is neither an address nor" in run("1", "--cluster", place, status=2).stderr


@pytest.mark.parametrize("content", [None, "", "[]", '{"type": "Scheduler"}'])
def test_a_missing_or_broken_scheduler_file(content):
    if content is not None:
        Path("dask.json").write_text(content)
    cause = "cannot read the scheduler file" if content is None else "this is not a scheduler file"
    assert f"dask.json: {cause}" in run("1", "--cluster", "./dask.json", status=2).stderr
