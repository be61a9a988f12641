"""CuPy's functions: NumPy's on device arrays, with the faults and gaps that CuPy's source shows."""

import contextlib
import sys
import threading

import numpy as np
import scipy.special

from tests.engine.gpu.double.arrays import flushed, inside, ndarray, outside
from tests.engine.gpu.double.cuda import POISON

_MISSING_KEYWORDS = {"where", "initial", "stable", "mode"}


def on_device(function, *, flushes=None):
    if isinstance(function, type) or not callable(function):
        return function
    flush = flushed if (isinstance(function, np.ufunc) if flushes is None else flushes) else lambda value: value

    def call(*args, out=None, **keywords):
        if missing := _MISSING_KEYWORDS & set(keywords):
            raise TypeError(f"Wrong arguments {missing}")
        with np.errstate(all="ignore"):
            result = function(*map(flush, inside(args)), **{name: inside(value) for name, value in keywords.items()})
        if out is None:
            return outside(flush(result))
        np.copyto(inside(out), flush(result), casting="same_kind")
        return out

    return call


def named(name):
    """As an operator of an array finds it."""
    return getattr(sys.modules["cupy"], name)


def _empty(shape, dtype=float):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = POISON
    return array


def _if_complex(formula, function):
    return on_device(lambda *xs: (formula if any(map(np.iscomplexobj, xs)) else function)(*xs), flushes=True)


def _scaled_quotient(a, b):
    scale = 1 / (abs(np.real(b)) + abs(np.imag(b)))
    return (a * scale) * np.conj(b * scale) * (1 / abs(b * scale) ** 2)


def _real_power(a, b):
    is_whole = np.result_type(a, b).kind == "i"
    return np.where(np.less(b, 0), 0, np.power(a, np.abs(b))) if is_whole else np.power(a, b)


def _floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def _reducing(ufunc):
    function = on_device(ufunc)
    function.reduce = on_device(ufunc.reduce, flushes=True)
    return function


def _matmul(a, b):
    return flushed(np.matmul(flushed(a), flushed(b))) if a.shape[:-1] == b.shape[1:] == (1,) else np.matmul(a, b)


UNLIKE_NUMPY = {
    "empty": on_device(_empty),
    "empty_like": on_device(lambda a, dtype=None: _empty(a.shape, dtype or a.dtype)),
    "asarray": lambda a, dtype=None: (
        (a if dtype is None else a.astype(dtype)) if isinstance(a, ndarray) else outside(np.array(a, dtype))
    ),
    "add": _reducing(np.add),
    "multiply": _reducing(np.multiply),
    "matmul": on_device(_matmul),
    "cumsum": on_device(np.cumsum, flushes=True),
    "cumprod": on_device(np.cumprod, flushes=True),
    "sort": on_device(lambda a, axis=-1, kind=None: np.sort(a, axis, kind="stable")),
    "argsort": on_device(lambda a, axis=-1, kind=None: np.argsort(a, axis, kind="stable")),
    "divide": _if_complex(_scaled_quotient, np.divide),
    "power": _if_complex(lambda a, b: np.where(b == 0, 1, np.exp(b * np.log(a))), _real_power),
    "expm1": _if_complex(lambda z: np.exp(z) - 1, np.expm1),
    "log1p": _if_complex(lambda z: np.log(1 + z), np.log1p),
    "floor_divide": on_device(_floor_divide, flushes=True),
    "remainder": on_device(lambda a, b: a - _floor_divide(a, b) * b, flushes=True),
}
SPECIAL = {
    "i0e": on_device(lambda x: np.exp(-abs(x)) * scipy.special.i0(x)),
    "i1e": on_device(lambda x: np.exp(-abs(x)) * scipy.special.i1(x)),
}

_state = threading.local()


@contextlib.contextmanager
def errstate(*, linalg):
    before, _state.linalg = getattr(_state, "linalg", "ignore"), linalg
    try:
        yield
    finally:
        _state.linalg = before


def _silent(function):
    def call(a, *others):
        assert all(other.ndim == 1 or other.shape[:-1] == a.shape[:-1] for other in others), "solve cannot broadcast"
        try:
            return function(a, *others)
        except np.linalg.LinAlgError:
            if getattr(_state, "linalg", "ignore") == "raise":
                raise
            return np.ones_like((a, *others)[-1])

    return on_device(call)


LINALG = {name: _silent(getattr(np.linalg, name)) for name in ("inv", "solve", "cholesky")}
