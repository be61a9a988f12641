"""Signals as exceptions, so that half-written files are removed on the way out.

Python drops an exception that lands in a finaliser, and a library may drop any. So each is also recorded.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

_RETRY_SECONDS = 0.02
_received: weakref.WeakKeyDictionary[threading.Thread, int] = weakref.WeakKeyDictionary()
_held: list[list[int]] = []
_retries: list[threading.Timer] = []


class _Stopped(SystemExit):
    pass


def _exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else _Stopped(128 + number)


def _stop(number: int, frame: object) -> None:
    _received[threading.main_thread()] = number
    if not _held:
        raise _exception(number)
    _held[0].append(number)


def stop_on_signals() -> None:
    """For a process of our own. A signal that it was told to ignore stays ignored."""
    report = sys.unraisablehook

    def send_again(dropped: Any) -> None:
        number = _received.get(threading.current_thread())
        if number and dropped.exc_type in (KeyboardInterrupt, _Stopped):
            # Later, since an exception in this hook would be dropped too.
            _retries.append(threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), number)))
            _retries[-1].start()
        else:
            report(dropped)

    sys.unraisablehook = send_again
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _stop)


def survive_interrupts() -> None:
    """At a prompt, Ctrl-C ends one line and is then forgotten."""
    if signal.getsignal(signal.SIGINT) is _stop:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def mark_interrupted(thread: threading.Thread) -> None:
    _received[thread] = signal.SIGINT


def raise_if_stopped() -> None:
    """Comes before a step that cannot be taken back."""
    if number := _received.get(threading.current_thread()):
        for retry in _retries:
            retry.cancel()
        raise _exception(number)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """A signal waits until these steps are complete."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    _held.append(arrived)
    try:
        yield
    finally:
        _held.pop()
    if arrived:
        raise _exception(arrived[0])
