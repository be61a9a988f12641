"""The adapter for other libraries' arrays: whatever has a shape, a dtype and slices becomes a store."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType, Shape
from tcalc.io.binary import library_errors, require_memory
from tcalc.io.derived import DerivedStore
from tcalc.storage import Box, FileStore, Layout, OpenFile

_BLOCK = 1 << 22
_DECODINGS_BEFORE_SPILLING = 3


class Sliced(DerivedStore):
    """`open_array` gives the library's array, of `shape`, which decodes a whole chunk for any slice of one.

    So it is read in blocks of whole chunks, and the latest are cached. A block that is decoded again and again, as for
    tiles that run across the chunks, moves to a temporary file. `layout` may reshape or transpose the array.
    """

    def __init__(
        self,
        file: OpenFile,
        dtype: DType,
        shape: Shape,
        chunk: Shape,
        open_array: Callable[[], contextlib.AbstractContextManager[Any]],
        layout: Layout | None = None,
    ) -> None:
        super().__init__(file, dtype, layout or Layout.contiguous(shape))
        require_memory(file.label, math.prod(chunk) * dtype.itemsize)
        self._whole = Layout.contiguous(shape)
        self._block = _block_of(shape, chunk, dtype.itemsize)
        self._slab = math.prod((*self._block[:1], *shape[1:])) * dtype.itemsize
        self._open_array = open_array
        self._state = _State()

    def read_run(self, start: int, out: Array) -> None:
        for box in boxes_in(self._whole.shape, start, start + len(out)):
            size = math.prod(shape := tuple(map(len, box)))
            self._read_box(box, out[:size].reshape(shape))
            out = out[size:]

    def _read_box(self, box: Box, out: Array) -> None:
        corners = (range(r.start - r.start % step, r.stop, step) for r, step in zip(box, self._block, strict=True))
        for corner in itertools.product(*corners):
            sides = zip(corner, self._block, self._whole.shape, strict=True)
            block = tuple(range(first, min(first + step, extent)) for first, step, extent in sides)
            shared = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, block, strict=True))
            with self.lock:
                found = self._decoded(block)
            part = found.read(self._whole.sliced(shared)) if isinstance(found, FileStore) else found[_at(shared, block)]
            out[_at(shared, box)] = part

    def _decoded(self, block: Box) -> Array | FileStore:
        state = self._state
        if block in state.cache:
            state.cache.move_to_end(block)
            return state.cache[block]
        if state.spill and state.decodings[block] >= _DECODINGS_BEFORE_SPILLING:
            return state.spill
        capacity = min(self.cache_limit, 2 * self._slab) // (math.prod(self._block) * self.dtype.itemsize)
        while len(state.cache) >= max(capacity, 1):
            state.cache.popitem(last=False)
        self.verify()
        with library_errors(self.file.label):
            if state.array is None:
                state.array = state.closing.enter_context(self._open_array())
            values = np.asarray(state.array[tuple(slice(r.start, r.stop) for r in block)])
            values = values.astype(self.dtype.storage, copy=False).reshape(tuple(map(len, block)))
        if state.decodings[block] + 1 == _DECODINGS_BEFORE_SPILLING:
            state.spill_as(self.dtype).write(self._whole.sliced(block), values)
        state.decodings[block] += 1
        state.cache[block] = values
        return values

    def release(self) -> None:
        with self.lock:
            state, self._state = self._state, _State()
            state.closing.close()


class _State:
    """What reading takes, and `release` gives back."""

    def __init__(self) -> None:
        self.array: Any = None
        self.closing = contextlib.ExitStack()
        self.cache: OrderedDict[Box, Array] = OrderedDict()
        self.decodings: Counter[Box] = Counter()
        self.spill: FileStore | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _State, ()

    def spill_as(self, dtype: DType) -> FileStore:
        """It grows as it is written, so it takes room only for those blocks."""
        from tcalc.storage.spill import spill_store

        self.spill = self.spill or spill_store((0,), dtype)
        return self.spill


def _block_of(shape: Shape, chunk: Shape, itemsize: int) -> Shape:
    """Small chunks are joined, from the last axis on, since each call to a library is slow."""
    block = [max(1, min(side, extent)) for side, extent in zip(chunk, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        block[axis] = max(1, min(shape[axis], block[axis] * max(1, _BLOCK // (math.prod(block) * itemsize))))
    return tuple(block)


def blocks_of(shape: Shape, chunk: Shape, itemsize: int) -> Iterator[Box]:
    """Boxes of whole chunks that cover a tensor."""
    sides = zip(shape, _block_of(shape, chunk, itemsize), strict=True)
    return itertools.product(*([range(at, min(at + step, n)) for at in range(0, n, step)] for n, step in sides))


def boxes_in(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """The few boxes that make up a run of a C-contiguous tensor, in order."""
    strides = Layout.contiguous(shape).strides
    if not shape and start < stop:
        yield ()
    while shape and start < stop:
        axis = next(axis for axis, stride in enumerate(strides) if not start % stride and stride <= stop - start)
        *outer, first = (start // strides[before] % shape[before] for before in range(axis + 1))
        count = min(shape[axis] - first, (stop - start) // strides[axis])
        yield (*(range(at, at + 1) for at in outer), range(first, first + count), *map(range, shape[axis + 1 :]))
        start += count * strides[axis]


def _at(part: Box, whole: Box) -> Any:
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True)), ...)
