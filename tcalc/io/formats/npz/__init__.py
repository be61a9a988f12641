"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

import copy
import io
import zipfile
from functools import partial
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import dtype_of
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.archive import Member, checksum, directory_of, members_of
from tcalc.io.binary import byte_count, library_errors, member_of
from tcalc.io.container import Container, Opened
from tcalc.io.formats import npy
from tcalc.io.formats.npz import scipy_sparse
from tcalc.io.registry import Draft, Kept, NewFile, Spec, Specs
from tcalc.storage import FileStore, Layout, OpenFile, SparseArray, Store

_SPARSE_MEMBERS = {"format", "shape", "data"}
_SIZES_FOLLOW = 0x08
_MOST_PER_ENTRY = 200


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


def extras(file: OpenFile) -> str:
    return "comment" if directory_of(file).comment else ""


class _Planned(NamedTuple):
    """A member to be written: the start of a new one, or an `old` one with its archive, whose bytes are copied."""

    entry: zipfile.ZipInfo
    head: bytes = b""
    old: tuple[OpenFile, int] | None = None


def _new_member(path: str, key: str, head: bytes, count: int) -> _Planned:
    entry = zipfile.ZipInfo(f"{key}.npy")
    if entry.filename != f"{key}.npy" or not key.isprintable() or len(key) > 10_000:
        raise FileError(path, f"{shorten(key)!r} cannot be a key of an .npz")
    entry.CRC, entry.external_attr = 0, 0o644 << 16
    entry.file_size = entry.compress_size = len(head) + count
    return _Planned(entry, head)


def _old_member(file: OpenFile, entry: zipfile.ZipInfo) -> _Planned:
    moved = copy.copy(entry)
    # Its sizes now come before the data, and the old extra field may hold its old place.
    moved.flag_bits, moved.extra = entry.flag_bits & ~_SIZES_FOLLOW, b""
    return _Planned(moved, old=(file, Member(entry).start(file)))


def draft_onto(
    path: str, tensors: Specs, new_file: NewFile, kept: Kept, ready: dict[str, bytes] | None = None
) -> Draft:
    """New members are uncompressed, and filled in place. `ready` are further ones, each a whole .npy."""
    members: dict[str, _Planned] = {}
    comment = b""
    for old in kept.files:
        directory = directory_of(old)
        members |= {entry.filename.removesuffix(".npy"): _old_member(old, entry) for entry in directory.infolist()}
        comment = directory.comment or comment
    for key, (shape, dtype, _) in tensors.items():
        members[key] = _new_member(path, key, npy.header_for(shape, dtype), byte_count(shape, dtype))
    members |= {key: _new_member(path, key, content, 0) for key, content in (ready or {}).items()}
    starts, end = {}, 0
    for key, (entry, _, _) in members.items():
        entry.header_offset, starts[key] = end, end + len(entry.FileHeader(zip64=True))
        end = starts[key] + entry.compress_size
    # With room for the directory: ext4 flushes a file that has grown when it is renamed.
    file = new_file(end + sum(_MOST_PER_ENTRY + 4 * len(key) for key in members))
    for key, member in members.items():
        file.write_from(starts[key], memoryview(member.head))
    stores: dict[str, Store] = {
        key: FileStore(file, starts[key] + len(members[key].head), dtype, Layout.contiguous(shape))
        for key, (shape, dtype, _) in tensors.items()
    }

    def finish() -> OpenFile:
        for key, (entry, _, source) in members.items():
            if source:
                file.copy_from(starts[key], *source, entry.compress_size)
            else:
                entry.CRC = checksum(file, starts[key], entry.file_size)
            file.write_from(entry.header_offset, memoryview(entry.FileHeader(zip64=True)))
        for old in kept.files:
            old.verify()
        with open(file.path, "r+b") as stream:
            stream.seek(end)
            with zipfile.ZipFile(stream, "w") as archive:
                archive.filelist += [member.entry for member in members.values()]
                archive.comment = comment
            stream.truncate()
        return file

    return Draft(stores, finish)


def draft_sparse(path: str, array: SparseArray, new_file: NewFile) -> Draft:
    members = scipy_sparse.members_for(path, array)
    np.save(scheme := io.BytesIO(), np.array(b"coo"))
    tensors = {key: Spec(member.shape, dtype_of(member)) for key, member in members.items()}
    archive = draft_onto(path, tensors, new_file, Kept(), {"format": scheme.getvalue()})
    for key, store in archive.stores.items():
        store.write_run(0, np.ravel(members[key]))
    return archive
