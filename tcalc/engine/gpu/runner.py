"""Running a plan on the GPU: what lives there, and which kernel a region gets."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

from tcalc.engine.gpu.cuda_kernel import CudaKernel
from tcalc.engine.gpu.device import current_gpu, explained
from tcalc.engine.gpu.library import device_library
from tcalc.engine.gpu.library_kernel import LibraryKernel, MatmulKernel, called
from tcalc.engine.gpu.store import DeviceStore
from tcalc.engine.gpu.tiles import DeviceKernel, run_tiles
from tcalc.engine.kernels.scalar_code import has_c_form
from tcalc.engine.plan.memory import HostMemory, call_scratch, loop_memory, peak_memory, ports_in_memory
from tcalc.engine.plan.region import Region, copy_region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.runner import BlockCollector, Done, run_block, unreported
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.storage import ArrayStore, Layout, Store

_STREAMED_TILE, _LIBRARY_TILE, _RESIDENT_TILE = 1 << 22, 1 << 24, 1 << 28
_WORKERS = 4
_PINNED_PER_WORKER = 1 << 27


class GpuRunner:
    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        self.plan = plan
        self.settings = settings
        self._gpu = current_gpu()
        self._library = device_library(self._gpu)
        self._workers = min(_WORKERS, settings.thread_count)
        self._grids: dict[RegionStage, Grid] = {}
        self._kernels: dict[RegionStage, DeviceKernel] = {}
        self._memory: HostMemory | None = None
        self._resident: set[Buffer] = set()
        """The intermediates that stay on the device, and the inputs that are copied there once."""
        self._room = 0
        """The bytes of device memory for one tile."""

    @explained()
    def prepare(self, stores: dict[Buffer, Store]) -> None:
        if not self._memory:
            self._resident = self._choose_resident(stores)
            on_device = self._resident | {buffer for buffer, store in stores.items() if isinstance(store, DeviceStore)}
            in_memory = {buffer: store.in_memory for buffer, store in stores.items()}
            self._memory = HostMemory(
                self.plan, stores, self._lay_out(self.plan, on_device, in_memory), self.settings.memory
            )
        stores |= {buffer: self._uploaded(stores[buffer]) for buffer in self._resident & stores.keys()}

    def _choose_resident(self, stores: dict[Buffer, Store]) -> set[Buffer]:
        """As many as fit in half of the free memory. The rest stream, and the other half is left to work in."""
        free = self._gpu.free_memory()
        self._room = free // (8 * _WORKERS)
        elements_read: Counter[Buffer] = Counter()
        for stage in self.plan.stages:
            for buffer, layout in zip(stage.reads, stage.layouts, strict=False):
                elements_read[buffer] += layout.unbroadcast().size
        resident: set[Buffer] = set()
        held = peak = 0
        for stage, dead in self.plan.frees.items():
            for buffer in [buffer for buffer in dict.fromkeys(stage.writes) if buffer not in resident]:
                if buffer in elements_read and buffer not in stores and held + buffer.nbytes <= free // 2:
                    resident.add(buffer)
                    held += buffer.nbytes
            peak = max(peak, held)
            held -= sum(buffer.nbytes for buffer in dead if buffer in resident)
        for buffer, count in elements_read.items():
            if buffer.source and not isinstance(stores[buffer], DeviceStore):
                size = stores[buffer].layout.reach().stop if buffer.size else count
                if count > size and peak + size * buffer.dtype.itemsize <= free // 2:
                    resident.add(buffer)
                    peak += size * buffer.dtype.itemsize
        return resident

    def _lay_out(self, plan: Plan, on_device: set[Buffer], in_memory: Mapping[Buffer, bool]) -> dict[Stage, int]:
        """Lays the grids. Returns the host memory that each stage works in, most of it pinned."""
        scratch: dict[Stage, int] = {}
        for stage in plan.stages:
            if isinstance(stage, CallStage):
                scratch[stage] = call_scratch(stage, in_memory)
            elif isinstance(stage, LoopStage):
                outer = zip(stage.ports, stage.reads + stage.writes, strict=True)
                shared = {port.inner for port, buffer in outer if buffer in on_device and not port.fold}
                for body in stage.bodies:
                    inner = {buffer for dead in body.frees.values() for buffer in dead}
                    if (
                        peak_memory(body, set(filter(None, body.results)), defaultdict(int))
                        <= 2 * _WORKERS * self._room
                    ):
                        self._resident |= inner
                    scratch |= self._lay_out(body, shared | (inner & self._resident), ports_in_memory(stage, in_memory))
                scratch[stage] = loop_memory(stage, scratch)
            else:
                region, in_place = stage.region, on_device.issuperset(stage.reads + stage.writes)
                grid = self._grids[stage] = Grid(region, self.settings.tile or self.tile_size(region, in_place))
                scratch[stage] = 0 if in_place else _operand_bytes(region, grid) * min(self._workers, len(grid))
        return scratch

    def tile_size(self, region: Region, in_memory: bool) -> int:
        """`in_memory` says that every operand is in the device's memory."""
        is_stepwise = not region.is_product and not has_c_form(region, scans=False)
        if in_memory:
            elements, budget = _LIBRARY_TILE if is_stepwise else _RESIDENT_TILE, 2 * _WORKERS * self._room
        else:
            elements = _LIBRARY_TILE if region.is_product else _STREAMED_TILE
            # By the most workers that there can be, so that --threads changes no sum.
            budget = min(self._room, _PINNED_PER_WORKER, (self.settings.memory or 1 << 62) // (2 * _WORKERS))
        while elements > 1024 and (
            _operand_bytes(region, Grid(region, elements)) > budget or (is_stepwise and 128 * elements > self._room)
        ):
            elements //= 2
        return elements

    @explained()
    def allocate(self, buffer: Buffer) -> Store:
        if buffer in self._resident:
            return DeviceStore(self._gpu, self._gpu.empty(buffer.shape, buffer.dtype), buffer.dtype)
        assert self._memory
        return self._memory.allocate(buffer)

    @explained()
    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        kernel = self._kernels.get(stage) or self._kernels.setdefault(stage, self._make_kernel(stage.region))
        run_tiles(self._gpu, stage.region, self._grids[stage], kernel, (sources, targets), self._workers, done)

    @explained()
    def run_loop(self, stage: LoopStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        collector = BlockCollector(stage, targets)
        for block in range(stage.count):
            collector.add(block, run_block(self, stage, block, sources + targets))
            done(stage.count)

    def _make_kernel(self, region: Region) -> DeviceKernel:
        if region.is_product:
            return MatmulKernel(self._library, region)
        return (
            CudaKernel(self._gpu, region) if has_c_form(region, scans=False) else LibraryKernel(self._library, region)
        )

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
            stores.append(store if buffer in self._resident else ArrayStore(store.read(store.layout)))
        return stores

    def _uploaded(self, store: Store) -> Store:
        """A copy with the same layout, streamed so that it takes no more host memory than any other region."""
        gpu, dtype = self._gpu, store.dtype
        flat = Layout.contiguous((store.layout.reach().stop,))
        region = copy_region(flat.size, dtype)
        grid = Grid(region, self.settings.tile or self.tile_size(region, False))
        copy = DeviceStore(gpu, gpu.empty(flat.shape, dtype), dtype, store.layout)
        kernel = LibraryKernel(self._library, region)
        run_tiles(gpu, region, grid, kernel, ([store], [copy]), self._workers, unreported)
        return copy


def _operand_bytes(region: Region, grid: Grid) -> int:
    inputs = sum(grid.elements_of(access.layout) * access.dtype.itemsize for access in region.inputs)
    outputs = [(out.layout, out.fold.accumulator(out.dtype) if out.fold else out.dtype) for out in region.outputs]
    return inputs + sum(grid.elements_of(layout) * dtype.itemsize for layout, dtype in outputs)
