"""Memory and streams."""

import contextlib
import ctypes
import threading
import weakref

import numpy as np

POISON = 0xCD


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"

    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"


class Memory:
    """The device's allocations, and counts of what tests want to bound."""

    def __init__(self):
        self.capacity = 1 << 33
        self.used = self.bytes_in = self.bytes_out = self.pinned_allocations = 0
        self.live = {}
        self._lock = threading.RLock()

    def block_of(self, array):
        while isinstance(array.base, np.ndarray):
            array = array.base
        if isinstance(array.base, Window):
            return array.base.block
        with self._lock:
            if id(array) not in self.live:
                if self.used + array.nbytes > self.capacity:
                    raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
                self.used += array.nbytes
                self.live[id(array)] = Block(array)
                weakref.finalize(array, self._free, id(array)).atexit = False
            return self.live[id(array)]

    def _free(self, key):
        with self._lock:
            block = self.live.pop(key)
            self.used -= block.end - block.start


MEMORY = Memory()


class Block:
    def __init__(self, owner):
        self.owner = weakref.ref(owner)
        self.start, self.end = np.lib.array_utils.byte_bounds(owner)
        self.default_epoch = -1

    def use(self):
        if get_current_stream() is DEFAULT_STREAM:
            self.default_epoch = DEFAULT_STREAM.epoch
        else:
            assert self.default_epoch < DEFAULT_STREAM.epoch, "the default stream may still be working on this memory"


class Window:
    """Lets NumPy view a block in any way, and keeps it alive."""

    def __init__(self, block, **interface):
        self.block, self.owner = block, block.owner()
        self.__array_interface__ = {"version": 3, **interface}


class MemoryPointer:
    def __init__(self, block, ptr):
        block.use()
        self._block, self._owner, self.ptr = block, block.owner(), ptr

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self._block, self.ptr + offset)

    def _check(self, mem, size):
        assert type(mem) is int and type(size) is int
        assert not size or self._block.start <= self.ptr <= self._block.end - size, "a copy leaves its allocation"

    def copy_from_host_async(self, mem, size):
        self._check(mem, size)
        MEMORY.bytes_in += size
        content = ctypes.string_at(mem, size)
        ctypes.memmove(self.ptr, content, size)

        def finish():
            assert ctypes.string_at(mem, size) == content, "a buffer changed while it was being copied"

        get_current_stream().pending.append(finish)

    def copy_to_host_async(self, mem, size):
        self._check(mem, size)
        MEMORY.bytes_out += size
        content = ctypes.string_at(self.ptr, size)
        ctypes.memset(mem, POISON, size)
        get_current_stream().pending.append(lambda: ctypes.memmove(mem, content, size))


def alloc_pinned_memory(size):
    MEMORY.pinned_allocations += 1
    return bytearray([POISON]) * (1 << size.bit_length())  # the pool rounds up


_thread = threading.local()


class Stream:
    def __init__(self, non_blocking=False):
        self.pending = []
        self.epoch = 0
        self._lock = threading.Lock()

    def synchronize(self):
        with self._lock:
            while self.pending:
                self.pending.pop(0)()
            self.epoch += 1

    def __enter__(self):
        self._outer, _thread.stream = get_current_stream(), self
        return self

    def __exit__(self, *_):
        _thread.stream = self._outer


DEFAULT_STREAM = Stream()


def get_current_stream():
    return getattr(_thread, "stream", DEFAULT_STREAM)


class Device(contextlib.nullcontext):
    compute_capability = "90"
