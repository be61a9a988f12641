"""A cache of prepared programs, so that `evaluate` in a loop does not parse and plan every time."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcalc.api.sessions import warn
from tcalc.api.tensors import NUMBERS, USABLE_AS_IT_IS, stored_of
from tcalc.errors import Notify, TcalcError
from tcalc.interpreter import Value
from tcalc.ops.leaves import bare, stored
from tcalc.ops.sparse.tensor import Sparse
from tcalc.storage import ArrayStore, SparseArray, Store

Signature = tuple[tuple[Any, ...], ...]
"""For each input: its name, its kind, and all that a program may depend on without reading it."""
Call = Callable[..., Any]
Prepare = Callable[[Notify], tuple[Call, int] | None]
"""Gives a program and the bytes of its results, if the signature is all that it depends on."""

_MOST_PROGRAMS, _MOST_SIGNATURES = 16, 256
_MOST_BYTES = 1 << 28
"""A program keeps the memory of results that were dropped, for its next ones."""


def described(inputs: Mapping[str, Any]) -> tuple[Signature | None, list[Any]]:
    """The signature, if the inputs have one, and their arrays in storage form. What is on a GPU stays a store."""
    parts: list[tuple[Any, ...]] = []
    tensors: list[Any] = []
    for name, given in inputs.items():
        if (kind := type(given)) is np.ndarray and given.dtype in USABLE_AS_IT_IS:
            parts.append((name, Store, given.shape, given.dtype))
            tensors.append(given)
        elif kind in NUMBERS:
            # Floats by their text too, since 0.0 == -0.0.
            parts.append((name, kind, given if given == given else np.nan, kind is int or repr(given)))
        elif isinstance(given, Mapping):
            return None, []
        elif isinstance(held := stored_of(name, given), SparseArray):
            parts.append((name, Sparse, held.shape, held.values.size, held.values.dtype))
            tensors += held.indices, held.values
        elif held.stored_as:
            return None, []
        else:
            parts.append((name, Store, held.shape, held.dtype.storage))
            tensors.append(held.load() if isinstance(held, ArrayStore) else held)
    return tuple(parts), tensors


def values_of(signature: Signature, stores: Iterable[Store]) -> Iterator[tuple[str, Value]]:
    """The inputs again, with a store in place of each array that `described` gave."""
    nodes = map(stored, stores)
    for name, kind, detail, *_ in signature:
        if kind is Sparse:
            yield name, Sparse(next(nodes), next(nodes), detail)
        else:
            yield name, next(nodes) if kind is Store else bare(kind(detail))


@dataclass
class _Entry:
    call: Call
    nbytes: int
    last_used: int


class Memo:
    """A program is kept from its second call on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._may_keep: dict[Hashable, bool] = {}
        """For each key that was seen."""
        self._programs: dict[Hashable, _Entry] = {}

    def recall(self, key: Hashable) -> Call | None:
        if (entry := self._programs.get(key)) is None:
            return None
        entry.last_used = next(self._clock)
        return entry.call

    def learn(self, key: Hashable, prepare: Prepare) -> Call | None:
        """None if the program must be prepared with the values of its inputs."""
        with self._lock:
            if len(self._may_keep) > _MOST_SIGNATURES:
                self._may_keep.clear()
            if not self._may_keep.get(key):
                self._may_keep.setdefault(key, True)
                return None
        entry = self._prepared(key, prepare)
        with self._lock:
            self._may_keep[key] = entry is not None
            kept = self._programs
            if entry:
                kept[key] = entry
            while len(kept) > _MOST_PROGRAMS or sum(each.nbytes for each in kept.values()) > _MOST_BYTES:
                del kept[min(kept, key=lambda key: kept[key].last_used)]
        return entry.call if entry else None

    def _prepared(self, key: Hashable, prepare: Prepare) -> _Entry | None:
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

        try:
            prepared = prepare(notify)
        except TcalcError:
            return None
        is_running = True
        return None if not prepared or notes or prepared[1] > _MOST_BYTES else _Entry(*prepared, next(self._clock))
