"""HDF5, through h5py. A contiguous dataset is read and written in place, and a chunked one through its slices."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from tcalc.dtypes import BFLOAT16, BOOL, DType, from_numpy
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import byte_count, checked_shape, library_errors, member_of, no_warnings, on_disk, truncated
from tcalc.io.container import Container, Stored, refusal
from tcalc.io.registry import Draft, NewFile, Tensors
from tcalc.io.sliced import Sliced
from tcalc.storage import FileStore, Layout, OpenFile, Store

_DAMAGED = "this is not HDF5, or it is damaged"
_ELSEWHERE = "this is a link to another file, which tcalc does not follow"


class Hdf5(Container):
    file: OpenFile


def read(file: OpenFile, notify: Notify, *, matlab: bool = False) -> Hdf5:
    """`matlab` files have their axes reversed, and say in an attribute what each dataset is."""
    file = on_disk(file)
    members: dict[str, Callable[[], Stored]] = {}
    skipped, aliases = {}, {}
    with library_errors(file.label, _DAMAGED), no_warnings(), _opened(file) as root:
        for name, item in _walk(root, matlab=matlab):
            key = name.replace("/", ".") if matlab else name
            if isinstance(item, h5py.SoftLink):
                aliases[key] = posixpath.normpath(posixpath.join("/", posixpath.dirname(name), item.path))[1:]
            elif isinstance(item, h5py.ExternalLink) or (isinstance(item, h5py.Dataset) and _lies_elsewhere(item)):
                members[key] = refusal(f"{file.label}:{shorten(key, 200)}", _ELSEWHERE, "open that file itself")
            elif isinstance(item, h5py.Dataset) and (dtype := _dtype(item, matlab=matlab)):
                members[key] = _member(file, key, item, dtype, matlab=matlab)
            elif not isinstance(item, h5py.Group) or _matlab_class(item) not in ("", "struct"):
                skipped[key] = "text or another kind of value"
    for key, target in aliases.items():
        if target in members:
            members[key] = members[target]
        else:
            skipped[key] = f"a link to {shorten(target)}"
    is_sorted = list(members) == sorted(members, key=lambda key: key.split("/"))
    found = Hdf5(file.label, members, is_sorted=is_sorted, skipped=skipped)
    found.file = file
    return found


def _opened(file: OpenFile) -> Any:
    # Without a lock, a file that another program has open can be read; a change is noticed all the same.
    return h5py.File(file.path, "r", locking=False)


def _walk(root: Any, *, matlab: bool = False) -> Iterator[tuple[str, Any]]:
    """Each object or link under its path, in stored order. Links are not followed, and no group is entered twice."""
    seen, pending = {root.id}, [("", root, iter(root))]
    while pending:
        prefix, group, names = pending[-1]
        if (name := next(names, None)) is None:
            pending.pop()
        elif not (matlab and name.startswith("#")):
            item = link if not isinstance(link := group.get(name, getlink=True), h5py.HardLink) else group[name]
            yield prefix + name, item
            if isinstance(item, h5py.Group) and item.id not in seen and _matlab_class(item) in ("", "struct"):
                seen.add(item.id)
                pending.append((f"{prefix}{name}/", item, iter(item)))


def _lies_elsewhere(dataset: Any) -> bool:
    if dataset.is_virtual:
        return any(source.file_name != "." for source in dataset.virtual_sources())
    return bool(dataset.external)


def _matlab_class(item: Any) -> str:
    name = item.attrs.get("MATLAB_class", b"")
    return name.decode() if isinstance(name, bytes) else str(name)


def _dtype(dataset: Any, *, matlab: bool) -> DType | None:
    try:
        found = dataset.dtype
    except TypeError:
        return None
    if dataset.shape is None or found.kind == "V":
        is_complex = (
            dataset.shape is not None and found.names == ("real", "imag") and found[0] == found[1] in ("f", "d")
        )
        return from_numpy(np.dtype(f"c{found.itemsize}")) if is_complex else None
    if matlab:
        kind = _matlab_class(dataset)
        if kind == "logical" and "MATLAB_empty" not in dataset.attrs:
            return BOOL
        if "MATLAB_empty" in dataset.attrs or not kind.startswith(("double", "single", "int", "uint")):
            return None
    return from_numpy(found)


def _member(container: OpenFile, key: str, dataset: Any, dtype: DType, *, matlab: bool) -> Callable[[], Store]:
    shape, found = checked_shape(container.label, dataset.shape), dataset.dtype
    layout = Layout.contiguous(shape[::-1], fortran=True) if matlab else Layout.contiguous(shape)
    start = dataset.id.get_offset() if dataset.id.get_storage_size() else None
    # HDF5 also has numbers that fill only some of their bits.
    if start is None or found.itemsize != dtype.itemsize or dataset.id.get_type() != h5py.h5t.py_create(found, True):
        chunk = dataset.chunks or (1,) * len(shape)
        return partial(_sliced, container, key, dataset.name, dtype, shape, chunk, layout)
    if (end := start + byte_count(shape, dtype)) > container.size:
        raise truncated(container.label, container.size, end)
    return partial(_in_place, container, key, start, dtype, layout, not found.isnative)


def _in_place(container: OpenFile, key: str, start: int, dtype: DType, layout: Layout, swapped: bool) -> Store:
    return FileStore(member_of(container, key), start, dtype, layout, swapped=swapped)


def _sliced(container: OpenFile, key: str, name: str, dtype: DType, shape: Any, chunk: Any, layout: Layout) -> Store:
    file = member_of(container, key)
    return Sliced(file, dtype, shape, chunk, partial(_dataset, file, name), layout)


@contextlib.contextmanager
def _dataset(file: OpenFile, name: str) -> Iterator[Any]:
    with _opened(file) as root:
        dataset = root[name]
        yield _Complex(dataset) if dataset.dtype.names else dataset


class _Complex:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, slices: Any) -> Any:
        parts = np.ascontiguousarray(self._dataset[slices])
        return parts.view(f"c{parts.itemsize}")


def draft(path: str, tensors: Tensors, new_file: NewFile) -> Draft:
    return draft_like(path, tensors, new_file, Container(path, {}))


def draft_like(path: str, tensors: Tensors, new_file: NewFile, kept: Container) -> Draft:
    """h5py lays the file out with room for each dataset, and the engine then writes into that room."""
    for key, (_, dtype, _) in tensors.items():
        if dtype is BFLOAT16:
            raise FileError(path, "HDF5 cannot hold bfloat16", hint="use float32(x), or write to a .safetensors file")
        if "\0" in key or {"", "."} & set(key.split("/")):
            raise FileError(path, f"{shorten(key)!r} cannot be a key of an HDF5 file")
    file, starts = new_file(0), {}
    with library_errors(path, "cannot write"), h5py.File(file.path, "w", locking=False, track_order=True) as root:
        for key, (shape, dtype, _) in tensors.items():
            group, (*folders, name) = root, key.split("/")
            for folder in folders:
                group = group[folder] if folder in group else group.create_group(folder, track_order=True)
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = group.create_dataset(name, shape, dtype.storage, dcpl=settings, fill_time="never")
            starts[key] = dataset.id.get_offset() or 0
        root.attrs.update(kept.metadata or {})
        if isinstance(kept, Hdf5):
            _copy_the_rest(kept.file, root)
    stores: dict[str, Store] = {
        key: FileStore(file, starts[key], dtype, Layout.contiguous(shape)) for key, (shape, dtype, _) in tensors.items()
    }
    return Draft(stores, lambda: file)


def _copy_the_rest(file: OpenFile, root: Any) -> None:
    """Attributes, and whatever is no tensor."""
    with _opened(file) as source:
        for name, item in [("/", source), *_walk(source)]:
            if name not in root and isinstance(item, h5py.Group):
                root.create_group(name, track_order=True)
            elif name not in root and isinstance(item, h5py.SoftLink):
                root[name] = item
            elif name not in root:
                source.copy(item, root, name)
                continue
            for attribute in getattr(item, "attrs", ()):
                root[name].attrs.create(attribute, item.attrs[attribute], dtype=item.attrs.get_id(attribute).dtype)
