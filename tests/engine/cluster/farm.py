"""A real scheduler and real workers, each a process of its own on loopback."""

import asyncio
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import distributed

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# Servers are forks of a process that has done the imports, so that a killed worker is replaced at little cost.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["distributed", "tcalc.batch.remote", "tcalc.engine.cluster.tasks", __name__])


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def command(*words, setup="pass"):
    """The command in a process of its own, which a busy machine does not make give up or print notes."""
    patience = "from tcalc.engine.cluster import connection, waiting; connection.CONNECT_SECONDS = 60"
    return [sys.executable, "-c", f"{patience}; {setup}; from tcalc.cli import launch; launch()", *words, "--quiet"]


def serve(folder, kind, options):
    async def main():
        async with kind(**LOOPBACK, **options) as server:
            await server.finished()

    def end_with_the_tests():
        multiprocessing.parent_process().join()
        os._exit(0)

    os.chdir(folder)
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    threading.Thread(target=end_with_the_tests, daemon=True).start()
    asyncio.run(main())


class Farm:
    """Its processes run and keep their log in `folder`, which is not the tests' own."""

    def __init__(self, folder):
        self._folder = folder
        self._processes = []
        self.file = str(folder / "scheduler.json")
        self.scheduler = self._start(distributed.Scheduler, port=0, scheduler_file=self.file)
        until(lambda: os.path.exists(self.file) and Path(self.file).read_text().endswith("}"))
        self.client = distributed.Client(scheduler_file=self.file, set_as_default=False, timeout=90)
        self.address = self.client.scheduler.address

    def _start(self, kind, **options):
        self._processes.append(process := FORKS.Process(target=serve, args=(self._folder, kind, options)))
        process.start()
        return process

    def staff(self, count):
        """Replaces the workers that a test has ended. `workers` then has each one's process by its address."""
        while len(alive := {str(each.pid): each for each in self._processes[1:] if each.is_alive()}) < count:
            self._start(Worker, scheduler_ip=self.address, nthreads=2, memory_limit=0)

        def registered():
            known = self.client.sync(self.client.scheduler.identity)["workers"]
            self.workers = {address: alive.get(worker["name"]) for address, worker in known.items()}
            is_up = all(worker["status"] != "init" for worker in known.values())
            return is_up and set(self.workers.values()) == set(alive.values())

        until(registered)

    def losses(self):
        """The workers that have ended since `staff`."""
        return [address for address, process in self.workers.items() if not process.is_alive()]

    def give_up_on(self, worker):
        """As the scheduler does by itself after its worker-ttl."""
        self.client.sync(self.client.scheduler.unregister, address=worker, stimulus_id="test")

    def close(self):
        self.client.close(timeout=5)
        for process in self._processes:
            process.kill()
            process.join()


class Worker(distributed.Worker):
    def __init__(self, **options):
        super().__init__(name=str(os.getpid()), **options)
