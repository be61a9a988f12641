"""Tensors that stay in the GPU's memory."""

from __future__ import annotations

import copy

import numpy as np

from tcalc.dtypes import BOOL, Array, DType, Shape
from tcalc.engine.gpu.device import DeviceArray, Gpu, device_storage, explained
from tcalc.engine.gpu.library import device_library
from tcalc.storage import Layout, Store


def viewed(gpu: Gpu, buffer: DeviceArray, part: Layout, dtype: DType) -> DeviceArray:
    """These elements, counted from the first of an array."""
    size = dtype.itemsize
    strides = tuple(stride * size for stride in part.strides)
    return gpu.cupy.ndarray(part.shape, device_storage(dtype), buffer.data + part.offset * size, strides)


class DeviceStore(Store):
    """An array on the device, shared and not copied, whatever its strides.

    Its elements are ready on the stream that is current when it is made. Any thread may `read` them to the host.
    True is any byte but 0, as in the arrays of other programs.
    """

    def __init__(self, gpu: Gpu, array: DeviceArray, dtype: DType) -> None:
        layout = Layout(array.shape, tuple(stride // dtype.itemsize for stride in array.strides))
        if array.flags.c_contiguous:
            layout = Layout.contiguous(array.shape)
        self._first = layout.reach().start if array.size else 0
        super().__init__(dtype, layout._replace(offset=-self._first))
        self.device = gpu.number
        self.gpu = gpu
        self._array = array
        self._stream = gpu.cupy.cuda.get_current_stream()

    @classmethod
    @explained()
    def empty(cls, gpu: Gpu, shape: Shape, dtype: DType) -> DeviceStore:
        return cls(gpu, gpu.empty(shape, dtype), dtype)

    def shifted(self, distance: int) -> Store:
        shifted = copy.copy(self)
        shifted._first += distance
        return shifted

    @property
    def address(self) -> int:
        """Of position 0."""
        return self._array.data.ptr + self._first * self.dtype.itemsize

    def view(self, part: Layout) -> DeviceArray:
        return viewed(self.gpu, self._array, part._replace(offset=part.offset + self._first), self.dtype)

    @explained()
    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        if not part.size:
            return np.empty(part.shape, self.dtype.storage)
        with self.gpu.cupy.cuda.Device(self.device), self._stream:
            if not (array := self.view(part.unbroadcast())).flags.c_contiguous:
                self._copy(array, array := self.gpu.empty(array.shape, self.dtype))
            array = self.gpu.download(array, self.dtype)
        array = array.view(np.uint8).astype(bool) if self.dtype is BOOL else array
        return array if array.shape == part.shape else np.broadcast_to(array, part.shape)

    def read_run(self, start: int, out: Array) -> None:
        out[...] = self.read(Layout(out.shape, (1,), start))

    def write(self, part: Layout, values: Array) -> None:
        self._copy(self.gpu.upload(values), self.view(part))

    def fill(self, part: Layout, source: Store) -> None:
        if isinstance(source, DeviceStore):
            self._copy(source.view(Layout.contiguous(part.shape)), self.view(part))
        else:
            super().fill(part, source)

    def _copy(self, source: DeviceArray, target: DeviceArray) -> None:
        device_library(self.gpu).convert_into(source, target, self.dtype, self.dtype)


class BorrowedStore(DeviceStore):
    """Memory that its owner uses on another stream, and may overwrite or free as soon as tcalc returns."""

    def release(self) -> None:
        self._stream.synchronize()
