"""A cache of prepared programs, so that `evaluate` in a loop does not parse and plan every time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tcalc.api.sessions import warn
from tcalc.api.tensors import NUMBERS
from tcalc.dtypes import Array, from_numpy
from tcalc.errors import Notify, TcalcError
from tcalc.session import Session
from tcalc.storage import Declared, Layout, Store

Prepared = TypeVar("Prepared")
Prepare = Callable[[dict[str, Declared], Notify], tuple[Session, Prepared, int]]
"""For declared arrays: the session, the program, and the bytes of its results."""

_MOST_PROGRAMS, _MOST_SIGNATURES = 16, 256
_MOST_BYTES = 1 << 28
"""A program keeps the memory of results that were dropped, for its next ones."""


class _Watched(Declared):
    was_read = False

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        self.was_read = True
        return super().read(part, scratch)


class _Entry(NamedTuple, Generic[Prepared]):
    call: Prepared
    nbytes: int


class Memo(Generic[Prepared]):
    """A program is kept from its second call on, if the shapes and dtypes of its arrays are all that it depends on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._may_keep: dict[Hashable, bool] = {}
        """For each signature that was seen."""
        self._programs: dict[Hashable, _Entry[Prepared]] = {}
        """The least recently used first."""

    def find(self, options: tuple[Any, ...], inputs: Mapping[str, Any], prepare: Prepare[Prepared]) -> Prepared | None:
        """What to call with the inputs that are arrays, or None if the program must be prepared with their values."""
        if (key := _signature(options, inputs)) is None:
            return None
        with self._lock:
            if entry := self._programs.pop(key, None):
                self._programs[key] = entry
                return entry.call
            if len(self._may_keep) > _MOST_SIGNATURES:
                self._may_keep.clear()
            if key not in self._may_keep or not self._may_keep[key]:
                self._may_keep.setdefault(key, True)
                return None
        entry = self._prepared(key, inputs, prepare)
        with self._lock:
            self._may_keep[key] = entry is not None
            if entry:
                self._programs[key] = entry
            kept = self._programs
            while len(kept) > _MOST_PROGRAMS or sum(each.nbytes for each in kept.values()) > _MOST_BYTES:
                del kept[next(iter(kept))]
        return entry.call if entry else None

    def _prepared(
        self, key: Hashable, inputs: Mapping[str, Any], prepare: Prepare[Prepared]
    ) -> _Entry[Prepared] | None:
        notes: list[str] = []
        is_running = False

        def notify(note: str) -> None:
            """A session gives each note once, and each call of `evaluate` owes its own."""
            notes.append(note)
            with self._lock:
                self._may_keep[key] = False
                self._programs.pop(key, None)
            if is_running:
                warn(note)

        arrays = {name: (a.shape, from_numpy(a.dtype)) for name, a in inputs.items() if type(a) is np.ndarray}
        arrays |= {name: (a.shape, a.dtype) for name, a in inputs.items() if isinstance(a, Store)}
        watched = {name: _Watched(shape, dtype) for name, (shape, dtype) in arrays.items() if dtype}
        try:
            session, call, nbytes = prepare(dict(watched), notify)
        except TcalcError:
            return None
        is_running = True
        is_impure = session.draws or session.opened or session.known or any(w.was_read for w in watched.values())
        return None if is_impure or notes or nbytes > _MOST_BYTES else _Entry(call, nbytes)


def _signature(options: tuple[Any, ...], inputs: Mapping[str, Any]) -> Hashable | None:
    if not all(option is None or type(option) in (str, int) for option in options):
        return None
    parts: list[Hashable] = [options]
    for name, given in inputs.items():
        if (type(given) is np.ndarray and from_numpy(given.dtype)) or isinstance(given, Store):
            parts.append((name, given.shape, given.dtype))
        elif type(given) in NUMBERS:
            # Floats by their text, since 0.0 == -0.0.
            parts.append((name, type(given).__name__, given if type(given) is int else repr(given)))
        else:
            return None
    return tuple(parts)
