"""A real scheduler and real workers, each a process of its own on loopback."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import distributed

ROOT = Path(__file__).parents[3]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}
LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
SERVER = """
import asyncio, json, sys, distributed
async def main():
    async with getattr(distributed, sys.argv[1])(**json.loads(sys.argv[2])) as server:
        await server.finished()
asyncio.run(main())
"""


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return found


class Farm:
    """Its processes run in `folder`, which is not the tests' own."""

    def __init__(self, folder):
        self._folder = folder
        self.processes = []
        self.client = None
        self.file = str(folder / "scheduler.json")
        self.scheduler = self._start("Scheduler", port=0, scheduler_file=self.file)

    def _start(self, kind, **options):
        command = [sys.executable, "-c", SERVER, kind, json.dumps(LOOPBACK | options)]
        self.processes.append(subprocess.Popen(command, cwd=self._folder, env=ENVIRONMENT, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def staff(self, count):
        """Replaces the workers that a test has ended. `workers` then has each one's process by its address."""
        while len(alive := [process for process in self.processes[1:] if process.poll() is None]) < count:
            self._start("Worker", scheduler_file=self.file, nthreads=2, memory_limit=0)
        if not self.client:
            until(lambda: os.path.exists(self.file) and Path(self.file).read_text().endswith("}"))
            self.client = distributed.Client(scheduler_file=self.file, set_as_default=False, timeout=90)
            self.address = self.client.scheduler.address
        by_pid = {process.pid: process for process in alive}
        until(lambda: set(self.client.run(os.getpid, on_error="ignore").values()) == set(by_pid))
        self.workers = {address: by_pid[pid] for address, pid in self.client.run(os.getpid).items()}

    def give_up_on(self, worker):
        """As the scheduler does by itself after its worker-ttl."""
        self.client.sync(self.client.scheduler.unregister, address=worker, stimulus_id="test")

    def close(self):
        if self.client:
            self.client.close(timeout=5)
        for process in self.processes:
            process.kill()
            process.wait()
