"""The members of a zip archive as stores, for .npz and .pt files. An uncompressed member is read in place."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any, cast

from tcalc.dtypes import Array
from tcalc.errors import FileError
from tcalc.io.binary import CHUNK, Reader, library_errors, read_bytes, require_size, spool, truncated
from tcalc.io.derived import DerivedStore, Unpacked
from tcalc.storage import OpenFile, Store

_LOCAL_HEADER = struct.Struct("<4s22xHH")
# A checksum covers a whole member, so reading a corner of a huge one does not pay for it.
_ALWAYS_CHECKED = 256 << 20
_CHECKED_PER_BYTE_READ = 4


class Member:
    """Several tensors may lie in one, which is then checked once. Each passes its own copy of the archive's `file`."""

    def __init__(self, entry: zipfile.ZipInfo) -> None:
        self.entry = entry
        self.name = entry.filename
        self._is_compressed = entry.compress_type != zipfile.ZIP_STORED
        self.size = entry.file_size if self._is_compressed else min(entry.file_size, entry.compress_size)
        self.is_checked = False

    def start(self, file: OpenFile) -> int:
        entry = self.entry
        if entry.flag_bits & 1:
            raise FileError(file.label, "the archive is encrypted")
        local = read_bytes(file, entry.header_offset, _LOCAL_HEADER.size) if entry.header_offset >= 0 else b""
        if len(local) < _LOCAL_HEADER.size or not local.startswith(b"PK\x03\x04"):
            raise FileError(file.label, "the data is damaged (a member is not where the directory says)")
        _, name_length, extra_length = _LOCAL_HEADER.unpack(local)
        start: int = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        require_size(file, start + entry.compress_size)
        return start

    def stream(self, file: OpenFile) -> IO[bytes]:
        """Its bytes in order. Use it under `library_errors`."""
        reader: Any = Reader(file, self.start(file))
        # ZipFile.open would need the archive's directory, read anew for each member in each process.
        return cast(IO[bytes], zipfile.ZipExtFile(reader, "r", self.entry)) if self._is_compressed else reader

    def store(self, file: OpenFile, elements: Callable[[int, OpenFile], Store]) -> Store:
        """`elements` makes the store, given the byte at which the member's content starts, and the file."""
        in_place = elements(self.start(file), file)
        if not self._is_compressed:
            return _Checked(file, self, in_place)
        return Unpacked(file, in_place.dtype, in_place.layout, partial(self._unpack, file), partial(elements, 0))

    def check(self, file: OpenFile) -> None:
        if not self._is_compressed and checksum(file, self.start(file), self.entry.compress_size) != self.entry.CRC:
            file.verify()
            raise FileError(file.label, "the data is damaged (its CRC checksum does not match)")
        self.is_checked = True

    def _unpack(self, file: OpenFile) -> OpenFile:
        with library_errors(file.label):
            unpacked = spool(self.stream(file), file.label)
        if unpacked.size != self.size:
            raise truncated(file.label, unpacked.size, self.size)
        return unpacked


def directory_of(file: OpenFile) -> zipfile.ZipFile:
    with library_errors(file.label, "the file is truncated, or its zip directory is damaged"):
        return zipfile.ZipFile(cast(IO[bytes], Reader(file)))


def members_of(file: OpenFile) -> list[Member]:
    entries = directory_of(file).infolist()
    return [Member(e) for e in entries if not (e.filename.endswith("/") or e.filename.startswith("__MACOSX/"))]


def checksum(file: OpenFile, start: int, count: int) -> int:
    total, buffer = 0, memoryview(bytearray(min(count, CHUNK // 4)))
    for done in range(0, count, CHUNK // 4):
        file.read_into(start + done, chunk := buffer[: count - done])
        total = zlib.crc32(chunk, total)
    return total


class _Checked(DerivedStore):
    """Elements of an uncompressed member, which is checked once enough of it is wanted."""

    def __init__(self, file: OpenFile, member: Member, elements: Store) -> None:
        super().__init__(file, elements.dtype, elements.layout)
        self._member, self._elements = member, elements
        self._allowance = _ALWAYS_CHECKED

    def __getstate__(self) -> dict[str, Any]:
        if not self._member.is_checked:  # Each of many workers may read too little of it to check it.
            self._member.check(self.file)
        return super().__getstate__()

    def read_run(self, start: int, out: Array) -> None:
        if not self._member.is_checked:
            with self.lock:
                self._allowance += out.nbytes * _CHECKED_PER_BYTE_READ
                if not self._member.is_checked and self._allowance >= self._member.size:
                    self._member.check(self.file)
        self._elements.read_run(start, out)
