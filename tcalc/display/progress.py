"""A progress bar on stderr, for work that turns out to take a while."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from tcalc.errors import byte_size

PATIENCE = 1.0
"""The seconds before a bar appears."""
_TICK = 0.1
_WIDTH = 24
_ERASE = "\r\x1b[K"


class Bar:
    """Inside its context, a thread keeps the bar up to date, also during a long library call that reports nothing.

    It counts `items` if there are any, and else bytes. One that is not `wanted`, or has no terminal, does nothing.
    """

    _screen = threading.Lock()
    _is_drawn = False

    def __init__(self, *, wanted: bool = True, items: int = 0) -> None:
        self.is_live = wanted and sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._items = items
        self._share, self._amount = 0.0, 0
        self._started = self._pass_started = time.monotonic()
        self._finished = threading.Event()

    def __enter__(self) -> Bar:
        if self.is_live:
            threading.Thread(target=self._keep_drawing, daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        with self.out_of_the_way():
            self._finished.set()

    def update(self, share: float, amount: int) -> None:
        """The share that is done, and the items or bytes so far."""
        if self._share >= 1 > share:
            self._pass_started = time.monotonic()  # A shape that depends on data takes a run of its own.
        self._share, self._amount = share, amount

    @classmethod
    @contextlib.contextmanager
    def out_of_the_way(cls) -> Iterator[None]:
        """Whole lines may be printed inside."""
        with cls._screen:
            if cls._is_drawn:
                cls._is_drawn = False
                _write(_ERASE)
            yield

    def line(self, now: float) -> str:
        share, seconds = self._share, now - self._pass_started
        if not 0 < share < 1:
            return f"working  {_clock(now - self._started)}"
        rate = self._amount / seconds
        pace = f"{byte_size(rate)}/s"
        if self._items:
            pace = f"{self._amount:,}/{self._items:,}  {rate:,.{0 if rate > 100 else 1}f} items/s"
        filled = round(share * _WIDTH)
        left = _clock(seconds * (1 - share) / share + 0.5)
        return f"[{'#' * filled:-<{_WIDTH}}] {int(100 * share):2}%  {pace}  {left} left"

    def _keep_drawing(self) -> None:
        pause = PATIENCE
        while not self._finished.wait(pause):
            pause = _TICK
            with self._screen, contextlib.suppress(OSError):
                if not self._finished.is_set() and _is_in_front():
                    # A line that wraps could not be erased.
                    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                    Bar._is_drawn = True
                    _write(f"\r{self.line(time.monotonic())[: columns - 1]}\x1b[K")


def _is_in_front() -> bool:
    """A job in the background would draw over the shell's prompt."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except (AttributeError, OSError):
        return True


def _write(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
