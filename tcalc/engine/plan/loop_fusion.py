"""Loop fusion with array contraction: stages around a large intermediate run together, a block of rows at a time.

So attention never holds its scores, nor a convolution its windows, and what follows a product finds it in the cache.
A large library call is cut along its free axes in the same way, and then streams and runs on several threads.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tcalc.engine.plan.cuts import Cut, PlainStage, aligned_cuts, rewired
from tcalc.engine.plan.region import copy_region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, Port, RegionStage, Stage, traffic
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.settings import Settings
from tcalc.ops.reduce.reductions import SUM
from tcalc.storage import Layout

_CACHED_BLOCK, _STREAMED_BLOCK = 1 << 21, 1 << 26
_BLOCKS_IN_A_DEVICE = 128
_FEWEST_BLOCKS = 4
_SHORTEST_RUN = 256
"""In bytes. A strip of columns that is narrower wastes most of what is fetched for it."""

Group = tuple[PlainStage, ...]


class Blocking(NamedTuple):
    """In bytes: what a block should hold of one tensor, and the most that it may. `streams`: inputs may be files."""

    target: int
    most: int
    streams: bool
    on_device: bool = False
    gathers: bool = False
    """Whether a kernel can load from any place in a tensor, since none has to stream to or from the device."""
    is_uniform: bool = False
    """Blocks do not shrink as intermediates grow in number, so two loops over one tensor cut it alike."""
    compiles: bool = False
    """Whether regions become C, so that an op without a C form must not share one."""


def blocking_for(settings: Settings, *, streams: bool, device_memory: int = 0) -> Blocking:
    """Threads have no say, so that they change no sum."""
    most, target = (settings.memory or 1 << 62) // 16, _CACHED_BLOCK
    if device_memory:
        target = 1 << (device_memory // _BLOCKS_IN_A_DEVICE).bit_length() >> 1
        target = min(target, _STREAMED_BLOCK) if streams else target
    target = 32 * settings.tile if settings.tile else target
    return Blocking(max(min(target, most // 2), 1), most, streams, device_memory > 0)


def fuse_loops(stages: Sequence[PlainStage], results: Collection[Buffer | None], blocking: Blocking) -> list[Stage]:
    """The stages, some of them in loops, in an order that still works."""
    written = {buffer: None for stage in stages for buffer in stage.writes}
    large = [buffer for buffer in written if buffer.nbytes >= _FEWEST_BLOCKS * blocking.target]
    calls = [stage for stage in stages if isinstance(stage, CallStage) and max(traffic(stage)) >= 2 * blocking.target]
    # Reading is all that a thin product costs, so in `(a @ v) @ a` the second should find a block of `a` in the cache.
    thin = [stage for stage in stages if isinstance(stage, RegionStage) and stage.region.is_thin_product]
    factors = {b: None for stage in thin for b in stage.reads if b.nbytes >= 4 * _FEWEST_BLOCKS * blocking.target}
    if not large and not calls and not factors:
        return list(stages)
    graph = _Groups(stages)
    seeds: list[tuple[Sequence[PlainStage], tuple[Buffer, ...]]] = [
        *((graph.users[b], ()) for b in sorted(large, key=lambda buffer: -buffer.nbytes) if b not in results),
        *((graph.users[b], (b,)) for b in factors if b.source and len(graph.users[b]) > 1),
        *(([call], ()) for call in calls),
    ]
    shapes: dict[Group, _Shape | None] = {}
    for seed, shared in seeds:
        if (group := graph.closure(seed)) not in shapes:
            shapes[group] = next(filter(None, (_shape_of(c, blocking) for c in aligned_cuts(group, shared))), None)
            if shapes[group]:
                graph.merge(group)
    fused: list[Stage] = []
    for group in graph.in_order():
        outside = {b for stage in group for b in stage.writes if b in results or not set(graph.users[b]) <= set(group)}
        shape = shapes.get(group)
        fused += [_loop(shape, outside, blocking)] if shape else group
    return fused


class _Groups:
    """A partition of the stages whose quotient graph has no cycle."""

    def __init__(self, stages: Sequence[PlainStage]) -> None:
        self._place = {stage: at for at, stage in enumerate(stages)}
        self._group: dict[PlainStage, Group] = {stage: (stage,) for stage in stages}
        self.users: dict[Buffer, list[PlainStage]] = {}
        self._before: dict[PlainStage, set[PlainStage]] = {stage: set() for stage in stages}
        self._after: dict[PlainStage, set[PlainStage]] = {stage: set() for stage in stages}
        writers: dict[Buffer, list[PlainStage]] = {}
        for stage in stages:
            for buffer in dict.fromkeys(stage.reads + stage.writes):
                self.users.setdefault(buffer, []).append(stage)
            for writer in {writer for buffer in stage.reads for writer in writers.get(buffer, ())}:
                self._before[stage].add(writer)
                self._after[writer].add(stage)
            for buffer in stage.writes:
                writers.setdefault(buffer, []).append(stage)

    def closure(self, seed: Sequence[PlainStage]) -> Group:
        """These stages, with their groups and all that must run between two of them.

        What passes between them will hold only a block, so if it is written in pieces, every writer belongs too.
        """
        members, new = set(self._group[seed[0]]), set(seed)
        while not new <= members:
            members.update(*(self._group[stage] for stage in new))
            members |= self._reached(members, self._after) & self._reached(members, self._before)
            passed = {b for stage in members for b in stage.writes} & {b for stage in members for b in stage.reads}
            new = {stage for buffer in passed for stage in self.users[buffer] if buffer in stage.writes}
        return tuple(sorted(members, key=self._place.__getitem__))

    def _reached(self, start: set[PlainStage], edges: Mapping[PlainStage, set[PlainStage]]) -> set[PlainStage]:
        found, pending = set(start), list(start)
        while pending:
            for neighbour in edges[pending.pop()] - found:
                pending += self._group[neighbour]
                found.update(self._group[neighbour])
        return found

    def merge(self, group: Group) -> None:
        self._group |= dict.fromkeys(group, group)

    def in_order(self) -> list[Group]:
        """A topological sort that keeps to the schedule where it can."""
        groups = {self._place[group[-1]]: group for stage, group in self._group.items() if stage is group[-1]}
        waiting = {
            at: set().union(*map(self._before.__getitem__, group)).difference(group) for at, group in groups.items()
        }
        ready, order = sorted(at for at, needs in waiting.items() if not needs), []
        while ready:
            order.append(group := groups[heapq.heappop(ready)])
            for at in {self._place[self._group[later][-1]] for stage in group for later in self._after[stage]}:
                if waiting[at]:
                    waiting[at].difference_update(group)
                    if not waiting[at]:
                        heapq.heappush(ready, at)
        return order


class _Shape(NamedTuple):
    """Of a loop: its stages' axes have `units` equal parts, and a block takes `length` of those."""

    cuts: dict[PlainStage, Cut]
    units: int
    length: int


def _shape_of(cuts: dict[PlainStage, Cut], blocking: Blocking) -> _Shape | None:
    """None where the blocks would be too few or too narrow."""
    if (units := math.gcd(*(cut.extent for cut in cuts.values()))) == 1:
        return None
    widest = whole = 0
    narrowest = _SHORTEST_RUN
    for stage, cut in cuts.items():
        accesses = zip(stage.reads + stage.writes, stage.layouts, cut.strides(stage), traffic(stage), strict=True)
        for at, (buffer, layout, stride, size) in enumerate(accesses):
            if stride:
                widest = max(widest, size // units)
                if abs(stride) * cut.extent <= len(layout.reach()) // 2:
                    narrowest = min(narrowest, abs(stride) * cut.extent // units * buffer.dtype.itemsize)
            elif at or blocking.streams or isinstance(stage, RegionStage):
                whole = max(whole, size)  # but a gather touches only what it takes of a table in memory
    # Many intermediates share the cache. What every block reads or adds to must not outweigh the block.
    intermediates = len({buffer for stage in cuts for buffer in stage.writes if buffer.nbytes >= widest * units // 4})
    share = blocking.target if blocking.is_uniform else 4 * blocking.target // (intermediates + 1)
    target = max(min(share, max(widest * units // (2 * _FEWEST_BLOCKS), blocking.target)), blocking.target // 8)
    length = max(min(max(target, 2 * whole), blocking.most) // widest, -(-_SHORTEST_RUN // narrowest), 1)
    if length * widest < whole or (length > 1 and length * _FEWEST_BLOCKS > units + length // 2):
        return None
    even = next((n for n in range(length, max(length // 2, length - 4096), -1) if units % n == 0), length)
    return _Shape(cuts, units, even)


def _loop(shape: _Shape, outside: Collection[Buffer], blocking: Blocking) -> LoopStage:
    """`outside` are the buffers that it writes for others. The body never reads those back."""
    cuts, units, length = shape
    passed = {buffer for stage in cuts for buffer in stage.writes} & {b for stage in cuts for b in stage.reads}
    reads: dict[Any, tuple[Buffer, Port]] = {}
    writes: dict[Any, tuple[Buffer, Port]] = {}

    def port(ports: dict[Any, tuple[Buffer, Port]], buffer: Buffer, layout: Layout, step: int) -> Buffer:
        new = Port(Buffer(layout.unbroadcast().shape, buffer.dtype), layout, step)
        return ports.setdefault((buffer, step), (buffer, new))[1].inner

    def body(length: int) -> Plan:
        inner = {buffer: Buffer((buffer.size // units * length,), buffer.dtype) for buffer in passed}
        stages: list[PlainStage] = []
        for stage, cut in cuts.items():
            layouts, buffers = cut.first_block(stage, cut.extent // units * length), []
            for at, (buffer, stride) in enumerate(zip(stage.reads + stage.writes, cut.strides(stage), strict=True)):
                step, output = stride * cut.extent // units * shape.length, at - len(stage.reads)
                if buffer in inner:
                    buffers.append(inner[buffer])
                elif output < 0 or step:
                    buffers.append(port(reads if output < 0 else writes, buffer, layouts[at], step))
                else:
                    fold = writes.setdefault((stage, at), (buffer, _fold_port(stage, output)))[1]
                    buffers.append(fold.inner)
                    layouts[at] = Layout.contiguous(fold.inner.shape).broadcast(layouts[at].shape)
            stages.append(rewired(stage, buffers, layouts))
        for buffer in dict.fromkeys(b for stage in cuts for b in stage.writes if b in passed and b in outside):
            target = port(writes, buffer, Layout.contiguous(inner[buffer].shape), buffer.size // units * shape.length)
            stages.append(RegionStage(copy_region(inner[buffer].size, buffer.dtype), [inner[buffer]], [target]))
        results = [port.inner for _, port in writes.values()]
        return Plan(fuse_loops(stages, results, blocking) if length == 1 else stages, results)

    bodies = [body(length) for length in (length, units % length) if length]
    ports = [*reads.values(), *writes.values()]
    buffers = [buffer for buffer, _ in ports]
    return LoopStage(bodies, -(-units // length), buffers[: len(reads)], buffers[len(reads) :], [p for _, p in ports])


def _fold_port(stage: PlainStage, position: int) -> Port:
    """Partial results stay in their accumulator. BLAS has none, so those of a product keep a wide dtype."""
    if isinstance(stage, CallStage):
        return Port(Buffer(stage.layouts[-1].shape, stage.writes[0].dtype.accumulator), stage.layouts[-1], 0, SUM)
    dtype, layout, _, fold = stage.region.outputs[position]
    assert fold
    part = layout.unbroadcast()
    return Port(Buffer(part.shape, dtype.wide if stage.region.is_product else fold.accumulator(dtype)), part, 0, fold)
