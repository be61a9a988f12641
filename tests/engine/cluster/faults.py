"""What tests do to workers, through `Client.run`. `heal` undoes it."""

import contextlib
import itertools
import os
import signal
import time
import types
from pathlib import Path
from unittest import mock

from distributed import Status
from distributed.worker import thread_state

from tests.engine.cluster.farm import until

WRITES = []


def heal(dask_worker):
    mock.patch.stopall()
    WRITES.clear()
    set_paused(False, dask_worker)


def set_paused(paused, dask_worker):
    if paused != (dask_worker.status == Status.paused):
        dask_worker.status = Status.paused if paused else Status.running


def patch(target, value):
    mock.patch(target, value).start()


def hide_the_compiler():
    mock.patch.dict(os.environ, CC="/nonexistent/cc").start()


def renumber_inodes():
    def stat(*arguments, real=os.stat, **options):
        status = real(*arguments, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return types.SimpleNamespace(**fields | {"st_ino": status.st_ino + 1})

    patch("os.stat", stat)


def recording_pwrite(descriptor, data, position, real=os.pwrite):
    """Notes the writer, the file and the span."""
    count = real(descriptor, data, position)
    WRITES.append((getattr(thread_state, "key", "client"), os.fstat(descriptor).st_ino, position, position + count))
    return count


def recorded_writes():
    return WRITES


def around_write(number, fault, *arguments):
    """The write of that number, counted from 0, happens inside the context `fault(*arguments)`."""
    numbers = itertools.count()

    def pwrite(*details, real=os.pwrite):
        with fault(*arguments) if next(numbers) == number else contextlib.nullcontext():
            return real(*details)

    patch("os.pwrite", pwrite)


def die(*ignored):
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def stall(folder, freezes):
    """Until `go` appears in the folder. The files `stalled` and `written` tell how far it is."""
    Path(folder, "stalled").touch()
    if freezes:
        os.kill(os.getpid(), signal.SIGSTOP)
    else:
        until(Path(folder, "go").exists)
    yield
    Path(folder, "written").touch()


def nap(number):
    time.sleep(0.05)
    return number
