"""HDF5, through h5py. A contiguous dataset is read and written in place, and a chunked one through its slices."""

from __future__ import annotations

import posixpath

import h5py

from tcalc.errors import Notify, shorten
from tcalc.io.binary import label_of, library_errors, no_warnings, on_disk
from tcalc.io.container import Container, Member, Stored, failing_alone
from tcalc.io.formats.hdf5.datasets import DAMAGED, flushed, member, opened, parts_of, require_here, walk
from tcalc.io.formats.hdf5.packing import unpacked
from tcalc.io.formats.hdf5.writing import draft_onto
from tcalc.storage import OpenFile

__all__ = ["draft_onto", "extras", "read"]

_MOST_LINKS = 16


class _File(Container):
    """`links` lead from a name to another of the same object. A group's tensors are listed under one name only."""

    links: dict[str, str]

    def get(self, key: str) -> Stored:
        return super().get(key if key in self.skipped else self.resolved(key))

    def resolved(self, key: str) -> str:
        key = key.strip("/")
        for _ in range(_MOST_LINKS):
            ends = [end for end, letter in enumerate(key + "/") if letter == "/" and key[:end] in self.links]
            if key in self or not ends:
                break
            key = (self.links[key[: ends[0]]] + key[ends[0] :]).strip("/")
        return key


def read(file: OpenFile, notify: Notify) -> Container:
    file = flushed(on_disk(file))
    members: dict[str, Member] = {}
    skipped, links = {}, {}
    with library_errors(file.label, DAMAGED), no_warnings(), opened(file) as root:
        for name, item in walk(root):
            if isinstance(item, h5py.SoftLink):
                links[name] = posixpath.normpath(posixpath.join("/", posixpath.dirname(name), item.path))[1:]
                continue
            with failing_alone(members, name), library_errors(label_of(file, name)):
                if isinstance(item, Exception):
                    raise item
                require_here(file, name, item)
                for part in parts_of(item) if isinstance(item, h5py.Dataset) else ():
                    key = "/".join((name, *part.fields))
                    if part.dtype:
                        members[key] = unpacked(item, member(file, key, item, part))
                    else:
                        skipped[key] = "text or another kind of value"
    is_sorted = list(members) == sorted(members, key=lambda key: key.split("/"))
    found = _File(file.label, members, is_sorted=is_sorted, skipped=skipped)
    found.links = links
    for name, target in links.items():
        if (key := found.resolved(name)) in members:
            members[name] = members[key]
        else:
            skipped[name] = f"a link to /{shorten(target)}"
    return found


def extras(file: OpenFile) -> str:
    with library_errors(file.label, DAMAGED), opened(file) as root:
        items = {"/": root, **dict(walk(root))}.values()
        if root.userblock_size or any(len(getattr(item, "attrs", ())) for item in items):
            return "attributes"
        return "groups" if any(isinstance(item, h5py.Group) and not len(item) for item in items) else ""
