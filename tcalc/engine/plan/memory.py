"""Projecting the peak memory of a run before it starts, and choosing what spills to temporary files."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping

from tcalc.dtypes import DType
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, Stage
from tcalc.engine.plan.terms import Buffer
from tcalc.errors import LimitError, byte_size
from tcalc.storage import ArrayStore, Store
from tcalc.storage.allocator import ALL, Allocator
from tcalc.storage.available_memory import available_memory

# Asking the system takes longer than work of this size, and any machine has this much.
_ALWAYS_FITS = 1 << 26
_LARGE = 1 << 25


def memory_limit(needed: int, chosen: int | None) -> int:
    """The limit that `needed` is to be held against."""
    if chosen is not None:
        return chosen
    return _ALWAYS_FITS if needed <= _ALWAYS_FITS else available_memory() // 2


def require_memory(needed: int, chosen: int | None) -> None:
    if needed > (limit := memory_limit(needed, chosen)):
        raise LimitError(
            f"this needs {byte_size(needed)} of memory, and the limit is {byte_size(limit)}",
            hint="raise --memory, or work on a slice; a result that goes to a file with -o needs no memory",
        )


class HostMemory:
    """Places the buffers of a plan in memory or in temporary files. Refuses a plan that does not fit even so.

    `stores` holds the inputs and the results that have a destination; `scratch` is what each stage works in.
    Buffers that are `elsewhere`, on a GPU, take nothing.
    """

    spill_folder: str | None = None

    def __init__(
        self,
        plan: Plan,
        stores: Mapping[Buffer, Store],
        scratch: Mapping[Stage, int],
        chosen: int | None,
        elsewhere: Collection[Buffer] = (),
    ) -> None:
        calls = [stage for stage in plan.stages if isinstance(stage, CallStage)]
        whole = {buffer for call in calls for buffer in call.reads[bool(call.op.piecewise) :] + call.writes}
        spillable = {buffer for stage in plan.stages for buffer in stage.writes} - whole - set(plan.results)
        streams = any(store.nbytes > _LARGE for store in stores.values() if not (store.in_memory or store.is_generated))
        self._spills = {buffer for buffer in spillable if streams and buffer.nbytes > _LARGE}
        given = {*stores, *elsewhere}
        needed = peak_memory(plan, self._spills | given, scratch)
        if needed > (limit := memory_limit(needed, chosen)):
            for least in (min(_LARGE, limit // 16), limit // 1024):  # Many small buffers add up too.
                self._spills = {buffer for buffer in spillable if buffer.nbytes > least}
                if (peak := peak_memory(plan, self._spills | given, scratch)) <= limit:
                    break
            require_memory(peak, limit)
        self.is_modest = not self._spills and needed <= _ALWAYS_FITS
        # Not for intermediates: the projection counts on those being freed.
        self._allocators = {buffer: Allocator(buffer.shape, buffer.dtype) for buffer in plan.results if buffer}
        self._outermost = {buffer for stage in plan.stages for buffer in stage.writes}
        self._pools: dict[tuple[int, DType], Allocator] = {}

    def allocate(self, buffer: Buffer) -> Store:
        if buffer in self._spills:
            from tcalc.storage.spill import spill_store

            return spill_store(buffer.shape, buffer.dtype, self.spill_folder)
        return ArrayStore(self.allocator(buffer).empty(), blank=True)

    def allocator(self, buffer: Buffer) -> Allocator:
        if buffer in self._outermost:
            return self._allocators.get(buffer) or Allocator(buffer.shape, buffer.dtype, keeps=0)
        if (key := (buffer.size, buffer.dtype)) not in self._pools:
            self._pools[key] = Allocator((buffer.size,), buffer.dtype, keeps=ALL)
        return self._pools[key]

    def end_loop(self) -> None:
        """The blocks of a loop reuse each other's memory, which is given back now."""
        self._pools.clear()


def peak_memory(plan: Plan, elsewhere: Container[Buffer], scratch: Mapping[Stage, int]) -> int:
    """Buffers that are `elsewhere` take none."""
    held: dict[Buffer, int] = {}
    peak = 0
    for stage, dead in plan.frees.items():
        held |= {buffer: buffer.nbytes for buffer in stage.writes if buffer not in elsewhere}
        peak = max(peak, sum(held.values()) + scratch[stage])
        for buffer in dead:
            held.pop(buffer, None)
    return peak


def call_scratch(call: CallStage, in_memory: Mapping[Buffer, bool]) -> int:
    """A call reads the operands that are given in files, and hands over the results that have a destination.

    It may well copy its largest array. One that computes does so in double precision, and has temporaries too.
    """
    arrays = list(zip(call.reads + call.writes, call.layouts, strict=True))[bool(call.op.piecewise) :]
    moved = sum(
        layout.size * buffer.dtype.itemsize
        for buffer, layout in arrays
        if not in_memory.get(buffer, True) or (buffer in in_memory and buffer in call.writes)
    )
    only_moves = call.op.routes and not call.op.adds
    widths = [b.dtype.itemsize if only_moves else 2 * b.dtype.accumulator.itemsize for b, _ in arrays]
    return moved + max(layout.size * width for (_, layout), width in zip(arrays, widths, strict=True))


def loop_memory(loop: LoopStage, scratch: Mapping[Stage, int]) -> int:
    """For each block that is in flight. Partial results wait for their siblings on each level of a tree."""
    given = {port.inner for port in loop.ports if not port.fold}
    parked = loop.count.bit_length() * sum(port.inner.nbytes for port in loop.ports if port.fold) // 2
    return peak_memory(loop.bodies[0], given, scratch) + parked


def ports_in_memory(loop: LoopStage, in_memory: Mapping[Buffer, bool]) -> dict[Buffer, bool]:
    outer = zip(loop.ports, loop.reads + loop.writes, strict=True)
    return {port.inner: in_memory.get(buffer, True) for port, buffer in outer if not port.fold}
