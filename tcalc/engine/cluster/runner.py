"""Running tiles on workers. The grid is that of a local run, and partial sums combine here in the same fixed order."""

from __future__ import annotations

import contextlib
import copy
import os
from typing import NamedTuple

from tcalc.dtypes import Array
from tcalc.engine.cluster.connection import TASKS_PER_THREAD, cluster_at
from tcalc.engine.cluster.lease import Lease, move_to_copy
from tcalc.engine.cluster.pages import PageWriter, Piece
from tcalc.engine.cluster.shipping import for_workers, on_this_worker
from tcalc.engine.kernels.compiler import find_compiler
from tcalc.engine.plan.region import Region
from tcalc.engine.plan.stages import Plan, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.cpu import CpuRunner, make_kernel
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.runner import Done
from tcalc.engine.run.threads import limited_blas
from tcalc.engine.run.tiles import Collector, TileWorker
from tcalc.engine.settings import Settings
from tcalc.errors import FileError, Notify
from tcalc.storage import FileStore, Store

_MOST_TILES_IN_A_TASK = 64
_MOST_BYTES_IN_A_TASK = 1 << 25


class ClusterRunner:
    """Library calls, such as a sort, and regions that cannot be cut into tasks stay on this machine."""

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        assert settings.cluster
        self.plan = plan
        self.settings = settings
        self._cluster = cluster_at(settings.cluster, notify)
        self._local = CpuRunner(plan, settings._replace(needs_compiler=bool(find_compiler())), notify)
        self.run_call = self._local.run_call
        self._spill_folder: str | None = None

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        # Workers must see an output's folder anyway, and seldom see this machine's temporary one.
        outputs = [store for out in self.plan.results if out and isinstance(store := stores.get(out), FileStore)]
        self._spill_folder = os.path.dirname(outputs[0].file.path) if outputs else None
        self._local.prepare(stores)

    def allocate(self, buffer: Buffer) -> Store:
        return self._local.allocate(buffer, self._spill_folder)

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        region, grid = stage.region, self._local.grids[stage]
        if not (tasks := self._tasks(region, grid)):
            self._local.run_region(stage, sources, targets, done)
            return
        direct = [
            store if isinstance(store, FileStore) and not output.fold else None
            for output, store in zip(region.outputs, targets, strict=True)
        ]
        files = list(dict.fromkeys(store.file for store in direct if store))
        collector = Collector(region, grid, targets)
        with Lease(os.path.dirname(files[0].path)) if files else contextlib.nullcontext() as lease:
            runner = _TileRunner(region, grid, for_workers(self.settings), sources, direct, lease)
            with contextlib.closing(self._cluster.map(runner.run, tasks)) as answers:
                for partials, edges in answers:
                    for file, pieces in zip(files, edges, strict=True):
                        for position, data in pieces:
                            file.write_from(position, memoryview(data))
                    for index, partial in partials.items():
                        collector.add(index, partial)
                        done(len(grid))
            is_exposed = lease and lease.revoke()
        for file in files:
            file.flush()
            if is_exposed:
                self._cluster.notify(f"a worker was lost while it wrote {file.label}; copying that out of its reach")
                move_to_copy(file)

    def _tasks(self, region: Region, grid: Grid) -> list[range]:
        """Runs of tiles, or none if the region stays here.

        A task holds all that it computes, and all of that may come back. It cannot end inside the chain of a scan.
        """
        tile_bytes = sum(
            grid.elements_of(out.layout) * (8 if out.fold else out.dtype.itemsize) for out in region.outputs
        )
        affordable = min(_MOST_BYTES_IN_A_TASK, (self.settings.memory or 8 * _MOST_BYTES_IN_A_TASK) // 8) // tile_bytes
        if len(grid) == grid.chain or grid.chain > max(affordable, 1):
            return []
        fair = len(grid) // (TASKS_PER_THREAD * self._cluster.threads)
        length = max(1, min(_MOST_TILES_IN_A_TASK, fair, affordable) // grid.chain) * grid.chain
        return [range(start, min(start + length, len(grid))) for start in range(0, len(grid), length)]


class _TileRunner(NamedTuple):
    """On a worker. It writes to the `targets` that it has, and hands back the other outputs."""

    region: Region
    grid: Grid
    settings: Settings
    sources: list[Store]
    targets: list[FileStore | None]
    lease: Lease | None

    def run(self, tiles: range) -> tuple[dict[int, dict[int, Array]], list[list[Piece]]]:
        """What `Collector.add` takes for each tile, and for each file the pieces of pages that others share."""
        kernel = make_kernel(self.region, self.grid, self.settings)
        try:
            writers = {store.file: PageWriter(store.file) for store in self.targets if store}
            targets = [copy.copy(store) for store in self.targets]
            for store in filter(None, targets):
                store.file = writers[store.file]
            worker = TileWorker(self.region, self.grid, kernel, self.sources, targets)
            # The bits of a product depend on the threads of BLAS, and must not depend on which worker took it.
            with limited_blas(1 if self.region.is_product else None):
                partials = {index: worker.compute(index) for index in tiles}
            with self.lease.held() if self.lease else contextlib.nullcontext():
                return partials, [writer.write_pages() for writer in writers.values()]
        except FileError as error:
            raise on_this_worker(error) from None
