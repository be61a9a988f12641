"""Finding a GPU that works, building kernels for it, and putting its failures into words."""

from __future__ import annotations

import contextlib
import re
import threading
import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tcalc.dtypes import BFLOAT16, DTYPES, Array, DType, Shape
from tcalc.engine.kernels.kernel_cache import load_cached
from tcalc.engine.run.threads import run_in_threads
from tcalc.engine.settings import Settings
from tcalc.errors import LimitError, TcalcError, shorten
from tcalc.storage import Layout

DeviceArray = Any
"""A CuPy array. It holds bfloat16 as uint16, so its dtype must be known from elsewhere."""

# CuPy's own way to NVRTC ends every list of options with -ftz=true, so we call NVRTC ourselves.
_OPTIONS = ("--ftz=false", "--fmad=false", "--prec-div=true", "--prec-sqrt=true")
_ROOMY = 128
"""Registers for a thread."""
_PROBE = 'extern "C" __global__ void kernel(int *answer) { *answer = 42; }'
_OUT_OF_MEMORY, _OLD_DRIVER, _NO_DEVICE = 2, 35, 100
_OLDEST_CUPY = (14, 1)
_EXTRAS = "install tcalc with the extra cuda12 or cuda13, after the CUDA version that nvidia-smi shows"
_USE_CPU = "or use --engine numpy"


def device_storage(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.uint16) if dtype is BFLOAT16 else dtype.storage


def current_gpu() -> Gpu:
    """CuPy's current device, once a kernel has run on it."""
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            raise _unusable("CuPy is not installed", _EXTRAS) from None
        raise _unusable(f"CuPy does not load: {_cause(error)}", _EXTRAS) from None
    # 14.0 indexes a view that spans over 2 GiB with 32 bits.
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < _OLDEST_CUPY:
        raise _unusable(f"CuPy {cupy.__version__} gives wrong numbers on large views", "upgrade CuPy to 14.1 or later")
    with explained():
        return _probed(cupy, _device_number(cupy))


def _device_number(cupy: Any) -> int:
    runtime = cupy.cuda.runtime
    try:
        if not runtime.driverGetVersion():
            raise _unusable("no NVIDIA driver was found", "install the driver (in a container, pass the GPU through)")
        runtime.getDeviceCount()
        return runtime.getDevice()
    except runtime.CUDARuntimeError as error:
        if error.status == _OLD_DRIVER:
            raise _unusable("the NVIDIA driver is too old for this CuPy", f"update the driver, {_EXTRAS}") from None
        if error.status == _NO_DEVICE:
            raise _unusable("the driver shows no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES") from None
        raise


@cache
def _probed(cupy: Any, number: int) -> Gpu:
    gpu = Gpu(cupy, number)
    answer = gpu.upload(np.zeros(1, np.int32))
    gpu.load(_PROBE)[0]((1,), (1,), (answer,))
    if answer.get()[0] != 42:
        raise _unusable("a test kernel gave a wrong answer", "check the GPU with nvidia-smi")
    return gpu


class Gpu:
    """One device. Work goes to the calling thread's current stream, and memory comes from CuPy's pool."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy = cupy
        self.number = number
        self.architecture = int(cupy.cuda.Device(number).compute_capability)
        try:
            self._nvrtc_version = cupy.cuda.nvrtc.getVersion()
        except (ImportError, OSError, RuntimeError):
            raise _unusable("NVRTC, CUDA's run-time compiler, was not found", _EXTRAS) from None
        if self.architecture not in cupy.cuda.nvrtc.getSupportedArchs():
            problem = f"NVRTC {self._nvrtc_version[0]} cannot compile for this GPU (sm_{self.architecture})"
            raise _unusable(problem, "install the extra cuda12 for an older GPU, and cuda13 for a newer one")
        self._functions: dict[str, Any] = {}
        self._building = threading.Lock()
        self._idle_streams: list[Any] = []
        self.alarm = Alarm(self)

    def load(self, *sources: str) -> list[Any]:
        """The function `kernel` of each CUDA text, to be called with `(grid, block, arguments)`."""
        with self._building:
            missing = [source for source in dict.fromkeys(sources) if source not in self._functions]
            cubins: dict[int, bytes] = {}

            def build(at: int) -> None:
                cubins[at] = self._cubin(missing[at])

            run_in_threads(len(missing), lambda: build, min(len(missing), Settings().thread_count))
            for at, cubin in cubins.items():
                (module := self.cupy.cuda.Module()).load(cubin)
                self._functions[missing[at]] = module.get_function("kernel")
            return [self._functions[source] for source in sources]

    def _cubin(self, source: str) -> bytes:
        def build(path: str) -> None:
            Path(path).write_bytes(compile_cubin(self.cupy.cuda.nvrtc, source, self.architecture)[0])

        key = repr((source, _OPTIONS, self.architecture, self._nvrtc_version))
        return load_cached(key, ".cubin", build, lambda path: Path(path).read_bytes())

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        return self.cupy.empty(shape, device_storage(dtype))

    def array_at(self, address: int, dtype: DType, layout: Layout) -> DeviceArray:
        """The elements from an address on. The array does not keep its memory alive."""
        if not layout.size:
            return self.empty(layout.shape, dtype)
        cuda, size, reach = self.cupy.cuda, dtype.itemsize, layout._replace(offset=0).reach()
        memory = cuda.UnownedMemory(address + reach.start * size, len(reach) * size, None, self.number)
        strides = tuple(stride * size for stride in layout.strides)
        first = cuda.MemoryPointer(memory, -reach.start * size)
        return self.cupy.ndarray(layout.shape, device_storage(dtype), first, strides)

    def pinned(self, size: int, dtype: DType) -> Array:
        """A flat host array that the GPU can copy to and from while the host does something else."""
        return np.frombuffer(self.cupy.cuda.alloc_pinned_memory(size * dtype.itemsize), dtype.storage, size)

    def upload(self, array: Array) -> DeviceArray:
        """A copy that is complete, so that any stream may use it. `cupy.asarray` would first pin as much memory."""
        array = np.asarray(array.view(np.uint16) if array.dtype.kind == "V" else array, order="C")
        copy = self.cupy.empty(array.shape, array.dtype)
        copy.data.copy_from_host_async(array.ctypes.data, array.nbytes)
        self.wait()
        return copy

    def download(self, array: DeviceArray, dtype: DType) -> Array:
        """A contiguous array, in storage form."""
        copy = np.empty(array.shape, dtype.storage)
        array.data.copy_to_host_async(copy.ctypes.data, copy.nbytes)
        self.wait()
        return copy

    def wait(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        """For any thread: its work overlaps that of others, and is complete at the end."""
        with self.cupy.cuda.Device(self.number):
            try:
                stream = self._idle_streams.pop()  # the pool keeps freed memory by stream, so streams are reused
            except IndexError:
                stream = self.cupy.cuda.Stream(non_blocking=True)
            try:
                with stream:
                    yield
            finally:
                stream.synchronize()
                self._idle_streams.append(stream)

    def capacity(self) -> int:
        """Its memory, or as much of it as CuPy's pool is limited to."""
        total = self.cupy.cuda.runtime.memGetInfo()[1]
        return min(total, self.cupy.get_default_memory_pool().get_limit() or total)

    def release_memory(self) -> None:
        """What CuPy's pool holds in reserve, no other library can use."""
        self.cupy.get_default_memory_pool().free_all_blocks()

    def free_memory(self) -> int:
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


class Alarm:
    """A word in the host's memory for each thread, which a kernel sets when it meets bad data."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._own = threading.local()

    def address(self) -> int:
        own = self._own
        if not hasattr(own, "word"):
            own.word, own.event = self._gpu.pinned(1, DTYPES["int32"]), self._gpu.cupy.cuda.Event(disable_timing=True)
            own.word[0], own.address = 0, own.word.ctypes.data
        return own.address

    def mark(self) -> None:
        """`was_raised` will wait for the work that is queued by now, and for no more."""
        self._own.event.record()

    def was_raised(self) -> bool:
        own = self._own
        own.event.synchronize()
        was_raised, own.word[0] = bool(own.word[0]), 0
        return was_raised


def compile_cubin(nvrtc: Any, source: str, architecture: int) -> tuple[bytes, str]:
    """Machine code for a GPU, and the assembler's report. This needs no driver."""
    cubin, report = _compiled(nvrtc, source, architecture)
    spills, registers = (re.search(pattern, report) for pattern in (r"[1-9]\d* bytes spill", r"Used (\d+) registers"))
    if spills and registers and int(registers[1]) < _ROOMY:
        # Left to itself, the assembler spills a few values to fit one more block on a multiprocessor.
        bounds = f"__launch_bounds__(THREADS, (65536 / {_ROOMY} + THREADS - 1) / THREADS)"
        return _compiled(nvrtc, source.replace("__launch_bounds__(THREADS)", bounds), architecture)
    return cubin, report


def _compiled(nvrtc: Any, source: str, architecture: int) -> tuple[bytes, str]:
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    try:
        nvrtc.compileProgram(program, (f"--gpu-architecture=sm_{architecture}", "--ptxas-options=-v", *_OPTIONS))
        # CuPy takes the last byte for the end of a string.
        return nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program)
        complaint = next((line for line in log.splitlines() if "error" in line), str(error))
        raise _unusable(f"NVRTC cannot compile a kernel: {shorten(complaint, 300)}", _EXTRAS) from None
    finally:
        nvrtc.destroyProgram(program)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns what CuPy and CUDA raise into errors for the user."""
    try:
        yield
    except Exception as error:
        kind = type(error).__name__
        if isinstance(error, ImportError) or kind == "DynamicLibNotFoundError":
            raise _unusable(f"a CUDA library is missing: {_cause(error)}", _EXTRAS) from None
        if not _is_from_cupy(error):
            raise
        is_full = kind in ("CUDARuntimeError", "CUDADriverError") and getattr(error, "status", 0) == _OUT_OF_MEMORY
        if is_full or isinstance(error, MemoryError) or "ALLOC_FAILED" in str(error):
            hint = f"stop other programs on it (see nvidia-smi), work on a slice, {_USE_CPU}"
            raise LimitError(f"the GPU ran out of memory: {_cause(error)}", hint=hint) from None
        raise _unusable(f"CUDA failed: {_cause(error)}", "check the GPU with nvidia-smi") from None


def _is_from_cupy(error: Exception) -> bool:
    """CuPy reports a broken installation, such as missing headers, as a plain RuntimeError.

    Thrust, which sorts, reports a full GPU as a plain MemoryError.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_plain = type(error) in (RuntimeError, MemoryError)
    origin = frame.f_globals.get("__name__", "") if is_plain else type(error).__module__
    return origin.startswith(("cupy", "cuda."))


def _unusable(cause: str, remedy: str) -> TcalcError:
    return TcalcError(f"the cupy engine cannot run: {cause}", hint=f"{remedy}, {_USE_CPU}")


def _cause(error: BaseException) -> str:
    return shorten(str(error.__cause__ or error).strip().partition("\n")[0], 200)
