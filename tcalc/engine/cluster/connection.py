"""The connection to a Dask scheduler, and a parallel map over its workers."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import itertools
import json
import logging
import operator
import os
import pickle
import signal
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, wait
from functools import partial
from typing import Any, TypeVar

from tcalc.engine.cluster.shipping import Parcel, Receiver, pack, size_of
from tcalc.engine.cluster.waiting import SCHEDULER_SECONDS, WorkerMonitor, Workers, in_background
from tcalc.engine.settings import Settings
from tcalc.errors import FileError, Notify, TcalcError, byte_size, shorten

Task = TypeVar("Task")
Answer = TypeVar("Answer")

CONNECT_SECONDS = 4.0
TASKS_PER_THREAD = 4
"""Enough to keep a worker busy, and to even out the load."""
_CLOSING_SECONDS = 2.0
_RECOUNT_SECONDS = 2.0
_LARGEST_IN_THE_GRAPH = 1 << 20
_MOST_LOSSES = 3
# An adaptive cluster grows by the work that is queued, so far more is submitted than the present workers can start.
_QUEUED, _QUEUED_PER_THREAD, _MOST_BYTES_WAITING = 64, 32, 1 << 28
_WHERE = "give the address that `dask scheduler` prints, as tcp://HOST:PORT, a scheduler file or local"

_clusters: dict[str, Cluster] = {}


class Cluster:
    """A connection to a scheduler; for `local`, to one of our own, with a worker process for each thread."""

    def __init__(self, settings: Settings, notify: Notify) -> None:
        try:
            self._dask: Any = importlib.import_module("distributed")
        except ImportError:
            raise TcalcError("--cluster needs Dask", hint="install tcalc with its extra `cluster`") from None
        assert settings.cluster
        self.notify = notify
        self._address = _address_in(settings.cluster)
        self._watch = WorkerMonitor(self._address, self._workers, notify)
        self._client: Any = None
        self._own: Any = None
        self._threads, self._counted = 1, -_RECOUNT_SECONDS
        self._said: set[str] = set()
        # Dask logs tracebacks for what it recovers from, and what it cannot recover from is raised.
        for name in ("distributed", "distributed.client", "tornado", "tornado.application", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=r"distributed\.")
        try:
            self._connect(settings)
        except BaseException as error:
            self.close()
            if isinstance(error, TcalcError) or not isinstance(error, Exception):
                raise
            action = "start a local cluster" if self._address == "local" else f"reach a scheduler at {self._address}"
            cause = shorten(str(error.__cause__ or error).rpartition(": ")[2], 200) or "no answer"
            raise TcalcError(f"cannot {action}: {cause}", hint=_WHERE) from None

    def _connect(self, settings: Settings) -> None:
        if self._address == "local":
            self._own = _start_local(self._dask, settings)
        elif not self._is_address():
            raise TcalcError(f"{self._address} is neither an address nor a scheduler file", hint=_WHERE)
        if self._address.startswith(("tls://", "wss://")) and not self._dask.Security().tls_ca_file:
            hint = "set ca-file, client.cert and client.key under distributed.comm.tls in Dask's configuration"
            raise TcalcError(f"{self._address} needs certificates", hint=hint)
        mismatch = self._dask.versions.VersionMismatchWarning
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", mismatch)
            timeout = SCHEDULER_SECONDS if self._own else CONNECT_SECONDS
            # The timeout does not cover the handshake with a scheduler that is frozen.
            connect = partial(self._dask.Client, self._own or self._address, timeout=timeout, set_as_default=False)
            self._client = self._watch.wait(connect, "the scheduler")
        for warning in caught:
            if warning.category is mismatch:
                self.notify(f"Dask warns, and results may differ in their last bits: {warning.message}")

    def _is_address(self) -> bool:
        try:
            return 0 < self._dask.comm.get_address_host_port(self._address)[1] < 1 << 16
        except (ValueError, NotImplementedError):
            return False

    def close(self) -> None:
        if self._client:
            wait([in_background(partial(self._client.close, _CLOSING_SECONDS))], 2 * _CLOSING_SECONDS)
        if self._own:
            with contextlib.suppress(Exception):
                self._own.close()

    @property
    def threads(self) -> int:
        """Those of the workers that take tasks; 1 while there are none."""
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:
            with self._translating():
                workers = self._wait(self._workers, "the list of workers").values()
            self._threads = sum(worker["nthreads"] for worker in workers if worker.get("status") != "paused") or 1
            self._counted = time.monotonic()
        return self._threads

    def map(self, function: Callable[[Task], Answer], tasks: Iterable[Task]) -> Generator[Answer]:
        """The answers in order. A task may run more than once, even at the same time, and may outlive this call.

        The function travels once to each worker. The scheduler sees only bytes and builtins, so it needs no tcalc.
        """
        parcel, pending = pack(function), map(pickle.dumps, tasks)
        unanswered: deque[bytes] = deque()
        with self._translating():
            for losses in itertools.count():
                try:
                    yield from self._answers(parcel, unanswered, pending)
                    return
                except CancelledError:
                    # Dask runs the tasks of a lost worker again, but cannot make again what was scattered to it.
                    if self._client.status != "running":
                        raise
                    if losses == _MOST_LOSSES:
                        raise TcalcError("the scheduler keeps cancelling tasks", hint="see its log") from None

    def _answers(self, parcel: Parcel, unanswered: deque[bytes], pending: Iterator[bytes]) -> Generator[Any]:
        """For the tasks that are `unanswered`, and then for those that are `pending`."""
        shared = [self._client.submit(pickle.loads, pickle.dumps(Receiver()), pure=False)]
        flying: deque[Any] = deque()
        largest = 0
        try:
            shared.append(self._send(parcel, shared[0]))
            while True:
                unanswered += itertools.islice(pending, max(0, self._window(largest) - len(unanswered)))
                for task in itertools.islice(unanswered, len(flying), None):
                    flying.append(self._client.submit(operator.call, *shared, task, key=f"tcalc-{uuid.uuid4().hex}"))
                if not flying:
                    return
                packed = self._wait(flying[0].result, "a task to finish, or its result to arrive")
                largest = max(largest, len(packed))
                answer, notes = pickle.loads(packed)
                flying.popleft().release()
                unanswered.popleft()
                for note in set(notes) - self._said:
                    self._said.add(note)
                    self.notify(note)
                if isinstance(answer, TcalcError):
                    raise answer
                yield answer
        finally:
            for future in (*flying, *shared):
                future.release()

    def _window(self, largest: int) -> int:
        """How many tasks to have submitted, given the largest answer so far. Answers wait in workers' memory."""
        affordable = _MOST_BYTES_WAITING // largest if largest else 0
        return max(TASKS_PER_THREAD * self.threads, min(_QUEUED + _QUEUED_PER_THREAD * self.threads, affordable))

    def _send(self, parcel: Parcel, first_task: Any) -> Any:
        if size_of(parcel) <= _LARGEST_IN_THE_GRAPH:
            return self._client.submit(pickle.loads, pickle.dumps(parcel), pure=False)
        # Scattering needs a worker, and only a task makes an adaptive cluster start one.
        if error := self._wait(first_task.exception, "a worker"):
            raise error
        scatter = partial(self._client.scatter, [parcel], hash=False)
        return self._wait(scatter, f"{byte_size(size_of(parcel))} of operands to reach a worker")[0]

    def _wait(self, call: Callable[[], Answer], what: str) -> Answer:
        def insist() -> Answer:
            # A slow link or a lost worker fails a transfer, while the scheduler is still there.
            for _ in range(_MOST_LOSSES):
                with contextlib.suppress(OSError):
                    return call()
                while self._client.status == "running" and not self._is_answering():
                    time.sleep(0.1)
                if self._client.status != "running":
                    raise CancelledError
            return call()

        return self._watch.wait(insist, what)

    def _is_answering(self) -> bool:
        with contextlib.suppress(OSError):
            self._workers()
            return True
        return False

    def _workers(self) -> Workers:
        if not self._client:
            raise ConnectionError
        return self._client.sync(self._client.scheduler.identity)["workers"]

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except TcalcError:
            raise
        except self._dask.KilledWorker:
            hint = "they may lack memory: give them more, or lower --memory"
            raise TcalcError("workers keep dying on one task", hint=hint) from None
        except self._dask.scheduler.NoWorkerError:
            hint = f"start some with `dask worker {self._address}`"
            raise TcalcError(f"the scheduler at {self._address} has no workers, and gave up", hint=hint) from None
        except ImportError as error:
            hint = "install this version of tcalc on every worker"
            raise TcalcError(f"a worker failed: {error}", hint=hint) from None
        except Exception as error:
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise TcalcError(f"the connection to the scheduler at {self._address} was lost") from None
            raise TcalcError(f"the cluster failed: {shorten(repr(error), 300)}") from None


def _address_in(place: str) -> str:
    """The address itself, or that in a scheduler file. Dask would wait for a missing or broken file for ever."""
    if place == "local" or "://" in place or not (os.path.exists(place) or place.endswith(".json") or os.sep in place):
        return place
    hint = "`dask scheduler --scheduler-file FILE` writes one, and removes it when it ends"
    try:
        with open(place, "rb") as file:
            return str(json.load(file)["address"])
    except OSError as error:
        raise FileError(FileError.from_os(place, "read the scheduler file", error).message, hint=hint) from None
    except (ValueError, KeyError, TypeError):
        raise FileError(place, "this is not a scheduler file", hint=hint) from None


def _start_local(distributed: Any, settings: Settings) -> Any:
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


@contextlib.contextmanager
def connected(settings: Settings, notify: Notify) -> Iterator[None]:
    """Connects now, so that a wrong address is an error even for work that is too small to be sent.

    `notify` hears what a wait is for, so it must not hold its notes back.
    """
    assert settings.cluster
    _clusters[settings.cluster] = cluster = Cluster(settings, notify)
    try:
        yield
    finally:
        del _clusters[settings.cluster]
        cluster.close()


def cluster_at(address: str, notify: Notify) -> Cluster:
    """The open connection, or else one that lasts as long as the process."""
    if address not in _clusters:
        _clusters[address] = Cluster(Settings(cluster=address), notify)
        atexit.register(_clusters[address].close)
    return _clusters[address]
