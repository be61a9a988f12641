"""NVRTC and launches, by way of the host's C compiler."""

import collections
import ctypes
import hashlib
import re
import subprocess
import tempfile
import threading
import types
from functools import cache
from pathlib import Path

import numpy as np

from tcalc.engine.kernels.compiler import find_compiler
from tcalc.engine.kernels.kernel_cache import load_cached
from tests.engine.gpu.double.arrays import ndarray
from tests.engine.gpu.double.cuda import COUNTS, MEMORY, PINNED, getDevice

NVRTC = "NVRTCError getVersion getSupportedArchs createProgram compileProgram getCUBIN getProgramLog destroyProgram"
NVRTC = NVRTC.split()
HISTORY = types.SimpleNamespace(backwards=False, shapes=collections.deque(maxlen=64))
"""Each launch runs its threads in the opposite order to the one before. A shape is its blocks and their threads."""

_HERE = Path(__file__).parent
_UNARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh cbrt erf erfc"
_MATH = dict.fromkeys(f"{_UNARY} lgamma tgamma fabs sqrt floor ceil trunc rint".split(), 1)
_MATH |= dict.fromkeys(["pow", "hypot", "atan2", "fmod", "copysign", "fmin", "fmax"], 2) | {"fma": 3}
_HEADER = (_HERE / "device.h").read_text() + "".join(
    f"{kind} {name}{suffix}({', '.join([kind] * arity)});\n"
    for name, arity in _MATH.items()
    for kind, suffix in (("double", ""), ("float", "f"))
)
_FLAGS = "-shared -fPIC -pipe -ffp-contract=off -fno-builtin-hypot -fno-strict-aliasing"
_FLAGS += " -Werror=implicit-function-declaration"
_ENTRY = "\nconst int sizes[] = {%s, 0};\nvoid entry(void **a) { kernel(%s); }"
_one_at_a_time = threading.Lock()


class NVRTCError(RuntimeError):
    pass


def _build(text, path, *flags):
    command = [*find_compiler(), *_FLAGS.split(), *flags, "-x", "c", "-", "-o", path]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


@cache
def _scheduler():
    text = (_HERE / "scheduler.c").read_text()

    def build(path):
        assert not (log := _build(text, path, "-O2")), log

    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    launch = load_cached(text, ".so", build, lambda path: ctypes.CDLL(path, ctypes.RTLD_GLOBAL)).launch
    launch.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 3, ctypes.c_void_p, ctypes.c_size_t]
    launch.restype = ctypes.c_char_p
    return launch


def getVersion():
    """It is part of the cache's key, which keeps these builds apart from real ones."""
    return "double", hashlib.sha256((_HEADER + _FLAGS + _ENTRY).encode()).hexdigest()


def getSupportedArchs():
    return (75, 80, 90)


def createProgram(src, name, headers, include_names):
    return types.SimpleNamespace(source=src, log="", cubin=None)


def compileProgram(prog, options):
    assert {"--gpu-architecture=sm_90", "--ftz=false", "--fmad=false"} <= set(options)
    assert "#include" not in prog.source
    declarations = re.search(r"\bkernel\((.*?)\)", prog.source)[1].split(",")
    kinds = [re.sub(r"\w+$", "", declaration) for declaration in declarations]
    sizes, arguments = (f"sizeof({kind})" for kind in kinds), (f"*({kind} *)a[{at}]" for at, kind in enumerate(kinds))
    text = _HEADER + prog.source.replace('extern "C"', "static") + _ENTRY % (", ".join(sizes), ", ".join(arguments))
    with tempfile.TemporaryDirectory() as folder:
        prog.log = _build(text, f"{folder}/kernel.so", "-O0", "-nostdlib", "-fno-asynchronous-unwind-tables")
        if prog.log:
            raise NVRTCError("NVRTC_ERROR_COMPILATION (6)")
        prog.cubin = Path(folder, "kernel.so").read_bytes() + b"end\0"


def getCUBIN(prog):
    return prog.cubin[:-1]


def getProgramLog(prog):
    return prog.log


def destroyProgram(prog):
    prog.cubin = None


@cache
def _loaded(cubin):
    _scheduler()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name := hashlib.sha256(cubin).hexdigest()).write_bytes(cubin)
        return ctypes.CDLL(f"{folder}/{name}")


class Module:
    def load(self, cubin):
        assert type(cubin) is bytes and b"end\0" in cubin[-40:], "the cubin is cut short"
        self._library = _loaded(cubin)

    def get_function(self, name):
        assert name == "kernel"
        return self._launch

    def _launch(self, grid, block, args):
        assert type(grid) is type(block) is tuple and all(type(n) is int and n > 0 for n in grid + block)
        (blocks,), (threads,) = grid, block
        assert blocks < 2**31 and threads <= 1024
        values = list(map(_by_value, args))
        sizes = (ctypes.c_int * (len(args) + 1)).in_dll(self._library, "sizes")
        assert [value.nbytes for value in values] + [0] == list(sizes) and sum(sizes) <= 4096
        addresses = np.array([value.ctypes.data for value in values], np.uintp)
        with _one_at_a_time:
            memory = [(block.start, block.end) for block in MEMORY.live.copy().values() if block.device == getDevice()]
            memory = np.array(sorted(memory + list(PINNED.copy().values())), np.uintp)
            COUNTS.launches += 1
            HISTORY.shapes.append((blocks, threads))
            HISTORY.backwards = not HISTORY.backwards
            shape = (blocks, threads, HISTORY.backwards)
            fault = _scheduler()(self._library.entry, addresses.ctypes.data, *shape, memory.ctypes.data, len(memory))
        assert not fault, fault


def _by_value(argument):
    if argument is None or isinstance(argument, ndarray):
        return np.array([0 if argument is None else argument.data.ptr], np.uintp)
    assert isinstance(argument, np.ndarray) and argument.size == 1, "CuPy would pass this without checking it"
    return argument
