"""Projecting the peak memory of a run before it starts, and choosing what spills to temporary files."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping

from tcalc.engine.plan.stages import CallStage, Plan
from tcalc.engine.plan.terms import Buffer
from tcalc.errors import LimitError, byte_size
from tcalc.storage import ArrayStore, Store
from tcalc.storage.allocator import Allocator

# Asking the system takes longer than work of this size, and any machine has this much.
_ALWAYS_FITS = 1 << 26
_LARGE = 1 << 25
_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
)


def available_memory() -> int:
    """What this process could still take: the least that the machine, its container and its own limit leave."""
    import psutil

    bounds = [psutil.virtual_memory().available]
    for limit_file, usage_file, field in _CONTAINER_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError), open(limit_file) as limit, open(usage_file) as usage:
            bounds.append(int(limit.read()) - int(dict(line.split() for line in usage)[field]))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            bounds.append(most - process.memory_info().vms)
    return max(min(bounds), 0)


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

    `stores` holds the inputs and the results that have a destination; `scratch` is what the tiles need.
    """

    def __init__(self, plan: Plan, stores: Mapping[Buffer, Store], scratch: int, chosen: int | None) -> None:
        calls = [stage for stage in plan.stages if isinstance(stage, CallStage)]
        whole = {buffer for call in calls for buffer in call.reads[bool(call.op.piecewise) :] + call.writes}
        spillable = {buffer for stage in plan.stages for buffer in stage.writes} - whole - set(plan.results)
        streams = any(not store.in_memory and store.nbytes > _LARGE for store in stores.values())
        self._spills = {buffer for buffer in spillable if streams and buffer.nbytes > _LARGE}
        needed = scratch + _peak(plan, stores, self._spills)
        if needed > (limit := memory_limit(needed, chosen)):
            self._spills = {buffer for buffer in spillable if buffer.nbytes > min(_LARGE, limit // 16)}
            require_memory(scratch + _peak(plan, stores, self._spills), limit)
        # Not for intermediates: the projection counts on those being freed.
        self._allocators = {buffer: Allocator(buffer.shape, buffer.dtype) for buffer in plan.results if buffer}

    def allocate(self, buffer: Buffer, folder: str | None = None) -> Store:
        if buffer in self._spills:
            from tcalc.storage.spill import spill_store

            return spill_store(buffer.shape, buffer.dtype, folder)
        return ArrayStore((self._allocators.get(buffer) or Allocator(buffer.shape, buffer.dtype)).empty())


def _peak(plan: Plan, stores: Mapping[Buffer, Store], spills: Collection[Buffer]) -> int:
    held: dict[Buffer, int] = {}
    peak = 0
    for stage, dead in plan.frees.items():
        held |= {buffer: buffer.nbytes for buffer in stage.writes if buffer not in stores and buffer not in spills}
        peak = max(peak, sum(held.values()) + (_workspace(stage, stores) if isinstance(stage, CallStage) else 0))
        for buffer in dead:
            held.pop(buffer, None)
    return peak


def _workspace(call: CallStage, stores: Mapping[Buffer, Store]) -> int:
    """A library call has its operands in memory, and may well copy them once."""
    operands = list(zip(call.reads, call.layouts, strict=True))[bool(call.op.piecewise) :]
    sizes = [(buffer, layout.unbroadcast().size * buffer.dtype.itemsize) for buffer, layout in operands]
    read = sum(size for buffer, size in sizes if buffer in stores and not stores[buffer].in_memory)
    copy = max(size for _, size in sizes + [(buffer, buffer.nbytes) for buffer in call.writes])
    return read + copy + sum(buffer.nbytes for buffer in call.writes if buffer in stores)
