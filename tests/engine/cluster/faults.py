"""What tests do to workers, through `Client.run`. `heal` undoes it."""

import contextlib
import itertools
import os
import signal
import time
import types
from unittest import mock

from distributed import Status, get_worker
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


def around_write(number, fault, signs):
    """The first worker to come to its write of that number, counted from 0, does it inside `fault(signs)`.

    Which worker gets a task is up to Dask, so all are told, and the one that is hit puts its address in `victim`.
    """
    numbers = itertools.count()

    def is_first():
        with contextlib.suppress(FileExistsError):
            (signs / "victim").symlink_to(get_worker().address)
            return True

    def pwrite(*details, real=os.pwrite):
        with fault(signs) if next(numbers) == number and is_first() else contextlib.nullcontext():
            return real(*details)

    patch("os.pwrite", pwrite)


def victim(signs):
    return until(lambda: (signs / "victim").is_symlink() and os.readlink(signs / "victim"))


def die(*ignored):
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def freeze(signs):
    os.kill(os.getpid(), signal.SIGSTOP)
    yield
    (signs / "written").touch()


@contextlib.contextmanager
def stall(signs):
    until((signs / "go").exists)
    yield
    (signs / "written").touch()


def nap(number):
    time.sleep(0.05)
    return number
