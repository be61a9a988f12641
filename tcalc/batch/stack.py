"""Many tensors as one, along a new first axis or along their own, without reading them."""

from __future__ import annotations

import bisect
import itertools
import threading
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tcalc import io
from tcalc.dtypes import Array, DType, promote
from tcalc.engine import Program, Settings
from tcalc.errors import DTypeError, ShapeError
from tcalc.io.container import listing
from tcalc.io.sliced import Sliced
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.reduce.reductions import any_
from tcalc.storage import ArrayStore, Declared, FileStore, Layout, SparseArray, Store

# A small member of an archive is unpacked anew whenever it is reopened, and a tile may take just a sliver of each.
_COPIED_UNLESS_PLAIN = 1 << 22
_OPENINGS_BEFORE_COPYING = 3


def stacked(
    members: list[tuple[str, io.Opened]], settings: Settings, *, concatenates: bool = False, shapes_only: bool = False
) -> Store:
    """Each member comes with its name for messages. Dtypes promote, as in `stack` and `concatenate`."""
    verb, flag, free_axes = ("join", "--concat", 1) if concatenates else ("stack", "--stack", 0)
    stores: list[Store] = []
    for label, member in members:
        if isinstance(member, SparseArray):
            raise DTypeError(f"{label} is sparse, and {flag} takes dense tensors")
        if isinstance(member, io.Container):
            raise DTypeError(f"{label} holds several tensors", hint="add :KEY or :{key} to the pattern")
        if concatenates and not member.shape:
            raise ShapeError(f"{label} is one number, and has no axis to join along", hint="use --stack")
        stores.append(member)
        if member.shape[free_axes:] != (first := stores[0].shape)[free_axes:]:
            hint = "--concat joins them along their first axis" if member.shape[1:] == first[1:] and first else ""
            message = f"cannot {verb} {members[0][0]}, of shape {first}, and {label}, of {member.shape}"
            raise ShapeError(message, hint=hint)
    dtype = promote(*{store.dtype for store in stores})
    shape = (sum(store.shape[0] for store in stores) if concatenates else len(stores), *stores[0].shape[free_axes:])
    if shapes_only:
        return Declared(shape, dtype)
    labels = stores[0].labels if len({frozenset(store.labels) for store in stores}) == 1 else ()
    for at, order in _column_orders([label for label, _ in members], stores).items():
        stores[at] = ArrayStore(np.ascontiguousarray(stores[at].load()[:, order]))
    if dtype.is_inexact:
        _refuse_rounding(members, dtype)
    if not concatenates and all(_is_ready(store, dtype, fortran=True) for store in stores):
        inner = stores[0].layout
        return Stack(stores, Layout(shape, (inner.size, *inner.strides)))
    stack = Stack(_uniform(stores, dtype, settings), Layout.contiguous(shape))
    stack.labels = labels if concatenates else ()
    return stack


def _refuse_rounding(members: Sequence[tuple[str, Any]], dtype: DType) -> None:
    for label, store in members:
        if store.dtype.is_integer and store.dtype.itemsize == 8 and store.layout.size:
            values = stored(store)
            (rounds,) = Program([any_((values > 2**53) | (values < -(2**53)))], Settings(), lambda note: None).run()
            if rounds:
                raise DTypeError(f"a stack of {dtype} would round the {store.dtype} of {label}, which passes 2^53")


def _column_orders(labels: list[str], stores: list[Store]) -> dict[int, list[int]]:
    """For each table whose columns are in another order than the first one's, where it has those."""
    headers = {at: [name.casefold() for name in store.labels] for at, store in enumerate(stores) if store.labels[1:]}
    first, orders = next(iter(headers), 0), {}
    for at, names in headers.items():
        wanted = headers[first]
        if names == wanted:
            continue
        if sorted(names) != sorted(set(wanted)):
            columns = [f"{labels[each]}, with the columns {listing(stores[each].labels)}" for each in (first, at)]
            raise ShapeError(f"cannot stack {', and '.join(columns)}", hint="add :COLUMN to the pattern")
        orders[at] = [names.index(name) for name in wanted]
    return orders


def _is_ready(store: Store, dtype: DType, *, fortran: bool = False) -> bool:
    reopens = store.in_memory or isinstance(store, FileStore) or store.nbytes > _COPIED_UNLESS_PLAIN
    return reopens and store.dtype is dtype and store.layout == Layout.contiguous(store.shape, fortran=fortran)


def _uniform(stores: list[Store], dtype: DType, settings: Settings) -> list[Store]:
    """The stores in one dtype and in C order. Those that are not, or are slow to reopen, go to a temporary file."""
    uniform = [store for store in stores if store.layout.size] or [ArrayStore.empty((0,), dtype)]
    if not (odd := [at for at, store in enumerate(uniform) if not _is_ready(store, dtype)]):
        return uniform
    from tcalc.storage.spill import spill_store

    spill, start = spill_store((sum(uniform[at].layout.size for at in odd),), dtype), 0
    for at in odd:
        copying = Program([astype(stored(uniform[at]), dtype)], settings._replace(cluster=None), lambda note: None)
        uniform[at] = _Copy(spill, start, Layout.contiguous(uniform[at].shape))
        copying.run(sinks=[uniform[at]])
        start += uniform[at].nbytes
    return uniform


class _Copy(FileStore):
    """A part of a temporary file, which it keeps alive, and open for the other parts."""

    def __init__(self, spill: FileStore, start: int, layout: Layout) -> None:
        super().__init__(spill.file, start, spill.dtype, layout)
        self._spill = spill

    def release(self) -> None:
        pass


class Stack(Store):
    """Members of one dtype and without gaps, end to end. A file is open only while it is read: there may be many.

    A member in compressed chunks would then be decoded anew for each tile. So the latest of those stays open, and one
    that is opened again and again for slivers, as in a mean across the stack, moves to a temporary file.
    """

    is_from_file = True

    def __init__(self, members: list[Store], layout: Layout) -> None:
        super().__init__(members[0].dtype, layout)
        self._members = members
        self._starts = [0, *itertools.accumulate(member.layout.size for member in members)]
        self._readers: Counter[Store] = Counter()
        self._lock = threading.Lock()
        self._latest: Store | None = None
        self._openings: Counter[Store] = Counter()
        self._elements_read: Counter[Store] = Counter()
        self._copies: dict[Store, Store] = {}
        self._copying = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self._members, self.layout)

    def read_run(self, start: int, out: Array) -> None:
        while len(out):
            number = bisect.bisect(self._starts, start) - 1
            left = self._starts[number + 1] - start
            part, out = out[:left], out[left:]
            self._read_member(self._members[number], start - self._starts[number], part)
            start += len(part)

    def _read_member(self, member: Store, start: int, out: Array) -> None:
        if member.in_memory:
            out[:] = member.read(Layout(out.shape, (1,), start))
            return
        if isinstance(member, Sliced):
            member = self._chunks_or_copy(member, len(out))
        with self._lock:
            self._readers[member] += 1
        try:
            member.read_run(start, out)
        finally:
            with self._lock:
                self._readers[member] -= 1
                idle: Store | None = member
                if isinstance(member, Sliced):
                    idle, self._latest = self._latest, member
                if idle and idle is not self._latest and not self._readers[idle]:
                    idle.release()

    def _chunks_or_copy(self, member: Store, count: int) -> Store:
        with self._copying:
            if member not in self._copies:
                self._openings[member] += member is not self._latest and not self._readers[member]
                self._elements_read[member] += count
                is_sliver = 2 * self._elements_read[member] < member.layout.size
                if self._openings[member] >= _OPENINGS_BEFORE_COPYING and is_sliver:
                    self.release()
                    self._copies[member] = _copied(member)
            return self._copies.get(member, member)

    def release(self) -> None:
        with self._lock:
            if self._latest and not self._readers[self._latest]:
                self._latest.release()

    def verify(self) -> None:
        for member in self._members:
            member.verify()


def _copied(member: Store) -> Store:
    from tcalc.storage.spill import spill_store

    size = member.layout.size
    copy, run = spill_store((size,), member.dtype), np.empty(min(size, 1 << 20), member.dtype.storage)
    for start in range(0, size, len(run)):
        member.read_run(start, part := run[: size - start])
        copy.write_run(start, part)
    member.release()
    return copy
