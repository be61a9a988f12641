"""CuPy as the library that ops compute with. Its functions are used as they are, except for those defined here."""

from __future__ import annotations

import warnings
from functools import cache, partialmethod
from importlib import import_module
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT64, DType, dtype_of
from tcalc.engine.gpu.cuda.fused import add_combined, add_copy, add_scan
from tcalc.engine.gpu.cuda.indexing import add_scatter
from tcalc.engine.gpu.device import DeviceArray, Gpu
from tcalc.engine.gpu.launches import OnArrays
from tcalc.engine.kernels.library import BaseLibrary
from tcalc.engine.plan.region import Carry
from tcalc.graph.kinds import Scan
from tcalc.ops.reduce.cumulative import CUMPROD, CUMSUM

_WHOLE_POWERS = 100
"""Below this exponent NumPy raises a complex number by multiplying, so that 1j^2 is exactly -1."""


@cache
def device_library(gpu: Gpu) -> DeviceLibrary:
    return DeviceLibrary(gpu)


class DeviceLibrary(BaseLibrary):
    """The names of `HostLibrary`, on the device."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._cupy = gpu.cupy
        self._copy = OnArrays(gpu, lambda launches, views: add_copy(launches, *views))
        self._scan, self._scatter = OnArrays(gpu, add_scan), OnArrays(gpu, add_scatter)
        self.combine = OnArrays(gpu, add_combined)
        self.linalg = _RaisingLinalg(gpu.cupy)

    def __getattr__(self, name: str) -> Any:
        return import_module("cupyx.scipy.special") if name == "special" else getattr(self._cupy, name)

    def convert(self, array: DeviceArray, dtype: DType) -> DeviceArray:
        """As on the host, where CuPy's `astype` flushes subnormals. The array must not hold bfloat16."""
        source = dtype_of(array)
        if source is dtype:
            return array
        self.convert_into(array, result := self.gpu.empty(array.shape, dtype), source, dtype)
        return result

    def convert_into(self, array: DeviceArray, out: DeviceArray, source: DType, dtype: DType) -> None:
        """Also where the dtypes are the same: CuPy takes several times as long to compile a copy."""
        self._copy([array, out], [source, dtype])

    def _scanned(self, scan: Scan, x: DeviceArray, axis: int) -> DeviceArray:
        """CuPy's scans go as a tree, and with CUB the grouping of a sum depends on timing."""
        result = self.gpu.empty(x.shape, dtype := dtype_of(x).accumulator)
        self._scan([x, result], [dtype_of(x), dtype], scan, Carry(axis % x.ndim, False))
        return result

    cumsum, cumprod = partialmethod(_scanned, CUMSUM), partialmethod(_scanned, CUMPROD)

    def sort(self, x: DeviceArray, axis: int) -> DeviceArray:
        return self._cupy.sort(self._with_one_nan(x), axis)

    def argsort(self, x: DeviceArray, axis: int, kind: str) -> DeviceArray:
        return self._cupy.argsort(self._with_one_nan(x), axis, kind=kind)

    def as_strided(self, x: DeviceArray, shape: tuple[int, ...], strides: tuple[int, ...]) -> DeviceArray:
        return self._cupy.ndarray(shape, x.dtype, x.data, strides)

    def add_at(self, out: DeviceArray, index: DeviceArray, x: DeviceArray, axis: int) -> None:
        """CuPy's `add.at` is atomic, in an order that differs each time."""
        totals = self.gpu.empty(out.shape, dtype := dtype_of(out))
        self._scatter([x, index, totals], [dtype_of(x), dtype_of(index), dtype], axis)
        out += totals

    def _with_one_nan(self, x: DeviceArray) -> DeviceArray:
        """CuPy sorts a vector by its bits, so a NaN whose sign bit is set, such as x86's 0/0, would come first."""
        return self._cupy.where(self._cupy.isnan(x), np.nan, x) if x.ndim == 1 and x.dtype.kind == "f" else x

    def lu_factor(self, a: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """CuPy warns of a zero pivot, and leaves NaN after it."""
        xp = self._cupy
        with warnings.catch_warnings(action="ignore"):
            lu, swaps = import_module("cupyx.scipy.linalg").lu_factor(a, check_finite=False)
        return xp.where(xp.isnan(lu) & xp.isfinite(a).all(), 0, lu), swaps

    def lu_solve(self, lu: DeviceArray, swaps: DeviceArray, b: DeviceArray, transposed: bool) -> DeviceArray:
        return import_module("cupyx.scipy.linalg").lu_solve((lu, swaps), b, int(transposed), check_finite=False)

    def divide(self, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        """Smith's method, as in NumPy. CuPy's complex quotient is NaN for a divisor that is 0, tiny or infinite."""
        xp = self._cupy
        if b.dtype.kind != "c":
            return xp.divide(a, b)
        flat = xp.abs(b.real) >= xp.abs(b.imag)
        large, small = xp.where(flat, b.real, b.imag), xp.where(flat, b.imag, b.real)
        ratio = small / large
        scale = large + small * ratio
        real = xp.where(flat, a.real + a.imag * ratio, a.real * ratio + a.imag) / scale
        imag = xp.where(flat, a.imag - a.real * ratio, a.imag * ratio - a.real) / scale
        return xp.where(b == 0, self._complex(a.real / 0.0, a.imag / 0.0), self._complex(real, imag))

    def power(self, base: DeviceArray, exponent: DeviceArray) -> DeviceArray:
        """CuPy's complex power is `exp(exponent*log(base))` for a base of 0 and for a whole exponent too."""
        xp = self._cupy
        result = xp.power(base, exponent)
        if result.dtype.kind != "c":
            return result
        count = xp.abs(exponent.real)
        is_whole = (exponent.imag == 0) & (count == xp.floor(count)) & (count < _WHOLE_POWERS)
        if is_whole.any():
            bits = xp.where(is_whole, count, 0).astype(np.int64)
            one = xp.ones_like(result)
            product, factor = one, base
            for bit in range(int(bits.max()).bit_length()):
                # The first factor is taken as it is: 1 times an infinite one would be NaN.
                more = xp.where(bits % (1 << bit) == 0, factor, product * factor)
                product, factor = xp.where(bits & (1 << bit) != 0, more, product), factor * factor
            result = xp.where(is_whole, xp.where(exponent.real < 0, self.divide(one, product), product), result)
        at_zero = xp.where(exponent.real > 0, 0j, complex(np.nan, np.nan))
        return xp.where((base == 0) & (exponent != 0), at_zero, result)

    def sign(self, x: DeviceArray) -> DeviceArray:
        """CuPy's complex sign is `x / abs(x)` at the ends of the axes too."""
        xp = self._cupy
        if x.dtype.kind != "c":
            return xp.sign(x)
        direction = self._complex(*(xp.where(xp.isinf(part), xp.sign(part), 0) for part in (x.real, x.imag)))
        return xp.where(xp.isinf(x.real) != xp.isinf(x.imag), direction, xp.sign(x))

    def _complex(self, real: DeviceArray, imag: DeviceArray) -> DeviceArray:
        result = self.gpu.empty(np.broadcast_shapes(real.shape, imag.shape), FLOAT64.complex)
        result.real[...], result.imag[...] = real, imag
        return result


class _RaisingLinalg:
    """Left to itself, CuPy gives numbers for a singular matrix, and for one that is not positive definite."""

    LinAlgError = np.linalg.LinAlgError

    def __init__(self, cupy: Any) -> None:
        self._linalg = cupy.linalg

    def __getattr__(self, name: str) -> Any:
        return import_module("cupyx").errstate(linalg="raise")(getattr(self._linalg, name))
