"""Running a plan on this machine's CPU."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np

from tcalc.dtypes import Array
from tcalc.engine.kernels.array_kernel import ArrayKernel, multiply_block
from tcalc.engine.kernels.compiler import BuildError, find_compiler
from tcalc.engine.kernels.library import HOST, HostLibrary, results_of
from tcalc.engine.plan.memory import HostMemory, call_scratch, loop_memory, ports_in_memory
from tcalc.engine.plan.region import Input, Region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.runner import Runner, run_block
from tcalc.engine.run.threads import limited_blas
from tcalc.engine.run.tiles import Collector, Done, Kernel, TileWorker
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.graph.kinds import MATRICES
from tcalc.storage import ArrayStore, Store

# In additions of one element: less than this is done before another thread has started.
_WORTH_A_THREAD = 1 << 22
_ARRAY_TILE, _FILE_TILE, _MEMORY_TILE, _PRODUCT_TILE = 1 << 16, 1 << 18, 1 << 20, 1 << 21
_COMPILED_TILE = 1 << 22
_WHOLE_PRODUCT = 1 << 24
"""BLAS blocks better than we do, but an interrupt waits for it."""
_TINY_PRODUCT, _TINY_INNER = 2048, 32
_SCRATCH_PER_THREAD = 24 << 20


def wants_compiling(region: Region, settings: Settings, repeats: int) -> bool:
    if region.is_product or not settings.compiles(region.work * repeats, region.size * repeats):
        return False
    from tcalc.engine.kernels.scalar_code import has_c_form

    return has_c_form(region)


def make_kernel(grid: Grid, repeats: int, settings: Settings) -> Kernel:
    """Raises a `BuildError` if the compiler fails."""
    region = grid.region
    if wants_compiling(region, settings, repeats):
        from tcalc.engine.kernels.c.kernel import CKernel

        return CKernel(region, grid.tile).for_thread
    work, size = region.work * repeats, region.size * repeats
    if not region.is_product:
        return ArrayKernel(region, library_for(work, size, settings), compiled_math=settings.jit != "never").for_thread
    if grid.tile[-3:] == region.shape[-3:] and _is_tiny(region) and settings.compiles(work, size):
        from tcalc.engine.kernels.c.routines import tiny_product_kernel

        return tiny_product_kernel(region)
    return lambda: multiply_block


def library_for(work: int, size: int, settings: Settings) -> HostLibrary:
    if not settings.compiles(work, size):
        return HOST
    from tcalc.engine.kernels.c.routines import COMPILED

    return COMPILED


class CpuRunner(Runner):
    """Grids and kernels are made once, for the stages of loops too."""

    memory: HostMemory

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        self.plan = plan
        self.settings = settings
        self.notify = notify
        self.grids: dict[RegionStage, Grid] = {}
        self.threads: dict[Stage, int] = {}
        self._scratch: dict[Stage, int] = {}
        self._repeats: dict[Stage, int] = {}
        """How often a stage runs in one run of the plan."""

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        if not hasattr(self, "memory"):
            in_memory = {buffer: store.in_memory for buffer, store in stores.items()}
            self._lay_out(self.plan, in_memory, self.settings.thread_count, 1)
            self.memory = HostMemory(self.plan, stores, self._scratch, self.settings.memory)

    def _lay_out(self, plan: Plan, in_memory: Mapping[Buffer, bool], threads: int, repeats: int) -> None:
        """Chooses tiles and threads. `in_memory` tells where the buffers are that are given."""
        for stage in plan.stages:
            if isinstance(stage, CallStage):
                useful, scratch = 1, call_scratch(stage, in_memory)
            elif isinstance(stage, LoopStage):
                # Too few blocks leave the threads to the stages within.
                useful = stage.count if 2 * stage.count > threads else 1
                ports = ports_in_memory(stage, in_memory)
                for body in stage.bodies:
                    self._lay_out(body, ports, 1 if useful > 1 else threads, repeats * stage.count)
                scratch = loop_memory(stage, self._scratch)
            else:
                is_in_memory = all(in_memory.get(buffer, True) for buffer in stage.reads + stage.writes)
                elements = self.settings.tile or self._tile_size(stage.region, is_in_memory, repeats)
                grid = self.grids[stage] = Grid(stage.region, elements)
                useful, scratch = self._useful_threads(grid), self._scratch_of(grid, is_in_memory, repeats)
            fitting = (self.settings.memory or 1 << 62) // (2 * scratch or 1)
            self.threads[stage], self._repeats[stage] = max(min(threads, useful, fitting), 1), repeats
            self._scratch[stage] = scratch * self.threads[stage]

    def _tile_size(self, region: Region, in_memory: bool, repeats: int) -> int:
        if region.is_thin_product:
            largest = max(access.layout.unbroadcast().size for access in region.inputs + region.outputs)
            share = largest // (1 if repeats > 1 else 4)
            elements = min(max(share, _MEMORY_TILE), _COMPILED_TILE) if in_memory else _MEMORY_TILE
        elif region.is_product:
            elements = _WHOLE_PRODUCT if in_memory else _PRODUCT_TILE
        elif not in_memory and region.crossing is not None:
            elements = _MEMORY_TILE  # a transposed file costs a read for each row of a tile
        elif not wants_compiling(region, self.settings, repeats):
            elements = _MEMORY_TILE if in_memory and region.is_copy else _ARRAY_TILE
        elif in_memory:
            shares = max(_shares(region.work) if repeats == 1 else 1, -(-region.size // _COMPILED_TILE))
            elements = region.size * 17 // (16 * shares)  # with room to spare, so that no sliver is left over
        else:
            elements = _FILE_TILE
        budget = _SCRATCH_PER_THREAD * (4 if region.is_product and not region.is_thin_product else 1)
        budget = min(budget, (self.settings.memory or 4 * budget) // 4)
        while elements > 1024 and self._scratch_of(Grid(region, elements), in_memory, repeats) > budget:
            elements //= 2
        return elements

    def _scratch_of(self, grid: Grid, in_memory: bool, repeats: int) -> int:
        """The bytes that one thread works in: its inputs and outputs, partial results, and a few temporaries."""
        region = grid.region
        if in_memory and region.is_product and all(map(_is_dense, region.inputs)):
            if not grid.folded:
                return 0
            if region.is_thin_product:
                return 24 * grid.elements_of(region.outputs[0].layout)
        inputs = [grid.elements_of(access.layout) * access.dtype.itemsize for access in region.inputs]
        outputs = [grid.elements_of(out.layout) * (24 if out.fold else out.dtype.itemsize) for out in region.outputs]
        if in_memory and not self.settings.memory and wants_compiling(region, self.settings, repeats):
            # C works in place. Under a limit that is not counted on, since the compiler may yet fail.
            return sum(size for size, out in zip(outputs, region.outputs, strict=True) if out.fold)
        return sum(inputs) + sum(outputs) + 2 * max(inputs + outputs)

    def allocate(self, buffer: Buffer) -> Store:
        return self.memory.allocate(buffer)

    @cached_property
    def kernels(self) -> dict[RegionStage, Kernel]:
        """If one fails to compile, all do without the compiler, so that they still share one math library."""
        try:
            return self._make_kernels(self.settings)
        except BuildError as error:
            if self.settings.jit == "always" or self.settings.needs_compiler:
                raise
            if find_compiler():
                self.notify(f"{error.message}; computing with NumPy instead")
            return self._make_kernels(self.settings._replace(jit="never"))

    def _make_kernels(self, settings: Settings) -> dict[RegionStage, Kernel]:
        return {stage: make_kernel(grid, self._repeats[stage], settings) for stage, grid in self.grids.items()}

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        grid, kernel, threads = self.grids[stage], self.kernels[stage], self.threads[stage]
        with limited_blas(None if not stage.region.is_product else 1 if threads > 1 else self.settings.threads):
            Collector(grid, targets).run(lambda: TileWorker(grid, kernel, sources, targets).compute, threads, done)

    def run_loop(self, stage: LoopStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        _ = self.kernels  # before the threads start
        compute = partial(run_block, self, stage, sources + targets)
        try:
            with limited_blas(1):
                Collector(stage, targets).run(lambda: compute, self.threads[stage], done)
        finally:
            if self._repeats[stage] == 1:
                self.memory.end_loop()

    def run_call(self, stage: CallStage, sources: list[Store]) -> list[Store]:
        op, (store, *others), (whole, *layouts) = stage.op, sources, stage.layouts[: len(sources)]
        rest = [other.read(layout) for other, layout in zip(others, layouts, strict=True)]
        if op.piecewise and not store.in_memory:
            result = op.piecewise(lambda box: store.read(whole.sliced(box)), whole.shape, *rest, **stage.params)
            return [ArrayStore(result)]
        with np.errstate(all="ignore"):
            return [ArrayStore(array) for array in self.results_of(stage, [store.read(whole), *rest])]

    def results_of(self, stage: CallStage, arrays: list[Array]) -> list[Array]:
        """Each is contiguous, and shares no memory."""
        size = max(layout.size for layout in stage.layouts) * self._repeats[stage]
        library = library_for(size * stage.op.cost, size, self.settings)
        with limited_blas(self.settings.threads if stage.op.over == MATRICES else None):
            results = results_of(library, stage.op, arrays, stage.params, stage.picks)
            for pick, buffer in zip(stage.picks, stage.writes, strict=True):
                result = HOST.convert(np.asarray(results[pick]), buffer.dtype)
                is_own = result.flags.c_contiguous and not any(np.may_share_memory(result, other) for other in arrays)
                arrays.append(result if is_own else result.copy())
        return arrays[len(stage.reads) :]

    def _useful_threads(self, grid: Grid) -> int:
        if grid.region.is_product and not grid.region.is_thin_product:
            return 1  # BLAS has threads of its own
        return len(grid) if self.settings.tile else min(len(grid), grid.region.work // _WORTH_A_THREAD)


def _shares(work: int) -> int:
    """Tile count: about sqrt(work), rounded down to a power of two. A tile costs a fixed time, and feeds a thread."""
    return 1 << max(math.isqrt(2 * work // _WORTH_A_THREAD).bit_length() - 1, 0)


def _is_tiny(product: Region) -> bool:
    """Whether it is a stack of real matrices, so small that the calls of BLAS are all that counts."""
    *stack, rows, columns, inner = product.shape
    is_small = inner <= _TINY_INNER and rows * columns * inner <= min(_TINY_PRODUCT, math.prod(stack))
    return is_small and product.outputs[0].dtype.kind == "f"


def _is_dense(operand: Input) -> bool:
    """Whether BLAS can read these matrices or vectors where they lie."""
    shape, strides = operand.layout.shape[-3:], operand.layout.strides[-3:]
    axes = sorted((stride, extent) for stride, extent in zip(strides, shape, strict=True) if stride)
    steps = [stride for stride, _ in axes]
    is_whole = len(axes) + shape.count(1) >= 2
    return is_whole and steps[:1] == [1] and all(step >= axes[0][1] for step in steps[1:])
