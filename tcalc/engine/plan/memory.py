"""Projecting the memory of a run before it starts, and choosing what goes to temporary files."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping

from tcalc.engine.plan.schedule import Plan, Stage
from tcalc.engine.plan.terms import Term
from tcalc.errors import LimitError, byte_size
from tcalc.storage import Store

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


def choose_spills(plan: Plan, stores: Mapping[Term, Store], scratch: int, chosen: int | None) -> set[Term]:
    """The intermediates that go to temporary files. Refuses a plan that does not fit even so.

    `stores` holds the leaves and the results that have a destination; `scratch` is what the tiles need.
    """
    whole = {term for stage in plan.stages if not stage.region for term in _whole_operands(stage) + stage.writes}
    spillable = {term for stage in plan.stages for term in stage.writes} - whole - set(plan.results)
    streams = any(not store.in_memory and store.nbytes > _LARGE for store in stores.values())
    spills = {term for term in spillable if streams and term.nbytes > _LARGE}
    needed = scratch + _peak(plan, stores, spills)
    if needed > (limit := memory_limit(needed, chosen)):
        spills = {term for term in spillable if term.nbytes > min(_LARGE, limit // 16)}
        require_memory(scratch + _peak(plan, stores, spills), limit)
    return spills


def _peak(plan: Plan, stores: Mapping[Term, Store], spills: Collection[Term]) -> int:
    held = peak = 0
    for stage, expired in zip(plan.stages, plan.expiring(), strict=True):
        held += sum(term.nbytes for term in stage.writes if term not in stores and term not in spills)
        peak = max(peak, held + _workspace(stage, stores))
        held -= sum(term.nbytes for term in expired if term not in spills)
    return peak


def _workspace(stage: Stage, stores: Mapping[Term, Store]) -> int:
    """A library call has its operands in memory, and may well copy them once."""
    if stage.region:
        return 0
    (call,) = stage.writes
    bases = _whole_operands(stage)
    args = call.args[len(call.args) - len(bases) :]
    read = sum(
        arg.nbytes for arg, base in zip(args, bases, strict=True) if base in stores and not stores[base].in_memory
    )
    return read + max(call.nbytes, *(arg.nbytes for arg in args)) + (call.nbytes if call in stores else 0)


def _whole_operands(stage: Stage) -> list[Term]:
    """What a library call needs in memory all at once."""
    return stage.reads[1:] if stage.writes[0].op.piecewise else stage.reads
