"""Which items are done already, for `--skip-existing` and `--update`."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from tcalc import io
from tcalc.batch.pairing import Item
from tcalc.cache import cache_file
from tcalc.errors import TcalcError
from tcalc.io.reading import files_behind


def has_outputs(item: Item) -> bool:
    return not any(each.problem for each in (item, *item.members)) and all(map(io.output_exists, item.outputs))


def is_up_to_date(item: Item, since: float) -> bool:
    """`since` is the last change to the files that every item reads."""
    changed = max(since, last_change(path for path, _ in item.sources.values()))
    return has_outputs(item) and all(os.stat(path).st_mtime_ns >= changed for path in item.files)


def last_change(paths: Iterable[str]) -> float:
    return max(map(_last_change, paths), default=0)


def _last_change(path: str) -> float:
    """A pipe is always new, and a folder or an index of shards is as new as the newest file that it stands for."""
    try:
        if os.path.isdir(path):
            inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
            return max(os.stat(each).st_mtime_ns for each in (path, *inside))
        if path != "-" and os.path.isfile(path):
            return max(os.stat(each).st_mtime_ns for each in (path, *files_behind(path)))
    except (OSError, TcalcError):
        pass  # Running the item will report it.
    return math.inf


class StackRecord:
    """Which files each stack was made of, since no time shows that an old file has joined it or that one has left.

    The cache folder has a file for the `outputs` of a batch, with a line for each stack: its members and its outputs.
    """

    def __init__(self, items: Sequence[Item], outputs: Sequence[str]) -> None:
        stacks = [item for item in items if item.members and outputs]
        self._stacks = {
            tuple(item.outputs): (item.files, _stamp_of_members(item), _stamp(item.files)) for item in stacks
        }
        self._path = cache_file(f"stacks-{_digest(map(os.path.abspath, outputs))}") if self._stacks else None
        self._lines: set[str] = set()
        with contextlib.suppress(OSError, ValueError):
            self._lines.update(Path(self._path).read_text().split() if self._path else ())

    def has_same_members(self, item: Item) -> bool:
        if not item.members:
            return True
        _, members, before = self._stacks[tuple(item.outputs)]
        return members + before in self._lines

    def save(self) -> None:
        """Adds the stacks whose outputs were written since this record was opened."""
        lines = []
        for files, members, before in self._stacks.values():
            if (after := _stamp(files)) != before or members + after in self._lines:
                lines.append(members + after)
        if self._path and not self._lines.issuperset(lines):
            with contextlib.suppress(OSError), open(self._path, "w", opener=partial(os.open, mode=0o600)) as file:
                file.write("\n".join(lines))


def _stamp_of_members(stack: Item) -> str:
    return _digest((_state_of(path), key) for path, key in stack.sources.values())


def _stamp(paths: Iterable[str]) -> str:
    return _digest(map(_state_of, paths))


def _state_of(path: str) -> object:
    """It changes when the file is renamed or replaced, as an output always is. Times are compared separately."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return os.path.abspath(path), status.st_ino, status.st_size


def _digest(facts: Iterable[object]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for fact in facts:
        digest.update(ascii(fact).encode())
    return digest.hexdigest()
