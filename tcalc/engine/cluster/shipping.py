"""How a function gets to the workers, with its arrays and files, and what they check before they run it."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tcalc.dtypes import Array
from tcalc.engine.kernels.compiler import BuildError, find_compiler
from tcalc.engine.settings import Settings
from tcalc.errors import FileError, TcalcError
from tcalc.storage import OpenFile

Parcel = list[Array]
"""A pickle, and then the memory of its arrays, which is not copied. All are bytes."""

_ALIGNMENT = 16
_SHARE_FILES = "inputs, outputs and TMPDIR must be on a file system that all workers have under the same path"


def for_workers(settings: Settings) -> Settings:
    """Workers compile if this machine does: NumPy and C may differ in the last bit, and one run must not mix them."""
    jit = "never" if settings.jit == "auto" and not find_compiler() else settings.jit
    return settings._replace(cluster=None, progress=None, threads=1, jit=jit, needs_compiler=True)


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, buffers: list[pickle.PickleBuffer]) -> None:
        super().__init__(stream, 5, buffer_callback=buffers.append)
        self.files: list[OpenFile] = []

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, OpenFile) and os.path.isabs(value.path) and os.path.isfile(value.path):
            self.files.append(value)
        return NotImplemented


def pack(function: Callable[[Any], Any]) -> Parcel:
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    packer = _Packer(stream, buffers)
    packer.dump(function)
    for file in packer.files:
        if file.writable:
            file.flush()
    packer.dump([file.path for file in packer.files])
    return [np.frombuffer(raw, np.uint8) for raw in [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]]


def size_of(parcel: Parcel) -> int:
    return sum(part.nbytes for part in parcel)


class Receiver:
    """What a worker calls for each task. An error is an answer too, so that Dask logs no traceback for it."""

    def __init__(self) -> None:
        self._tcalc, self._numpy = sys.modules["tcalc"].__version__, np.__version__
        self._function: Callable[[Any], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_function": None}

    def __call__(self, parcel: Parcel, task: bytes) -> bytes:
        """The answer and the notes."""
        # Dask compares versions when a client connects, which is before an adaptive cluster has workers.
        notes = [f"a worker has NumPy {np.__version__}, and this is {self._numpy}, so the last bits may differ"]
        try:
            self._function = self._function or self._unpack(parcel)
            answer = self._function(pickle.loads(task))
        except BuildError as error:
            hint = "give every worker a C compiler, or use --jit never; NumPy in its place would give other bits"
            answer = TcalcError(f"{_this_worker()} {error.message}", hint=hint)
        except TcalcError as error:
            answer = error
        return pickle.dumps((answer, notes if np.__version__ != self._numpy else []))

    def _unpack(self, parcel: Parcel) -> Callable[[Any], Any]:
        if self._tcalc != (version := sys.modules["tcalc"].__version__):
            raise TcalcError(f"{_this_worker()} has tcalc {version}, and this is {self._tcalc}")
        buffers = [part.copy() if part.ctypes.data % _ALIGNMENT else part for part in parcel[1:]]
        unpickler = pickle.Unpickler(io.BytesIO(parcel[0].data), buffers=buffers)
        function = unpickler.load()
        require_visible(unpickler.load())
        return function


def require_visible(paths: Iterable[str]) -> None:
    """On a worker. Looks for one path of each folder."""
    for path in {os.path.dirname(path): path for path in paths}.values():
        if not os.access(path, os.R_OK):
            shown = os.path.dirname(path) if os.path.basename(path).startswith(".tcalc-") else path
            raise FileError(shown, f"{_this_worker()} cannot see this", hint=_SHARE_FILES)


def on_this_worker(error: FileError) -> FileError:
    return FileError(f"on {_this_worker()}: {error.message}", hint=error.hint or _SHARE_FILES)


def _this_worker() -> str:
    from distributed import get_worker

    return f"the worker {get_worker().address}"
