"""CuPy's functions: NumPy's on device arrays, with the faults and gaps that CuPy's source shows."""

import contextlib
import threading

import numpy as np
import scipy.special

from tests.engine.gpu.double.arrays import flushed, inside, ndarray, outside
from tests.engine.gpu.double.cuda import COUNTS, MEMORY, POISON, get_current_stream

_MISSING_KEYWORDS = {"where", "initial", "stable", "mode"}
_LAUNCH_NOTHING = {"_empty", "broadcast_to", "broadcast_arrays", "flip", "moveaxis", "atleast_1d", "ascontiguousarray"}


def on_device(function, *, flushes=None):
    if isinstance(function, type) or not callable(function):
        return function
    flush = flushed if (isinstance(function, np.ufunc) if flushes is None else flushes) else lambda value: value

    def call(*args, out=None, **keywords):
        if missing := _MISSING_KEYWORDS & set(keywords):
            raise TypeError(f"Wrong arguments {missing}")
        COUNTS.launches += function.__name__ not in _LAUNCH_NOTHING
        with np.errstate(all="ignore"):
            result = function(*map(flush, inside(args)), **{name: inside(value) for name, value in keywords.items()})
        if out is None:
            return outside(flush(result))
        np.copyto(inside(out), flush(result), casting="same_kind")
        return out

    return call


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


def _as_a_tree(ufunc):
    def scan(a, axis, dtype=None):
        totals, span = np.moveaxis(np.array(a, dtype), axis, 0), 1
        while span < len(totals):
            totals[span:], span = ufunc(totals[:-span], totals[span:]), 2 * span
        return np.moveaxis(totals, 0, axis)

    return on_device(scan, flushes=True)


def _argsort(a, axis=-1, kind=None):
    """Thrust sorts a vector of floats by radix, and gets its scratch space through C++."""
    if MEMORY.used + 2 * a.nbytes > MEMORY.capacity:
        exec("raise MemoryError('std::bad_alloc')", {"__name__": "cupy.cuda.thrust"})
    if a.ndim == 1 and a.dtype in (np.float32, np.float64):
        bits = np.where(a == 0, 0, a).view(f"i{a.itemsize}")
        a = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return np.argsort(a, axis, kind="stable")


def _asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype)
    COUNTS.bytes_in += (array := np.array(a, dtype)).nbytes
    return outside(array)


def _from_dlpack(array):
    """The producer is told which stream will read. Here it then hands over a NumPy array in place of a capsule."""
    assert array.__dlpack_device__()[0] == 2, "CPU arrays cannot be directly imported to CuPy"
    shared = outside(array.__dlpack__(stream=get_current_stream().ptr or 1))
    shared._block.claim()
    return shared


UNLIKE_NUMPY = {
    "empty": on_device(_empty),
    "empty_like": on_device(lambda a, dtype=None: _empty(a.shape, dtype or a.dtype)),
    "asarray": _asarray,
    "from_dlpack": _from_dlpack,
    "add": _reducing(np.add),
    "multiply": _reducing(np.multiply),
    "cumsum": _as_a_tree(np.add),
    "cumprod": _as_a_tree(np.multiply),
    "sort": on_device(lambda a, axis=-1, kind=None: np.take_along_axis(a, _argsort(a, axis), axis)),
    "argsort": on_device(_argsort),
    "divide": _if_complex(_scaled_quotient, np.divide),
    "power": _if_complex(lambda a, b: np.where(b == 0, 1, np.exp(b * np.log(a))), _real_power),
    "sign": _if_complex(lambda z: np.where(z == 0, 0, z.real / abs(z) + 1j * (z.imag / abs(z))), np.sign),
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


def silent(function):
    def call(a, *others, **keywords):
        assert all(other.ndim == 1 or other.shape[:-1] == a.shape[:-1] for other in others), "solve cannot broadcast"
        try:
            return function(a, *others, **keywords)
        except np.linalg.LinAlgError:
            if getattr(_state, "linalg", "ignore") == "raise":
                raise
            return np.ones_like((a, *others)[-1])

    return on_device(call)


def _eigh(a):
    """cuSOLVER's signs are not LAPACK's."""
    values, vectors = np.linalg.eigh(a)
    return values, -vectors


def _svd(a, **options):
    found = np.linalg.svd(a, **options)
    return (-found.U, found.S, -found.Vh) if isinstance(found, tuple) else found


LINALG = {name: silent(getattr(np.linalg, name)) for name in ("inv", "solve", "cholesky")}
LINALG |= {"eigh": silent(_eigh), "svd": silent(_svd)}
