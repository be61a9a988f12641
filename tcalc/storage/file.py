"""Elements in a file, by positioned reads and writes.

Nothing is memory-mapped: a mapped file that is shortened, or whose disk is full, kills the process.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType
from tcalc.errors import FileError
from tcalc.storage.layout import Layout
from tcalc.storage.store import Store

_SHORT_CALL = 1 << 14
_LONGEST_CALL = 1 << 30  # macOS and Windows refuse a single read or write of 2 GiB.
_MANY_SHORT_CALLS = threading.Lock()


class OpenFile:
    """A file that threads share. It opens on first use, also in another process, and notices when an input changes.

    `label` is its name in messages. A `writable` file must exist already.
    """

    def __init__(self, path: str, *, label: str = "", writable: bool = False) -> None:
        self._descriptor: int | None = None
        self._lock = threading.RLock()
        self.path = os.path.abspath(path)
        self.label = label or path
        self.writable = writable
        try:
            status = os.stat(path)
        except OSError as error:
            raise FileError.from_os(self.label, "read", error) from None
        self.size = status.st_size
        self._status = status
        self._is_foreign = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_descriptor": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), _is_foreign=True)

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def flush(self) -> None:
        """Shows other machines what was written, and this one what they wrote: NFS does so on closing and opening."""
        try:
            self.close()
        except OSError as error:
            raise FileError.from_os(self.label, "write", error) from None

    def read_into(self, position: int, buffer: memoryview) -> None:
        try:
            while buffer:
                count = self._read_some(position, buffer[:_LONGEST_CALL])
                if not count:
                    raise FileError(self.label, "the file was shortened while it was in use")
                position, buffer = position + count, buffer[count:]
        except OSError as error:
            raise FileError.from_os(self.label, "read", error) from None

    def write_from(self, position: int, buffer: memoryview) -> None:
        try:
            while buffer:
                count = self._write_some(position, buffer[:_LONGEST_CALL])
                position, buffer = position + count, buffer[count:]
        except OSError as error:
            raise FileError.from_os(self.label, "write", error) from None

    def verify(self) -> None:
        if self.writable:
            return
        try:
            if self._is_foreign:
                os.close(os.open(self.path, os.O_RDONLY))  # or NFS may answer from what it remembers
            status = os.stat(self.path)
        except OSError as error:
            raise FileError.from_os(self.label, "read", error) from None
        if (_is_another if self._is_foreign else _has_changed)(self._status, status):
            raise FileError(self.label, "the file changed while it was in use", hint="load it again")
        self._status, self._is_foreign = status, False

    def _open(self) -> int:
        if (descriptor := self._descriptor) is not None:
            return descriptor
        with self._lock:
            if self._descriptor is None:
                self.verify()
                flags = (os.O_RDWR if self.writable else os.O_RDONLY) | getattr(os, "O_BINARY", 0)
                self._descriptor = os.open(self.path, flags)
            return self._descriptor

    # Windows has no positioned calls, so there threads take turns at the file's one position.

    def _read_some(self, position: int, buffer: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._open(), [buffer], position)
        with self._lock, open(self._open(), "rb", buffering=0, closefd=False) as file:
            file.seek(position)
            return file.readinto(buffer) or 0

    def _write_some(self, position: int, buffer: memoryview) -> int:
        if hasattr(os, "pwrite"):
            return os.pwrite(self._open(), buffer, position)
        with self._lock:
            os.lseek(self._open(), position, os.SEEK_SET)
            return os.write(self._open(), buffer)


def _is_another(there: os.stat_result, here: os.stat_result) -> bool:
    """For what two machines see. Each may number inodes and owners in its own way, and round times."""
    return there.st_size != here.st_size or abs(there.st_mtime - here.st_mtime) >= 1


def _has_changed(old: os.stat_result, new: os.stat_result) -> bool:
    """`cp -p` restores the mtime, and only the ctime tells. A chmod, chown or hard link moves that too, harmlessly."""
    if (old.st_ino, old.st_size, old.st_mtime_ns) != (new.st_ino, new.st_size, new.st_mtime_ns):
        return True
    attributes = ("st_mode", "st_nlink", "st_uid", "st_gid")
    return old.st_ctime_ns != new.st_ctime_ns and all(getattr(old, name) == getattr(new, name) for name in attributes)


class FileStore(Store):
    """Raw elements from byte `start` of a file on; `swapped` if their byte order is not this machine's."""

    def __init__(self, file: OpenFile, start: int, dtype: DType, layout: Layout, *, swapped: bool = False) -> None:
        super().__init__(dtype, layout)
        self.file = file
        self.start = start
        self.swapped = swapped

    def read_run(self, start: int, out: Array) -> None:
        self.read_runs([start], out[None])

    def write_run(self, start: int, values: Array) -> None:
        self.write_runs([start], values[None])

    def read_runs(self, starts: list[int], out: Array) -> None:
        self._transfer(self.file.read_into, starts, out.reshape(-1).view(np.uint8))
        if self.swapped:
            (out.view(np.uint16) if out.dtype.kind == "V" else out).byteswap(inplace=True)

    def write_runs(self, starts: list[int], values: Array) -> None:
        self._transfer(self.file.write_from, starts, values.reshape(-1).view(np.uint8))

    def _transfer(self, move: Callable[[int, memoryview], None], starts: list[int], raw: Array) -> None:
        buffer, length, first, size = raw.data, len(raw) // len(starts), self.start, self.dtype.itemsize
        # A tile of a transposed file is thousands of short calls. Two threads at once would spend longer on handing
        # over the interpreter's lock than on the calls.
        with _MANY_SHORT_CALLS if len(starts) > 1 and length < _SHORT_CALL else contextlib.nullcontext():
            for row, start in enumerate(starts):
                move(first + start * size, buffer[row * length : (row + 1) * length])

    def verify(self) -> None:
        self.file.verify()

    def release(self) -> None:
        self.file.close()
