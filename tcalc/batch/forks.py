"""Running small tasks in forked processes. They hold the GIL throughout, so threads would not help."""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
from collections.abc import Callable, Generator, Sequence
from typing import IO, NoReturn, TypeVar

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_TASKS_IN_A_CHUNK = 16
_TASKS_WORTH_A_PROCESS = 128
_MOST_PROCESSES = 16


def processes_for(tasks: int, threads: int) -> int:
    """This one included. Elsewhere than on Linux, system libraries do not survive a fork."""
    return max(1, min(threads, tasks // _TASKS_WORTH_A_PROCESS, _MOST_PROCESSES)) if sys.platform == "linux" else 1


def forked(
    work: Callable[[Task], Answer | None], tasks: Sequence[Task], processes: int, lost: Answer
) -> Generator[Answer | None]:
    """An answer for each task, in order. None leaves it to the caller: that is its own share, or what `work` declines.

    A task that a dying process may have begun gets the answer `lost`, since it may not be safe to do twice.
    """
    chunks = [tasks[start : start + _TASKS_IN_A_CHUNK] for start in range(0, len(tasks), _TASKS_IN_A_CHUNK)]
    pipes: dict[int, IO[bytes]] = {}
    children = []
    try:
        for number in range(1, processes):
            try:
                reading, writing = os.pipe()
                pipes[number] = open(reading, "rb")  # noqa: SIM115
                with open(writing, "wb") as answers:
                    if not (child := os.fork()):
                        _serve(work, chunks[number::processes], answers, list(pipes.values()))
            except OSError:
                if number in pipes:
                    pipes.pop(number).close()
                break
            children.append(child)
        for position, chunk in enumerate(chunks):
            pipe = pipes.get(position % processes)
            try:
                answered = pickle.load(pipe) if pipe else [None] * len(chunk)
            except (EOFError, pickle.UnpicklingError):
                pipes.pop(position % processes).close()
                answered = [lost] * len(chunk)
            yield from answered
    finally:
        for pipe in pipes.values():
            pipe.close()
        for child in children:
            os.waitpid(child, 0)


def _serve(
    work: Callable[[Task], Answer | None], chunks: Sequence[Sequence[Task]], answers: IO[bytes], others: list[IO[bytes]]
) -> NoReturn:
    """It stops when its pipe is closed, never by a signal, so it leaves no file half written."""
    try:
        gc.freeze()  # A collection would write to every object that it inherits, and so copy their pages.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        for pipe in others:
            pipe.close()
        for chunk in chunks:
            pickle.dump([work(task) for task in chunk], answers)
            answers.flush()
    finally:
        os._exit(0)
