"""Files that hold tensors by name."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self

from tcalc.errors import DTypeError, FileError, shorten, suggest
from tcalc.storage import OpenFile, SparseArray, Store

Stored = Store | SparseArray
Member = Callable[[], Stored] | Stored | FileError
"""A function that opens a tensor, a tensor in memory, or the reason why it cannot be read."""


class Container:
    """Each member is opened when it is asked for, so one that cannot be read costs the others nothing.

    `skipped` says what the file holds under other keys, such as "text". `metadata` is that of a .safetensors file.
    """

    noun = "tensor"
    source: tuple[str, OpenFile] | None = None
    """The module of its format, and the file that it was read from."""
    changes: Mapping[str, Any] = {}
    """What a program has assigned to keys, the latest last. `get` hands these values of its own back as they are."""

    def __init__(
        self,
        path: str,
        members: Mapping[str, Member],
        *,
        is_sorted: bool = False,
        skipped: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.path = path
        self.skipped = {} if skipped is None else skipped
        self.metadata = metadata
        self._members = members
        self._is_sorted = is_sorted

    @property
    def is_ordered(self) -> bool:
        """Whether `keys` are in the order in which they were saved. Many writers sort them."""
        return not self._is_sorted and self.keys() != sorted(self._members)

    def keys(self) -> list[str]:
        """In the order of the file."""
        return list({**self._members, **self.changes} if self.changes else self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members or key in self.changes

    def with_change(self, key: object, value: Any) -> Self:
        if not isinstance(key, str):
            raise DTypeError("a container is indexed by a key in quotes")
        changed = copy.copy(self)
        changed.changes = {**{other: old for other, old in self.changes.items() if other != key}, key: value}
        return changed

    def get(self, key: str) -> Stored:
        if key in self.changes:
            return self.changes[key]
        if key in self._members:
            if isinstance(member := self._members[key], FileError):
                raise copy.copy(member)  # A raised error is given a place in the program.
            tensor = member() if callable(member) else member
            return from_file(tensor) if self.source else tensor
        if key in self.skipped:
            raise FileError(self.path, f"{shorten(key, 200)!r} is {self.skipped[key]}, not a tensor")
        if inner := [name for name in self._members if name.startswith((f"{key}.", f"{key}/"))]:
            pattern = f"{self.path}:{inner[0][: len(key) + 1]}{{key}}"
            hint = f"name one, such as {shorten(inner[0], 100)}, or take each in turn with '{pattern}'"
            raise FileError(self.path, f"there is no tensor named {shorten(key, 200)!r}, only some under it", hint=hint)
        raise missing_key(self.path, self.noun, key, self._members)

    def lone(self) -> Stored | None:
        """The tensor that it stands for, if it holds only one."""
        if len(keys := self.keys()) != 1:
            return None
        if isinstance(tensor := self.get(keys[0]), Store):
            tensor.labels = (keys[0],)
        return tensor

    def mapped(self, change: Callable[[str, Stored], Stored]) -> Self:
        """With `change(key, tensor)` in the place of each. Members are still opened only on demand."""
        changed = copy.copy(self)
        changed._members = {key: partial(self._changed, change, key) for key in self._members}
        return changed

    def _changed(self, change: Callable[[str, Stored], Stored], key: str) -> Stored:
        return change(key, self.get(key))

    def note_on_skipped(self) -> str:
        return f"{self.path}: skipping what is no tensor: {listing(self.skipped)}" if self.skipped else ""


Opened = Stored | Container
"""What a path can stand for."""


def from_file(tensor: Stored) -> Stored:
    if isinstance(tensor, SparseArray):
        return tensor._replace(is_from_file=True)
    tensor.is_from_file = True
    return tensor


@contextlib.contextmanager
def failing_alone(members: dict[str, Member], key: str) -> Iterator[None]:
    """An error in describing one member is kept for whoever asks for that member."""
    try:
        yield
    except FileError as error:
        members[key] = copy.copy(error)  # without its traceback


def spelling_in(names: Iterable[str], key: str) -> str:
    """`key` as a table's header spells it: a name matches in any case, if only one does."""
    alike = {name for name in names if name.casefold() == key.casefold()}
    return alike.pop() if len(alike) == 1 else key


def position_of(key: str, names: Collection[str], path: str, noun: str = "column") -> int:
    name = spelling_in(names, key)
    places = [place for place, other in enumerate(names) if name and other == name]
    if not places:
        raise missing_key(path, noun, key, list(filter(None, names)))
    if len(places) > 1:
        raise FileError(path, f"{len(places)} {noun}s are named {name!r}")
    return places[0]


def missing_key(path: str, noun: str, key: str, known: Collection[str]) -> FileError:
    hint = suggest(key, known) or f"it holds {listing(known)}"
    return FileError(path, f"there is no {noun} named {shorten(key, 200)!r}", hint=hint)


def listing(names: Collection[str], most: int = 6, width: int | None = 60) -> str:
    shown = ", ".join(shorten(name, width) if width else name for name in itertools.islice(names, most)) or "none"
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
