"""Sharing numbered tasks among threads."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable


def run_in_threads(count: int, make_worker: Callable[[], Callable[[int], None]], threads: int) -> None:
    """Each thread makes a worker, and calls it with the next number until none is left or one of them fails.

    The calling thread works too, and nothing is queued, so an interrupt takes effect after one task.
    """
    numbers = itertools.count()
    failures: list[BaseException] = []

    def work() -> None:
        try:
            worker = make_worker()
            while not failures and (number := next(numbers)) < count:
                worker(number)
        except BaseException as failure:
            failures.append(failure)

    helpers = []
    try:
        for _ in range(min(threads, count) - 1):
            helper = threading.Thread(target=work, daemon=True)
            try:
                helper.start()
            except RuntimeError:
                break  # the system has no more threads to give, and those that run will do it all
            helpers.append(helper)
        work()
    except BaseException as failure:
        failures.append(failure)
    finally:
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[0]
