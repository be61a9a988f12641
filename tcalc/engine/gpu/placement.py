"""What lives on the device during a run, and how large the tiles are.

Both decide the order of sums, so they follow the size of the device, and its free memory only when that runs short.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from tcalc.engine.gpu.cuda.fused import is_fusable
from tcalc.engine.gpu.device import Gpu
from tcalc.engine.plan.memory import call_scratch, loop_memory, peak_memory, ports_in_memory
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.residence import SHORT_OF_MEMORY
from tcalc.engine.run.grid import Grid
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.storage import Store
from tcalc.storage.generated import Counting

WORKERS = 4
_STREAMED_TILE, _LIBRARY_TILE, _RESIDENT_TILE = 1 << 22, 1 << 24, 1 << 30
"""Kernels count the elements of a tile with 32 bits."""
_SMALL = 1 << 20
"""In bytes: what is copied whole, so that it does not keep a plan from being one launch list."""
_SMALLEST_TILE = 1024
_PINNED_PER_WORKER = 1 << 27
_LIBRARY_TEMPORARIES = 128
"""Bytes for each element of a tile."""
_LEAST_MEMORY = 1 << 18


def place(gpu: Gpu, plan: Plan, stores: Mapping[Buffer, Store], settings: Settings, notify: Notify) -> Placement:
    free, memory = gpu.free_memory(), gpu.capacity()
    placement = usual = Placement(plan, stores, settings, memory)
    while placement.needed > free and memory > _LEAST_MEMORY:
        placement = Placement(plan, stores, settings, memory := memory // 2)
    if any(grid.tile != usual.grids[stage].tile for stage, grid in placement.grids.items()):
        notify(SHORT_OF_MEMORY)
    return placement


class Placement:
    """For a device with `memory` bytes. Half is for what is resident, and the rest is left to work in."""

    def __init__(self, plan: Plan, stores: Mapping[Buffer, Store], settings: Settings, memory: int) -> None:
        self._settings = settings
        self._room = memory // (8 * WORKERS)
        """For one tile that streams."""
        self.resident: set[Buffer] = set()
        """The intermediates that stay on the device, and the inputs that are copied there once."""
        self.on_device = {buffer for buffer, store in stores.items() if store.device is not None}
        """Those, the stores that were there already, and the ports that stand for either in loops."""
        self.grids: dict[RegionStage, Grid] = {}
        self.host_scratch: dict[Stage, int] = {}
        """What each stage works in on the host, most of it pinned."""
        self._device_scratch: dict[Stage, int] = {}
        self._tables = _tables(plan)
        self._small = min(_SMALL, settings.tile or _SMALL, memory // 1024)
        held = self._keep_intermediates(plan, stores, memory // 2)
        held += self._keep_inputs(plan, stores, memory // 2 - held)
        self.on_device |= self.resident
        self._lay_out(plan, {buffer: store.in_memory for buffer, store in stores.items()})
        buffers = (buffer for stage in plan.nested_stages() for buffer in stage.reads + stage.writes)
        self.is_all_in_place = self.on_device.issuperset(buffers) and all(len(g) == 1 for g in self.grids.values())
        """Whether nothing streams or is cut into tiles."""
        self.needed = 2 * max(held, *self._device_scratch.values(), 0)

    def _keep_intermediates(self, plan: Plan, stores: Mapping[Buffer, Store], room: int) -> int:
        read = {buffer for stage in plan.stages for buffer in stage.reads}
        held = peak = 0
        for stage, dead in plan.frees.items():
            for buffer in [buffer for buffer in dict.fromkeys(stage.writes) if buffer not in self.resident]:
                is_worth_it = (buffer in read or buffer.nbytes <= self._small) and held + buffer.nbytes <= room
                if buffer not in stores and (is_worth_it or buffer in self._tables):
                    self.resident.add(buffer)
                    held += buffer.nbytes
            peak = max(peak, held)
            held -= sum(buffer.nbytes for buffer in dead if buffer in self.resident)
        return peak

    def _keep_inputs(self, plan: Plan, stores: Mapping[Buffer, Store], room: int) -> int:
        """Those that would be sent more than once, or that would make a stage stream for a small part of its data."""
        sent: Counter[Buffer] = Counter()
        for stage in plan.stages:
            sizes = [layout.unbroadcast().size for layout in stage.layouts]
            for at, buffer in enumerate(stage.reads):
                sent[buffer] += sizes[at] * (2 if 4 * sizes[at] <= max(sizes) else self._visits(stage, at))
        held = 0
        for buffer, count in sent.items():
            if buffer.source and buffer.size and buffer not in self.on_device:
                size = stores[buffer].layout.reach().stop
                nbytes = size * buffer.dtype.itemsize
                is_worth_it = count > size or nbytes <= self._small or isinstance(stores[buffer], Counting)
                if (is_worth_it and held + nbytes <= room) or buffer in self._tables:
                    self.resident.add(buffer)
                    held += nbytes
        return held

    def _visits(self, stage: Stage, operand: int) -> int:
        """The tiles of a large product come back to the same blocks of its factors."""
        if not (isinstance(stage, RegionStage) and stage.region.is_product):
            return 1
        counts, layout = self.grid(stage.region, in_place=False).counts, stage.layouts[operand]
        return math.prod(count for count, stride in zip(counts, layout.strides, strict=True) if not stride)

    def _lay_out(self, plan: Plan, in_memory: Mapping[Buffer, bool]) -> None:
        for stage in plan.stages:
            in_place = self.on_device.issuperset(stage.reads + stage.writes)
            if isinstance(stage, CallStage):
                self.host_scratch[stage] = 0 if in_place else call_scratch(stage, in_memory)
            elif isinstance(stage, LoopStage):
                self._lay_out_loop(stage, in_memory)
            else:
                grid = self.grids[stage] = self.grid(stage.region, in_place=in_place)
                workers = 1 if in_place else min(WORKERS, len(grid))
                self._device_scratch[stage] = _device_bytes(grid, in_place) * workers
                threads = min(workers, self._settings.thread_count)
                self.host_scratch[stage] = 0 if in_place else _operand_bytes(grid) * threads

    def _lay_out_loop(self, loop: LoopStage, in_memory: Mapping[Buffer, bool]) -> None:
        outer = zip(loop.ports, loop.reads + loop.writes, strict=True)
        self.on_device |= {port.inner for port, buffer in outer if buffer in self.on_device and not port.fold}
        own = {port.inner for port in loop.ports if port.fold}
        block = peak_memory(loop.bodies[0], set(filter(None, loop.bodies[0].results)), defaultdict(int))
        if is_resident := block <= 2 * WORKERS * self._room:
            own |= {buffer for body in loop.bodies for dead in body.frees.values() for buffer in dead}
        own |= self._tables.intersection(b for body in loop.bodies for dead in body.frees.values() for b in dead)
        self.resident |= own
        self.on_device |= own
        for body in loop.bodies:
            self._lay_out(body, ports_in_memory(loop, in_memory))
        parked = loop.count.bit_length() * sum(port.inner.nbytes for port in loop.ports if port.fold)
        self._device_scratch[loop] = block * is_resident + parked
        within = max(self.host_scratch[stage] for stage in loop.bodies[0].stages)
        self.host_scratch[loop] = within if is_resident else loop_memory(loop, self.host_scratch)

    def grid(self, region: Region, *, in_place: bool) -> Grid:
        """`in_place` says that every operand is on the device."""
        if self._settings.tile:
            return Grid(region, self._settings.tile)
        if in_place:
            elements, pinned = _RESIDENT_TILE, math.inf
        else:
            elements = _LIBRARY_TILE if region.is_product else _STREAMED_TILE
            # By the most workers that there can be, so that --threads changes no sum.
            pinned = min(_PINNED_PER_WORKER, (self._settings.memory or 1 << 62) // (2 * WORKERS))
        room = self._room * (2 * WORKERS if in_place else 2)
        grid = Grid(region, elements, is_cached=False)
        while elements > _SMALLEST_TILE and (_operand_bytes(grid) > pinned or _device_bytes(grid, in_place) > room):
            grid = Grid(region, elements := elements // 2, is_cached=False)
        return grid


def _tables(plan: Plan) -> set[Buffer]:
    """What is gathered from, and so cannot stream."""
    found: set[Buffer] = set()
    for stage in plan.stages:
        if isinstance(stage, RegionStage):
            found.update(stage.reads[at] for at in stage.region.tables)
        elif isinstance(stage, LoopStage):
            found.update(*map(_tables, stage.bodies))
            found |= {buffer for port, buffer in zip(stage.ports, stage.reads, strict=False) if port.inner in found}
    return found


def _operand_bytes(grid: Grid) -> int:
    accesses = grid.region.inputs + grid.region.outputs
    return sum(grid.elements_of(access.layout) * access.dtype.itemsize for access in accesses)


def _device_bytes(grid: Grid, in_place: bool) -> int:
    """What one worker allocates: copies of operands, temporaries, and a partial result for each level of a tree."""
    region = grid.region
    size = 0 if in_place and not region.is_product else _operand_bytes(grid)
    if not region.is_product and not is_fusable(region):
        size += _LIBRARY_TEMPORARIES * math.prod(grid.tile)
    for output in region.outputs:
        if output.fold and (parts := grid.share(0, output.layout)[2]) > 1:
            part = grid.elements_of(output.layout) * output.fold.accumulator(output.dtype).itemsize
            size += part * (parts.bit_length() + 1)
    return size
