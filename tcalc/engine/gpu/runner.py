"""Running a plan on the GPU."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.dtypes import Shape
from tcalc.engine.gpu.cuda_kernel import CudaKernel
from tcalc.engine.gpu.cuda_source import is_fusable
from tcalc.engine.gpu.device import DeviceArray, current_gpu, explained
from tcalc.engine.gpu.library import device_library
from tcalc.engine.gpu.library_kernel import LibraryKernel, MatmulKernel, called
from tcalc.engine.gpu.partials import DevicePartialResults
from tcalc.engine.gpu.placement import WORKERS, Placement, place
from tcalc.engine.gpu.store import DeviceStore
from tcalc.engine.gpu.tiles import DeviceKernel, run_tiles
from tcalc.engine.plan.memory import HostMemory
from tcalc.engine.plan.region import Region, copy_region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.runner import BlockCollector, Done, block_results, unreported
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
        self._notify = notify
        self._gpu = current_gpu()
        self._library = device_library(self._gpu)
        self._workers = min(WORKERS, settings.thread_count)
        self._kernels: dict[RegionStage, DeviceKernel] = {}
        self._constants: dict[Store, Store] = {}
        self._memory: HostMemory | None = None

    @explained()
    def prepare(self, stores: dict[Buffer, Store]) -> None:
        if not self._memory:
            placed = self._placement = place(self._gpu, self.plan, stores, self.settings, self._notify)
            on_host = {buffer: store for buffer, store in stores.items() if store.device is None}
            self._memory = HostMemory(self.plan, on_host, placed.host_scratch, self.settings.memory, placed.on_device)
        for buffer in self._placement.resident & stores.keys():
            store = stores[buffer]
            stores[buffer] = self._constants.get(store) or self._uploaded(store)
            if store is buffer.source and store.nbytes <= _LARGEST_KEPT and store not in self._constants:
                self._gpu.wait()  # the next run may be on another stream
                self._constants[store] = stores[buffer]

    @explained()
    def allocate(self, buffer: Buffer) -> Store:
        if buffer in self._placement.resident:
            return DeviceStore.empty(self._gpu, buffer.shape, buffer.dtype)
        assert self._memory
        return self._memory.allocate(buffer)

    @explained()
    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        kernel = self._kernels.get(stage) or self._kernels.setdefault(stage, self._make_kernel(stage.region))
        grid = self._placement.grids[stage]
        run_tiles(self._gpu, stage.region, grid, kernel, (sources, targets), self._workers, done)

    @explained()
    def run_loop(self, stage: LoopStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        collector = BlockCollector(stage, targets, DevicePartialResults(self._gpu))
        for block in range(stage.count):
            partials = block_results(self, stage, block, sources + targets).items()
            collector.add(block, {at: each.view(each.layout) for at, each in partials if isinstance(each, DeviceStore)})
            done(stage.count)

    def _make_kernel(self, region: Region) -> DeviceKernel:
        if region.is_product:
            return MatmulKernel(self._library, region)
        return CudaKernel(self._gpu, region) if is_fusable(region) else LibraryKernel(self._library, region)

    @explained()
    def run_call(self, stage: CallStage, sources: list[Store]) -> list[Store]:
        gpu = self._gpu
        operands = [
            store.view(layout)
            if isinstance(store, DeviceStore)
            else gpu.cupy.broadcast_to(gpu.upload(store.read(layout.unbroadcast())), layout.shape)
            for store, layout in zip(sources, stage.layouts, strict=False)
        ]
        results = called(self._library, stage.op, operands, [store.dtype for store in sources], stage.params)
        stores: list[Store] = []
        for pick, buffer in zip(stage.picks, stage.writes, strict=True):
            result = self._library.convert(results[pick], buffer.dtype)
            # No store is written twice, so the result may well share memory with an operand.
            store = DeviceStore(gpu, result if result.flags.c_contiguous else result.copy(), buffer.dtype)
            stores.append(store if buffer in self._placement.on_device else ArrayStore(store.load()))
        return stores

    def _uploaded(self, store: Store) -> Store:
        """A copy with the same layout, streamed so that it takes no more host memory than any other region."""
        gpu, dtype, size = self._gpu, store.dtype, store.layout.reach().stop
        if isinstance(store, Counting):
            copy = DeviceStore(gpu, gpu.cupy.arange(size, dtype=dtype.storage), dtype)
        else:
            region, copy = copy_region(size, dtype), DeviceStore.empty(gpu, (size,), dtype)
            grid = self._placement.grid(region, in_place=False)
            run_tiles(gpu, region, grid, _copy, ([store], [copy]), self._workers, unreported)
        copy.layout = store.layout
        return copy


def _copy(shape: Shape, inputs: Sequence[DeviceArray], outputs: list[DeviceArray]) -> None:
    outputs[0][...] = inputs[0]
