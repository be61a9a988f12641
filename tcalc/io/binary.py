"""What the formats share: bytes from files, pipes and decompressors, and guards against what a header claims."""

from __future__ import annotations

import contextlib
import copy
import errno
import io
import itertools
import math
import os
import stat
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tcalc.dtypes import DTYPES, MAX_RANK, DType, Shape
from tcalc.errors import FileError, LimitError, TcalcError, byte_size, shorten, suggest
from tcalc.io.journal import require_finished
from tcalc.storage import FileStore, Layout, OpenFile, Store
from tcalc.storage.available_memory import available_memory

CHUNK = 1 << 20
_MOST_IN_MEMORY = 4 * CHUNK
_ALWAYS_FITS = 1 << 26
_WARNING_FILTERS = threading.RLock()


class MemoryFile(OpenFile):
    """A few bytes that stand in for a file."""

    def __init__(self, data: bytes, label: str) -> None:
        self.data = data
        self.path = self.label = label
        self.size = len(data)
        self.writable = False

    def read_into(self, position: int, buffer: memoryview) -> None:
        buffer[:] = memoryview(self.data)[position : position + len(buffer)]

    def verify(self) -> None:
        pass

    def close(self) -> None:
        pass


class _SpooledFile(OpenFile):
    """A temporary file that lasts as long as this object or a copy of it."""

    def __init__(self, chunks: Iterator[bytes], label: str) -> None:
        from tcalc.storage.spill import spill_store

        self._spill = spill = spill_store((0,), DTYPES["uint8"])
        super().__init__(spill.file.path, label=label, writable=True)
        for chunk in chunks:
            spill.file.write_from(self.size, memoryview(chunk))
            self.size += len(chunk)
        spill.release()


def spool(stream: Any, label: str) -> OpenFile:
    """The rest of a stream, where it can be read in any order."""
    start = stream.read(_MOST_IN_MEMORY)
    if len(start) < _MOST_IN_MEMORY:
        return MemoryFile(start, label)
    return _SpooledFile(itertools.chain([start], iter(lambda: stream.read(CHUNK), b"")), label)


def on_disk(file: OpenFile) -> OpenFile:
    """For a library that wants a path."""
    return _SpooledFile(iter([file.data]), file.label) if isinstance(file, MemoryFile) else file


def open_input(path: str) -> OpenFile:
    label = "stdin" if path == "-" else path
    try:
        if path == "-":
            return spool(sys.stdin.buffer if sys.stdin else io.BytesIO(), label)
        require_finished(os.path.dirname(path))
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            raise not_a_file(path)
        # A descriptor's name means another file in another process, and on macOS shares its position.
        if stat.S_ISREG(mode) and not is_descriptor(path):
            return OpenFile(path)
        with open(path, "rb") as stream:
            return spool(stream, label)
    except FileNotFoundError:
        raise FileError(path, "no such file", hint=_similar_files(path)) from None
    except OSError as error:
        raise FileError.from_os(label, "read", error) from None
    except ValueError:
        raise FileError(path, "this cannot be the name of a file") from None


def not_a_file(folder: str) -> FileError:
    try:
        suffixes = Counter(os.path.splitext(name)[1] for name in os.listdir(folder)[:10_000])
    except OSError:
        suffixes = Counter()
    [(suffix, _)] = suffixes.most_common(1) or [("", 0)]
    glob = os.path.join(folder, f"*{suffix}" if suffix else "**/*.npy")
    return FileError(folder, "this is a folder, not a file", hint=f"for each of its files, write '{glob}'")


def is_possible_name(path: str) -> bool:
    try:
        return bool(path) and b"\0" not in os.fsencode(path)
    except UnicodeEncodeError:
        return False


def is_same_file(source: str, target: str) -> bool:
    """Whether an input, which may be stdin, is the file at that path."""
    try:
        return os.path.samestat(os.stat(sys.stdin.fileno() if source == "-" else source), os.stat(target))
    except OSError:
        return False


def is_stdout(path: str) -> bool:
    return path in ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def is_descriptor(path: str) -> bool:
    return path.startswith(("/dev/fd/", "/dev/std", "/proc/self/fd/"))


def _similar_files(path: str) -> str:
    if "*" in path:
        return f"a glob makes a batch only as an input of the command: x='{path}'"
    folder, name = os.path.split(path)
    try:
        return suggest(name, os.listdir(folder or ".")[:10_000])
    except OSError:
        return f"there is no folder {folder}"


def label_of(container: OpenFile, key: str) -> str:
    return f"{container.label}:{shorten(key, 200)}"


def member_of(container: OpenFile, key: str) -> OpenFile:
    """The file again, with a descriptor of its own, so that releasing one member cannot disturb another."""
    file = copy.copy(container)
    file.label = label_of(container, key)
    return file


def open_member(container: OpenFile, key: str, store_in: Callable[[OpenFile], Store]) -> Store:
    return store_in(member_of(container, key))


def read_bytes(file: OpenFile, start: int, count: int) -> bytes:
    """Up to `count` bytes; fewer at the end of the file."""
    buffer = np.empty(max(0, min(count, file.size - start)), np.uint8).data
    file.read_into(start, buffer)
    return bytes(buffer)


class Reader(io.RawIOBase):
    """A file as a stream with a position of its own, for libraries that want one."""

    def __init__(self, file: OpenFile, position: int = 0) -> None:
        self._file = file
        self._position = position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = read_bytes(self._file, self._position, self._file.size if size < 0 else size)
        self._position += len(data)
        return data


def checked_shape(label: str, extents: Any, *, sparse: bool = False) -> Shape:
    """A shape that a header claims, once it is known to be one that NumPy can hold."""
    if isinstance(extents, tuple | list) and len(extents) > MAX_RANK:
        raise FileError(label, f"its shape has {len(extents)} axes, and the limit is {MAX_RANK}")
    if not (
        isinstance(extents, tuple | list)
        and all(type(extent) is int and extent >= 0 for extent in extents)
        and (sparse or math.prod(filter(None, extents)) < 2**58)
    ):
        raise FileError(label, f"the header is damaged: {shorten(str(extents))} is no possible shape")
    return tuple(extents)


def byte_count(shape: Shape, dtype: DType) -> int:
    return math.prod(shape) * dtype.itemsize


def would_drop(path: str, what: str, *, has_keys: bool = False) -> FileError:
    hint = "write to another file" + (f", or to one key of it: {path}:KEY" if has_keys else "")
    return FileError(path, f"this is an input, and writing it would drop its {what}", hint=hint)


def truncated(label: str, size: int, needed: int) -> FileError:
    return FileError(
        label,
        f"the file is truncated: it has {size:,} bytes, and needs at least {needed:,}",
        hint="the copy or the program that wrote it may not have finished",
    )


def require_size(file: OpenFile, needed: int) -> int:
    if needed > file.size:
        raise truncated(file.label, file.size, needed)
    return needed


def elements_at(start: int, dtype: DType, layout: Layout, swapped: bool, file: OpenFile) -> FileStore:
    """Elements without gaps from byte `start` on, which the file must be long enough for."""
    require_size(file, start + byte_count(layout.shape, dtype))
    return FileStore(file, start, dtype, layout, swapped=swapped)


def require_memory(label: str, size: int) -> None:
    """For what must be unpacked in one piece. A small file can claim any size."""
    if size > _ALWAYS_FITS and size > (room := available_memory() // 2):
        raise LimitError(f"{label}: this takes {byte_size(size)} in one piece, and there is room for {byte_size(room)}")


@contextlib.contextmanager
def library_errors(label: str, problem: str = "the data is damaged") -> Iterator[None]:
    """Each parser and decompressor has exceptions of its own."""
    try:
        yield
    except TcalcError:
        raise
    except MemoryError:
        raise LimitError(f"{label}: the machine ran out of memory while unpacking this") from None
    except NotImplementedError as error:
        raise FileError(label, f"cannot unpack: {shorten(str(error), 150).lower()}") from None
    except Exception as error:
        if isinstance(error, ImportError) or "imagecodecs" in str(error):
            raise FileError(label, f"a decoder is missing: {shorten(str(error), 150)}") from None
        if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.ENOSPC, errno.EMFILE, errno.EIO):
            raise FileError(label, f"cannot be used: {os.strerror(error.errno).lower()}") from None
        raise FileError(label, f"{problem} ({shorten(str(error), 150) or 'it ends early'})") from None


@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    """Libraries warn about old and odd files, and warning filters are shared by all threads."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        yield
