"""Waiting for Dask, which would wait in silence for ever. A wait that lasts says what it is for."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from tcalc.errors import Notify, TcalcError

Result = TypeVar("Result")
Workers = Mapping[str, Mapping[str, Any]]
"""By address, as the scheduler describes them."""

PATIENCE = 5.0
"""The seconds before a wait is explained, if something is amiss. A healthy cluster gets three times as long."""
SCHEDULER_SECONDS = 60.0
"""How long a scheduler may leave a question unanswered."""
_REPEAT_SECONDS = 300.0


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's thread, this one does not keep the process alive."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class WorkerMonitor:
    """`ask` asks the scheduler at `address` about its workers."""

    def __init__(self, address: str, ask: Callable[[], Workers], notify: Notify) -> None:
        self._address = address
        self._ask = ask
        self._notify = notify
        self._quiet_until: dict[str, float] = {}

    def wait(self, call: Callable[[], Result], what: str) -> Result:
        """The call gets no timeout: in Dask that would cancel a download, and a slow one would never finish."""
        outcome, question = in_background(call), None
        started = answered = time.monotonic()
        workers: Workers = {}
        heartbeats: dict[tuple[str, float], float] = {}  # when each worker's latest one was first reported
        while not wait([outcome], PATIENCE / 10).done:
            now = time.monotonic()
            if question and question.done() and not question.exception():
                workers, answered = question.result(), now
                beats = [(address, worker["last_seen"]) for address, worker in workers.items()]
                heartbeats = {beat: heartbeats.get(beat, now) for beat in beats}
            if not question or question.done():
                question = in_background(self._ask)
            if now - answered > SCHEDULER_SECONDS:
                message = f"the scheduler at {self._address} has not answered for {SCHEDULER_SECONDS:.0f} seconds"
                raise TcalcError(message, hint="it may be suspended, or short of memory")
            if now - answered > PATIENCE:
                self._say(f"waiting for the scheduler at {self._address}, which does not answer")
            elif now - started > PATIENCE:
                silent = [address for (address, _), since in heartbeats.items() if answered - since > PATIENCE]
                if trouble := self._trouble(workers, silent):
                    self._say(trouble)
                elif now - started > 3 * PATIENCE:
                    self._say(f"waiting for {what}")
        return outcome.result()

    def _trouble(self, workers: Workers, silent: list[str]) -> str:
        if not workers:
            return (
                f"waiting for a worker: the scheduler at {self._address} has no workers\n"
                f"an adaptive cluster is starting some; for any other, run `dask worker {self._address}`"
            )
        if silent:
            return (
                f"waiting, and the scheduler does not hear from {_named(silent)}\n"
                "it hands a silent worker's tasks to others after its worker-ttl, by default 5 minutes"
            )
        if paused := [address for address, worker in workers.items() if worker.get("status") == "paused"]:
            return (
                f"waiting, and Dask has paused {_named(paused)} for lack of memory\n"
                "a paused worker starts no task until memory is freed; it may need a higher --memory-limit"
            )
        return ""

    def _say(self, note: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(note, now):
            self._quiet_until[note] = now + _REPEAT_SECONDS
            self._notify(note)


def _named(addresses: list[str]) -> str:
    return f"the worker {min(addresses)}" + (f" and {len(addresses) - 1} more" if len(addresses) > 1 else "")
