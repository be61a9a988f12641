"""Running a plan on this machine's CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tcalc.engine.kernels.array_kernel import ArrayKernel, ProductKernel
from tcalc.engine.kernels.compiler import BuildError, find_compiler
from tcalc.engine.kernels.library import HOST, results_of
from tcalc.engine.plan.memory import HostMemory
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.stages import CallStage, Plan, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.runner import Done
from tcalc.engine.run.threads import limited_blas, run_in_threads
from tcalc.engine.run.tiles import Collector, Kernel, TileWorker
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.storage import ArrayStore, Store

# In additions of one element: less than this is done before another thread has started.
_WORTH_A_THREAD = 1 << 22
_ARRAY_TILE, _FILE_TILE, _MEMORY_TILE, _PRODUCT_TILE = 1 << 16, 1 << 18, 1 << 20, 1 << 21
_TRANSPOSED_BYTES = 1 << 21
_SCRATCH_PER_THREAD = 24 << 20


def wants_compiling(region: Region, settings: Settings) -> bool:
    if region.is_product or not settings.compiles(region.work, region.size):
        return False
    from tcalc.engine.kernels.scalar_code import has_c_form

    return has_c_form(region)


def make_kernel(region: Region, grid: Grid, settings: Settings) -> Kernel:
    """Raises a `BuildError` if the compiler fails."""
    if wants_compiling(region, settings):
        from tcalc.engine.kernels.c.kernel import CKernel

        return CKernel(region, grid.tile)
    return (
        ProductKernel(HOST) if region.is_product else ArrayKernel(region, HOST, compiled_math=settings.jit != "never")
    )


def make_kernels(tiled: Sequence[tuple[Region, Grid]], settings: Settings, notify: Notify) -> list[Kernel]:
    """If one fails to compile, all do without the compiler, so that they still share one math library."""
    try:
        return [make_kernel(region, grid, settings) for region, grid in tiled]
    except BuildError as error:
        if settings.jit == "always":
            raise
        if find_compiler():
            notify(f"{error.message}; computing with NumPy instead")
        return make_kernels(tiled, settings._replace(jit="never"), notify)


class CpuRunner:
    """Grids and kernels are made once."""

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        self.plan = plan
        self.settings = settings
        self.notify = notify
        self.grids: dict[RegionStage, Grid] = {}
        self._kernels: dict[RegionStage, Kernel] = {}
        self._memory: HostMemory | None = None

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        if self._memory:
            return
        scratch = 0
        for stage in self.plan.stages:
            if isinstance(stage, RegionStage):
                region, buffers = stage.region, stage.reads + stage.writes
                in_memory = all(stores[buffer].in_memory for buffer in buffers if buffer in stores)
                grid = self.grids[stage] = Grid(region, self.settings.tile or self.tile_size(region, in_memory))
                scratch = max(scratch, _scratch(region, grid) * self._threads(region, grid))
        self._memory = HostMemory(self.plan, stores, scratch, self.settings.memory)

    def tile_size(self, region: Region, in_memory: bool) -> int:
        if region.is_product:
            elements = _MEMORY_TILE if _is_thin(region) else _PRODUCT_TILE
        elif not in_memory and region.crossing is not None:
            elements = _MEMORY_TILE  # a transposed file costs a read for each row of a tile
        elif not wants_compiling(region, self.settings):
            elements = _ARRAY_TILE
        elif in_memory and region.crossing is not None:
            return _TRANSPOSED_BYTES // max(access.dtype.itemsize for access in region.inputs + region.outputs)
        elif in_memory:
            elements = min(_MEMORY_TILE, region.size // min(max(region.work // _WORTH_A_THREAD, 1), 16))
        else:
            elements = _FILE_TILE
        budget = _SCRATCH_PER_THREAD * (4 if region.is_product and not _is_thin(region) else 1)
        budget = min(budget, (self.settings.memory or 4 * budget) // 4)
        while elements > 1024 and _scratch(region, Grid(region, elements)) > budget:
            elements //= 2
        return elements

    def allocate(self, buffer: Buffer, spill_folder: str | None = None) -> Store:
        assert self._memory
        return self._memory.allocate(buffer, spill_folder)

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        region, grid = stage.region, self.grids[stage]
        if not self._kernels:
            tiled = [(each.region, its) for each, its in self.grids.items()]
            self._kernels = dict(zip(self.grids, make_kernels(tiled, self.settings, self.notify), strict=True))
        kernel, threads = self._kernels[stage], self._threads(region, grid)
        collector = Collector(region, grid, targets)

        def make_worker() -> Callable[[int], None]:
            worker = TileWorker(region, grid, kernel, sources, targets)

            def run_tile(index: int) -> None:
                collector.add(index, worker.compute(index))
                done(len(grid))

            return run_tile

        with limited_blas(None if not region.is_product else 1 if threads > 1 else self.settings.threads):
            run_in_threads(len(grid), make_worker, threads, grid.chain)

    def run_call(self, stage: CallStage, sources: list[Store]) -> list[Store]:
        op, (store, *others), (whole, *layouts) = stage.op, sources, stage.layouts
        rest = [other.read(layout) for other, layout in zip(others, layouts, strict=True)]
        if op.piecewise and not store.in_memory:
            return [
                ArrayStore(op.piecewise(lambda box: store.read(whole.sliced(box)), whole.shape, *rest, **stage.params))
            ]
        arrays = [store.read(whole), *rest]
        with np.errstate(all="ignore"), limited_blas(self.settings.threads):
            results = results_of(HOST, op, arrays, stage.params)
            for pick, buffer in zip(stage.picks, stage.writes, strict=True):
                result = HOST.convert(np.asarray(results[pick]), buffer.dtype)
                is_own = result.flags.c_contiguous and not any(np.may_share_memory(result, other) for other in arrays)
                arrays.append(result if is_own else result.copy())
        return [ArrayStore(array) for array in arrays[len(sources) :]]

    def _threads(self, region: Region, grid: Grid) -> int:
        if region.is_product and not _is_thin(region):
            return 1  # BLAS has threads of its own
        useful = len(grid) if self.settings.tile else min(len(grid), region.work // _WORTH_A_THREAD)
        if self.settings.memory:
            useful = min(useful, self.settings.memory // (2 * _scratch(region, grid)))
        return min(self.settings.thread_count, useful) if useful > 1 else 1


def _is_thin(product: Region) -> bool:
    """Whether reading takes longer than multiplying, so that threads of ours do more good than those of BLAS."""
    return min(product.shape[-3:]) <= 16


def _scratch(region: Region, grid: Grid) -> int:
    """The bytes that one thread works in: its inputs and outputs, partial results, and a few temporaries."""
    inputs = [grid.elements_of(access.layout) * access.dtype.itemsize for access in region.inputs]
    outputs = [grid.elements_of(out.layout) * (24 if out.fold else out.dtype.itemsize) for out in region.outputs]
    return sum(inputs) + sum(outputs) + 2 * max(inputs + outputs)
