"""Running items on a cluster. Each worker interprets the program itself, and reads and writes the files itself."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Sequence

from tcalc.batch.item import BatchJob, ItemResult, Size
from tcalc.batch.pairing import Item
from tcalc.dtypes import BOOL
from tcalc.engine import Settings
from tcalc.engine.run.cluster import Cluster, unseen
from tcalc.errors import TcalcError
from tcalc.io.patterns import OutputPattern
from tcalc.storage import OpenFile
from tcalc.storage.spill import spill_store

_MOST_ITEMS_IN_A_TASK = 64
_MOST_BYTES_IN_A_TASK = 1 << 26
_TASKS_PER_THREAD = 4

_Task = list[tuple[Item, list[OpenFile]]]


def remote_results(
    cluster: Cluster, batch: BatchJob, items: Sequence[Item], outputs: Sequence[OutputPattern]
) -> Generator[ItemResult]:
    # A worker that has the folder's name but not the folder would write to its own disk, and nobody would notice.
    # So workers write only while they see these files, which also is how they are stopped.
    markers = [spill_store((0,), BOOL, folder) for folder in {_nearest_folder(output.folder) for output in outputs}]
    paths = [marker.file.path for marker in markers]
    stamped = [_stamped(item) for item in items]
    cluster.require_visible([*paths, *(file.path for _, files in stamped for file in files)])
    most = min(_MOST_ITEMS_IN_A_TASK, len(items) // (_TASKS_PER_THREAD * cluster.threads))
    tasks: list[_Task] = [[]]
    size = 0
    for item, files in stamped:
        if tasks[-1] and (len(tasks[-1]) >= most or size >= _MOST_BYTES_IN_A_TASK):
            tasks.append([])
            size = 0
        tasks[-1].append((item, files))
        size += sum(file.size for file in files)
    with contextlib.closing(cluster.map(_ItemRunner(batch, paths), tasks, call_off=markers.clear)) as answers:
        for results in answers:
            yield from results


def _nearest_folder(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.isdir(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def _stamped(item: Item) -> tuple[Item, list[OpenFile]]:
    """Its files as they are now. The task of a worker that died is run again, and must not take its own output."""
    try:
        return item, [OpenFile(path) for path, _ in item.sources.values() if path != "-"]
    except TcalcError as problem:
        return item._replace(problem=item.problem or problem), []


class _ItemRunner:
    def __init__(self, batch: BatchJob, markers: list[str]) -> None:
        batch.settings = batch.settings._replace(cluster=None, threads=1)
        self._batch = batch
        self._markers = markers

    def __call__(self, task: _Task) -> list[ItemResult]:
        return [self._run(item, files) for item, files in task]

    def _require_markers(self, share: float = 0, moved: int = 0) -> None:
        for path in self._markers:
            if not os.path.exists(path):
                raise unseen("a worker", path)

    def _run(self, item: Item, files: list[OpenFile]) -> ItemResult:
        self._require_markers()
        try:
            for file in files:
                file.verify()
        except TcalcError as problem:
            return ItemResult({}, [], "", problem)
        return self._batch.prepare(item, self._allot).run()

    def _allot(self, size: Size) -> Settings:
        return self._batch.settings._replace(progress=self._require_markers)
