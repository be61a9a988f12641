"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

import io
import zipfile
from functools import partial

import numpy as np

from tcalc.dtypes import dtype_of
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.archive import Member, checksum, members_of
from tcalc.io.binary import byte_count, library_errors, member_of
from tcalc.io.container import Container, Opened
from tcalc.io.formats import npy
from tcalc.io.formats.npz import scipy_sparse
from tcalc.io.registry import Draft, NewFile, Spec, Specs
from tcalc.storage import FileStore, Layout, OpenFile, SparseArray, Store

_SPARSE_MEMBERS = {"format", "shape", "data"}


def read(file: OpenFile, notify: Notify) -> Opened:
    members: dict[str, Member] = {}
    for member in members_of(file):
        if (key := member.name.removesuffix(".npy")) in members:
            notify(f"{file.label}: there is more than one {key!r}; the last is used")
        members[key] = member
    if members.keys() & {"[Content_Types].xml", "META-INF/manifest.xml"}:
        raise FileError(file.label, "this is a spreadsheet", hint="export it as CSV")
    container = Container(
        file.label, {key: partial(_open_member, file, key, member, notify) for key, member in members.items()}
    )
    if members.keys() >= _SPARSE_MEMBERS:
        with library_errors(file.label):
            scheme = scipy_sparse.scheme_in(members["format"].stream(file).read(min(1024, members["format"].size)))
        if scheme:
            return scipy_sparse.read(container, scheme)
    return container


def _open_member(archive: OpenFile, key: str, member: Member, notify: Notify) -> Store:
    file = member_of(archive, key)
    try:
        with library_errors(file.label):
            return member.store(file, npy.read_header(member.stream(file).read, member.size, file.label, notify).store)
    finally:
        file.close()


def draft(path: str, tensors: Specs, new_file: NewFile, ready: dict[str, bytes] | None = None) -> Draft:
    """An uncompressed archive whose members are filled in place. `ready` are further members, each a whole .npy."""
    members = [(key, npy.header_for(*tensor[:2]), byte_count(*tensor[:2])) for key, tensor in tensors.items()]
    members += [(key, content, 0) for key, content in (ready or {}).items()]
    places: list[tuple[zipfile.ZipInfo, int]] = []
    end = 0
    for key, head, count in members:
        entry = zipfile.ZipInfo(f"{key}.npy")
        if entry.filename != f"{key}.npy" or not key.isprintable() or len(key) > 10_000:
            raise FileError(path, f"{shorten(key)!r} cannot be a key of an .npz")
        entry.header_offset, entry.CRC, entry.external_attr = end, 0, 0o644 << 16
        entry.file_size = entry.compress_size = len(head) + count
        places.append((entry, start := end + len(entry.FileHeader(zip64=True))))
        end = start + entry.file_size
    file = new_file(end)
    stores: dict[str, Store] = {}
    for (key, head, _), (_, start) in zip(members, places, strict=True):
        file.write_from(start, memoryview(head))
        if key in tensors:
            shape, dtype, _ = tensors[key]
            stores[key] = FileStore(file, start + len(head), dtype, Layout.contiguous(shape))

    def finish() -> OpenFile:
        for entry, start in places:
            entry.CRC = checksum(file, start, entry.file_size)
            file.write_from(entry.header_offset, memoryview(entry.FileHeader(zip64=True)))
        with open(file.path, "r+b") as stream:
            stream.seek(end)
            with zipfile.ZipFile(stream, "w") as archive:
                archive.filelist += [entry for entry, _ in places]
        return file

    return Draft(stores, finish)


def draft_sparse(path: str, array: SparseArray, new_file: NewFile) -> Draft:
    members = scipy_sparse.members_for(path, array)
    np.save(scheme := io.BytesIO(), np.array(b"coo"))
    tensors = {key: Spec(member.shape, dtype_of(member)) for key, member in members.items()}
    archive = draft(path, tensors, new_file, {"format": scheme.getvalue()})
    for key, store in archive.stores.items():
        store.write_run(0, np.ravel(members[key]))
    return archive
