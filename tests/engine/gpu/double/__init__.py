"""A strict stand-in for CuPy, which runs the generated CUDA on the host.

It is there to fail: device arrays are opaque, new memory is poisoned, copies arrive only when their stream is waited
for, every access of a kernel is checked, and CuPy's known faults are reproduced.
"""

import contextlib
import sys
import types
from functools import cache

import numpy as np
import scipy.linalg
import scipy.special

from tests.engine.gpu.double import arrays, cublas, cuda, functions, kernels

CUBLAS = ["gemmStridedBatchedEx", "setMathMode"]


def _module(name, fallback=None, **members):
    module = types.ModuleType(name)
    vars(module).update(members)
    if fallback:

        def find(name):
            if name.startswith("_"):
                raise AttributeError(name)
            return functions.on_device(getattr(fallback, name))

        module.__getattr__ = find
    return module


def make_modules():
    """By name. The engine takes each new set for another GPU."""
    runtime = _module(
        "runtime",
        CUDARuntimeError=cuda.CUDARuntimeError,
        driverGetVersion=lambda: 13000,
        deviceSynchronize=lambda: cuda.DEFAULT_STREAM.synchronize(),
        getDeviceCount=lambda: 1,
        getDevice=cuda.getDevice,
        getDeviceProperties=lambda device: {"name": b"no GPU"},
        memGetInfo=cuda.memGetInfo,
    )
    nvrtc = _module("nvrtc", **{name: getattr(kernels, name) for name in kernels.NVRTC})
    pool = types.SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: cuda.MEMORY.used, get_limit=lambda: 0)
    pool.free_all_blocks = lambda: None
    cupy = _module(
        "cupy",
        np,
        __version__="14.1.0+double",
        ndarray=arrays.ndarray,
        asnumpy=lambda a: a.get(),
        get_default_memory_pool=lambda: pool,
        cuda=_module(
            "cupy.cuda",
            runtime=runtime,
            nvrtc=nvrtc,
            Module=kernels.Module,
            Device=cuda.Device,
            Stream=cuda.Stream,
            Event=cuda.Event,
            alloc=cuda.alloc,
            cublas=_module("cublas", **{name: getattr(cublas, name) for name in CUBLAS}),
            UnownedMemory=cuda.UnownedMemory,
            MemoryPointer=cuda.pointer_into,
            device=_module("cupy.cuda.device", get_cublas_handle=cublas.get_cublas_handle),
            get_current_stream=cuda.get_current_stream,
            alloc_pinned_memory=cuda.alloc_pinned_memory,
        ),
        fft=_module("cupy.fft", np.fft),
        linalg=_module("cupy.linalg", np.linalg, **functions.LINALG),
        **functions.UNLIKE_NUMPY,
    )
    return {
        "cupy": cupy,
        "cupyx": _module("cupyx", errstate=functions.errstate),
        "cupyx.scipy.linalg": _module("cupyx.scipy.linalg", scipy.linalg),
        "cupyx.scipy.special": _module("cupyx.scipy.special", scipy.special, **functions.SPECIAL),
    }


_shared_modules = cache(make_modules)


@contextlib.contextmanager
def installed(modules=None):
    """`import cupy` gives the double meanwhile."""
    modules = modules or _shared_modules()
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield modules["cupy"]
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(before)
