"""Tensors that stay in the GPU's memory."""

from __future__ import annotations

import copy

import numpy as np

from tcalc.dtypes import Array, DType
from tcalc.engine.gpu.device import DeviceArray, Gpu
from tcalc.storage import Layout, Store


def viewed(gpu: Gpu, buffer: DeviceArray, part: Layout) -> DeviceArray:
    """These elements of a contiguous array."""
    size = buffer.itemsize
    strides = tuple(stride * size for stride in part.strides)
    return gpu.cupy.ndarray(part.shape, buffer.dtype, buffer.data + part.offset * size, strides)


class DeviceStore(Store):
    """`buffer` is contiguous. Reading and writing copy to and from the host; `view` does not."""

    def __init__(self, gpu: Gpu, buffer: DeviceArray, dtype: DType, layout: Layout | None = None) -> None:
        super().__init__(dtype, layout or Layout.contiguous(buffer.shape))
        self._gpu = gpu
        self._buffer = buffer
        self._first = 0

    def shifted(self, distance: int) -> Store:
        shifted = copy.copy(self)
        shifted._first += distance
        return shifted

    def view(self, part: Layout) -> DeviceArray:
        return viewed(self._gpu, self._buffer, part._replace(offset=part.offset + self._first))

    def read_run(self, start: int, out: Array) -> None:
        (self._buffer.data + (self._first + start) * out.itemsize).copy_to_host_async(out.ctypes.data, out.nbytes)
        self._gpu.wait()

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        if not part.is_contiguous:
            return super().read(part, scratch)
        array = np.empty(part.shape, self.dtype.storage)
        self.read_run(part.offset, array.reshape(-1))
        return array

    def write(self, part: Layout, values: Array) -> None:
        self.view(part)[...] = self._gpu.upload(values)
