"""Where an output goes: a file that is replaced atomically, or a stream."""

from __future__ import annotations

import contextlib
import errno
import os
import platform
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from typing import IO

from tcalc.errors import FileError, byte_size
from tcalc.io.binary import CHUNK, is_descriptor, is_stdout, read_bytes
from tcalc.io.journal import HIDDEN, require_finished
from tcalc.storage import OpenFile
from tcalc.storage.file import has_changed

# From this size on, a look at the folder costs nothing beside the writing.
_LARGE = 1 << 23


class Destination:
    """An output's path, and the temporary files and folders made for it, which go to `draft_folder` if given."""

    def __init__(self, path: str, draft_folder: str | None = None) -> None:
        self.path = path
        self.draft_folder = draft_folder
        self.is_stdout = is_stdout(path)
        self.label = "stdout" if self.is_stdout else path
        self.status: os.stat_result | None = None
        if not self.is_stdout:
            with contextlib.suppress(FileNotFoundError):
                self.status = os.stat(path)
        is_special = self.status is not None and not stat.S_ISREG(self.status.st_mode)
        self.is_stream = self.is_stdout or is_special or is_descriptor(path)
        self.target = "-" if self.is_stdout else path if self.is_stream else os.path.realpath(path)
        if self.status and stat.S_ISDIR(self.status.st_mode):
            raise FileError(path, "cannot write: this is a folder", hint=f"name a file, such as {path}/out.npy")
        # A rename would get past the file's own permissions.
        if self.status and not os.access(path, os.W_OK):
            raise FileError(path, "cannot write: the file is read-only")
        if not self.is_stream:
            require_finished(os.path.dirname(self.target))
        self._temporary_paths: list[str] = []
        self._files: list[OpenFile] = []
        self._new_folders: list[str] = []

    @property
    def is_terminal(self) -> bool:
        if self.is_stdout:
            return sys.stdout is not None and sys.stdout.isatty()
        if not (self.status and stat.S_ISCHR(self.status.st_mode)):
            return False
        with open(self.target, "wb") as device:
            return device.isatty()

    def new_file(self, size: int) -> OpenFile:
        """A hidden file of `size` bytes, beside the target so that it can be renamed."""
        if self.draft_folder:
            folder, label = self.draft_folder, self.label
        elif self.is_stream:
            import tempfile

            folder = tempfile.gettempdir()
            label = f"{self.label} (by way of {folder})"
        else:
            folder, label = os.path.dirname(self.target), self.label
        path = os.path.join(folder, hidden_name("part"))
        # Listed before it exists, so that no interrupt can fall in between.
        self._temporary_paths.append(path)
        descriptor = self._create(path)
        try:
            if size >= _LARGE:
                if not self.draft_folder:  # where a finished file outlives the process that wrote it
                    remove_orphans(folder)
                _make_room(folder, size, label)
                _reserve(descriptor, size)
            os.ftruncate(descriptor, size)
        finally:
            os.close(descriptor)
        self._files.append(file := OpenFile(path, label=label, writable=True))
        self._temporary_paths.remove(path)  # From here on the file knows its path, which a cluster may change.
        return file

    def _create(self, path: str) -> int:
        # What replaces a private file is private from the start.
        mode = 0o600 if self.status or self.is_stream else 0o666
        attempts = 5  # Another output that fails may take a shared new folder away again.
        while True:
            try:
                return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            except FileNotFoundError:
                if self.draft_folder or self.is_stream or not (attempts := attempts - 1):
                    raise
                with contextlib.suppress(FileNotFoundError):
                    self.make_folder()
                    os.stat(self.target)  # Only now can a name turn out too long, and the rename would be too late.

    def make_folder(self) -> None:
        folder = missing = os.path.dirname(self.target)
        while not os.path.exists(missing) and missing != os.path.dirname(missing):
            self._new_folders.append(missing)
            missing = os.path.dirname(missing)
        os.makedirs(folder, exist_ok=True)

    def require_unchanged(self) -> None:
        """For a new file that was made from the old one: what another run wrote meanwhile would be lost."""
        now = os.stat(self.target) if os.path.exists(self.target) else None
        if has_changed(self.status, now) if self.status and now else self.status is not now:
            raise FileError(self.label, "another program wrote this file meanwhile", hint="run this again")

    def pass_on_mode(self, path: str) -> None:
        """Gives a file the owner and the mode of the one that it replaces, as far as we and the file system can."""
        if not (old := self.status):
            return
        if hasattr(os, "chown"):
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.chown(path, *owner)
        with contextlib.suppress(OSError):
            os.chmod(path, old.st_mode & 0o777)

    def deliver(self, file: OpenFile) -> None:
        """Puts a complete temporary file in the target's place."""
        if self.is_stdout:
            if sys.stdout is None:
                raise OSError(errno.EBADF, "it is closed")
            sys.stdout.flush()
            _copy(file, sys.stdout.buffer)
        elif self.is_stream:
            # The shell has already emptied a descriptor's file, unless it was opened with >>.
            with open(self.target, "ab" if is_descriptor(self.target) else "wb") as stream:
                _copy(file, stream)
        else:
            self.pass_on_mode(file.path)
            os.replace(file.path, self.target)
            self._files.remove(file)
            self._new_folders.clear()
            file.path = self.target

    def leave(self, file: OpenFile) -> str:
        """Keeps a complete temporary file where it is."""
        self._files.remove(file)
        return file.path

    def remove_files(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):
                file.close()
        for path in (*self._temporary_paths, *(file.path for file in self._files)):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def remove_folders(self) -> None:
        for folder in self._new_folders:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def _copy(file: OpenFile, stream: IO[bytes]) -> None:
    file.size = os.path.getsize(file.path)
    for start in range(0, file.size, CHUNK):
        rest = memoryview(read_bytes(file, start, CHUNK))
        while rest:  # An unbuffered stream may take only a part.
            rest = rest[stream.write(rest) or 0 :]
    stream.flush()


@contextlib.contextmanager
def writing(label: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError.from_os(label, "write", error) from None


def hidden_name(suffix: str) -> str:
    """It tells which process on which machine made it."""
    return f"{_prefix()}{os.getpid()}-{os.urandom(6).hex()}.{suffix}"


@cache
def _prefix() -> str:
    return f"{HIDDEN}{zlib.crc32(platform.node().encode(errors='replace')):08x}-"


def _reserve(descriptor: int, size: int) -> None:
    """Writes to allocated blocks are faster, and ext4 then has no reason to flush the file when it is renamed."""
    if hasattr(os, "posix_fallocate"):
        with contextlib.suppress(OSError):  # not every file system can, and a full one fails the writes too
            os.posix_fallocate(descriptor, 0, size)


def _make_room(folder: str, size: int, label: str) -> None:
    import shutil

    usage = shutil.disk_usage(folder)
    # Some network file systems report no size at all.
    if usage.total and size > usage.total - usage.used:
        raise FileError(
            label,
            f"cannot write: no space left on device: it needs {byte_size(size)}, and {byte_size(usage.free)} are free",
        )


@cache
def remove_orphans(folder: str) -> None:
    """Removes the temporary files of runs on this machine that were killed before they could."""
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if ours := re.fullmatch(re.escape(_prefix()) + r"([0-9]{1,9})-[0-9a-f]{12}\.(part|batch)", name):
                import shutil

                import psutil

                if not psutil.pid_exists(int(ours[1])):
                    require_finished(folder)
                    (os.unlink if ours[2] == "part" else shutil.rmtree)(os.path.join(folder, name))
