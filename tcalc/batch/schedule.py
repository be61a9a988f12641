"""Running items on this machine, several at a time where that pays. Reports come in the order of the items."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tcalc.batch.evaluator import Evaluator, Report, Size
from tcalc.batch.pairing import Item
from tcalc.engine import Settings
from tcalc.errors import LimitError, TcalcError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

# In elements. Below the first, the time goes to Python, where threads only get in each other's way. From the second
# on, an item has tiles enough for all threads.
_SMALL, _LARGE = 1 << 16, 1 << 25
# With this much, tiles have their usual size, so the number of threads changes no bit.
_LEAST_SHARE = 1 << 28
_WAITING_PER_THREAD = 4


class Schedule:
    """`progress` is told how far an item is that runs alone."""

    def __init__(self, evaluator: Evaluator, items: Sequence[Item], progress: Callable[[float], None]) -> None:
        self._evaluator = evaluator
        self._items = items
        self._settings = evaluator.settings._replace(progress=lambda share, moved: progress(share))
        self._stopping = threading.Event()
        self._pool: ThreadPoolExecutor | None = None

    def reports(self) -> Generator[Report]:
        waiting: deque[tuple[Item, Future[Report] | Report]] = deque()
        most_waiting = _WAITING_PER_THREAD * self._settings.thread_count
        try:
            for item in self._items:
                size, run = self._evaluator.prepare(item, self._allot)
                if self._runs_beside_others(size):
                    waiting.append((item, self._submit(run)))
                else:
                    while waiting and size.largest > _SMALL:
                        yield self._next_report(waiting)
                    waiting.append((item, run()))
                while waiting and (
                    isinstance(first := waiting[0][1], Report) or first.done() or len(waiting) > most_waiting
                ):
                    yield self._next_report(waiting)
            while waiting:
                yield self._next_report(waiting)
        finally:
            self._stopping.set()
            if self._pool:
                self._pool.shutdown(cancel_futures=True)

    def _next_report(self, waiting: deque[tuple[Item, Future[Report] | Report]]) -> Report:
        item, outcome = waiting.popleft()
        if isinstance(outcome, Report):
            return outcome
        if not isinstance((report := outcome.result()).problem, LimitError):
            return report
        # Its share of the memory was too little, so it gets all of it once the others are through.
        for _, other in waiting:
            if not isinstance(other, Report):
                other.result()
        again = self._evaluator.prepare(item, self._allot_all).run()
        return again._replace(notes=list(dict.fromkeys(report.notes + again.notes)))

    def _submit(self, run: Callable[[], Report]) -> Future[Report]:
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
        from tcalc.engine.memory import available_memory

        return self._settings.memory or available_memory() // 2

    @cached_property
    def _workers(self) -> int:
        """1 unless items can keep all threads busy. Tiles are then the better way to use them."""
        settings, threads = self._settings, self._settings.thread_count
        if settings.engine != "numpy" or settings.cluster or len(self._items) < threads or threads == 1:
            return 1
        return threads if self._memory // threads >= _LEAST_SHARE else 1
