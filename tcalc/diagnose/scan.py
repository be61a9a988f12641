"""Mapping a function over the tiles of stored tensors, for the searches and counts that a graph cannot express."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tcalc.dtypes import Array, DType, Shape, convert, dtype_of, numeric
from tcalc.engine.run.threads import run_in_threads
from tcalc.storage import Box, Layout, Store

Index = tuple[int, ...]
Finding = TypeVar("Finding")

TILE = 1 << 17
_DEVICE_TILE = 1 << 23
# Each thread holds a few float64 copies of its tile, and more threads than this gain nothing on a disk.
_MOST_THREADS = 8


class OnDemand(Store):
    """A tensor whose boxes are worked out from `sources` on demand. Only `scan` and `read_box` can read it."""

    def __init__(self, dtype: DType, layout: Layout, sources: Sequence[Store], make: Callable[[Box], Array]) -> None:
        super().__init__(dtype, layout)
        self.sources = sources
        self.make = make

    def verify(self) -> None:
        for source in self.sources:
            source.verify()

    def release(self) -> None:
        for source in self.sources:
            source.release()


def read_box(store: Store, box: Box, scratch: Array | None = None) -> Array:
    """The elements as numbers that NumPy can compute on."""
    return store.make(box) if isinstance(store, OnDemand) else numeric(store.read(store.layout.sliced(box), scratch))


def scan(
    stores: Sequence[Store],
    visit: Callable[..., Finding],
    threads: int = 1,
    until: Callable[[Finding], bool] = lambda finding: False,
    *,
    on_device: bool = False,
) -> list[Finding]:
    """`visit(box, *arrays)` for each tile of stores of one shape, in an order that does not depend on `threads`.

    The arrays have at least one axis, and are reused. After a finding that meets `until`, tiles may be left out.

    With `on_device`, `visit` takes CuPy arrays too, through NumPy's dispatch, and gets them if a store is on a GPU.
    Floats then come in double precision, since CuPy's own kernels flush float32's subnormals.
    """
    shape = stores[0].shape
    if 0 in shape:
        return []
    reader = _device_reader(stores) if on_device else None
    tile = _tile([store.layout for store in stores], _DEVICE_TILE if reader else TILE)
    counts = [-(-extent // step) for extent, step in zip(shape, tile, strict=True)]
    if math.prod(counts) > 1:
        # Once it has freed a block this large, glibc keeps a tile's temporaries instead of faulting them in each time.
        np.empty(1 << 24, np.uint8)
    findings: dict[int, Finding] = {}
    stopped = False

    def make_worker() -> Callable[[int], None]:
        scratch = [
            None
            if reader or store.in_memory or isinstance(store, OnDemand)
            else np.empty(math.prod(tile), store.dtype.storage)
            for store in stores
        ]

        def work(number: int) -> None:
            nonlocal stopped
            if stopped:
                return
            box = _box(number, counts, tile, shape)
            with np.errstate(all="ignore"):
                arrays = [(reader or read_box)(store, box, room) for store, room in zip(stores, scratch, strict=True)]
                findings[number] = visit(box, *map(np.atleast_1d, arrays))
            if until(findings[number]):
                stopped = True

        return work

    try:
        with _explained() if reader else contextlib.nullcontext():
            run_in_threads(math.prod(counts), make_worker, 1 if reader else min(threads, _MOST_THREADS))
        for store in stores:
            store.verify()
    finally:
        for store in stores:
            store.release()
    return [findings[number] for number in sorted(findings)]


def _device_reader(stores: Sequence[Store]) -> Callable[[Store, Box, Array | None], Array] | None:
    if all(store.device is None for store in stores):
        return None
    from tcalc.engine.gpu.store import DeviceStore

    xp = _device_library()

    def read(store: Store, box: Box, scratch: Array | None) -> Array:
        if isinstance(store, DeviceStore):
            array, dtype = store.view(store.layout.sliced(box)), store.dtype
            array = xp.convert(array.view(np.uint8), dtype) if dtype.kind == "b" else array
        else:
            array, dtype = xp.gpu.upload(tile := read_box(store, box)), dtype_of(tile)
        return xp.convert(array, dtype.accumulator if dtype.is_inexact else dtype, dtype)

    return read


def _device_library() -> Any:
    from tcalc.engine.gpu.device import current_gpu
    from tcalc.engine.gpu.library import device_library

    return device_library(current_gpu())


def _explained() -> contextlib.AbstractContextManager[None]:
    from tcalc.engine.gpu.device import explained

    return explained()


def converted(tile: Array, dtype: DType) -> Array:
    """`convert`, for a tile on the host or on a GPU."""
    return convert(tile, dtype) if isinstance(tile, np.ndarray) else _device_library().convert(tile, dtype)


def rounded(tile: Array, dtype: DType) -> Array:
    """The values that `dtype` holds for those of a tile, in a dtype to compute on."""
    if isinstance(tile, np.ndarray):
        return numeric(convert(tile, dtype))
    return _device_library().convert(converted(tile, dtype), dtype.accumulator, dtype)


def on_host(array: Any) -> Array:
    return array if isinstance(array, np.ndarray) else array.get()


def largest(sizes: Array) -> float:
    """0 for no elements. CuPy's `max` takes no `initial`."""
    return float(sizes.max()) if sizes.size else 0.0


def _tile(layouts: list[Layout], elements: int) -> Shape:
    """Each layout in turn doubles the tile along its axis of smallest stride, so that all are read in long runs."""
    shape = layouts[0].shape
    if math.prod(shape) <= elements:
        return shape
    orders = [sorted(range(len(shape)), key=lambda axis: abs(each.strides[axis]) or math.inf) for each in layouts]
    tile, turn = [1] * len(shape), 0
    while math.prod(tile) * 2 <= elements:
        axis = next(axis for axis in orders[turn % len(orders)] if tile[axis] < shape[axis])
        tile[axis], turn = min(2 * tile[axis], shape[axis]), turn + 1
    return tuple(tile)


def _box(number: int, counts: list[int], tile: Shape, shape: Shape) -> Box:
    box = []
    for count, step, extent in zip(counts[::-1], tile[::-1], shape[::-1], strict=True):
        number, at = divmod(number, count)
        box.append(range(at * step, min(at * step + step, extent)))
    return tuple(box[::-1])


def index_in(box: Box, position: Any) -> Index:
    """The index in the whole tensor of a flat position in a tile."""
    within = np.unravel_index(int(position), tuple(map(len, box))) if box else ()
    return tuple(taken[at] for taken, at in zip(box, within, strict=True))


def first_in(box: Box, mask: Array) -> Index | None:
    return index_in(box, mask.argmax()) if mask.any() else None


def box_at(index: Index) -> Box:
    return tuple(range(at, at + 1) for at in index)


def element(store: Store, index: Index) -> Array:
    """One element, in storage form."""
    try:
        return store.read(store.layout.sliced(box_at(index))).reshape(()).copy()
    finally:
        store.release()


def unit_near(*numbers: float) -> float:
    """A power of two near the largest magnitude. In this unit neither sums nor squares leave float64's range."""
    return math.ldexp(1.0, max(math.frexp(max(map(abs, numbers)))[1] - 1, -1022))
