"""Running a plan on this machine's CPU. The GPU and the cluster override the steps that differ."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tcalc.engine.kernels.array_kernel import ArrayKernel, ProductKernel
from tcalc.engine.kernels.library import HOST, apply
from tcalc.engine.plan.memory import choose_spills
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.schedule import Plan
from tcalc.engine.plan.terms import Term
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.threads import limited_blas, run_in_threads
from tcalc.engine.run.tiles import Collector, Kernel, TileWorker
from tcalc.engine.settings import Settings
from tcalc.errors import Notify, TcalcError
from tcalc.storage import ArrayStore, Layout, Store
from tcalc.storage.allocator import Allocator

# In additions of one element: less than this is done before another thread has started.
_WORTH_A_THREAD = 1 << 22
_ARRAY_TILE, _FILE_TILE, _MEMORY_TILE, _PRODUCT_TILE = 1 << 16, 1 << 18, 1 << 20, 1 << 21
_TRANSPOSED_BYTES = 1 << 21
_SCRATCH_PER_THREAD = 24 << 20


def wants_compiling(region: Region, settings: Settings) -> bool:
    if region.is_product or not settings.compiles(region.work):
        return False
    from tcalc.engine.kernels.scalar_code import has_c_form

    return has_c_form(region)


def make_kernel(region: Region, grid: Grid, settings: Settings, notify: Notify) -> Kernel:
    if wants_compiling(region, settings):
        from tcalc.engine.kernels import compiler
        from tcalc.engine.kernels.c.kernel import CKernel

        try:
            return CKernel(region, grid.tile)
        except compiler.BuildError as error:
            if settings.jit == "always":
                raise
            if compiler.find_compiler():
                notify(f"{error.message}; computing with NumPy instead")
    return ProductKernel(HOST) if region.is_product else ArrayKernel(region, HOST)


class Runner:
    """Runs one plan, any number of times, on stores of the same kinds. Grids and kernels are made once."""

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        self.plan = plan
        self.settings = settings
        self.notify = notify
        self._expiring = plan.expiring()
        self._grids: dict[int, Grid] = {}
        self._kernels: dict[int, Kernel] = {}
        self._thread_counts: dict[int, int] = {}
        self._spills: Collection[Term] | None = None
        # Not for intermediates: the projection of memory counts on those being freed.
        self._allocators = {term: Allocator(term.shape, term.dtype) for term in plan.results if term}

    def run(self, stores: dict[Term, Store]) -> None:
        """`stores` has the leaves and the results that have a destination, and gets the other results."""
        if self._spills is None:
            self._spills = self.prepare(stores)
        report = _Progress(self.plan, self.settings.progress)
        for number, stage in enumerate(self.plan.stages):
            sources = [stores[term] for term in stage.reads]
            if stage.region:
                for term in stage.writes:
                    if term not in stores:
                        stores[term] = self.allocate(term, spill=term in self._spills)
                targets = [stores[term] for term in stage.writes]
                self.run_region(number, sources, targets, report.counter(number, len(self._grids[number])))
            else:
                self._call(stage.writes[0], sources, stores)
                report.counter(number, 1)()
            for term in self._expiring[number]:
                del stores[term]

    def prepare(self, stores: dict[Term, Store]) -> Collection[Term]:
        """Lays the grids and projects the memory. Returns the intermediates that go to temporary files."""
        scratch = 0
        for number, stage in enumerate(self.plan.stages):
            if region := stage.region:
                in_memory = all(stores[term].in_memory for term in stage.reads + stage.writes if term in stores)
                grid = self._grids[number] = Grid(region, self.settings.tile or self.tile_size(region, in_memory))
                scratch = max(scratch, _scratch(region, grid) * self._threads(region, grid))
        return choose_spills(self.plan, stores, scratch, self.settings.memory)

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

    def allocate(self, term: Term, *, spill: bool) -> Store:
        if spill:
            from tcalc.storage.spill import spill_store

            return spill_store(term.shape, term.dtype)
        if term in self._allocators:
            return ArrayStore(self._allocators[term].empty())
        return ArrayStore.empty(term.shape, term.dtype)

    def region_and_grid(self, number: int) -> tuple[Region, Grid]:
        region = self.plan.stages[number].region
        assert region
        return region, self._grids[number]

    def run_region(self, number: int, sources: list[Store], targets: list[Store], done: Callable[[], None]) -> None:
        """Runs the region of a stage, and calls `done` after each tile."""
        region, grid = self.region_and_grid(number)
        if number not in self._kernels:
            self._thread_counts[number] = self._threads(region, grid)
            self._kernels[number] = make_kernel(region, grid, self.settings, self.notify)
        collector = Collector(region, grid, targets)

        def make_worker() -> Callable[[int], None]:
            worker = TileWorker(region, grid, self._kernels[number], sources, targets)

            def run_tile(index: int) -> None:
                collector.add(index, worker.compute(index))
                done()

            return run_tile

        threads = self._thread_counts[number]
        with limited_blas(None if not region.is_product else 1 if threads > 1 else self.settings.threads):
            run_in_threads(len(grid), make_worker, threads)

    def run_call(self, term: Term, sources: Sequence[Store], layouts: Sequence[Layout]) -> Store:
        """The result of a library call on these parts of its sources, in a contiguous store."""
        if term.op.piecewise and not sources[0].in_memory:
            rest = [store.read(layout) for store, layout in zip(sources[1:], layouts[1:], strict=True)]
            store, whole, params = sources[0], layouts[0], term.params["params"]
            return ArrayStore(
                term.op.piecewise(lambda box: store.read(whole.sliced(box)), whole.shape, *rest, **params)
            )
        operands = [store.read(layout) for store, layout in zip(sources, layouts, strict=True)]
        with np.errstate(all="ignore"), limited_blas(self.settings.threads):
            result = apply(HOST, term.op, operands, term.params["params"], term.dtype)
        is_own = result.flags.c_contiguous and not any(np.may_share_memory(result, array) for array in operands)
        return ArrayStore(result if is_own else result.copy())

    def _call(self, term: Term, sources: list[Store], stores: dict[Term, Store]) -> None:
        shapes = term.params["shapes"]
        layouts = [arg.params["layout"].broadcast(shape) for arg, shape in zip(term.args, shapes, strict=True)]
        try:
            result = self.run_call(term, sources, layouts)
        except TcalcError as error:
            error.locate(term.origin.span if term.origin else None)
            raise
        if (destination := stores.setdefault(term, result)) is not result:
            flat = Layout.contiguous((term.size,))
            destination.write(flat, result.read(flat))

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


class _Progress:
    def __init__(self, plan: Plan, report: Callable[[float, int], None] | None) -> None:
        self._report = report
        if report:
            self._work = [(s.region.size if s.region else s.writes[0].size) for s in plan.stages]
            self._bytes = [(s.region.traffic if s.region else s.writes[0].nbytes) for s in plan.stages]
            self._work_before = [0, *itertools.accumulate(self._work)]
            self._bytes_before = [0, *itertools.accumulate(self._bytes)]

    def counter(self, stage: int, tasks: int) -> Callable[[], None]:
        """What to call after each of a stage's tasks."""
        report, finished = self._report, itertools.count(1)

        def done() -> None:
            if report:
                share = next(finished) / tasks
                work = self._work_before[stage] + share * self._work[stage]
                report(work / self._work_before[-1], int(self._bytes_before[stage] + share * self._bytes[stage]))

        return done
