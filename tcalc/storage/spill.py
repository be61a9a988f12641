"""Spilling: temporary files for tensors that should not stay in memory."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import weakref

from tcalc.dtypes import DType, Shape
from tcalc.errors import FileError, LimitError, byte_size
from tcalc.storage.file import FileStore, OpenFile
from tcalc.storage.layout import Layout


def spill_store(shape: Shape, dtype: DType, folder: str | None = None) -> FileStore:
    """A writable store in `folder`, or else in the temporary folder. Its file goes when the store does."""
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
