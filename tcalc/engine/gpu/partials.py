"""Combining the partial results of tiles and blocks on the device, so that only totals leave it."""

from __future__ import annotations

from typing import Any

from tcalc.dtypes import dtype_of
from tcalc.engine.gpu.device import DeviceArray, Gpu
from tcalc.engine.gpu.library import device_library
from tcalc.engine.gpu.store import DeviceStore
from tcalc.engine.run.tiles import PartialResults
from tcalc.graph.kinds import Reduction
from tcalc.storage import Layout, Store


class DevicePartialResults(PartialResults):
    """Between streams, an array must be complete before it is parked, and unused before it returns to its pool."""

    def __init__(self, gpu: Gpu, *, between_streams: bool = False) -> None:
        super().__init__()
        self._gpu = gpu
        self._settle = gpu.wait if between_streams else lambda: None

    def add(self, total: Any, number: int, count: int, partial: DeviceArray, fold: Reduction) -> DeviceArray | None:
        self._settle()
        return super().add(total, number, count, partial, fold)

    def combined(self, fold: Reduction, first: DeviceArray, second: DeviceArray, spare: DeviceArray) -> DeviceArray:
        # Not into `spare`: kernels read through a cache that does not see their own stores.
        result = self._gpu.empty(first.shape, dtype := dtype_of(first))
        device_library(self._gpu).combine([first, second, result], [dtype] * 3, fold)
        self._settle()
        return result

    def write(self, target: Store, part: Layout, total: DeviceArray) -> None:
        total = device_library(self._gpu).convert(total, target.dtype)
        target.fill(part, DeviceStore(self._gpu, total, target.dtype))
        self._settle()
