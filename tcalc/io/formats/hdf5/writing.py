"""h5py lays a file out with room for each dataset, and the engine then writes into that room."""

from __future__ import annotations

from typing import Any

import h5py

from tcalc.dtypes import BFLOAT16
from tcalc.errors import FileError, shorten
from tcalc.io.binary import library_errors
from tcalc.io.formats.hdf5.datasets import opened, walk
from tcalc.io.registry import Draft, NewFile, Spec, Specs
from tcalc.storage import FileStore, Layout, OpenFile, Store


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    return draft_copying(path, tensors, new_file, None)


def draft_copying(path: str, tensors: Specs, new_file: NewFile, kept: OpenFile | None) -> Draft:
    for key, (_, dtype, _) in tensors.items():
        if dtype is BFLOAT16:
            raise FileError(path, "HDF5 cannot hold bfloat16", hint="use float32(x), or write to a .safetensors file")
        if "\0" in key or {"", "."} & set(key.split("/")):
            raise FileError(path, f"{shorten(key)!r} cannot be a key of an HDF5 file")
    file = new_file(0)
    with library_errors(path, "cannot write"), h5py.File(file.path, "w", locking=False, track_order=True) as root:
        starts = _copy(path, kept, root, tensors) if kept else {}
        starts |= {key: _create(path, root, key, spec) for key, spec in tensors.items() if key not in starts}
    stores: dict[str, Store] = {
        key: FileStore(file, starts[key], dtype, Layout.contiguous(shape)) for key, (shape, dtype, _) in tensors.items()
    }
    return Draft(stores, lambda: file)


def _create(path: str, root: Any, key: str, spec: Spec) -> int:
    """Gives the byte at which its elements start."""
    group, (*folders, name) = root, key.split("/")
    for folder in folders:
        if (link := group.get(folder, getlink=True)) is None:
            group.create_group(folder, track_order=True)
        if not (isinstance(link, h5py.HardLink | None) and isinstance(group := group[folder], h5py.Group)):
            raise FileError(path, f"cannot write {shorten(key, 200)!r}, since {shorten(folder)!r} is no group")
    if group.get(name, getlink=True) is not None:
        raise FileError(path, f"cannot write {shorten(key, 200)!r}, which is a group")
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dataset = group.create_dataset(name, spec.shape, spec.dtype.storage, dcpl=settings, fill_time="never")
    if not spec.shape:
        dataset[()] = 0  # h5py drops the settings of a scalar, which then has no room.
    return dataset.id.get_offset() if dataset.size else 0


def _copy(path: str, kept: OpenFile, root: Any, tensors: Specs) -> dict[str, int]:
    """Every object as it is, with its compression. Those among `tensors` get new room, and keep their attributes."""
    starts = {}
    with opened(kept) as source:
        _copy_attributes(source, root)
        for name, item in walk(source):
            if isinstance(item, h5py.Group):
                _copy_attributes(item, root.create_group(name, track_order=True))
            elif name in tensors:
                starts[name] = _create(path, root, name, tensors[name])
                _copy_attributes(item, root[name])
            elif isinstance(item, h5py.SoftLink | h5py.ExternalLink):
                root[name] = item
            else:
                source.copy(item, root, name, without_attrs=True)
                _copy_attributes(item, root[name])
    kept.verify()
    return starts


def _copy_attributes(item: Any, to: Any) -> None:
    for name in getattr(item, "attrs", ()):
        attribute = item.attrs.get_id(name)
        # A reference is an address in the old file.
        if not attribute.get_type().detect_class(h5py.h5t.REFERENCE):
            to.attrs.create(name, item.attrs[name], dtype=attribute.dtype)
