"""Running a plan on the GPU: what lives there, and which kernel a region gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from tcalc.engine.gpu.cuda_kernel import CudaKernel
from tcalc.engine.gpu.device import current_gpu, explained
from tcalc.engine.gpu.library import device_library
from tcalc.engine.gpu.library_kernel import LibraryKernel, MatmulKernel, called
from tcalc.engine.gpu.store import DeviceStore
from tcalc.engine.gpu.tiles import DeviceKernel, run_tiles
from tcalc.engine.kernels.scalar_code import has_c_form
from tcalc.engine.plan.memory import choose_spills
from tcalc.engine.plan.region import Input, Instruction, Output, Region
from tcalc.engine.plan.schedule import Plan
from tcalc.engine.plan.terms import LOAD, Term
from tcalc.engine.run.cpu import Runner
from tcalc.engine.run.grid import Grid
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.ops.leaves import STORED
from tcalc.storage import ArrayStore, Layout, Store

_STREAMED_TILE, _LIBRARY_TILE, _RESIDENT_TILE = 1 << 22, 1 << 24, 1 << 28
_WORKERS = 4
_PINNED_PER_WORKER = 1 << 27


class GpuRunner(Runner):
    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        super().__init__(plan, settings, notify)
        self._gpu = current_gpu()
        self._library = device_library(self._gpu)
        self._workers = min(_WORKERS, settings.thread_count)
        self._device_kernels: dict[int, DeviceKernel] = {}
        self._resident: set[Term] | None = None
        """The intermediates that stay on the device, and the leaves that are copied there once."""
        self._room = 0
        """The bytes of device memory for one tile."""

    def run(self, stores: dict[Term, Store]) -> None:
        with explained():
            if self._resident is None:
                self._resident = self._choose_resident(stores)
            given, held = set(stores), dict(stores)
            for term in self._resident & given:
                held[term] = self._uploaded(stores[term])
            super().run(held)
            for term in filter(None, self.plan.results):
                if term not in given:
                    stores[term] = _on_host(held.pop(term))

    def _choose_resident(self, stores: dict[Term, Store]) -> set[Term]:
        """As many as fit in half of the free memory. The rest stream, and the other half is left to work in."""
        free = self._gpu.free_memory()
        self._room = free // (8 * _WORKERS)
        elements_read: Counter[Term] = Counter()
        for stage in self.plan.stages:
            if stage.region:
                layouts = [access.layout for access in stage.region.inputs]
            else:
                layouts = [arg.params["layout"] for arg in stage.writes[0].args]
            for term, layout in zip(stage.reads, layouts, strict=True):
                elements_read[term] += layout.unbroadcast().size
        resident: set[Term] = set()
        held = peak = 0
        for stage, expired in zip(self.plan.stages, self.plan.expiring(), strict=True):
            for term in stage.writes:
                if term in elements_read and term not in stores and held + term.nbytes <= free // 2:
                    resident.add(term)
                    held += term.nbytes
            peak = max(peak, held)
            held -= sum(term.nbytes for term in expired if term in resident)
        for term, count in elements_read.items():
            if term.op is STORED and not isinstance(stores[term], DeviceStore):
                size = stores[term].layout.reach().stop if term.size else count
                if count > size and peak + size * term.dtype.itemsize <= free // 2:
                    resident.add(term)
                    peak += size * term.dtype.itemsize
        return resident

    def prepare(self, stores: dict[Term, Store]) -> Collection[Term]:
        pinned = 0
        for number, stage in enumerate(self.plan.stages):
            if region := stage.region:
                terms = stage.reads + stage.writes
                in_place = all(self._is_resident(term) or isinstance(stores.get(term), DeviceStore) for term in terms)
                grid = self._grids[number] = Grid(region, self.settings.tile or self.tile_size(region, in_place))
                if not in_place:
                    pinned = max(pinned, _operand_bytes(region, grid) * min(self._workers, len(grid)))
        return choose_spills(self.plan, stores, pinned, self.settings.memory)

    def _is_resident(self, term: Term) -> bool:
        return term in (self._resident or ())

    def tile_size(self, region: Region, in_memory: bool) -> int:
        """`in_memory` says that every operand is in the device's memory."""
        is_stepwise = not region.is_product and not has_c_form(region)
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

    def allocate(self, term: Term, *, spill: bool) -> Store:
        if self._is_resident(term):
            return DeviceStore(self._gpu, self._gpu.empty(term.shape, term.dtype), term.dtype)
        return super().allocate(term, spill=spill)

    def run_region(self, number: int, sources: list[Store], targets: list[Store], done: Callable[[], None]) -> None:
        region, grid = self.region_and_grid(number)
        if number not in self._device_kernels:
            self._device_kernels[number] = self._make_kernel(region)
        run_tiles(self._gpu, region, grid, self._device_kernels[number], (sources, targets), self._workers, done)

    def _make_kernel(self, region: Region) -> DeviceKernel:
        if region.is_product:
            return MatmulKernel(self._library, region)
        return CudaKernel(self._gpu, region) if has_c_form(region) else LibraryKernel(self._library, region)

    def run_call(self, term: Term, sources: Sequence[Store], layouts: Sequence[Layout]) -> Store:
        gpu = self._gpu
        operands = [
            store.view(layout)
            if isinstance(store, DeviceStore)
            else gpu.cupy.broadcast_to(gpu.upload(store.read(layout.unbroadcast())), layout.shape)
            for store, layout in zip(sources, layouts, strict=True)
        ]
        dtypes = [store.dtype for store in sources]
        result = called(self._library, term.op, operands, dtypes, term.params["params"], term.dtype)
        # No store is written twice, so the result may well share memory with an operand.
        store = DeviceStore(gpu, result if result.flags.c_contiguous else result.copy(), term.dtype)
        return store if self._is_resident(term) else _on_host(store)

    def _uploaded(self, store: Store) -> Store:
        """A copy with the same layout, streamed so that it takes no more host memory than any other region."""
        gpu, dtype = self._gpu, store.dtype
        flat = Layout.contiguous((store.layout.reach().stop,))
        load = Instruction(LOAD, (), dtype, {"input": 0})
        region = Region(flat.shape, (Input(dtype, flat),), (load,), (Output(dtype, flat, 0),))
        grid = Grid(region, self.settings.tile or self.tile_size(region, False))
        copy = DeviceStore(gpu, gpu.empty(flat.shape, dtype), dtype, store.layout)
        run_tiles(gpu, region, grid, LibraryKernel(self._library, region), ([store], [copy]), self._workers, _nothing)
        return copy


def _nothing() -> None:
    pass


def _on_host(store: Store) -> Store:
    return ArrayStore(store.read(store.layout)) if isinstance(store, DeviceStore) else store


def _operand_bytes(region: Region, grid: Grid) -> int:
    inputs = sum(grid.elements_of(access.layout) * access.dtype.itemsize for access in region.inputs)
    outputs = [(out.layout, out.fold.accumulator(out.dtype) if out.fold else out.dtype) for out in region.outputs]
    return inputs + sum(grid.elements_of(layout) * dtype.itemsize for layout, dtype in outputs)
