"""Memory and streams."""

import contextlib
import ctypes
import threading
import types
import weakref

import numpy as np

POISON = 0xCD
COUNTS = types.SimpleNamespace(
    bytes_in=0, bytes_out=0, waits=0, launches=0, products=0, half_products=0, pinned_allocations=0, memory_queries=0
)
"""What tests want to bound. A call of CuPy's that computes counts as one launch."""


@contextlib.contextmanager
def counted():
    """Gives what `COUNTS` has gained by the end."""
    before, gained = vars(COUNTS).copy(), types.SimpleNamespace()
    yield gained
    vars(gained).update({name: count - before[name] for name, count in vars(COUNTS).items()})


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"

    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.driver"


class OutOfMemoryError(MemoryError):
    __module__ = "cupy.cuda.memory"


class Memory:
    """The device's allocations."""

    def __init__(self):
        self.capacity = 1 << 33
        self.used = 0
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


def memGetInfo():
    COUNTS.memory_queries += 1
    return MEMORY.capacity - MEMORY.used, MEMORY.capacity


class Block:
    def __init__(self, owner):
        self.owner = weakref.ref(owner)
        self.start, self.end = np.lib.array_utils.byte_bounds(owner)
        self.device = getDevice()
        self.claim()

    def claim(self):
        self.stream, self.epoch = get_current_stream(), get_current_stream().epoch

    def use(self):
        """Side streams share what they only read, so they claim no more than what they allocate."""
        assert self.device == getDevice(), "this memory is on another device"
        is_ordered = self.stream is get_current_stream() or self.epoch < self.stream.epoch
        assert is_ordered, "another stream may still be working on this memory"
        if get_current_stream().is_callers:
            self.claim()


class Window:
    """Lets NumPy view a block in any way, and keeps it alive."""

    def __init__(self, block, **interface):
        self.block, self.owner = block, block.owner()
        self.__array_interface__ = {"version": 3, **interface}


class MemoryPointer:
    def __init__(self, block, ptr):
        if block.device == getDevice():  # or else it is only looked at, as kernels and copies make sure
            block.use()
        self._block, self._owner, self.ptr = block, block.owner(), ptr
        self.device_id = block.device

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self._block, self.ptr + offset)

    def _check(self, mem, size):
        self._block.use()
        assert type(mem) is int and type(size) is int
        assert not size or self._block.start <= self.ptr <= self._block.end - size, "a copy leaves its allocation"

    def copy_from_host_async(self, mem, size):
        self._check(mem, size)
        COUNTS.bytes_in += size
        content = ctypes.string_at(mem, size)
        ctypes.memmove(self.ptr, content, size)

        def finish():
            assert ctypes.string_at(mem, size) == content, "a buffer changed while it was being copied"

        get_current_stream().pending.append(finish)

    def copy_to_host_async(self, mem, size):
        self._check(mem, size)
        COUNTS.bytes_out += size
        content = ctypes.string_at(self.ptr, size)
        ctypes.memset(mem, POISON, size)
        get_current_stream().pending.append(lambda: ctypes.memmove(mem, content, size))


def alloc(size):
    assert type(size) is int
    array = np.full(size, POISON, np.uint8)
    return MemoryPointer(MEMORY.block_of(array), array.ctypes.data)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        blocks = [block for block in MEMORY.live.copy().values() if block.start <= ptr <= block.end - size]
        assert blocks and blocks[0].device == device_id, "this is no memory of that device"
        self.block, self.ptr = blocks[0], ptr


def pointer_into(memory, offset):
    return MemoryPointer(memory.block, memory.ptr + offset)


PINNED = {}
"""Kernels can reach it too."""


def alloc_pinned_memory(size):
    COUNTS.pinned_allocations += 1
    array = np.full(1 << size.bit_length(), POISON, np.uint8)  # the pool rounds up
    PINNED[id(array)] = np.lib.array_utils.byte_bounds(array)
    weakref.finalize(array, PINNED.pop, id(array)).atexit = False
    return array


class Event:
    def __init__(self, disable_timing=False):
        self._launches = None

    def record(self):
        self._launches = COUNTS.launches

    def synchronize(self):
        """With later work in the queue, the device stays busy meanwhile."""
        COUNTS.waits += self._launches == COUNTS.launches


_thread = threading.local()


class Stream:
    is_callers = False

    def __init__(self, non_blocking=False):
        self.ptr = id(self)
        self.pending = []
        self.epoch = 0
        self._lock = threading.Lock()

    def synchronize(self):
        with self._lock:
            while self.pending:
                self.pending.pop(0)()
            self.epoch += 1
            COUNTS.waits += 1

    def __enter__(self):
        vars(_thread).setdefault("streams", []).append(self)
        return self

    def __exit__(self, *_):
        _thread.streams.pop()


DEFAULT_STREAM = Stream()
DEFAULT_STREAM.ptr, DEFAULT_STREAM.is_callers = 0, True


def get_current_stream():
    return (getattr(_thread, "streams", None) or [DEFAULT_STREAM])[-1]


def getDevice():
    return (getattr(_thread, "devices", None) or [0])[-1]


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        vars(_thread).setdefault("devices", []).append(self.id)

    def __exit__(self, *_):
        _thread.devices.pop()
