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
_COPIED_AT_ONCE = 1 << 20
_MANY_SHORT_CALLS = threading.Lock()


class _Descriptor:
    """Closes when its last user lets go. Closed any sooner, its number could go to another file during a read."""

    def __init__(self, number: int) -> None:
        self.number = number

    def close(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    def __del__(self) -> None:
        self.close()


class OpenFile:
    """A file that threads share. It opens on first use, also in another process, and notices when an input changes.

    `label` is its name in messages. A `writable` file must exist already.
    """

    def __init__(self, path: str, *, label: str = "", writable: bool = False) -> None:
        self._descriptor: _Descriptor | None = None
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

    def close(self) -> None:
        self._descriptor = None

    def flush(self) -> None:
        """Shows other machines what was written, and this one what they wrote: NFS does so on closing and opening.

        No other thread may be using the file.
        """
        descriptor, self._descriptor = self._descriptor, None
        try:
            if descriptor:
                descriptor.close()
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

    def copy_from(self, position: int, source: OpenFile, start: int, count: int) -> None:
        """Through a buffer that fits the cache. `copy_file_range` takes twice as long between unequal offsets."""
        buffer = memoryview(bytearray(min(count, _COPIED_AT_ONCE)))
        for done in range(0, count, _COPIED_AT_ONCE):
            source.read_into(start + done, part := buffer[: count - done])
            self.write_from(position + done, part)

    def verify(self) -> None:
        if self.writable:
            return
        try:
            if self._is_foreign:
                os.close(os.open(self.path, os.O_RDONLY))  # or NFS may answer from what it remembers
            status = os.stat(self.path)
        except OSError as error:
            raise FileError.from_os(self.label, "read", error) from None
        if (_is_another if self._is_foreign else has_changed)(self._status, status):
            raise FileError(self.label, "the file changed while it was in use", hint="load it again")
        self._status, self._is_foreign = status, False

    def _open(self) -> _Descriptor:
        if descriptor := self._descriptor:
            return descriptor
        with self._lock:
            if not (descriptor := self._descriptor):
                self.verify()
                flags = (os.O_RDWR if self.writable else os.O_RDONLY) | getattr(os, "O_BINARY", 0)
                descriptor = self._descriptor = _Descriptor(os.open(self.path, flags))
            return descriptor

    # Windows has no positioned calls, so there threads take turns at the file's one position.

    def _read_some(self, position: int, buffer: memoryview) -> int:
        descriptor = self._open()
        if hasattr(os, "preadv"):
            return os.preadv(descriptor.number, [buffer], position)
        with self._lock, open(descriptor.number, "rb", buffering=0, closefd=False) as file:
            file.seek(position)
            return file.readinto(buffer) or 0

    def _write_some(self, position: int, buffer: memoryview) -> int:
        descriptor = self._open()
        if hasattr(os, "pwrite"):
            return os.pwrite(descriptor.number, buffer, position)
        with self._lock:
            os.lseek(descriptor.number, position, os.SEEK_SET)
            return os.write(descriptor.number, buffer)


def _is_another(there: os.stat_result, here: os.stat_result) -> bool:
    """For what two machines see. Each may number inodes and owners in its own way, and round times."""
    return there.st_size != here.st_size or abs(there.st_mtime - here.st_mtime) >= 1


def has_changed(old: os.stat_result, new: os.stat_result) -> bool:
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
