"""Which values stay on the GPU from one program to the next."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from tcalc.engine.settings import Settings
from tcalc.graph.node import Node
from tcalc.storage import Store

if TYPE_CHECKING:
    from tcalc.engine.gpu.device import Gpu

SHORT_OF_MEMORY = "the GPU is short of free memory, so it works in smaller tiles; the last bits of sums may differ"
_SMALLEST = 1 << 12
"""In bytes. What is smaller often decides a shape or a branch, on the host."""


def gpu_for(settings: Settings) -> Gpu | None:
    """The current GPU, or None on the CPU. Raises if the engine cannot work here."""
    if settings.engine != "cupy":
        return None
    from tcalc.engine.gpu.device import current_gpu

    return current_gpu()


def device_memory(settings: Settings) -> tuple[int, bool]:
    """What the blocks of loops are sized for, or 0 on the CPU, and whether that is less than the whole device."""
    if not (gpu := gpu_for(settings)):
        return 0, False
    free, memory = gpu.free_memory(), (capacity := gpu.capacity())
    while memory > 8 * free and memory > 1:
        memory //= 2
    return memory, memory < capacity


def fit_on_device(nodes: Collection[Node], settings: Settings) -> bool:
    """Whether some are worth keeping there, and they leave most of the free memory to work in."""
    if settings.is_on_cpu or all(node.nbytes < _SMALLEST for node in nodes) or not (gpu := gpu_for(settings)):
        return False
    return 3 * sum(node.nbytes for node in nodes) <= gpu.free_memory()


def device_stores(nodes: Collection[Node], settings: Settings) -> list[Store | None]:
    """A blank store for each value that is to stay there, or no list at all."""
    if not (fit_on_device(nodes, settings) and (gpu := gpu_for(settings))):
        return []
    from tcalc.engine.gpu.store import DeviceStore

    return [DeviceStore.empty(gpu, n.shape, n.dtype.concrete) if n.nbytes >= _SMALLEST else None for n in nodes]
