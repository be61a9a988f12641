"""Many tensors as one, along a new first axis, without reading them."""

from __future__ import annotations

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


def stacked(members: list[tuple[str, io.Opened]], settings: Settings, *, shapes_only: bool = False) -> Store:
    """Each member comes with its name for messages. Dtypes promote, as in `stack`."""
    stores = []
    for label, member in members:
        if isinstance(member, SparseArray):
            raise DTypeError(f"{label} is sparse, and --stack takes dense tensors")
        if isinstance(member, io.Container):
            raise DTypeError(f"{label} holds several tensors", hint="add :KEY or :{key} to the pattern")
        stores.append(member)
        if member.shape != stores[0].shape:
            raise ShapeError(
                f"cannot stack {members[0][0]}, of shape {stores[0].shape}, and {label}, of {member.shape}"
            )
    dtype = promote(*{store.dtype for store in stores})
    if shapes_only:
        return Declared((len(stores), *stores[0].shape), dtype)
    for at, order in _column_orders([label for label, _ in members], stores).items():
        stores[at] = ArrayStore(np.ascontiguousarray(stores[at].load()[:, order]))
    if dtype.is_inexact:
        _refuse_rounding(members, dtype)
    return Stack(_uniform(stores, dtype, settings))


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
        if all(name == other or name not in wanted for name, other in zip(names, wanted, strict=True)):
            continue
        if sorted(names) != sorted(set(wanted)):
            columns = [f"{labels[each]}, with the columns {listing(stores[each].labels)}" for each in (first, at)]
            raise ShapeError(f"cannot stack {', and '.join(columns)}", hint="add :COLUMN to the pattern")
        orders[at] = [names.index(name) for name in wanted]
    return orders


def _uniform(stores: list[Store], dtype: DType, settings: Settings) -> list[Store]:
    """The stores in one dtype and layout. Those that are not, or are slow to reopen, go to a temporary file."""
    shape, size = stores[0].shape, stores[0].layout.size
    layout = Layout.contiguous(shape)

    def is_ready(store: Store, layout: Layout) -> bool:
        reopens = store.in_memory or isinstance(store, FileStore) or store.nbytes > _COPIED_UNLESS_PLAIN
        return reopens and store.dtype is dtype and store.layout == layout

    if not size or all(is_ready(store, Layout.contiguous(shape, fortran=True)) for store in stores):
        return stores
    odd = [at for at, store in enumerate(stores) if not is_ready(store, layout)]
    if not odd:
        return stores
    from tcalc.storage.spill import spill_store

    spill = spill_store((len(odd), size), dtype)
    uniform = list(stores)
    for number, at in enumerate(odd):
        uniform[at] = _Copy(spill, number * size * dtype.itemsize, layout)
        copying = Program([astype(stored(stores[at]), dtype)], settings._replace(cluster=None), lambda note: None)
        copying.run(sinks=[uniform[at]])
    return uniform


class _Copy(FileStore):
    """A part of a temporary file, which it keeps alive, and open for the other parts."""

    def __init__(self, spill: FileStore, start: int, layout: Layout) -> None:
        super().__init__(spill.file, start, spill.dtype, layout)
        self._spill = spill

    def release(self) -> None:
        pass


class Stack(Store):
    """Members of one dtype and one layout without gaps. A file is open only while it is read: there may be many.

    A member in compressed chunks would then be decoded anew for each tile. So the latest of those stays open, and one
    that is opened again and again for slivers, as in a mean across the stack, moves to a temporary file.
    """

    is_from_file = True

    def __init__(self, members: list[Store]) -> None:
        inner = members[0].layout
        super().__init__(members[0].dtype, Layout((len(members), *inner.shape), (inner.size, *inner.strides)))
        self._members = members
        self._readers: Counter[Store] = Counter()
        self._lock = threading.Lock()
        self._latest: Store | None = None
        self._openings: Counter[Store] = Counter()
        self._elements_read: Counter[Store] = Counter()
        self._copies: dict[Store, Store] = {}
        self._copying = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self._members,)

    def read_run(self, start: int, out: Array) -> None:
        size = self.layout.strides[0]
        while len(out):
            number, offset = divmod(start, size)
            part, out = out[: size - offset], out[size - offset :]
            self._read_member(self._members[number], offset, part)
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
