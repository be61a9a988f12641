"""The names that exist without being assigned, and the modules: `np`, `torch`, `F`, `math` and parts of `scipy`.

A module is only a prefix that says whose spelling follows. Nothing is imported from Python.
"""

from __future__ import annotations

import contextlib
import math
from importlib import import_module

from tcalc.errors import Span, TcalcError, shorten
from tcalc.interpreter import pitfalls
from tcalc.interpreter.library import dialect, missing, prefixed, python
from tcalc.interpreter.values import Builtin, Module, Value, name_pairs, spelled_dtype, unlisted
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS

NUMBERS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "True": True, "False": False}
ROOTS = {
    "np": "numpy",
    "numpy": "numpy",
    "torch": "torch",
    "F": "torch.nn.functional",
    "math": "math",
    "scipy": "scipy",
}
MODULES = {
    *ROOTS.values(),
    *("numpy.linalg", "numpy.fft", "numpy.random", "numpy.lib", "numpy.lib.stride_tricks", "numpy.testing"),
    *("torch.linalg", "torch.fft", "torch.special", "torch.nn", "torch.cuda", "torch.autograd", "torch.testing"),
    *("scipy.special", "scipy.linalg", "scipy.fft", "scipy.optimize"),
}
_CONSTANTS = {"None": None, "newaxis": None, "Ellipsis": ..., "...": ..., "__name__": "__main__"}
_NUMPY_ALIASES = name_pairs("""half=float16 single=float32 int_=int64 intp=int64 uint=uint64 cdouble=complex128 fabs=abs
    fix=trunc""")

# Only what means the same there as here. `a=b` is their name for our function.
_SHARED = {
    "math": """sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
        atanh erf erfc gamma lgamma hypot pow fabs=abs copysign isnan isinf isfinite prod degrees=rad2deg
        radians=deg2rad fmod""",
    "scipy.special": """erf erfc erfinv gamma digamma polygamma i0 i1 i0e i1e expm1 log1p exp2 cbrt sinc logsumexp
        softplus expit=sigmoid log_expit=log_sigmoid gammaln=lgamma psi=digamma""",
    "scipy.linalg": "inv solve det svd svdvals eigvals eigvalsh eigh norm kron",
    "scipy.fft": """fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn hfft ihfft fftfreq rfftfreq
        fftshift ifftshift""",
}


def is_builtin(name: str) -> bool:
    tables = (NUMBERS, FUNCTIONS, python.BUILTINS, ROOTS, _CONSTANTS, dialect.PLAIN_NAMES)
    return any(name in table for table in tables) or spelled_dtype(name) is not None


def builtin_names() -> list[str]:
    return [*(name for name in FUNCTIONS if "." not in name), *python.BUILTINS, *NUMBERS]


def builtin(name: str, *, numpy_style: bool = False) -> Value:
    """Raises KeyError for an unknown name."""
    if name in NUMBERS:
        return bare(NUMBERS[name])
    if name in FUNCTIONS:
        is_alias = name != (function := FUNCTIONS[name]).name
        return Builtin(function, numpy_style=numpy_style or is_alias, spelling="" if numpy_style else name)
    if name in python.BUILTINS and not numpy_style:
        return Builtin(python.BUILTINS[name])
    if name in dialect.PLAIN_NAMES and not numpy_style:
        return member("torch.nn.functional" if dialect.PLAIN_NAMES[name] else "torch", name)
    return Module(ROOTS[name]) if name in ROOTS else spelled_dtype(name) or _CONSTANTS[name]


def member(module: str, name: str) -> Value:
    if f"{module}.{name}" in MODULES:
        return Module(f"{module}.{name}")
    if module in ("numpy", "torch", "math") and name in NUMBERS:
        return builtin(name)
    try:
        if module.startswith("numpy"):
            return _of_numpy(module.removeprefix("numpy").lstrip("."), name)
        if module.startswith("torch"):
            return dialect.pytorch().member(module, name)
        return builtin(name_pairs(_SHARED.get(module, ""))[name], numpy_style=True)
    except KeyError:
        if found := at_path(f"{module}.{name}") or at_path(f"{module}.{name}[]"):
            return found
        missing.refuse_member(module, name)
        hint = pitfalls.hint_for(name, builtin_names(), is_attribute=True)
        raise missing.UnknownName(f"there is no function {shorten(name)}", hint=hint) from None


def _of_numpy(part: str, name: str) -> Value:
    if f"{part}.{name}" in FUNCTIONS:
        return builtin(f"{part}.{name}", numpy_style=True)
    if name == "indices":
        raise KeyError(name)  # ours is of a sparse tensor
    if part == "random" and not (name in FUNCTIONS and FUNCTIONS[name].module == FUNCTIONS["rand"].module):
        raise KeyError(name)  # np.random.gamma is not the gamma function
    return builtin(_NUMPY_ALIASES.get(name, name), numpy_style=True)


def at_path(path: str, owner: Value = None) -> Builtin | None:
    """A function of `prefixed`."""
    import_module(f"{__package__}.numpy_functions")
    if not (call := prefixed.TABLE.get(path)):
        return None
    function = unlisted(call, path.rpartition(".")[2])
    return Builtin(function, numpy_style=True, owner=owner, in_place=path in prefixed.IN_PLACE)


def refuse_unprefixed(name: str, at: Span) -> None:
    """For an unknown name that is called."""
    if not (holders := missing.modules_with(name)):
        return
    for module in holders:
        with contextlib.suppress(missing.UnknownName):
            member(module, name)
            break
    else:
        raise missing.lacking(holders[0], name, at)
    raise missing.UnknownName(f"{name} needs its prefix", hint=f"write {missing.written(module)}.{name}", at=at)


def members_of(module: str) -> list[str]:
    """For completion."""
    names = [name for path in MODULES for within, _, name in [path.rpartition(".")] if within == module]
    if module.startswith("torch"):
        return sorted(names + dialect.pytorch().members_of(module))
    import_module(f"{__package__}.numpy_functions")
    names += [name.removesuffix("[]") for name in prefixed.names_under(module)]
    if module.startswith("numpy"):
        return sorted(names + [name for name in missing.names_in(module) if name in FUNCTIONS or name in NUMBERS])
    return sorted(names + list(name_pairs(_SHARED.get(module, ""))))


def imported(path: str, name: str | None) -> Value:
    """What an import binds to the name, or None if that means it already."""
    module, _, last = path.rpartition(".")
    if path not in MODULES and module not in MODULES:
        hint = "a program can import numpy, torch, math, and scipy's special, linalg, fft and optimize"
        raise TcalcError(f"cannot import {shorten(path)}: nothing here reaches Python", hint=hint)
    if name is None and path not in MODULES:
        raise TcalcError(f"cannot import {shorten(path)}, which is no module here")
    if name is None or ROOTS.get(name) == path:
        return None
    return Module(path) if path in MODULES else member(module, last)
