"""Running items on this machine, several at a time where that pays. Results come in the order of the items."""

from __future__ import annotations

import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tcalc.batch.forks import forked, processes_for
from tcalc.batch.item import BatchJob, ItemResult, Size
from tcalc.batch.pairing import Item
from tcalc.engine import Settings
from tcalc.errors import LimitError, TcalcError
from tcalc.io import is_container_path
from tcalc.storage.available_memory import available_memory

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# In elements. Below the first, the time goes to Python, which takes processes to share out. From the second
# on, an item has tiles enough for all threads.
_SMALL, _LARGE = 1 << 16, 1 << 25
# With this much, tiles have their usual size, so the number of threads changes no bit.
_LEAST_SHARE = 1 << 28
_WAITING_PER_THREAD = 4


class LocalRun:
    """`progress` is told how far an item is that runs alone."""

    def __init__(self, batch: BatchJob, items: Sequence[Item], progress: Callable[[float], None]) -> None:
        self._batch = batch
        self._items = items
        self._settings = batch.settings._replace(progress=lambda share, moved: progress(share))
        self._stopping = threading.Event()
        self._pool: ThreadPoolExecutor | None = None

    def results(self) -> Generator[ItemResult]:
        waiting: deque[tuple[Item, Future[ItemResult] | ItemResult]] = deque()
        most_waiting = _WAITING_PER_THREAD * self._settings.thread_count
        helpers = self._results_from_forks()
        try:
            for item, result in zip(self._items, helpers, strict=True):
                if result is None:
                    size, run = self._batch.prepare(item, self._allot)
                    is_beside = self._runs_beside_others(size)
                    while waiting and size.largest > _SMALL and not is_beside:
                        yield self._next_result(waiting)
                    waiting.append((item, self._submit(run) if is_beside else run()))
                else:
                    waiting.append((item, result))
                while waiting and (len(waiting) > most_waiting or _is_done(waiting[0][1])):
                    yield self._next_result(waiting)
            while waiting:
                yield self._next_result(waiting)
        finally:
            self._stopping.set()
            helpers.close()
            if self._pool:
                self._pool.shutdown(cancel_futures=True)

    def _results_from_forks(self) -> Generator[ItemResult | None]:
        """None for an item that is left to this process. It does the first, so that forks inherit its job."""
        yield from [None] * len(self._items[:1])
        settings, rest = self._settings, self._items[1:]
        processes = processes_for(len(rest), settings.thread_count)
        is_short_of_memory = settings.memory is not None and settings.memory < processes * _LEAST_SHARE
        if self._pool or is_short_of_memory or settings.engine != "numpy" or settings.cluster:
            processes = 1
        lost = ItemResult({}, [], "", TcalcError("the process that had this item died; it may have been written"))
        yield from forked(self._run_if_small, rest, processes, lost)

    def _run_if_small(self, item: Item) -> ItemResult | None:
        if not all(_is_quick_to_open(path, key) for path, key in item.sources.values()):
            return None
        size, run = self._batch.prepare(item, self._allot)
        return run() if size.largest <= _SMALL else None

    def _next_result(self, waiting: deque[tuple[Item, Future[ItemResult] | ItemResult]]) -> ItemResult:
        item, outcome = waiting.popleft()
        if isinstance(outcome, ItemResult):
            return outcome
        if not isinstance((result := outcome.result()).problem, LimitError):
            return result
        # Its share of the memory was too little, so it gets all of it once the others are through.
        for _, other in waiting:
            if not isinstance(other, ItemResult):
                other.result()
        again = self._batch.prepare(item, self._allot_all).run()
        return again._replace(notes=list(dict.fromkeys(result.notes + again.notes)))

    def _submit(self, run: Callable[[], ItemResult]) -> Future[ItemResult]:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self._workers)
        return self._pool.submit(run)

    def _runs_beside_others(self, size: Size) -> bool:
        # Printed results wait in memory for their turn, outside any share.
        return _SMALL < size.largest < _LARGE and size.printed <= _SMALL and self._workers > 1

    def _allot(self, size: Size) -> Settings:
        if not self._runs_beside_others(size):
            return self._settings
        return self._settings._replace(threads=1, memory=self._memory // self._workers, progress=self._stop_if_told)

    def _allot_all(self, size: Size) -> Settings:
        return self._settings

    def _stop_if_told(self, share: float, moved: int) -> None:
        if self._stopping.is_set():
            raise TcalcError("interrupted")

    @cached_property
    def _memory(self) -> int:
        return self._settings.memory or available_memory() // 2

    @cached_property
    def _workers(self) -> int:
        """1 unless items can keep all threads busy. Tiles are then the better way to use them."""
        settings, threads = self._settings, self._settings.thread_count
        if settings.engine != "numpy" or settings.cluster or len(self._items) < threads or threads == 1:
            return 1
        return threads if self._memory // threads >= _LEAST_SHARE else 1


def _is_done(outcome: Future[ItemResult] | ItemResult) -> bool:
    return isinstance(outcome, ItemResult) or outcome.done()


def _is_quick_to_open(path: str, key: str | None) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and (status.st_size <= 16 * _SMALL or (bool(key) and is_container_path(path)))
