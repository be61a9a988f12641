"""Mapping a function over the tiles of stored tensors, for the searches and counts that a graph cannot express."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tcalc.dtypes import Array, DType, convert, numeric
from tcalc.engine.run.threads import run_in_threads
from tcalc.storage import Box, Layout, Store
from tcalc.storage.tiling import Tiling

Index = tuple[int, ...]
Finding = TypeVar("Finding")
Numbers = TypeVar("Numbers", bound=tuple[Any, ...])

TILE = 1 << 17
_DEVICE_TILE = 1 << 28
WORTH_A_DEVICE = 1 << 18
"""For fewer elements, the host has the answer before a GPU has its kernels."""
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


@contextlib.contextmanager
def reading(*stores: Store) -> Iterator[None]:
    """Afterwards the stores are released. One that has changed meanwhile is an error."""
    try:
        yield
        for store in stores:
            store.verify()
    finally:
        for store in stores:
            store.release()


def read_box(store: Store, box: Box, scratch: Array | None = None) -> Array:
    """The elements as numbers that NumPy can compute on."""
    return store.make(box) if isinstance(store, OnDemand) else numeric(store.read(store.layout.sliced(box), scratch))


def scan(
    stores: Sequence[Store],
    visit: Callable[..., Finding],
    threads: int = 1,
    until: Callable[[Finding], bool] = lambda finding: False,
) -> list[Finding]:
    """`visit(box, *arrays)` for each tile of stores of one shape, in an order that does not depend on `threads`.

    The arrays have at least one axis, and are reused. After a finding that meets `until`, tiles may be left out.
    """
    shape = stores[0].shape
    if 0 in shape:
        return []
    tiling = _tiling(stores, TILE)
    if math.prod(shape) > TILE // 16:
        # Once it has freed a block this large, glibc keeps a tile's temporaries instead of faulting them in each time.
        np.empty(1 << 24, np.uint8)
    findings: dict[int, Finding] = {}
    stopped = False
    copied = [store for store in stores if not store.in_memory and not isinstance(store, OnDemand)]

    def make_worker() -> Callable[[int], None]:
        scratch = [np.empty(math.prod(tiling.tile), s.dtype.storage) if s in copied else None for s in stores]

        def work(number: int) -> None:
            nonlocal stopped
            if stopped:
                return
            box = tiling.box(number)
            with np.errstate(all="ignore"):
                arrays = [read_box(store, box, room) for store, room in zip(stores, scratch, strict=True)]
                findings[number] = visit(box, *map(np.atleast_1d, arrays))
            if until(findings[number]):
                stopped = True

        return work

    with reading(*stores):
        run_in_threads(len(tiling), make_worker, min(threads, _MOST_THREADS))
    return [findings[number] for number in sorted(findings)]


def statistics(
    stores: Sequence[Store],
    look: Callable[..., Numbers],
    threads: int,
    then: Callable[[Box, Numbers], Any] = lambda box, numbers: numbers,
) -> list[Any]:
    """`then(box, look(*tiles))` for each tile. It gets Python's numbers, and NumPy's arrays.

    Large tensors on a GPU are looked at there. Those tiles are a `TracedArray`, so `look` must not branch on values,
    except through `surely`.
    """
    shape = stores[0].shape
    if math.prod(shape) < WORTH_A_DEVICE or all(store.device is None for store in stores):
        return scan(stores, lambda box, *tiles: then(box, _plain(found := look(*tiles), found)), threads)
    from tcalc.diagnose.traced import traced_statistics

    tiling = _tiling(stores, _DEVICE_TILE)
    boxes = map(tiling.box, range(len(tiling)))
    return [then(box, _plain(*traced_statistics(stores, box, look))) for box in boxes]


def _plain(like: Any, items: Sequence[Any]) -> Any:
    items = [item.item() if getattr(item, "shape", None) == () else item for item in items]
    return like._make(items) if hasattr(like, "_make") else tuple(items)


def is_traced(tile: Any) -> bool:
    return hasattr(tile, "node")


def surely(mask: Any) -> bool:
    """Whether it is known to hold everywhere, so that work can be left out."""
    return not is_traced(mask) and bool(np.all(mask))


def count_of(mask: Any) -> Any:
    return np.count_nonzero(mask)


def converted(tile: Any, dtype: DType) -> Array:
    """`convert`, for any tile."""
    return tile.astype(dtype) if is_traced(tile) else convert(tile, dtype)


def rounded(tile: Any, dtype: DType) -> Array:
    """The values that `dtype` holds for those of a tile, in a dtype to compute on."""
    return tile.astype(dtype).astype(dtype.wide) if is_traced(tile) else numeric(convert(tile, dtype))


def _tiling(stores: Sequence[Store], elements: int) -> Tiling:
    """Each layout in turn doubles the tile along its axis of smallest stride, so that all are read in long runs."""
    shape, layouts = stores[0].shape, [store.layout for store in stores]
    if math.prod(shape) <= elements:
        return Tiling(shape, shape)
    orders = [sorted(range(len(shape)), key=lambda axis: abs(each.strides[axis]) or math.inf) for each in layouts]
    tile, turn = [1] * len(shape), 0
    while math.prod(tile) * 2 <= elements:
        axis = next(axis for axis in orders[turn % len(orders)] if tile[axis] < shape[axis])
        tile[axis], turn = min(2 * tile[axis], shape[axis]), turn + 1
    return Tiling(shape, tuple(tile))


def index_in(box: Box, position: Any) -> Index:
    """The index in the whole tensor of a flat position in a tile."""
    within = np.unravel_index(int(position), tuple(map(len, box))) if box else ()
    return tuple(taken[at] for taken, at in zip(box, within, strict=True))


def box_at(index: Index) -> Box:
    return tuple(range(at, at + 1) for at in index)


def sample(store: Store, count: int) -> Array:
    """About so many elements of a contiguous store, spread over all its axes. Stores of one shape give the same."""
    size = store.layout.size
    step = next(step for step in itertools.count(max(size // count, 1)) if math.gcd(step, size or 1) == 1)
    with reading(store):
        return numeric(store.read(Layout((-(-size // step),), (step,), store.layout.offset)))


def element(store: Store, index: Index) -> Array:
    """One element, in storage form."""
    with reading(store):
        return store.read(store.layout.sliced(box_at(index))).reshape(()).copy()


def unit_near(*numbers: float) -> float:
    """A power of two near the largest magnitude. In this unit neither sums nor squares leave float64's range."""
    return float(unit_of(float(max(map(abs, numbers)))))


def unit_of(size: Any) -> Any:
    """`unit_near`, for a float that may be traced."""
    return np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, -1022))
