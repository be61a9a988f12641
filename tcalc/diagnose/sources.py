"""The tensors in a file, a container or a folder, and pairing those of two."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, NoReturn

from tcalc import io
from tcalc.errors import FileError, Notify, TcalcError, shorten
from tcalc.io.natural_sort import natural_key


class Entry(NamedTuple):
    name: str
    open: Callable[[], io.Stored]
    """Raises for a tensor that cannot be read, which then costs the others nothing."""
    stem: str
    """The name without a file's suffix, so that `act.npy` can meet `act.csv` or a container's `act`."""


class Source(NamedTuple):
    path: str
    kind: str
    """`tensor`, `container` or `folder`."""
    entries: list[Entry]


class Pair(NamedTuple):
    name: str
    got: Entry | None
    ref: Entry | None


def open_source(text: str, notify: Notify) -> Source:
    """`text` is a folder, a file, or `file:key`. The entries are in natural order."""
    if os.path.isdir(text):
        kind, entries = "folder", list(_in_folder(text, notify))
    else:
        path, key = io.split_key(text)
        found = io.open_file(path, notify) if key is None else io.open_tensor(path, key, notify)
        if isinstance(found, io.Container):
            kind, entries = "container", list(_members(found, "", ""))
        else:
            kind, entries = "tensor", [Entry(text, partial(_itself, found), text)]
    return Source(text, kind, sorted(entries, key=lambda entry: natural_key(entry.name)))


def _itself(tensor: io.Stored) -> io.Stored:
    return tensor


def _raise(error: TcalcError) -> NoReturn:
    raise error


def _members(container: io.Container, name: str, stem: str) -> Iterator[Entry]:
    keys = container.keys()
    return (Entry(name + key, partial(container.get, key), stem + key) for key in keys)


def _in_folder(folder: str, notify: Notify) -> Iterator[Entry]:
    for path in _tensor_files(folder):
        name = os.path.relpath(path, folder).replace(os.sep, "/")
        stem = os.path.splitext(name)[0]
        if not io.is_container_path(path):
            yield Entry(name, partial(_open_single, path, notify), stem)
            continue
        try:
            found = io.open_file(path, notify)
        except TcalcError as error:
            yield Entry(name, partial(_raise, error), stem)
            continue
        if isinstance(found, io.Container):
            yield from _members(found, f"{name}:", f"{stem}:")
        else:
            yield Entry(name, partial(_itself, found), stem)


def _open_single(path: str, notify: Notify) -> io.Stored:
    found = io.open_file(path, notify)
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
        above |= {os.path.join(parent, name): chain for name in folders}
        yield from (os.path.join(parent, name) for name in files if name[0] != "." and io.has_known_suffix(name))


def paired(got: Source, ref: Source) -> list[Pair]:
    """By name, or else by a stem that each side has once. A lone tensor needs no name."""
    if not got.entries and not ref.entries:
        raise TcalcError(f"there is nothing to compare: {got.path} and {ref.path} hold no tensors")
    if "tensor" in (got.kind, ref.kind):
        for side in (got, ref):
            if len(side.entries) != 1:
                name = shorten(side.entries[0].name) if side.entries else ""
                example = os.path.join(side.path, name) if side.kind == "folder" else f"{side.path}:{name}"
                message = f"cannot compare one tensor with {side.path}, which holds {len(side.entries):,}"
                raise TcalcError(message, hint=f"name one, as in {example}" if name else "")
        return [Pair(got.entries[0].name, got.entries[0], ref.entries[0])]
    gots, refs = ({entry.name: entry for entry in side.entries} for side in (got, ref))
    pairs = [Pair(name, gots.pop(name), refs.pop(name)) for name in gots.keys() & refs.keys()]
    got_stems, ref_stems = _by_unique_stem(gots), _by_unique_stem(refs)
    for stem in got_stems.keys() & ref_stems.keys():
        pairs.append(Pair(got_stems[stem], gots.pop(got_stems[stem]), refs.pop(ref_stems[stem])))
    pairs += [Pair(name, gots.get(name), refs.get(name)) for name in (*gots, *refs)]
    return sorted(pairs, key=lambda pair: natural_key(pair.name))


def _by_unique_stem(entries: dict[str, Entry]) -> dict[str, str]:
    counts = Counter(entry.stem for entry in entries.values())
    return {entry.stem: name for name, entry in entries.items() if counts[entry.stem] == 1}
