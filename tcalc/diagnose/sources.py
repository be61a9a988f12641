"""The tensors in a file, a container or a folder, or those that a pattern matches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple, NoReturn

from tcalc import io
from tcalc.errors import FileError, Notify, TcalcError, printable
from tcalc.io.container import listing
from tcalc.io.natural_sort import natural_key
from tcalc.io.paths import RAW_KEY, format_of
from tcalc.io.patterns import FILE, Pattern, is_pattern, names_in
from tcalc.io.reading import WHOLE_CHECKPOINTS, files_behind, marker_in
from tcalc.io.registry import JSON, NPY, NPZ, SAFETENSORS, SHARDS, ZARR
from tcalc.storage import Store

_MOST_HELD = 1 << 20


class Entry(NamedTuple):
    name: str
    open: Callable[[], io.Stored]
    """Raises for a tensor that cannot be read, which then costs the others nothing."""
    stem: str
    """The name without a file's suffix, so that `act.npy` can meet `act.csv` or a container's `act`."""
    matched: tuple[str, ...] = ()
    """What the names in a pattern stand for, in their alphabetical order."""
    optional_file: str = ""
    """Its file, if that lies in a folder and may well be no part of the dump, as a picture or an optimiser's state."""

    def is_excused(self, error: TcalcError) -> bool:
        return bool(self.optional_file) and error.message.startswith(self.optional_file)


class Source(NamedTuple):
    path: str
    kind: str
    """`tensor`, `container`, `folder` or `pattern`."""
    entries: list[Entry]
    """In the order in which they are stored."""
    is_ordered: bool = False
    """Whether that order is more than alphabetical, and so may be the one in which they were computed."""
    is_table: bool = False

    def naming(self, name: str) -> str:
        """The argument that means one of the entries."""
        if self.kind == "pattern":
            pattern = Pattern(self.path)
            return name if pattern.spans_files else f"{pattern.path}:{name}"
        return os.path.join(self.path, name) if self.kind == "folder" else f"{self.path}:{name}"

    def as_checkpoint(self) -> Source:
        """A model's folder as its one file of weights, which can meet the same in shards or in another format."""
        for prefix in (f"{name}:" for name in WHOLE_CHECKPOINTS if self.kind == "folder"):
            if keys := {e.name.removeprefix(prefix): e for e in self.entries if e.name.startswith(prefix)}:
                return Source(self.path, "container", [Entry(key, entry.open, key) for key, entry in keys.items()])
        return self

    def in_natural_order(self) -> list[Entry]:
        """The columns of a table stay in theirs."""
        return self.entries if self.is_table else sorted(self.entries, key=lambda entry: natural_key(entry.name))


def open_source(text: str, notify: Notify) -> Source:
    """`text` is a folder, a file, `file:key`, or one of the last two with `{name}` or a wildcard in it."""
    if marked := marker_in(text):
        if marked[0] is SHARDS:
            _note_strays(text, notify)
    elif os.path.isdir(text):
        return Source(text, "folder", list(_in_folder(text, notify)))
    path, key = io.split_key(text)
    is_literal = names_in(text) and os.path.exists(path) and (not names_in(key or "") or key in io.keys_of(path))
    if (names_in(text) or is_pattern(text)) and not is_literal:
        return _matching(Pattern(text, with_stem=True), notify)
    found = io.open_file(path, notify) if key is None else io.open_tensor(path, key, notify)
    _note_skipped(found, notify)
    return source_of(text, found)


def _note_skipped(found: io.Opened, notify: Notify) -> None:
    if isinstance(found, io.Container) and found.skipped:
        notify(printable(found.note_on_skipped()))


def _note_strays(folder: str, notify: Notify) -> None:
    shards = set(map(os.path.abspath, files_behind(folder)))
    paths = [path for path in _tensor_files(folder) if format_of(path) in (NPY, NPZ, SAFETENSORS)]
    if strays := [os.path.relpath(path, folder) for path in paths if os.path.abspath(path) not in shards]:
        notify(printable(f"{folder} is read as one checkpoint, without {listing(strays)}"))


def source_of(label: str, found: io.Opened | Mapping[str, io.Stored]) -> Source:
    """What is already open, or in memory."""
    if isinstance(found, Mapping):
        found = io.Container(label, {key: partial(_itself, tensor) for key, tensor in found.items()})
    if isinstance(found, io.Container):
        return Source(label, "container", list(_members(found, "", "")), found.is_ordered, found.noun == "column")
    return Source(label, "tensor", [Entry(label, partial(_itself, found), label)])


def _matching(pattern: Pattern, notify: Notify) -> Source:
    opened, keys_of = cache(partial(io.open_file, notify=notify)), cache(io.keys_of)
    in_one_file, entries = not pattern.spans_files, []

    def member(path: str, key: str) -> io.Stored:
        found = opened(path) if _may_hold_keys(path) and not RAW_KEY.fullmatch(key) else None
        return found.get(key) if isinstance(found, io.Container) else _open_single(path, notify, key)

    for values, path, key, problem in pattern.matches(keys_of):
        matched = tuple(values[name] for name in sorted(values) if not (pattern.is_glob and name == FILE))
        if problem:
            entries.append(Entry(path, partial(_raise, problem), path, matched))
        elif key is None:
            for entry in _in_file(path, path, notify):
                stem = entry.stem.removeprefix(os.path.join(pattern.folder, ""))
                inner = (entry.name[len(path) :],) if entry.name != path else ()
                entries.append(entry._replace(stem=stem, matched=matched + inner))
        else:
            name = key if in_one_file else f"{path}:{key}"
            entries.append(Entry(name, partial(member, path, key), name, matched))
    if not entries:
        raise pattern.unmatched()
    whole = opened(pattern.path) if in_one_file and _may_hold_keys(pattern.path) else None
    return Source(pattern.text, "pattern", entries, isinstance(whole, io.Container) and whole.is_ordered)


def _may_hold_keys(path: str) -> bool:
    return io.is_container_path(path) or os.path.isdir(path)


def _itself(tensor: io.Stored) -> io.Stored:
    return tensor


def _raise(error: TcalcError) -> NoReturn:
    raise error


def _members(container: io.Container, name: str, stem: str) -> Iterator[Entry]:
    keys = container.keys()
    return (Entry(name + key, partial(container.get, key), stem + key) for key in keys)


def _in_folder(folder: str, notify: Notify) -> Iterator[Entry]:
    for path in _tensor_files(folder):
        name, known = os.path.relpath(path, folder).replace(os.sep, "/"), format_of(path)
        if known and known.is_basic:
            yield from _in_file(path, name, notify)
        elif known not in (SHARDS, JSON):  # The shards are listed as files, and JSON here is settings.
            try:
                yield from [entry._replace(optional_file=path) for entry in _entries_of(path, name, notify)]
            except TcalcError as error:
                notify(printable(f"skipping {error.message}"))


def _in_file(path: str, name: str, notify: Notify) -> list[Entry]:
    try:
        return _entries_of(path, name, notify)
    except TcalcError as error:
        return [Entry(name, partial(_raise, error), io.without_suffix(name))]


def _entries_of(path: str, name: str, notify: Notify) -> list[Entry]:
    """A table is held in memory, and there may be many, so a large one is read again when its turn comes."""
    stem = io.without_suffix(name)
    if format_of(path) is NPY:
        return [Entry(name, partial(_open_single, path, notify), stem)]
    if isinstance(found := io.open_file(path, notify), io.Container):
        _note_skipped(found, notify)
        return list(_members(found, f"{name}:", f"{stem}:"))
    is_heavy = isinstance(found, Store) and found.in_memory and found.nbytes > _MOST_HELD
    return [Entry(name, partial(_open_single, path, lambda note: None) if is_heavy else partial(_itself, found), stem)]


def _open_single(path: str, notify: Notify, key: str | None = None) -> io.Stored:
    found = io.open_tensor(path, key, notify)
    assert not isinstance(found, io.Container)
    return found


def _tensor_files(folder: str) -> Iterator[str]:
    """Links to folders are followed, unless they lead back up. Dotfiles are left out."""

    def refuse(error: OSError) -> None:
        raise FileError.from_os(error.filename, "read", error)

    above: dict[str, set[str]] = {folder: set()}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        chain = above.pop(parent) | {os.path.realpath(parent)}
        folders[:] = [
            name for name in folders if name[0] != "." and os.path.realpath(os.path.join(parent, name)) not in chain
        ]
        arrays = [name for name in folders if name.lower().endswith(ZARR.suffixes)]
        files += [name for name in arrays if marker_in(os.path.join(parent, name))]
        folders[:] = [name for name in folders if name not in files]
        above |= {os.path.join(parent, name): chain for name in folders}
        yield from (os.path.join(parent, name) for name in files if name[0] != "." and io.has_known_suffix(name))
