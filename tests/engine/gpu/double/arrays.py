"""Device arrays: NumPy's inside, which nothing outside can reach by accident."""

import sys

import numpy as np

from tests.engine.gpu.double.cuda import COUNTS, MEMORY, Device, MemoryPointer, Window, get_current_stream

ATTRIBUTES = ["shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags", "T", "real", "imag"]
MOVING_METHODS = ["copy", "ravel", "reshape", "squeeze", "swapaxes", "transpose", "view"]
COMPUTING_METHODS = ["all", "any", "argmax", "astype", "conj", "max", "mean", "min", "sum", "var"]
_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_COMPARISONS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal", "ne": "not_equal",
    "neg": "negative", "invert": "invert", "abs": "absolute",
}  # fmt: skip


def inside(value):
    """The NumPy arrays in an argument. One that is on the host already is refused, as by CuPy's kernels."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(map(inside, value))
    if not isinstance(value, ndarray):
        return value
    value._block.use()
    return value._array


def outside(value):
    """A result as CuPy gives it: never a scalar."""
    if isinstance(value, tuple | list):
        return tuple(map(outside, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = object.__new__(ndarray)
    array._hold(np.asarray(value))
    return array


def flushed(value):
    """CuPy's own kernels take float32's subnormals for 0."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype not in (np.float32, np.complex64):
        return value
    value = np.array(value)
    for part in (value.real, value.imag) if value.dtype.kind == "c" else (value,):
        part[np.abs(part) < np.finfo(np.float32).tiny] *= 0
    return value


def _wrapped_around(index, shape):
    """An array of indices is never out of range."""
    parts = list(index) if isinstance(index, tuple) else [index]
    if all(isinstance(part, slice) or (isinstance(part, np.ndarray) and part.dtype != bool) for part in parts):
        return tuple(p if isinstance(p, slice) else p % max(n, 1) for p, n in zip(parts, shape, strict=False))
    return index


class ndarray:
    __hash__ = None

    def __init__(self, shape, dtype, memptr, strides):
        assert type(memptr) is MemoryPointer and all(type(n) is int for n in (*shape, *strides))
        window = Window(memptr._block, shape=shape, typestr=dtype.str, data=(memptr.ptr, False), strides=strides)
        self._hold(np.asarray(window))
        low, high = np.lib.array_utils.byte_bounds(self._array)
        assert not self.size or self._block.start <= low <= high <= self._block.end, "a view leaves its allocation"

    def _hold(self, array):
        if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
            raise ValueError(f"Unsupported dtype {array.dtype}")
        vars(self).update(_array=array, _block=MEMORY.block_of(array))

    @property
    def data(self):
        return MemoryPointer(self._block, self._array.ctypes.data)

    @property
    def device(self):
        return Device(self._block.device)

    def get(self):
        with self.device:
            COUNTS.bytes_out += self.nbytes
            array = inside(self).copy()
        get_current_stream().synchronize()
        return array

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        """For PyTorch, whose tensors on the CPU pass for CUDA's."""
        with self.device:
            array = inside(self)
        get_current_stream().synchronize()
        return array.__dlpack__(**options)

    def item(self):
        return self.get().item()

    def __deepcopy__(self, memo):
        return self.copy()

    def __array_ufunc__(self, ufunc, method, *operands, out=(None,), **keywords):
        """NumPy's functions hand over to CuPy's."""
        assert method == "__call__"
        return getattr(sys.modules["cupy"], ufunc.__name__)(*operands, out=out[0], **keywords)

    def __array_function__(self, function, types, args, keywords):
        return getattr(sys.modules["cupy"], function.__name__)(*args, **keywords)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return outside(getattr(self._array, name)) if name in ("T", "real", "imag") else getattr(self._array, name)
        if name not in MOVING_METHODS + COMPUTING_METHODS:
            raise AttributeError(f"the double's ndarray has no {name}; add it if CuPy's does what NumPy's does")

        def method(*args, **keywords):
            assert not {"where", "initial"} & set(keywords)
            array = flushed(inside(self)) if name in COMPUTING_METHODS else inside(self)
            COUNTS.launches += name in (*COMPUTING_METHODS, "copy")
            with np.errstate(all="ignore"):
                return outside(getattr(array, name)(*inside(args), **keywords))

        return method

    def __setattr__(self, name, value):
        assert name in ("real", "imag")
        getattr(self, name)[...] = value

    def __getitem__(self, index):
        return outside(self._array[_wrapped_around(inside(index), self.shape)])

    def __setitem__(self, index, value):
        self._block.use()
        COUNTS.launches += 1
        if isinstance(value, ndarray) and value.dtype != self.dtype:
            value = outside(flushed(value._array))
        self._array[_wrapped_around(inside(index), self.shape)] = inside(value)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[index] for index in range(len(self)))


def _define_operators():
    def function(name):
        return getattr(sys.modules["cupy"], name)

    for symbol, name in _OPERATORS.items():
        setattr(ndarray, f"__{symbol}__", lambda a, b, name=name: function(name)(a, b))
        setattr(ndarray, f"__r{symbol}__", lambda a, b, name=name: function(name)(b, a))
        setattr(ndarray, f"__i{symbol}__", lambda a, b, name=name: function(name)(a, b, out=a))
    for symbol, name in _COMPARISONS.items():
        setattr(ndarray, f"__{symbol}__", lambda *operands, name=name: function(name)(*operands))
    for convert in (bool, int, float, complex):
        setattr(ndarray, f"__{convert.__name__}__", lambda a, convert=convert: convert(a.item()))


_define_operators()
