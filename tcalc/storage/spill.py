"""Spilling: temporary files for tensors that should not stay in memory."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable

from tcalc.dtypes import Array, DType, Shape, dtype_of
from tcalc.errors import FileError, LimitError, byte_size
from tcalc.storage.file import FileStore, OpenFile
from tcalc.storage.layout import Layout
from tcalc.storage.store import ArrayStore, Store

# In bytes. The nodes of a smaller value take as much as it does.
_LEAST_ARCHIVED, _ARCHIVE_FILE = 1 << 10, 1 << 26


def spill_store(shape: Shape, dtype: DType, folder: str | None = None) -> FileStore:
    """A writable store in `folder`, or else in the temporary folder. Its file goes when the store does."""
    import shutil
    import tempfile

    folder = folder or tempfile.gettempdir()
    label = f"a temporary file in {folder}"
    needed = math.prod(shape) * dtype.itemsize
    try:
        if needed > (free := shutil.disk_usage(folder).free):
            raise LimitError(
                f"this needs {byte_size(needed)} of temporary space, and {folder} has {byte_size(free)} free",
                hint="set TMPDIR to a folder with more room",
            )
        descriptor, path = tempfile.mkstemp(prefix=".tcalc-", dir=folder)
    except OSError as error:
        raise FileError.from_os(label, "write", error) from None
    os.close(descriptor)
    store = FileStore(OpenFile(path, label=label, writable=True), 0, dtype, Layout.contiguous(shape))
    weakref.finalize(store, _discard, store.file)
    try:
        os.truncate(path, needed)  # so that writers on several machines do not each move its end
    except OSError as error:
        raise FileError.from_os(label, "write", error) from None
    return store


def _discard(file: OpenFile) -> None:
    file.close()
    os.unlink(file.path)


class Archive:
    """Holds values that pile up, as in a loop's list: in memory while they are small together, and then in files."""

    def __init__(self, is_small: Callable[[int], bool]) -> None:
        self._is_small = is_small
        self._nbytes = 0
        self._places: dict[tuple[Shape, DType], tuple[FileStore, int]] = {}
        """For each kind of value, the last file and how many it holds."""

    def put(self, array: Array) -> Store:
        self._nbytes += array.nbytes
        if array.nbytes < _LEAST_ARCHIVED or self._is_small(self._nbytes):
            return ArrayStore(array)
        kind, room = (array.shape, dtype := dtype_of(array)), -(-_ARCHIVE_FILE // array.nbytes)
        whole, count = self._places.get(kind, (None, room))
        if whole is None or count == room:
            whole, count = spill_store((room, *array.shape), dtype), 0
        self._places[kind] = whole, count + 1
        part = FileStore(whole.file, count * array.nbytes, dtype, Layout.contiguous(array.shape))
        weakref.finalize(part, id, whole)  # The file goes with the last of its parts.
        part.write(part.layout, array)
        part.release()
        return part
