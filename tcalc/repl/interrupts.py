"""Ctrl-C and timeouts for work that may be in the middle of a long library call."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tcalc import signals

Outcome = TypeVar("Outcome")

_NAME = "tcalc line"
_GRACE = 0.4
# On Windows, Ctrl-C does not end a wait.
_POLL = 0.1


class _Abandoned(KeyboardInterrupt):
    """Raised from outside in a thread whose work is no longer wanted."""


def run_interruptibly(work: Callable[[], Outcome], seconds: float = float("inf")) -> Outcome:
    """Runs `work` in a thread, since Python handles Ctrl-C only between calls, and a sort can take minutes.

    After an interrupt, or TimeoutError, the thread gets a KeyboardInterrupt and a moment to clean up. If it is in a
    library call then, it is left to end when that does, so `work` must change nothing that others use.
    """
    results: list[Outcome] = []
    failures: list[BaseException] = []
    finished = threading.Event()

    def run() -> None:
        try:
            results.append(work())
        except BaseException as failure:
            failures.append(failure)
        finished.set()

    thread = threading.Thread(target=run, name=_NAME, daemon=True)
    deadline = time.monotonic() + seconds
    try:
        thread.start()
        while not finished.wait(_POLL):
            if time.monotonic() > deadline:
                raise TimeoutError
    except BaseException:
        if thread.ident and not (results or failures):
            signals.mark_interrupted(thread)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(_Abandoned))
            thread.join(_GRACE)
        raise
    thread.join()
    if failures:
        raise failures[0]
    return results[0]


def is_work_left_running() -> bool:
    return any(thread.name == _NAME for thread in threading.enumerate())


def _silent_if_abandoned(report: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda raised: None if raised.exc_type is _Abandoned else report(raised)


# An asynchronous exception can land where nothing catches it, and Python would print its traceback: in the start or
# the end of the thread, or in a finaliser.
threading.excepthook = _silent_if_abandoned(threading.excepthook)
sys.unraisablehook = _silent_if_abandoned(sys.unraisablehook)
