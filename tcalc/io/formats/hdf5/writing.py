"""h5py lays a file out with room for each dataset, and the engine then writes into that room.

A file that is kept is copied byte for byte first, so that whatever tcalc does not understand survives.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np

from tcalc.dtypes import BFLOAT16
from tcalc.errors import FileError, shorten
from tcalc.io.binary import byte_count, library_errors, on_disk
from tcalc.io.formats.hdf5.datasets import as_text, child, flushed, is_complex, item_at, opened, walk
from tcalc.io.formats.hdf5.packing import PACKING
from tcalc.io.formats.hdf5.references import repoint
from tcalc.io.registry import Draft, Kept, NewFile, Spec, Specs
from tcalc.io.sliced import blocks_of
from tcalc.storage import FileStore, Layout, OpenFile, Store

_DIMENSIONS = ("DIMENSION_LIST", "REFERENCE_LIST")
_SPARE_NAME = ".tcalc-moving"


def draft_onto(path: str, tensors: Specs, new_file: NewFile, kept: Kept) -> Draft:
    names = {key.removeprefix("/"): key for key in tensors}
    for key, (_, dtype, _) in tensors.items():
        if dtype is BFLOAT16:
            raise FileError(path, "HDF5 cannot hold bfloat16", hint="use float32(x), or write to a .safetensors file")
        if "\0" in key or {"", "."} & set(key.removeprefix("/").split("/")):
            raise FileError(path, f"{shorten(key)!r} cannot be a key of an HDF5 file")
        if names[key.removeprefix("/")] != key:
            raise FileError(path, f"two results would be written under the key {shorten(key)!r}")
    if kept.files and _is_being_written(path):
        hint = "close it there first, or what that program writes from now on would be lost"
        raise FileError(path, "another program has this file open for writing", hint=hint)
    olds = [flushed(on_disk(old)) for old in kept.files]
    file = new_file(olds[0].size if olds else 0)
    if olds:
        file.copy_from(0, olds[0], 0, olds[0].size)
    with library_errors(path, "cannot write"), _writable(file, "r+" if olds else "w") as root:
        editor = _Editor(path, root, {name: tensors[key] for name, key in names.items()})
        editor.edit(olds)
        starts = {name: _start(root[name]) for name in names}
    stores: dict[str, Store] = {}
    for name, key in names.items():
        (shape, dtype, _), start = tensors[key], starts[name]
        room = new_file(byte_count(shape, dtype)) if start is None else file
        stores[key] = FileStore(room, start or 0, dtype, Layout.contiguous(shape))

    def finish() -> OpenFile:
        if chunked := [name for name in names if starts[name] is None]:
            with library_errors(path, "cannot write"), _writable(file, "r+") as root:
                for name in chunked:
                    _fill(root[name], stores[names[name]])
        return file

    return Draft(stores, finish)


def _is_being_written(path: str) -> bool:
    """By the lock that HDF5 takes."""
    try:
        import fcntl

        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _writable(file: OpenFile, mode: str) -> Any:
    return h5py.File(file.path, mode, locking=False, track_order=mode == "w" or None)


def _start(dataset: Any) -> int | None:
    """The byte at which its elements start, unless they lie in chunks."""
    return 0 if not dataset.size else None if dataset.chunks else dataset.id.get_offset()


def _fill(dataset: Any, store: Store) -> None:
    for box in blocks_of(store.shape, dataset.chunks, store.dtype.itemsize):
        dataset[tuple(slice(side.start, side.stop) for side in box)] = store.read(store.layout.sliced(box))


class _Editor:
    """Makes room for the `tensors` in `root`, which is empty or a copy of the first old file."""

    def __init__(self, path: str, root: Any, tensors: Specs) -> None:
        self._path, self._root, self._tensors = path, root, tensors

    def edit(self, olds: list[OpenFile]) -> None:
        with contextlib.ExitStack() as stack:
            if sources := [stack.enter_context(opened(old)) for old in olds]:
                self._edit_copy(*sources)
        for old in olds:
            old.verify()
        for name, spec in self._tensors.items():
            group, leaf = self._parent(name)
            if child(group, leaf) is None:
                if not leaf.isascii() and leaf in map(as_text, group):
                    raise self._refusal(name, "the file spells that name in Latin-1")
                _create(group, leaf, spec)

    def _parent(self, name: str) -> tuple[Any, str]:
        group, (*folders, leaf) = self._root, name.split("/")
        for folder in folders:
            if group.get(folder, getlink=True) is None:
                group.create_group(folder, track_order=True)
            if not isinstance(group := child(group, folder), h5py.Group):
                raise self._refusal(name, f"{shorten(folder)!r} is no group")
        return group, leaf

    def _refusal(self, name: str, reason: str) -> FileError:
        return FileError(self._path, f"cannot write {shorten(name, 200)!r}, since {reason}")

    def _cleared(self, name: str) -> tuple[Any, str]:
        group, leaf = self._parent(name)
        if isinstance(old := child(group, leaf), h5py.Group):
            raise self._refusal(name, "it is a group")
        if old is not None:
            del old, group[leaf]  # Its room is free only once nothing has it open.
        return group, leaf

    def _replace(self, name: str, old: Any) -> None:
        spec = self._tensors[name]
        if isinstance(old, h5py.Dataset):
            if old.dtype.names and not is_complex(old.dtype):
                raise self._refusal(name, "that would drop the fields of its records")
            if old.shape != spec.shape and any(link in old.attrs for link in _DIMENSIONS):
                raise self._refusal(name, f"its dimensions are shared, and tie it to the shape {old.shape}")
        _copy_attributes(old, _create(*self._cleared(name), spec, old), without=PACKING)

    def _edit_copy(self, source: Any, other: Any = None) -> None:
        """All that the `other` file has is laid over the copy."""
        theirs = {} if other is None else {"/": other, **dict(walk(other))}
        foreign = {name for name, item in theirs.items() if not isinstance(item, h5py.Group)}
        olds = {name: old for name in (*self._tensors, *foreign) if (old := item_at(source, name)) is not None}
        for name, old in olds.items():
            if name not in foreign:
                self._replace(name, old)
        if other is not None:
            self._copy_objects(other)
        for folder in {posixpath.dirname(name) or "/" for name in olds}:
            _restore_order(source[folder], self._root[folder])
        # Under a second name, the old dataset lives on.
        if gone := {old.id: name for name, old in olds.items() if _is_object(old) and _name_count(old) == 1}:
            repoint(source, self._root, gone, foreign, self._tensors)
        if other is not None:
            moved = {item.id: name for name, item in theirs.items() if _is_object(item)}
            repoint(other, self._root, moved, (), self._tensors)

    def _copy_objects(self, source: Any) -> None:
        _copy_attributes(source, self._root)
        for name, item in walk(source):
            if isinstance(item, h5py.Group):
                _copy_attributes(item, self._parent(f"{name}/")[0])
            elif name in self._tensors:
                self._replace(name, item)
            elif isinstance(item, h5py.SoftLink | h5py.ExternalLink):
                self._cleared(name)[0][posixpath.basename(name)] = item
            else:
                source.copy(item, *self._cleared(name), without_attrs=True)
                _copy_attributes(item, self._root[name])


def _is_object(item: Any) -> bool:
    return isinstance(item, h5py.Group | h5py.Dataset | h5py.Datatype)


def _name_count(item: Any) -> int:
    return h5py.h5o.get_info(item.id).rc


def _create(group: Any, name: str, spec: Spec, old: Any = None) -> Any:
    """With the chunks of the `old` dataset, where they fit, and its compression, where that loses nothing."""
    ordered = {"track_order": True} if old is not None else {}
    if isinstance(old, h5py.Dataset) and old.chunks and old.shape == spec.shape:
        is_known = old.compression in ("gzip", "lzf")
        filters = {"compression": old.compression, "compression_opts": old.compression_opts} if is_known else {}
        filters |= {"shuffle": old.shuffle, "fletcher32": old.fletcher32}
        return group.create_dataset(
            name, spec.shape, spec.dtype.storage, chunks=old.chunks, maxshape=old.maxshape, **filters, **ordered
        )
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = group.create_dataset(name, spec.shape, spec.dtype.storage, dcpl=settings, fill_time="never", **ordered)
    if not spec.shape:
        dataset[()] = 0  # h5py drops the settings of a scalar, which then has no room.
    return dataset


def _restore_order(old: Any, new: Any) -> None:
    """A name that is linked again comes last, in a group that keeps the order."""
    wanted = list(dict.fromkeys([*old, *new]))
    first = next((at for at, name in enumerate(new) if name != wanted[at]), len(wanted))
    if new["."].id.get_create_plist().get_link_creation_order():
        for name in wanted[first:]:
            new.move(name, _SPARE_NAME)
            new.move(_SPARE_NAME, name)


def _copy_attributes(item: Any, to: Any, without: Iterable[str] = ()) -> None:
    for name in getattr(item, "attrs", ()):
        if name not in without:
            attribute = item.attrs.get_id(name)
            kind = attribute.get_type()
            # The very type, since netCDF tells text from strings by its padding.
            is_text = isinstance(kind, h5py.h5t.TypeStringID) and not kind.is_variable_str()
            if is_text and attribute.shape is not None:
                attribute.read(text := np.empty(attribute.shape, attribute.dtype), kind)
                to.attrs.pop(name, None)
                h5py.h5a.create(to.id, attribute.name, kind.copy(), attribute.get_space()).write(text, kind)
            else:
                to.attrs.create(name, item.attrs[name], dtype=attribute.dtype)
