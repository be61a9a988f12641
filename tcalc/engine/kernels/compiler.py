"""Building C with the system's compiler."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import shutil
from collections.abc import Callable
from functools import cache, lru_cache

from numpy._core._multiarray_umath import __cpu_features__

from tcalc.dtypes import Array
from tcalc.engine.kernels.kernel_cache import load_cached
from tcalc.errors import TcalcError, shorten

_UNARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh cbrt erf erfc"
_VECTORISABLE = dict.fromkeys(_UNARY.split(), 1) | {"pow": 2, "hypot": 2, "atan2": 2}
_OTHERS = {"fabs": 1, "sqrt": 1, "floor": 1, "ceil": 1, "trunc": 1, "rint": 1, "lgamma": 1}
_OTHERS |= {"fmod": 2, "copysign": 2, "fma": 3}
# No -ffast-math, and no fused multiply-add that the source does not ask for: results follow IEEE 754.
_FLAGS = (
    "-O2 -ftree-vectorize -shared -fPIC -fopenmp-simd "
    "-fno-math-errno -fno-trapping-math -ffp-contract=off -fno-strict-aliasing"
)
_GCC_FLAGS = (
    # These passes move work into the branches of a `?:`, after which GCC cannot vectorise the loop.
    "-fno-tree-sink -fno-thread-jumps -fno-tree-pre -fno-split-paths "
    # A block stays in registers from one loop to the next. As a memcpy, its narrow stores would stall the wide loads.
    "-fpeel-loops -fno-tree-loop-distribute-patterns "
    # The vectors of a block take turns, which hides the latency of a long chain such as exp's.
    "-fschedule-insns -fsched-pressure"
)
_PREAMBLE = """#define TC_INLINE static inline __attribute__((always_inline))
#define TC_INFINITY __builtin_inf()
#define memcpy __builtin_memcpy"""
_BUILD_SECONDS = 120


class BuildError(TcalcError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot compile a kernel: {cause}", hint="set CC to a working C compiler, or use --jit never")


@lru_cache(maxsize=1024)
def _load(source: str, command: tuple[str, ...]) -> Callable[..., None]:
    called = set(re.findall(r"\b(\w+)\(", source))
    declarations, flags = [_PREAMBLE], [*_FLAGS.split(), *_target_flags()]
    for base, arity in (_VECTORISABLE | _OTHERS).items():
        for name, kind in ((base, "double"), (base + "f", "float")):
            if name in called:
                if base in _VECTORISABLE and _has_vector_form(name, arity):
                    declarations.append("#pragma omp declare simd notinbranch")
                    flags.append(f"-fno-builtin-{name}")  # or sin and cos would merge into a scalar sincos
                declarations.append(f"{kind} {name}({', '.join([kind] * arity)}) __attribute__((const));")
    text = "\n".join([*declarations, source])
    libraries = ["-lmvec", "-lm"] if _vector_library() else ["-lm"]
    program = os.stat(command[0])
    features = [name for name, present in __cpu_features__.items() if present]
    key = repr((text, command, flags, _GCC_FLAGS, program.st_size, program.st_mtime_ns, platform.machine(), features))
    try:
        library = load_cached(key, ".so", lambda path: _build([*command, *flags], libraries, text, path), ctypes.CDLL)
        function = library.kernel
    except (OSError, AttributeError) as error:
        raise BuildError(str(error)) from None
    function.argtypes, function.restype = [ctypes.c_void_p] * 3, None
    return function


def load(source: str) -> Callable[..., None]:
    """The function `kernel` of a C text, which may call the math library without declaring it."""
    command = find_compiler()
    if command is None:
        raise BuildError("no C compiler was found")
    return _load(source, command)


def address_of(array: Array) -> int:
    """NumPy's C interface puts it just after the object's header. `array.ctypes.data` takes seven times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def find_compiler() -> tuple[str, ...] | None:
    return _find(os.environ.get("CC", ""), os.environ.get("PATH"))


@cache
def _find(chosen: str, path: str | None) -> tuple[str, ...] | None:
    try:
        commands = [shlex.split(chosen)] if chosen.strip() else [["cc"], ["gcc"], ["clang"]]
    except ValueError:
        return None  # a quote in CC does not end
    for name, *options in commands:
        if program := shutil.which(name, path=path):
            return program, *options
    return None


def _target_flags() -> list[str]:
    if platform.machine().lower() in ("x86_64", "amd64"):
        # GCC 12 can misalign a block in the red zone, and then crash on an aligned store to it.
        return ["-march=native", "-mprefer-vector-width=512", "-mno-red-zone"]
    return ["-mcpu=native"]


@cache
def _vector_library() -> ctypes.CDLL | None:
    """glibc's vector math. Which functions it has depends on its version."""
    try:
        return ctypes.CDLL("libmvec.so.1")
    except OSError:
        return None


def _has_vector_form(name: str, arity: int) -> bool:
    lanes = 4 if name not in _VECTORISABLE else 2
    return any(hasattr(_vector_library(), f"_ZGV{isa}N{lanes}{'v' * arity}_{name}") for isa in "bn")


def _build(command: list[str], libraries: list[str], text: str, path: str) -> None:
    import subprocess

    for extra in (_GCC_FLAGS.split(), []):
        words = [*command, *extra, "-x", "c", "-", "-o", path, *libraries]
        try:
            done = subprocess.run(words, input=text, capture_output=True, errors="replace", timeout=_BUILD_SECONDS)
        except subprocess.TimeoutExpired:
            raise BuildError(f"{command[0]} did not finish in {_BUILD_SECONDS} seconds") from None
        if done.returncode == 0 and os.path.exists(path):
            return
    complaint = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
    raise BuildError(f"{command[0]} failed: {shorten(complaint, 300) or 'it built nothing'}")
