"""A cache of prepared programs, so that `evaluate` in a loop does not parse and plan every time."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tcalc.api.sessions import warn
from tcalc.api.tensors import NUMBERS, is_usable, stored_of
from tcalc.errors import Notify, TcalcError
from tcalc.interpreter import Value
from tcalc.ops.leaves import bare, stored
from tcalc.ops.sparse.tensor import Sparse
from tcalc.storage import ArrayStore, SparseArray, Store

Signature = tuple[tuple[Any, ...], ...]
"""For each input: its name, its kind, and all that a program may depend on without reading it."""
CachedProgram = Callable[..., Any]
"""From the arrays of the inputs to the results, or to None if it is for other lengths."""
Prepare = Callable[[Notify], tuple[CachedProgram, int] | None]
"""Gives a program and the bytes of its results, if the signature is all that it depends on."""

_MOST_PROGRAMS, _MOST_SIGNATURES, _MOST_VARIANTS = 16, 256, 6
_MOST_BYTES = 1 << 28
"""A program keeps the memory of results that were dropped, for its next ones."""


def described(inputs: Mapping[str, Any]) -> tuple[Signature | None, list[Any]]:
    """The signature, if the inputs have one, and their arrays in storage form. What is on a GPU stays a store."""
    parts: list[tuple[Any, ...]] = []
    tensors: list[Any] = []
    for name, given in inputs.items():
        if is_usable(given):
            parts.append((name, Store, given.shape, given.dtype))
            tensors.append(given)
        elif (kind := type(given)) in NUMBERS:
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


def without_lengths(signature: Signature) -> Signature | None:
    """For a program that serves for many shapes."""
    if any(part[1] is Sparse for part in signature):
        return None
    return tuple([(part[0], Store, len(part[2]), part[3]) if part[1] is Store else part for part in signature])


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
    call: CachedProgram
    nbytes: int
    last_used: int


def _either(first: CachedProgram, second: CachedProgram, tensors: list[Any]) -> Any:
    return second(tensors) if (results := first(tensors)) is None else results


class Memo:
    """A program is kept from its second call on. Where its guards fail, a few variants are kept beside it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clock = itertools.count()
        self._tries_left: dict[Hashable, int] = {}
        """For each key that was seen."""
        self._programs: dict[Hashable, _Entry] = {}

    def recall(self, key: Hashable) -> CachedProgram | None:
        if (entry := self._programs.get(key)) is None:
            return None
        entry.last_used = next(self._clock)
        return entry.call

    def learn(self, key: Hashable, prepare: Prepare) -> CachedProgram | None:
        """None if the program must be prepared with the values of its inputs."""
        with self._lock:
            if len(self._tries_left) > _MOST_SIGNATURES:
                self._tries_left.clear()
            if not self._tries_left.get(key):
                self._tries_left.setdefault(key, _MOST_VARIANTS)
                return None
        entry = self._prepared(key, prepare)
        with self._lock:
            self._tries_left[key] = max(self._tries_left.get(key, 0) - 1, 0) if entry else 0
            kept = self._programs
            if entry:
                kept[key] = replace(entry, call=partial(_either, entry.call, kept[key].call)) if key in kept else entry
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
                self._tries_left[key] = 0
                self._programs.pop(key, None)
            if is_running:
                warn(note)

        try:
            prepared = prepare(notify)
        except TcalcError:
            return None
        is_running = True
        return None if not prepared or notes or prepared[1] > _MOST_BYTES else _Entry(*prepared, next(self._clock))
