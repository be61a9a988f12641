"""NumPy's .npz: a zip archive of .npy files."""

from __future__ import annotations

import contextlib
import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, cast

import numpy as np

from tcalc.dtypes import Array, dtype_of
from tcalc.errors import FileError, Notify, TcalcError, shorten
from tcalc.io.binary import MemoryFile, Reader, byte_count, chunks, member_of, read_bytes, spool, truncated
from tcalc.io.container import Container, Stored
from tcalc.io.derived import DerivedStore
from tcalc.io.formats import npy
from tcalc.io.formats.npz import scipy_sparse
from tcalc.io.registry import Draft, NewFile, Tensors
from tcalc.storage import FileStore, Layout, OpenFile, SparseArray, Store

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_SPARSE_MEMBERS = {"format", "shape", "data"}
# A checksum covers a whole member, so reading a corner of a huge one does not pay for it.
_ALWAYS_CHECKED = 256 << 20
_CHECKED_PER_BYTE_READ = 4


def read(file: OpenFile, notify: Notify) -> Stored | Container:
    with _unzipping(file.label, "the file is truncated, or its zip directory is damaged"):
        entries = zipfile.ZipFile(cast(IO[bytes], Reader(file))).infolist()
    members: dict[str, zipfile.ZipInfo] = {}
    for entry in entries:
        if not (entry.filename.endswith("/") or entry.filename.startswith("__MACOSX/")):
            key = entry.filename.removesuffix(".npy")
            if key in members:
                notify(f"{file.label}: there is more than one {key!r}; the last is used")
            members[key] = entry
    if members.keys() & {"[Content_Types].xml", "META-INF/manifest.xml"}:
        raise FileError(file.label, "this is a spreadsheet", hint="export it as CSV")
    if any(key.endswith("/data.pkl") for key in members):
        raise FileError(file.label, "this is a PyTorch checkpoint, and tcalc never unpickles")
    container = Container(
        file.label, {key: partial(_open_member, file, key, entry, notify) for key, entry in members.items()}
    )
    if members.keys() >= _SPARSE_MEMBERS:
        with _unzipping(file.label):
            scheme = scipy_sparse.scheme_in(_stream(file, members["format"]).read(1024))
        if scheme:
            return scipy_sparse.read(container, scheme)
    return container


def _open_member(archive: OpenFile, key: str, entry: zipfile.ZipInfo, notify: Notify) -> Store:
    file = member_of(archive, key)
    try:
        with _unzipping(file.label):
            if entry.compress_type != zipfile.ZIP_STORED:
                header = npy.read_header(_stream(file, entry).read, entry.file_size, file.label, notify)
                return _Compressed(file, entry, header)
            start = _data_start(file, entry)
            size = min(entry.file_size, entry.compress_size)
            return _Checked(file, entry, start, npy.read_header(Reader(file, start).read, size, file.label, notify))
    finally:
        file.close()


def _data_start(file: OpenFile, entry: zipfile.ZipInfo) -> int:
    if entry.flag_bits & 1:
        raise FileError(file.label, "the archive is encrypted")
    local = read_bytes(file, entry.header_offset, _LOCAL_HEADER.size) if entry.header_offset >= 0 else b""
    if len(local) < _LOCAL_HEADER.size or not local.startswith(b"PK\x03\x04"):
        raise zipfile.BadZipFile("a member is not where the directory says")
    _, name_length, extra_length = _LOCAL_HEADER.unpack(local)
    start: int = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
    if start + entry.compress_size > file.size:
        raise truncated(file.label, file.size, start + entry.compress_size)
    return start


def _stream(file: OpenFile, entry: zipfile.ZipInfo) -> zipfile.ZipExtFile:
    # ZipFile.open would need the archive's directory, read anew for each member in each process.
    return zipfile.ZipExtFile(cast(Any, Reader(file, _data_start(file, entry))), "r", entry)


@contextlib.contextmanager
def _unzipping(label: str, problem: str = "the data is damaged") -> Iterator[None]:
    try:
        yield
    except (TcalcError, MemoryError):
        raise
    except NotImplementedError as error:
        raise FileError(label, f"cannot unpack: {error}".lower()) from None
    except Exception as error:  # Each decompressor has errors of its own.
        raise FileError(label, f"{problem} ({shorten(str(error)) or 'it ends early'})") from None


def _checksum(file: OpenFile, start: int, count: int) -> int:
    checksum = 0
    for chunk in chunks(file, start, count):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


class _Checked(DerivedStore):
    """An uncompressed member. It is read in place, and checked once enough of it is wanted."""

    def __init__(self, file: OpenFile, entry: zipfile.ZipInfo, start: int, header: npy.Header) -> None:
        super().__init__(file, header.dtype, header.layout)
        self._elements = header.store(file, start)
        self._start, self._size, self._expected = start, entry.compress_size, entry.CRC
        self._allowance = _ALWAYS_CHECKED
        self._is_checked = False

    def read_run(self, start: int, out: Array) -> None:
        with self.lock:
            self._allowance += out.nbytes * _CHECKED_PER_BYTE_READ
            if not self._is_checked and self._allowance >= self._size:
                if _checksum(self.file, self._start, self._size) != self._expected:
                    self.verify()
                    raise FileError(self.file.label, "the data is damaged (its CRC checksum does not match)")
                self._is_checked = True
        self._elements.read_run(start, out)


class _Compressed(DerivedStore):
    """A compressed member. The first read unpacks it, to a temporary file unless it is small."""

    def __init__(self, file: OpenFile, entry: zipfile.ZipInfo, header: npy.Header) -> None:
        super().__init__(file, header.dtype, header.layout)
        self._entry = entry
        self._header = header
        self._elements: FileStore | None = None

    def __getstate__(self) -> dict[str, Any]:
        self._unpacked()  # Once here, and not in every task that gets a copy.
        return super().__getstate__()

    def _unpacked(self) -> FileStore:
        with self.lock:
            if self._elements is None:
                with _unzipping(self.file.label):
                    unpacked = spool(_stream(self.file, self._entry), self.file.label)
                if unpacked.size != self._entry.file_size:
                    raise truncated(self.file.label, unpacked.size, self._entry.file_size)
                self._elements = self._header.store(unpacked)
            return self._elements

    def read_run(self, start: int, out: Array) -> None:
        self._unpacked().read_run(start, out)

    def release(self) -> None:
        super().release()
        with self.lock:
            if self._elements is not None:
                self._elements.release()
                if isinstance(self._elements.file, MemoryFile):
                    self._elements = None


def draft(path: str, tensors: Tensors, new_file: NewFile, ready: dict[str, bytes] | None = None) -> Draft:
    """An uncompressed archive whose members are filled in place. `ready` are further members, each a whole .npy."""
    members = [(key, npy.header_for(*tensor), byte_count(*tensor)) for key, tensor in tensors.items()]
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
            shape, dtype = tensors[key]
            stores[key] = FileStore(file, start + len(head), dtype, Layout.contiguous(shape))

    def finish() -> OpenFile:
        for entry, start in places:
            entry.CRC = _checksum(file, start, entry.file_size)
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
    tensors = {key: (member.shape, dtype_of(member)) for key, member in members.items()}
    archive = draft(path, tensors, new_file, {"format": scheme.getvalue()})
    for key, store in archive.stores.items():
        store.write_run(0, np.ravel(members[key]))
    return archive
