"""Files that hold tensors by name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping

from tcalc.errors import FileError, shorten, suggest
from tcalc.storage import SparseArray, Store

Stored = Store | SparseArray


class Container:
    """Each member is opened when it is asked for, so one that cannot be read costs the others nothing."""

    def __init__(self, path: str, members: Mapping[str, Callable[[], Stored]], *, is_sorted: bool = False) -> None:
        self.path = path
        self._members = members
        self._is_sorted = is_sorted

    @property
    def is_ordered(self) -> bool:
        """Whether `keys` are in the order in which they were saved. Many writers sort them."""
        return not self._is_sorted and self.keys() != sorted(self._members)

    def keys(self) -> list[str]:
        """In the order of the file."""
        return list(self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def get(self, key: str) -> Stored:
        if key not in self._members:
            raise missing_key(self.path, "tensor", key, self._members)
        return self._members[key]()


def missing_key(path: str, noun: str, key: str, known: Collection[str]) -> FileError:
    hint = suggest(key, known) or f"it holds {listing(known)}"
    return FileError(path, f"there is no {noun} named {shorten(key, 200)!r}", hint=hint)


def listing(names: Collection[str], most: int = 6) -> str:
    shown = ", ".join(shorten(name) for name in itertools.islice(names, most)) or "none"
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
