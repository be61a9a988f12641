"""The objects of an HDF5 file, and its datasets as stores. MATLAB's files have the same."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from tcalc.dtypes import DType, Shape, from_numpy
from tcalc.errors import FileError, shorten
from tcalc.io.binary import checked_shape, elements_at, label_of, open_member
from tcalc.io.container import Member
from tcalc.io.sliced import Sliced
from tcalc.storage import Layout, OpenFile, Store

DAMAGED = "this is not HDF5, or it is damaged"
_COMPLEX = (("real", "imag"), ("r", "i"))


class Part(NamedTuple):
    """A dataset, or a field of its records. Each element may be an array of the shape `inner`."""

    dtype: DType | None
    fields: tuple[str, ...] = ()
    inner: Shape = ()


def _open_here(file: OpenFile) -> list[Any]:
    """h5py's own handles on the file, which a program that calls us may hold."""
    handles = [h5py.File(each) for each in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE) if each.valid]
    status = os.stat(file.path)
    return [
        each
        for each in handles
        if each.driver == "sec2" and os.path.samestat(os.fstat(each.id.get_vfd_handle()), status)
    ]


def flushed(file: OpenFile) -> OpenFile:
    """With all that this process has written to it through h5py, since contiguous datasets are read from the disk."""
    with h5py._objects.phil:
        writers = [each for each in _open_here(file) if each.mode != "r"]
        for writer in writers:
            writer.flush()
    return OpenFile(file.path, label=file.label) if writers else file


def opened(file: OpenFile) -> Any:
    """Without a lock, a file that another program has open can be read; a change is noticed all the same."""
    try:
        return h5py.File(file.path, "r", locking=False)
    except OSError as error:
        if "locking" in str(error):  # Within one process, all handles on a file must agree.
            return h5py.File(file.path, "r")
        if "already open" in str(error):
            hint = "close it there; if that program has crashed, h5clear -s removes the mark"
            raise FileError(file.label, "another program is writing this file", hint=hint) from None
        raise


def walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Each object or link under its path, in stored order. A group's second name is a soft link to its first.

    An object that cannot be opened is given as the exception.
    """
    seen, pending = {root.id: "/"}, [("", root, iter(root))]
    while pending:
        prefix, group, names = pending[-1]
        if (name := next(names, None)) is None:
            pending.pop()
            continue
        path = prefix + as_text(name)
        try:
            item = child(group, name)
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
            item = error
        if not isinstance(item, h5py.Group):
            yield path, item
        elif item.id in seen:
            yield path, h5py.SoftLink(seen[item.id])
        else:
            yield path, item
            seen[item.id] = f"/{path}"
            pending.append((f"{path}/", item, iter(item)))


def as_text(name: str | bytes) -> str:
    """h5py gives the bytes of a name that is not UTF-8."""
    return name.decode("latin-1") if isinstance(name, bytes) else name


def child(group: Any, name: str | bytes) -> Any:
    """A link is not followed. None if there is no such name."""
    links, raw = group.id.links, name.encode() if isinstance(name, str) else name
    if not links.exists(raw):
        return None
    if (kind := links.get_info(raw).type) == h5py.h5l.TYPE_HARD:
        return group[name]
    target = links.get_val(raw)
    if kind == h5py.h5l.TYPE_SOFT:
        return h5py.SoftLink(target.decode(errors="replace"))
    return h5py.ExternalLink(*(part.decode(errors="replace") for part in target))


def lies_elsewhere(item: Any) -> bool:
    if not isinstance(item, h5py.Dataset):
        return isinstance(item, h5py.ExternalLink)
    if item.is_virtual:
        return not all(_is_plain(item.file, source) for source in item.virtual_sources())
    return bool(item.external)


def item_at(root: Any, path: str) -> Any:
    """None if there is none, or if the path leads through a link."""
    item = root
    for name in filter(None, path.split("/")):
        item = child(item, name) if isinstance(item, h5py.Group) else None
    return item


def _is_plain(root: Any, source: Any) -> bool:
    """Whether a part of a virtual dataset comes from one in this file that has its own elements."""
    item = item_at(root, source.dset_name) if source.file_name == "." else None
    return isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external)


def require_here(file: OpenFile, key: str, item: Any) -> None:
    if lies_elsewhere(item):
        problem = "this is a link to another file, which tcalc does not follow"
        raise FileError(label_of(file, key), problem, hint="open that file itself")


def parts_of(dataset: Any) -> list[Part]:
    """Text and the like have no dtype."""
    try:
        return [Part(None)] if dataset.shape is None else list(_parts(dataset.dtype, (), ()))
    except TypeError:  # NumPy has no such type.
        return [Part(None)]


def is_complex(found: Any) -> bool:
    return found.names in _COMPLEX and found[0] == found[1]


def _parts(found: Any, fields: tuple[str, ...], inner: Shape) -> Iterator[Part]:
    found, inner = found.base, inner + found.shape
    if is_complex(found) and found[0].kind == "f" and found[0].itemsize > 2:
        yield Part(from_numpy(np.dtype(f"c{2 * found[0].itemsize}")), fields, inner)
    elif found.names:
        for name in found.names:
            yield from _parts(found[name], (*fields, name), inner)
    else:
        yield Part(None if found.kind == "V" else from_numpy(found), fields, inner)


def member(container: OpenFile, key: str, dataset: Any, part: Part, *, reverse: bool = False) -> Member:
    """`reverse` turns the order of the axes round."""
    assert part.dtype
    dtype, found, shape = part.dtype, dataset.dtype, checked_shape(container.label, dataset.shape + part.inner)
    layout = Layout.contiguous(shape[::-1], fortran=True) if reverse else Layout.contiguous(shape)
    settings = dataset.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            problem = f"it needs the HDF5 filter {code} {shorten(name.decode(errors='replace'))!r}, which h5py lacks"
            hint = "install hdf5plugin, and set HDF5_PLUGIN_PATH to its folder `plugins`"
            return FileError(label_of(container, key), problem, hint=hint)
    start = dataset.id.get_offset() if dataset.id.get_storage_size() and found.kind != "V" else None
    # HDF5 also has numbers that fill only some of their bits.
    if start is None or found.itemsize != dtype.itemsize or dataset.id.get_type() != h5py.h5t.py_create(found, True):
        chunk = (dataset.chunks or (1,) * dataset.ndim) + part.inner
        return partial(open_member, container, key, partial(_sliced, dataset.name, part, shape, chunk, layout))
    return partial(open_member, container, key, partial(elements_at, start, dtype, layout, not found.isnative))


def _sliced(name: str, part: Part, shape: Shape, chunk: Shape, layout: Layout, file: OpenFile) -> Store:
    assert part.dtype
    return Sliced(file, part.dtype, shape, chunk, partial(_array, file, name, part), layout)


@contextlib.contextmanager
def _array(file: OpenFile, name: str, part: Part) -> Iterator[_Array]:
    with opened(file) as root:
        yield _Array(root[name], part.fields)


class _Array:
    def __init__(self, dataset: Any, fields: tuple[str, ...]) -> None:
        self._rank, self._fields = dataset.ndim, fields
        self._dataset = dataset.fields([fields[0]]) if fields else dataset

    def __getitem__(self, slices: tuple[slice, ...]) -> Any:
        values = np.asarray(self._dataset[slices[: self._rank]])
        for name in self._fields:
            values = values[name]
        if names := values.dtype.names:
            parts, values = values, np.empty(values.shape, np.result_type(values.dtype[0], np.complex64))
            values.real, values.imag = parts[names[0]], parts[names[1]]
        return values
