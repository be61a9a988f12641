"""Work that can be given up at once, even in the middle of a library call."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Outcome = TypeVar("Outcome")

_NAME = "tcalc line"
_GRACE = 0.4
# On Windows, Ctrl-C does not end a wait.
_POLL = 0.1


def run_stoppably(work: Callable[[], Outcome], seconds: float = float("inf")) -> Outcome:
    """Runs `work` in a thread, since Python handles Ctrl-C only between calls, and a sort can take minutes.

    After an interrupt, or TimeoutError, the thread gets a KeyboardInterrupt and a moment to clean up. If it is in a
    library call then, it is left to end when that does, so `work` must change nothing that others use.
    """
    future: Future[Outcome] = Future()
    finished = threading.Event()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as failure:
            if not future.done():
                future.set_exception(failure)
        finally:
            finished.set()

    thread = threading.Thread(target=run, name=_NAME, daemon=True)
    deadline = time.monotonic() + seconds
    try:
        thread.start()
        while not finished.wait(_POLL):
            if time.monotonic() > deadline:
                raise TimeoutError
    except BaseException:
        if thread.ident and not future.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(KeyboardInterrupt)
            )
            finished.wait(_GRACE)
        raise
    thread.join()
    return future.result()


def is_work_left_running() -> bool:
    return any(thread.name == _NAME for thread in threading.enumerate())
