"""Running tiles on Dask. Workers read and write the shared files themselves, and compile for their own CPUs.

The grid is that of a local run, and partial sums combine here in the same fixed order, so the bits are the same.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib
import itertools
import logging
import operator
import os
import pickle
import signal
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from tcalc.dtypes import Array
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.stages import Plan, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.cpu import CpuRunner, make_kernels
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.runner import Done
from tcalc.engine.run.tiles import Collector, TileWorker
from tcalc.engine.settings import Settings
from tcalc.errors import FileError, Notify, TcalcError, shorten
from tcalc.storage import FileStore, OpenFile, Store

Task = TypeVar("Task")
Answer = TypeVar("Answer")

CONNECT_SECONDS = 4.0
WORKER_SECONDS = 10.0
"""How long a scheduler may be without workers."""
_CLEANING_SECONDS = 2.0
_TASKS_PER_THREAD = 4
_MOST_TILES_IN_A_TASK = 64
_MOST_BYTES_HANDED_BACK = 1 << 23
_SHARE_FILES = "inputs, outputs and TMPDIR must be on a file system that all workers have under the same path"

_clusters: dict[str, Cluster] = {}


class Cluster:
    """A connection to a scheduler; for `local`, to one of our own, with a worker process for each thread."""

    def __init__(self, settings: Settings) -> None:
        try:
            distributed: Any = importlib.import_module("distributed")
        except ImportError:
            raise TcalcError("--cluster needs Dask", hint="install tcalc with its extra `cluster`") from None
        self._address = settings.cluster
        self._resources = contextlib.ExitStack()
        # Dask logs tracebacks for what it recovers from, and what it cannot recover from is raised.
        for name in ("distributed", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=r"distributed\.")
        try:
            place = (
                self._resources.enter_context(_local(distributed, settings))
                if self._address == "local"
                else self._address
            )
            client = distributed.Client(place, timeout=CONNECT_SECONDS, set_as_default=False)
            self._client: Any = self._resources.enter_context(client)
            self.threads = self._await_workers()
        except BaseException as error:
            self.close()
            if isinstance(error, TcalcError) or not isinstance(error, Exception):
                raise
            action = "start a local cluster" if self._address == "local" else f"reach a scheduler at {self._address}"
            raise TcalcError(
                f"cannot {action}: {shorten(str(error.__cause__ or error).rpartition(': ')[2], 200)}",
                hint="give the address that `dask scheduler` prints, as tcp://HOST:PORT, or --cluster local",
            ) from None

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._resources.close()

    def require_visible(self, paths: Iterable[str]) -> None:
        """Asks every worker about one file of each folder, for the first few folders."""
        for path in itertools.islice({os.path.dirname(path): path for path in paths}.values(), 16):
            with self._translating():
                answers = self._client.run(os.access, path, os.R_OK, on_error="ignore")
            for worker, is_seen in answers.items():
                if not is_seen:
                    raise unseen(f"the worker {worker}", path)

    def map(
        self, function: Callable[[Task], Answer], tasks: Iterable[Task], call_off: Callable[[], None] | None = None
    ) -> Generator[Answer]:
        """The answers in order, with a few tasks in flight. The task of a worker that dies is run again.

        The function travels once to each worker. The scheduler sees only bytes and builtins, so it needs no tcalc.
        Dask cannot stop a running task: `call_off` tells those to give up, and they get a moment to clean up.
        """
        submit, pending = self._client.submit, iter(tasks)
        with self._translating():
            remote = submit(pickle.loads, pickle.dumps(_Remote(function)), pure=False)
        flying: deque[Any] = deque()
        try:
            while True:
                with self._translating():
                    for task in itertools.islice(pending, _TASKS_PER_THREAD * self.threads - len(flying)):
                        flying.append(submit(operator.call, remote, pickle.dumps(task), pure=False))
                    if not flying:
                        return
                    answer = pickle.loads(self._result(flying[0]))
                    flying.popleft()
                if isinstance(answer, TcalcError):
                    raise answer
                yield answer
        finally:
            if call_off:
                call_off()
                deadline = time.monotonic() + _CLEANING_SECONDS
                while not all(future.done() for future in flying) and time.monotonic() < deadline:
                    time.sleep(0.02)
            for future in (remote, *flying):
                future.release()

    def _result(self, future: Any) -> bytes:
        while True:
            try:
                return future.result(timeout=2)
            except TimeoutError:
                self.threads = self._await_workers()

    def _await_workers(self) -> int:
        """Their threads. Dask itself would wait for ever."""
        deadline = time.monotonic() + WORKER_SECONDS
        while not (threads := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                hint = f"start some with `dask worker {self._address}`"
                raise TcalcError(f"the scheduler at {self._address} has no workers", hint=hint)
            time.sleep(0.1)
        return int(threads)

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except TcalcError:
            raise
        except KilledWorker:
            hint = "they may lack memory: give them more, or lower --memory"
            raise TcalcError("workers keep dying on one task", hint=hint) from None
        except ImportError as error:
            raise TcalcError(f"a worker failed: {error}", hint="install tcalc on every worker") from None
        except Exception as error:
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise TcalcError(f"the connection to the scheduler at {self._address} was lost") from None
            raise TcalcError(f"a worker failed: {shorten(repr(error), 300)}") from None


def _local(distributed: Any, settings: Settings) -> Any:
    with _children_deaf_to_interrupts():
        return distributed.LocalCluster(
            n_workers=settings.thread_count,
            threads_per_worker=1,
            processes=True,
            memory_limit=0,
            silence_logs=logging.CRITICAL + 1,
            host="127.0.0.1",
            # Even without a dashboard, the scheduler would listen on port 8787.
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )


@contextlib.contextmanager
def _children_deaf_to_interrupts() -> Iterator[None]:
    """Ctrl-C reaches every process of a terminal, and each worker would print a traceback and drop its files."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting it later would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unseen(worker: str, path: str) -> FileError:
    is_ours = os.path.basename(path).startswith(".tcalc-")
    return FileError(os.path.dirname(path) if is_ours else path, f"{worker} cannot see this", hint=_SHARE_FILES)


def _version() -> str:
    return sys.modules["tcalc"].__version__


class _Remote:
    """What a worker calls. An error is an answer too, so that Dask logs no traceback for it."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._version = _version()
        self._pickled = pickle.dumps(function)
        self._function: Callable[[Any], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_function": None}

    def __call__(self, task: bytes) -> bytes:
        try:
            if self._version != _version():
                raise TcalcError(f"a worker has tcalc {_version()}, and this is {self._version}")
            self._function = self._function or pickle.loads(self._pickled)
            return pickle.dumps(self._function(pickle.loads(task)))
        except TcalcError as error:
            return pickle.dumps(error)


@contextlib.contextmanager
def connected(settings: Settings) -> Iterator[None]:
    """Connects now, so that a wrong address is an error even for work that is too small to be sent."""
    assert settings.cluster
    _clusters[settings.cluster] = cluster = Cluster(settings)
    try:
        yield
    finally:
        del _clusters[settings.cluster]
        cluster.close()


def cluster_at(address: str) -> Cluster:
    """The open connection, or else one that lasts as long as the process."""
    if address not in _clusters:
        _clusters[address] = Cluster(Settings(cluster=address))
        atexit.register(_clusters[address].close)
    return _clusters[address]


class ClusterRunner:
    """Library calls, such as a sort, and regions of a single tile stay on this machine."""

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        self.plan = plan
        self.settings = settings
        self.notify = notify
        self._local = CpuRunner(plan, settings, notify)
        self.run_call = self._local.run_call
        self.run_loop = self._local.run_loop
        self._spill_folder: str | None = None

    @property
    def _cluster(self) -> Cluster:
        assert self.settings.cluster
        return cluster_at(self.settings.cluster)

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        files = [file for store in stores.values() if isinstance(file := getattr(store, "file", None), OpenFile)]
        self._cluster.require_visible(
            file.path for file in files if os.path.isabs(file.path) and os.path.isfile(file.path)
        )
        # Workers must see an output's folder anyway, and seldom see this machine's temporary one.
        outputs = [store for out in self.plan.results if out and isinstance(store := stores.get(out), FileStore)]
        self._spill_folder = os.path.dirname(outputs[0].file.path) if outputs else None
        self._local.prepare(stores)

    def allocate(self, buffer: Buffer) -> Store:
        return self._local.allocate(buffer, self._spill_folder)

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        region, grid = stage.region, self._local.grids[stage]
        # One worker takes all the tiles of a scan's chain, and could not hand back so much at once.
        if len(grid) == grid.chain or (region.carry and targets[0].in_memory):
            self._local.run_region(stage, sources, targets, done)
            return
        written = [
            None if out.fold or store.in_memory else store for out, store in zip(region.outputs, targets, strict=True)
        ]
        returned = sum(
            8 * grid.elements_of(out.layout) for out, store in zip(region.outputs, written, strict=True) if not store
        )
        fair = len(grid) // (_TASKS_PER_THREAD * self._cluster.threads)
        length = max(1, min(_MOST_TILES_IN_A_TASK, fair, _MOST_BYTES_HANDED_BACK // (returned or 1)))
        length += -length % grid.chain
        runs = (range(start, min(start + length, len(grid))) for start in range(0, len(grid), length))
        settings = self.settings._replace(cluster=None, progress=None)
        collector = Collector(region, grid, targets)
        for partials, notes in self._cluster.map(_TileRunner(region, grid, settings, sources, written), runs):
            for text in notes:
                self.notify(f"on a worker: {text}")
            for index, partial in partials.items():
                collector.add(index, partial)
                done(len(grid))


class _TileRunner:
    def __init__(
        self, region: Region, grid: Grid, settings: Settings, sources: list[Store], targets: list[Store | None]
    ) -> None:
        self._region = region
        self._grid = grid
        self._settings = settings
        self._sources = sources
        self._targets = pickle.dumps(targets)

    def __call__(self, tiles: range) -> tuple[dict[int, dict[int, Array]], list[str]]:
        notes: list[str] = []
        (kernel,) = make_kernels([(self._region, self._grid, 1)], self._settings, notes.append)
        # Each task closes descriptors of its own: only then does a network file system show others what was written.
        targets = pickle.loads(self._targets)
        try:
            worker = TileWorker(self._region, self._grid, kernel, self._sources, targets)
            return {index: worker.compute(index) for index in tiles}, notes
        except FileError as error:
            raise FileError(f"on a worker: {error.message}", hint=error.hint or _SHARE_FILES) from None
        finally:
            for target in filter(None, targets):
                target.release()
