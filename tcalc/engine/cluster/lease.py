"""Fencing off late writers. Dask cannot stop a running task, and a worker that it gave up on may wake at any time."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator

from tcalc.engine.cluster.shipping import require_visible
from tcalc.errors import FileError
from tcalc.storage import OpenFile

_MOST_SWEEPS = 100


class Lease:
    """A hidden folder. Workers may write only while it exists, and a worker that writes has an entry in it.

    Removing a folder is atomic, also over a network, and fails unless it is empty. So once it is gone no worker can
    begin, and if it went at the first try, none is in the middle.
    """

    def __init__(self, parent: str) -> None:
        self.path = os.path.join(parent, f".tcalc-{os.urandom(8).hex()}")

    def __enter__(self) -> Lease:
        try:
            os.mkdir(self.path)
        except OSError as error:
            raise FileError.from_os(os.path.dirname(self.path), "write", error) from None
        return self

    def __exit__(self, *details: object) -> None:
        with contextlib.suppress(FileError):
            self.revoke()

    def revoke(self) -> bool:
        """Whether a worker may still be writing."""
        for sweeps in range(_MOST_SWEEPS):
            try:
                os.rmdir(self.path)
            except FileNotFoundError:
                return True
            except OSError as error:
                failure = error
                shutil.rmtree(self.path, ignore_errors=True)
            else:
                return sweeps > 0
        raise FileError.from_os(self.path, "remove", failure)

    def require(self) -> None:
        """On a worker. One that has a folder of the same name on a disk of its own fails here too."""
        require_visible([self.path])

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """On a worker, around its writes and the closing of their files. After a failure the entry stays."""
        entry = os.path.join(self.path, os.urandom(8).hex())
        try:
            os.mkdir(entry)
        except OSError as error:
            self.require()
            raise FileError.from_os(os.path.dirname(self.path), "write", error) from None
        yield
        with contextlib.suppress(OSError):
            os.rmdir(entry)


def move_to_copy(file: OpenFile) -> None:
    """Goes on in a copy of a temporary file, which late writers have neither open nor a name for."""
    file.flush()
    other = os.path.join(os.path.dirname(file.path), f".tcalc-{os.urandom(8).hex()}.part")
    try:
        shutil.copy(file.path, other)
        file.path, other = other, file.path
    except OSError as error:
        raise FileError.from_os(file.label, "write", error) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(other)
