"""Opening the inputs of a batch. What several items read is opened once."""

from __future__ import annotations

import copy
import os
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from tcalc import io
from tcalc.dtypes import Array
from tcalc.io.paths import RAW_KEY
from tcalc.job import STDIN, CommandSession, with_stores, without_data
from tcalc.storage import ArrayStore, Declared, Layout, Store

NOTES: ContextVar[list[str]] = ContextVar("notes")
"""The notes of this thread's current item. Sessions and containers outlive an item, so they cannot hold its list."""

_HELD_IN_MEMORY = 1 << 20
_MOST_CONTAINERS = 32


def add_note(text: str) -> None:
    NOTES.get([]).append(text)


def fresh_notes() -> list[str]:
    notes: list[str] = []
    NOTES.set(notes)
    return notes


class Opener:
    """`session` reads the shared inputs."""

    def __init__(self, session: CommandSession) -> None:
        self.shared: dict[io.Location, io.Opened] = {}
        self._session = session
        self._folder, self._recent = "", io.Recent()
        self._stdin: io.Opened | None = None
        self._whole = lru_cache(_MOST_CONTAINERS)(self._open_whole)

    def __getstate__(self) -> dict[str, Any]:
        """For a process that has another working folder. There the session only opens files, and needs no names."""
        session = copy.copy(self._session)
        del session.scope
        return {**vars(self), "_session": session, "_folder": self._folder or os.getcwd(), "_whole": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _whole=lru_cache(_MOST_CONTAINERS)(self._open_whole))

    def located(self, path: str) -> str:
        return os.path.join(self._folder, path) if self._folder and path != "-" else path

    def keys_of(self, path: str) -> list[str]:
        container = self._container(path)
        return io.keys_of(path) if container is None else container.keys()

    def open(self, path: str, key: str | None) -> io.Opened:
        """An input of one item."""
        if key is not None and not RAW_KEY.fullmatch(key) and (container := self._container(path)) is not None:
            found: io.Opened = container.get(key)
        else:
            found = io.open_tensor(self.located(path), key, add_note, self._recent)
        return without_data(found) if self._session.shapes_only else found

    def open_shared(self, path: str, key: str | None) -> io.Opened:
        if (path, key) not in self.shared:
            self.shared[path, key] = with_stores(self._session.open(self.located(path), key), _shareable)
        return self.shared[path, key]

    def _container(self, path: str) -> io.Container | None:
        whole = self._whole(path) if io.is_container_path(path) or path in STDIN or os.path.isdir(path) else None
        return whole if isinstance(whole, io.Container) else None

    def _open_whole(self, path: str) -> io.Opened:
        if path not in STDIN:
            return io.open_file(self.located(path), add_note)
        if self._stdin is None:
            self._session.claim_stdin()
            self._stdin = io.open_file(path, add_note)
        return self._stdin


def _shareable(key: str | None, store: Store) -> Store:
    if store.in_memory or isinstance(store, Declared):
        return store
    return (ArrayStore(store.load()) if store.nbytes <= _HELD_IN_MEMORY else _KeptOpen(store)).standing_for(store)


class _KeptOpen(Store):
    """One item that finishes must not close the file under the others."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.dtype, store.layout)
        self._store = store

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        return self._store.read(part, scratch)

    def read_run(self, start: int, out: Array) -> None:
        self._store.read_run(start, out)

    def verify(self) -> None:
        self._store.verify()
