"""Running a plan on a cluster. Tiles and blocks are those of a local run, and combine in the same fixed order."""

from __future__ import annotations

import contextlib
import os

from tcalc.engine.cluster.connection import TASKS_PER_THREAD, Cluster, cluster_at
from tcalc.engine.cluster.lease import Lease, move_to_copy
from tcalc.engine.cluster.shipping import for_workers
from tcalc.engine.cluster.tasks import Blocks, Remote, StageTask, Tiles
from tcalc.engine.kernels.compiler import find_compiler
from tcalc.engine.plan.stages import LoopStage, Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.cpu import CpuRunner
from tcalc.engine.run.tiles import Collector, Done
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.storage import FileStore, Store

_MOST_PARTS_IN_A_TASK = 64
_MOST_BYTES_IN_A_TASK = 1 << 25


class ClusterRunner(CpuRunner):
    """Library calls on whole tensors, and stages that cannot be cut into tasks, stay on this machine."""

    def __init__(self, plan: Plan, settings: Settings, notify: Notify) -> None:
        super().__init__(plan, settings._replace(needs_compiler=bool(find_compiler())), notify)
        self._given: set[Buffer] = set()

    @property
    def _cluster(self) -> Cluster:
        assert self.settings.cluster
        return cluster_at(self.settings.cluster, self.notify)

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        super().prepare(stores)
        self._given = set(stores)
        # Workers must see an output's folder anyway, and seldom see this machine's temporary one.
        outputs = [store for out in self.plan.results if out and isinstance(store := stores.get(out), FileStore)]
        self.memory.spill_folder = os.path.dirname(outputs[0].file.path) if outputs else None

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        grid, outputs = self.grids[stage], stage.region.outputs
        size = sum(grid.elements_of(out.layout) * (8 if out.fold else out.dtype.itemsize) for out in outputs)
        if runs := self._runs(stage, len(grid), size, grid.chain):
            self._send(Tiles(grid), runs, sources, Collector(grid, targets), done)
        else:
            super().run_region(stage, sources, targets, done)

    def run_loop(self, stage: LoopStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        ports = stage.ports[len(stage.reads) :]
        if runs := self._runs(stage, stage.count, sum(port.inner.nbytes for port in ports)):
            blocks = Blocks(stage, self._given, dict(zip(stage.reads + stage.writes, sources + targets, strict=True)))
            self._send(blocks, runs, sources, Collector(stage, targets), done)
        else:
            super().run_loop(stage, sources, targets, done)

    def _runs(self, stage: Stage, count: int, size: int, chain: int = 1) -> list[range]:
        """Tasks for `count` tiles or blocks that each give `size` bytes, or none if the stage stays here.

        A task holds all that it computes, and all of that may come back. It cannot end inside the chain of a scan.
        """
        most = min(_MOST_BYTES_IN_A_TASK, (self.settings.memory or 8 * _MOST_BYTES_IN_A_TASK) // 8)
        is_in_a_loop = stage not in self.plan.frees
        if is_in_a_loop or count == chain or chain * size > 4 * most:
            return []
        fair = count // (TASKS_PER_THREAD * self._cluster.threads)
        length = max(1, min(_MOST_PARTS_IN_A_TASK, fair, most // max(size, 1)) // chain) * chain
        return [range(start, min(start + length, count)) for start in range(0, count, length)]

    def _send(
        self, work: Tiles | Blocks, runs: list[range], sources: list[Store], collector: Collector, done: Done
    ) -> None:
        """Has the workers compute the tiles or blocks, and writes what they hand back."""
        theirs: list[Store | None] = [
            None if output.fold else store if isinstance(store, FileStore) else Remote(store.dtype, store.layout)
            for store, output in zip(collector.targets, collector.outputs, strict=True)
        ]
        files = list(dict.fromkeys(store.file for store in theirs if isinstance(store, FileStore)))
        with Lease(os.path.dirname(files[0].path)) if files else contextlib.nullcontext() as lease:
            task = StageTask(work, for_workers(self.settings), sources, theirs, lease)
            with contextlib.closing(self._cluster.map(task.run, runs)) as answers:
                for answer in answers:
                    for file, pieces in zip(files, answer.edges, strict=True):
                        for position, data in pieces:
                            file.write_from(position, memoryview(data))
                    for at, writes in answer.writes.items():
                        for part, values in writes:
                            collector.targets[at].write(part, values)
                    for number, partials in answer.partials.items():
                        collector.add(number, partials)
                        done(collector.count)
            is_exposed = lease and lease.revoke()
        for file in files:
            file.flush()
            if is_exposed:
                self._cluster.notify(f"a worker was lost while it wrote {file.label}; copying that out of its reach")
                move_to_copy(file)
