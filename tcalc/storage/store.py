"""The interface to stored elements, and its simplest kinds."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import Array, DType, Shape, dtype_of
from tcalc.errors import TcalcError
from tcalc.storage.allocator import Allocator
from tcalc.storage.layout import Layout

# Reading past this many unwanted elements is cheaper than another call.
_SKIPPABLE_GAP = 2048
_LONGEST_SPARSE_RUN = 1 << 18


class Store:
    """A flat run of elements, and the `layout` that makes a tensor of them.

    A subclass supplies `read_run`, and `write_run` if it can be written. Both are called from several threads at
    once. Arrays are always native, aligned and in the dtype's storage form. Other programs write any byte but 0 for
    True, and kernels and sorts rely on 1, so `read` gives no other.
    """

    in_memory = False
    """Whether `read` gives a view that costs nothing, and that may be written through."""
    device: int | None = None
    """The number of the GPU that holds the elements. `read` then copies them to the host."""
    is_generated = False
    """Whether its elements come from a formula, and not from a file."""
    is_from_file = False
    """Whether it holds an input file, wherever the elements now lie. Arithmetic on its integers must not wrap."""
    cache_limit = 1 << 26
    """In bytes, what it may hold on to while it is being read."""
    stored_as = ""
    """The type that a file holds the elements in, if that is not `dtype`: `float8_e4m3fn`, `Q4_0`."""
    labels: tuple[str, ...] = ()
    """The names of a matrix's columns, or the one name of the whole tensor. `t["loss"]` looks here."""

    def __init__(self, dtype: DType, layout: Layout) -> None:
        self.dtype = dtype
        self.layout = layout

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.dtype.itemsize

    def standing_for(self, other: Store) -> Store:
        """This store, with what a file said about `other`."""
        self.stored_as, self.labels, self.is_from_file = other.stored_as, other.labels, other.is_from_file
        return self

    def read_run(self, start: int, out: Array) -> None:
        """Fills the flat array `out` with the elements from position `start` on."""
        raise NotImplementedError

    def write_run(self, start: int, values: Array) -> None:
        raise NotImplementedError

    def read_runs(self, starts: list[int], out: Array) -> None:
        """`read_run` for each row of `out`."""
        for start, run in zip(starts, out, strict=True):
            self.read_run(start, run)

    def write_runs(self, starts: list[int], values: Array) -> None:
        for start, run in zip(starts, values, strict=True):
            self.write_run(start, run)

    def shifted(self, distance: int) -> Store:
        """A store whose position 0 is this one's `distance`."""
        return _Shifted(self, distance) if distance else self

    def verify(self) -> None:
        """Raises if the elements may have changed since the store was made."""

    def release(self) -> None:
        """Gives back what reading took, such as an open file. The store stays usable."""

    def load(self) -> Array:
        """The whole tensor."""
        try:
            array = self.read(self.layout)
            self.verify()
        finally:
            self.release()
        return array

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        """The elements of `part`, in whatever strides are cheapest. They may lie in the flat array `scratch`."""
        if 0 in part.shape:
            return np.empty(part.shape, self.dtype.storage)
        distinct = part.unbroadcast() if 0 in part.strides else part
        size = distinct.size
        flat = np.empty(size, self.dtype.storage) if scratch is None else scratch[:size]
        reach = distinct.reach()
        if len(reach) <= size:
            self.read_run(reach.start, flat[: len(reach)])
            _make_true_one(flat[: len(reach)])
            return part.view(flat, reach.start)
        order = _memory_order(distinct)
        ordered = distinct.transposed(order)
        array = flat.reshape(ordered.shape)
        self._gather(ordered, array)
        _make_true_one(flat)
        array = array.transpose(np.argsort(order))
        return array if array.shape == part.shape else np.broadcast_to(array, part.shape)

    def write(self, part: Layout, values: Array) -> None:
        """Stores `values`, which have the shape of `part`, a box of a contiguous layout."""
        if part.is_contiguous and values.size:
            self.write_run(part.offset, values.ravel())
            return
        order = _memory_order(part)
        part, values = part.transposed(order), np.ascontiguousarray(values.transpose(order))
        if values.size:
            outer = _outer_axes(part)
            self.write_runs(_starts(part, outer), values.reshape(math.prod(part.shape[:outer]), -1))

    def fill(self, part: Layout, source: Store) -> None:
        """`write`, from a contiguous store."""
        self.write(part, source.read(Layout.contiguous(part.shape)))

    def _gather(self, part: Layout, out: Array) -> None:
        """Reads elements that have gaps between them. The axes of `part` are in memory order."""
        outer, reach = _outer_axes(part), part.reach()
        if len(reach) <= _LONGEST_SPARSE_RUN and len(reach) <= math.prod(part.shape[:outer]) * _SKIPPABLE_GAP:
            run = np.empty(len(reach), out.dtype)
            self.read_run(reach.start, run)
            out[...] = part.view(run, reach.start)
        elif outer == 0 or len(reach) > math.prod(part.shape[:outer]) * _SKIPPABLE_GAP:
            self.read_runs(_starts(part, outer), out.reshape(math.prod(part.shape[:outer]), -1))
        else:
            axis = next(axis for axis, extent in enumerate(part.shape) if extent > 1)
            whole = [range(extent) for extent in part.shape]
            middle = part.shape[axis] // 2
            for half in (range(middle), range(middle, part.shape[axis])):
                box = (*whole[:axis], half, *whole[axis + 1 :])
                self._gather(part.sliced(box), out[(slice(None),) * axis + (slice(half.start, half.stop),)])


def _make_true_one(flat: Array) -> None:
    if flat.dtype.kind == "b":
        np.not_equal(flat.view(np.uint8), 0, out=flat)


def _memory_order(layout: Layout) -> list[int]:
    return sorted(range(len(layout.shape)), key=lambda axis: -abs(layout.strides[axis]))


def _outer_axes(layout: Layout) -> int:
    """How many leading axes must be fixed for the rest to be one run."""
    axes = range(len(layout.shape) + 1)
    return next(axis for axis in axes if Layout(layout.shape[axis:], layout.strides[axis:]).is_contiguous)


def _starts(layout: Layout, outer: int) -> list[int]:
    starts = np.array(layout.offset)
    for axis in range(outer):
        starts = np.add.outer(starts, np.arange(layout.shape[axis]) * layout.strides[axis])
    return starts.ravel().tolist()


class ArrayStore(Store):
    """An array in storage form, shared and not copied, whatever its strides. A `blank` one is yet to be written."""

    in_memory = True

    def __init__(self, array: Array, *, blank: bool = False) -> None:
        size, flags = array.itemsize, array.flags
        if flags.c_contiguous or not flags.aligned or any(step % size for step in array.strides):
            self.flat = (array if flags.aligned else array.copy()).ravel()
            layout = Layout.contiguous(array.shape)
        else:
            layout = Layout(array.shape, tuple(stride // size for stride in array.strides))
            reach = layout.reach()
            lowest = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in layout.strides)]
            self.flat = np.lib.stride_tricks.as_strided(lowest, (len(reach),), (size,))
            layout = layout._replace(offset=-reach.start)
        if array.dtype.kind == "b" and not blank and layout.unbroadcast().view(self.flat.view("u1")).max(initial=0) > 1:
            self.flat = self.flat.view(np.uint8) != 0
        super().__init__(dtype_of(array), layout)

    @classmethod
    def empty(cls, shape: Shape, dtype: DType) -> ArrayStore:
        return cls(Allocator(shape, dtype).empty(), blank=True)

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        return part.view(self.flat)

    def write(self, part: Layout, values: Array) -> None:
        part.view(self.flat)[...] = values


class _Shifted(Store):
    def __init__(self, base: Store, distance: int) -> None:
        super().__init__(base.dtype, base.layout)
        self.in_memory = base.in_memory
        self._base = base
        self._distance = distance

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        return self._base.read(Layout(part.shape, part.strides, part.offset + self._distance), scratch)

    def write(self, part: Layout, values: Array) -> None:
        self._base.write(Layout(part.shape, part.strides, part.offset + self._distance), values)


class Declared(Store):
    """A shape and a dtype whose data comes later, or never."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        super().__init__(dtype, Layout.contiguous(shape))

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        raise TcalcError("a shape here depends on the values of an input, and only its shape and dtype are known")


class SparseArray(NamedTuple):
    """A sparse tensor in memory. `indices` is int64, one row for each value, sorted and free of duplicates."""

    indices: Array
    values: Array
    shape: Shape
    is_from_file: bool = False


Tensor = Array | SparseArray
"""A computed result."""
