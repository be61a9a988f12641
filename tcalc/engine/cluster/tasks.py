"""What a worker does for one task: a run of a region's tiles, or of a loop's blocks."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Container, Mapping
from functools import partial
from typing import NamedTuple

from tcalc.dtypes import Array, DType
from tcalc.engine.cluster.lease import Lease
from tcalc.engine.cluster.pages import PageFragment, PageWriter
from tcalc.engine.cluster.shipping import on_this_worker
from tcalc.engine.plan.stages import LoopStage, Plan
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.cpu import CpuRunner, make_kernel
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.runner import run_block
from tcalc.engine.run.threads import limited_blas
from tcalc.engine.run.tiles import Compute, TileWorker
from tcalc.engine.settings import Settings
from tcalc.errors import FileError
from tcalc.storage import Declared, FileStore, Layout, Store


class TaskOutcome(NamedTuple):
    """What is left to the client."""

    partials: dict[int, dict[int, Array]]
    """By tile or block."""
    edges: list[list[PageFragment]]
    """For each file, the pieces of pages that other tasks share."""
    writes: dict[int, list[tuple[Layout, Array]]]
    """By position among the targets."""


class Remote(Store):
    """Stands in for a target that only the client can write, and keeps the writes for it."""

    def __init__(self, dtype: DType, layout: Layout) -> None:
        super().__init__(dtype, layout)
        self.writes: list[tuple[Layout, Array]] = []

    def write(self, part: Layout, values: Array) -> None:
        self.writes.append((part, values.copy()))


class Tiles(NamedTuple):
    grid: Grid

    def prepare(self, sources: list[Store], targets: list[Store | None], settings: Settings) -> Compute:
        return TileWorker(self.grid, make_kernel(self.grid, 1, settings), sources, targets).compute


class Blocks:
    """A loop without the stores behind its buffers. `given` are those that are no intermediates of the plan.

    Tiles depend on which of these the client has in memory, and sums depend on tiles, so a worker is told.
    """

    def __init__(self, loop: LoopStage, given: Container[Buffer], stores: Mapping[Buffer, Store]) -> None:
        bare = {buffer: Buffer(buffer.shape, buffer.dtype) for buffer in stores}
        reads, writes = ([bare[buffer] for buffer in side] for side in (loop.reads, loop.writes))
        self._loop = LoopStage(loop.bodies, loop.count, reads, writes, loop.ports)
        self._declared: dict[Buffer, Store] = {}
        for buffer, store in stores.items():
            self._declared[bare[buffer]] = declared = Declared(buffer.shape, buffer.dtype)
            declared.in_memory = store.in_memory or buffer not in given

    def prepare(self, sources: list[Store], targets: list[Store | None], settings: Settings) -> Compute:
        runner = CpuRunner(Plan([self._loop], self._loop.writes), settings, lambda note: None)
        runner.prepare(self._declared)
        return partial(run_block, runner, self._loop, [*sources, *targets])


class StageTask(NamedTuple):
    """A target is a `FileStore`, a `Remote`, or None for partial results. Files are written under the `lease`."""

    work: Tiles | Blocks
    settings: Settings
    sources: list[Store]
    targets: list[Store | None]
    lease: Lease | None

    def run(self, numbers: range) -> TaskOutcome:
        try:
            files = dict.fromkeys(store.file for store in self.targets if isinstance(store, FileStore))
            writers = {file: PageWriter(file) for file in files}
            targets = [Remote(t.dtype, t.layout) if isinstance(t, Remote) else copy.copy(t) for t in self.targets]
            for store in targets:
                if isinstance(store, FileStore):
                    store.file = writers[store.file]
            # The bits of a product depend on the threads of BLAS, and must not depend on which worker took it.
            with limited_blas(1):
                compute = self.work.prepare(self.sources, targets, self.settings)
                partials = {number: compute(number) for number in numbers}
            with self.lease.held() if self.lease else contextlib.nullcontext():
                edges = [writer.write_pages() for writer in writers.values()]
        except FileError as error:
            raise on_this_worker(error) from None
        return TaskOutcome(partials, edges, {at: t.writes for at, t in enumerate(targets) if isinstance(t, Remote)})
