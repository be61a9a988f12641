"""The names that exist without being assigned, and the modules: `np`, `torch`, `F`, `math` and parts of `scipy`.

A module is only a prefix that says whose spelling follows. Nothing is imported from Python.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from importlib import import_module

from tcalc.dtypes import DTYPES, DType
from tcalc.errors import Span, TcalcError, shorten
from tcalc.interpreter import pitfalls
from tcalc.interpreter.library import dispatch, missing, python
from tcalc.interpreter.values import MATH, PYTHON, Builtin, Module, Value, spelled_dtype
from tcalc.libraries.mutable import NUMPY, PYTORCH, Sharing
from tcalc.libraries.numpy_rules import SHARING
from tcalc.libraries.table import TABLE, name_pairs, names_under
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS

NUMBERS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "True": True, "False": False}
ROOTS = name_pairs("np=numpy numpy torch F=torch.nn.functional math scipy")
MODULES = {
    *ROOTS.values(),
    *("numpy.linalg", "numpy.fft", "numpy.random", "numpy.lib", "numpy.lib.stride_tricks", "numpy.testing"),
    *("torch.linalg", "torch.fft", "torch.special", "torch.nn", "torch.cuda", "torch.autograd", "torch.testing"),
    *("torch.accelerator", "torch.autograd.functional"),
    *("scipy.special", "scipy.linalg", "scipy.fft", "scipy.optimize"),
}
_PYTORCHS_PLAIN_NAMES = {
    **dict.fromkeys(name_pairs("tensor cat clamp permute unsqueeze chunk gather masked_fill mm bmm"), "torch"),
    **dict.fromkeys(name_pairs("normalize embedding mse_loss"), "torch.nn.functional"),
}
"""They need no prefix."""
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
    tables = (NUMBERS, FUNCTIONS, python.BUILTINS, ROOTS, _CONSTANTS, _PYTORCHS_PLAIN_NAMES)
    return any(name in table for table in tables) or spelled_dtype(name) is not None


def builtin_names() -> list[str]:
    return [*(name for name in FUNCTIONS if "." not in name), *python.BUILTINS, *NUMBERS]


def builtin(name: str, library: str = "") -> Value:
    """Raises KeyError for an unknown name."""
    if name in NUMBERS:
        return bare(NUMBERS[name])
    if name in FUNCTIONS:
        return Builtin(FUNCTIONS[name], SHARING.get(name, Sharing.COPY), library, spelling=name)
    if name in python.BUILTINS and not library:
        return Builtin(python.BUILTINS[name], library=PYTHON)
    if name in _PYTORCHS_PLAIN_NAMES and not library:
        return member(_PYTORCHS_PLAIN_NAMES[name], name)
    return Module(ROOTS[name]) if name in ROOTS else spelled_dtype(name) or _CONSTANTS[name]


def starred(modules: Sequence[str], name: str) -> Value:
    """What `from module import *` has bound to a name, or None."""
    module = next((module for module in modules if name in missing.names_in(module)), None)
    return module and member(module, name)


def member(module: str, name: str) -> Value:
    if f"{module}.{name}" in MODULES:
        return Module(f"{module}.{name}")
    if module in ("numpy", "torch", "math") and name in NUMBERS:
        return builtin(name)
    try:
        if module.startswith("numpy"):
            return _of_numpy(module.removeprefix("numpy").lstrip("."), name)
        if module.startswith("torch"):
            return of_pytorch(f"{module}.{name}") or _pytorchs_dtype(module, name)
        return builtin(name_pairs(_SHARED.get(module, ""))[name], MATH if module == "math" else NUMPY)
    except KeyError:
        if found := at_path(f"{module}.{name}") or at_path(f"{module}.{name}[]"):
            return found
        missing.refuse_member(module, name)
        hint = pitfalls.hint_for(name, builtin_names(), is_attribute=True)
        raise missing.UnknownName(f"there is no function {shorten(name)}", hint=hint) from None


def _of_numpy(part: str, name: str) -> Value:
    if f"{part}.{name}" in FUNCTIONS:
        return builtin(f"{part}.{name}", NUMPY)
    if part and name not in missing.names_in(f"numpy.{part}"):
        raise KeyError(name)
    if name == "indices":
        raise KeyError(name)  # ours is of a sparse tensor
    if part == "random" and not (name in FUNCTIONS and FUNCTIONS[name].module == FUNCTIONS["rand"].module):
        raise KeyError(name)  # np.random.gamma is not the gamma function
    found = builtin(_NUMPY_ALIASES.get(name, name), NUMPY)
    return builtin(found.name, NUMPY) if isinstance(found, DType) else found


def of_pytorch(path: str, owner: Value = None) -> Builtin | None:
    from tcalc.interpreter.library import autograd

    module, _, name = path.rpartition(".")
    if entry := autograd.FUNCTIONS.get(path):
        return Builtin(*entry, PYTHON, owner, name)
    entry = dispatch.pytorch().method(name) if module == "torch.Tensor" else dispatch.pytorch().entry_at(path)
    library = NUMPY if name == "numpy" else PYTORCH
    return Builtin(entry.function, entry.sharing, library, owner, name) if entry else None


def _pytorchs_dtype(module: str, name: str) -> Value:
    if module != "torch":
        raise KeyError(name)
    if name.startswith("float8_"):
        return builtin(name, PYTORCH)
    return DTYPES[name_pairs(dispatch.pytorch().creation.DTYPE_NAMES).get(name, name)]


def at_path(path: str, owner: Value = None) -> Builtin | None:
    """A function that NumPy, SciPy or `math` has under its prefix alone."""
    import_module(f"{__package__}.numpy_functions")
    library = {"math": MATH, "torch": PYTORCH}.get(path.partition(".")[0], NUMPY)
    return Builtin(*TABLE[path], library, owner, path.rpartition(".")[2]) if path in TABLE else None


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
    names = names_under(module, MODULES)
    if module.startswith("torch"):
        return sorted(names + dispatch.pytorch().members_of(module))
    import_module(f"{__package__}.numpy_functions")
    names += [name.removesuffix("[]") for name in names_under(module, TABLE)]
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
