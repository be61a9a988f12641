"""A parallel for over numbered tasks, and a limit on BLAS's own threads."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Executor

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def run_in_threads(count: int, make_worker: Callable[[], Callable[[int], None]], threads: int, chain: int = 1) -> None:
    """Each thread makes a worker, and calls it with the next number until none is left or one of them fails.

    The calling thread works too, and nothing is queued, so an interrupt takes effect after one task. A worker takes
    `chain` numbers in a row.
    """
    numbers = itertools.count(0, chain)
    failures: list[BaseException] = []

    def work() -> None:
        try:
            worker = make_worker()
            while not failures and (first := next(numbers)) < count:
                for number in itertools.takewhile(lambda _: not failures, range(first, first + chain)):
                    worker(number)
        except BaseException as failure:
            failures.append(failure)

    def help_out(is_busy: threading.Lock) -> None:
        with is_busy:
            for job in jobs[:]:
                job()

    # A helper that wakes too late finds no job, and so keeps no tensor alive.
    helpers, jobs = [threading.Lock() for _ in range(min(threads, count // chain) - 1)], [work]
    try:
        # If the system has no more threads, those that run do it all.
        with contextlib.suppress(RuntimeError):
            for is_busy in helpers:
                _pool(os.getpid()).submit(help_out, is_busy)
        work()
    except BaseException as failure:
        failures.append(failure)
    finally:
        jobs.clear()
        for is_busy in helpers:
            with is_busy:
                pass
    if failures:
        raise failures[0]


@functools.cache
def _pool(process: int) -> Executor:
    """One for each process, since threads do not survive a fork. It grows only when none is idle.

    Linux wakes a sleeping thread on an idle core, but often starts a new one behind its parent, for milliseconds.
    """
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(sys.maxsize, "tcalc")


def limited_blas(threads: int | None) -> contextlib.AbstractContextManager[None]:
    """Asking for the limit takes far less time than setting it."""
    with _blas_lock:
        is_set = threads is None or (
            not _blas_limits and all(library.get_num_threads() == threads for library in _blas().lib_controllers)
        )
    return contextlib.nullcontext() if is_set else _limit(threads)


@contextlib.contextmanager
def _limit(threads: int | None) -> Iterator[None]:
    """It belongs to the whole process, so the first user sets it and the last one lifts it."""
    with _in_control_of_blas():
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=threads))
    try:
        yield
    finally:
        with _in_control_of_blas():
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


@contextlib.contextmanager
def _in_control_of_blas() -> Iterator[None]:
    """threadpoolctl ignores, in silence, every thread but the one that first set OpenBLAS's limit."""
    from threadpoolctl import OpenBLASController

    with _blas_lock:
        OpenBLASController.clear_controlling_thread(force=True)
        try:
            yield
        finally:
            OpenBLASController.clear_controlling_thread()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
