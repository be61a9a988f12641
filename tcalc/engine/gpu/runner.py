"""Running a plan on the GPU: as one launch list where all its data is there, and else stage by stage in tiles."""

from __future__ import annotations

from collections.abc import Mapping

from tcalc.engine.gpu.device import current_gpu, explained
from tcalc.engine.gpu.launches import COUNTING, WORD, Launches, LaunchList, OnArrays, SlotView
from tcalc.engine.gpu.partials import DevicePartialResults
from tcalc.engine.gpu.placement import WORKERS, Placement, place
from tcalc.engine.gpu.stages import add_call_stage, add_plan
from tcalc.engine.gpu.store import DeviceStore
from tcalc.engine.gpu.tiles import run_tiles, tile_kernel
from tcalc.engine.plan.memory import HostMemory
from tcalc.engine.plan.region import copy_region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.runner import block_results, unreported
from tcalc.engine.run.tiles import Collector, Done
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.storage import ArrayStore, Store
from tcalc.storage.generated import Counting

_LARGEST_KEPT = 1 << 22
"""In bytes: of a program's own constants, which stay on the device from one run to the next."""


class GpuRunner:
    _placement: Placement

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        self.plan = plan
        self.settings = settings
        self._constants: dict[Store, DeviceStore] = {}
        inputs = [buffer for buffer, source in plan.inputs.items() if not isinstance(source, Counting)]
        self._given = [*inputs, *filter(None, plan.results)]
        """The buffers in the slots of its launch lists."""
        self._lists: dict[tuple[int, ...], LaunchList] = {}
        """By the misalignments of those."""
        self._notify = notify
        self._gpu = current_gpu()
        self._workers = min(WORKERS, settings.thread_count)
        self._kernels: dict[RegionStage, OnArrays] = {}
        self._calls = OnArrays(self._gpu, add_call_stage)
        self._memory: HostMemory | None = None

    @explained()
    def prepare(self, stores: dict[Buffer, Store]) -> None:
        if not self._memory:
            placed = self._placement = place(self._gpu, self.plan, stores, self.settings, self._notify)
            on_host = {buffer: store for buffer, store in stores.items() if store.device is None}
            self._memory = HostMemory(self.plan, on_host, placed.host_scratch, self.settings.memory, placed.on_device)
        for buffer in self._placement.resident & stores.keys():
            store = stores[buffer]
            if not (self._placement.is_all_in_place and isinstance(store, Counting)):
                stores[buffer] = copy = self._constants.get(store) or self._uploaded(store)
                if store is buffer.source and store.nbytes <= _LARGEST_KEPT and store not in self._constants:
                    self._gpu.wait()  # the next run may be on another stream
                    self._constants[store] = copy

    @explained()
    def replay(self, stores: dict[Buffer, Store]) -> bool:
        if self._placement.is_all_in_place:
            stores |= {buffer: self.allocate(buffer) for buffer in self._given if buffer not in stores}
        if listed := self.listed(stores):
            launches, slots = listed
            launches([store.address for store in slots])
        return listed is not None

    def listed(self, stores: Mapping[Buffer, Store]) -> tuple[LaunchList, list[DeviceStore]] | None:
        """After `prepare`: the whole plan as a launch list and the stores for its slots, if all are on the device."""
        found = [self._constants.get(stores[buffer], stores[buffer]) for buffer in self._given if buffer in stores]
        slots = [store for store in found if isinstance(store, DeviceStore)]
        if not self._placement.is_all_in_place or len(slots) < len(self._given):
            return None
        if (misalignments := tuple(store.address % WORD for store in slots)) not in self._lists:
            launches = Launches(self._gpu, misalignments)
            views = {buffer: SlotView(COUNTING, buffer.dtype) for buffer in self.plan.inputs}
            views |= {buffer: launches.given(at, buffer.dtype) for at, buffer in enumerate(self._given)}
            add_plan(launches, self.plan, views)
            self._lists[misalignments] = launches.finish()
        return self._lists[misalignments], slots

    @explained()
    def allocate(self, buffer: Buffer) -> Store:
        if buffer in self._placement.resident:
            return DeviceStore.empty(self._gpu, buffer.shape, buffer.dtype)
        assert self._memory
        return self._memory.allocate(buffer)

    @explained()
    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        kernel = self._kernels.get(stage) or self._kernels.setdefault(stage, tile_kernel(self._gpu, stage.region))
        run_tiles(self._gpu, self._placement.grids[stage], kernel, sources, targets, self._workers, done)

    @explained()
    def run_loop(self, stage: LoopStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        collector = Collector(stage, targets, DevicePartialResults(self._gpu))
        for block in range(stage.count):
            partials = block_results(self, stage, sources + targets, block).items()
            collector.add(block, {at: each.view(each.layout) for at, each in partials if isinstance(each, DeviceStore)})
            done(stage.count)

    @explained()
    def run_call(self, stage: CallStage, sources: list[Store]) -> list[Store]:
        gpu = self._gpu
        operands = [
            store.view(layout)
            if isinstance(store, DeviceStore)
            else gpu.cupy.broadcast_to(gpu.upload(store.read(layout.unbroadcast())), layout.shape)
            for store, layout in zip(sources, stage.layouts, strict=False)
        ]
        layouts = zip(stage.layouts[len(sources) :], stage.writes, strict=True)
        results = [DeviceStore.empty(gpu, layout.shape, buffer.dtype) for layout, buffer in layouts]
        arrays = [*operands, *(result.view(result.layout) for result in results)]
        self._calls(arrays, [store.dtype for store in (*sources, *results)], stage)
        stays = (buffer in self._placement.on_device for buffer in stage.writes)
        return [result if next(stays) else ArrayStore(result.load()) for result in results]

    def _uploaded(self, store: Store) -> DeviceStore:
        """A copy with the same layout, streamed so that it takes no more host memory than any other region."""
        gpu, dtype, size = self._gpu, store.dtype, store.layout.reach().stop
        region = copy_region(size, dtype)
        if len(grid := self._placement.grid(region, in_place=False)) == 1:
            copy = DeviceStore(gpu, gpu.upload(store.read(region.inputs[0].layout)), dtype)
        else:
            copy = DeviceStore.empty(gpu, (size,), dtype)
            run_tiles(gpu, grid, tile_kernel(gpu, region), [store], [copy], self._workers, unreported)
        copy.layout = store.layout
        return copy
