"""Running items on a cluster. A worker interprets the program itself, reads the inputs and drafts the outputs.

Only this process puts drafts in place. So an item counts once however often it ran, and none lands after an interrupt.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Sequence

from tcalc.batch.item import BatchJob, ItemResult, Size
from tcalc.batch.pairing import Item
from tcalc.engine import Settings
from tcalc.engine.cluster.connection import TASKS_PER_THREAD, Cluster
from tcalc.engine.cluster.lease import Lease
from tcalc.engine.cluster.shipping import for_workers, require_visible
from tcalc.engine.kernels.compiler import BuildError
from tcalc.errors import TcalcError
from tcalc.io.outputs import Outputs
from tcalc.io.patterns import OutputPattern
from tcalc.storage import OpenFile

_MOST_ITEMS_IN_A_TASK = 64
_MOST_BYTES_IN_A_TASK = 1 << 26

_Stamped = tuple[Item, list[OpenFile]]
"""An item, and its input files as this machine sees them."""


def remote_results(
    cluster: Cluster, batch: BatchJob, items: Sequence[Item], outputs: Sequence[OutputPattern]
) -> Generator[ItemResult]:
    most = min(_MOST_ITEMS_IN_A_TASK, len(items) // (TASKS_PER_THREAD * cluster.threads))
    tasks: list[list[_Stamped]] = [[]]
    size = 0
    for item, files in map(_stamped, items):
        if tasks[-1] and (len(tasks[-1]) >= most or size >= _MOST_BYTES_IN_A_TASK):
            tasks.append([])
            size = 0
        tasks[-1].append((item, files))
        size += sum(file.size for file in files)
    with contextlib.ExitStack() as stack:
        leases = [stack.enter_context(Lease(_nearest_folder(output.folder))) for output in outputs]
        answers = stack.enter_context(contextlib.closing(cluster.map(_ItemRunner(batch, leases), tasks)))
        for task, drafted in zip(tasks, answers, strict=True):
            for (item, files), result in zip(task, drafted, strict=True):
                yield _published(item, files, result)


def _nearest_folder(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.isdir(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def _stamped(item: Item) -> _Stamped:
    try:
        return item, [OpenFile(path) for path, _ in item.sources.values() if path != "-"]
    except TcalcError as problem:
        return item._replace(problem=item.problem or problem), []


def _published(item: Item, files: list[OpenFile], result: ItemResult) -> ItemResult:
    """The drafts that the item was asked for are left to the caller."""
    try:
        if not result.problem:
            for file in files:
                file.verify()
            with Outputs() as outputs:
                for path in result.drafts.keys() - item.draft_folders.keys():
                    outputs.add_draft(path, result.drafts[path])
    except TcalcError as problem:
        return result._replace(printed={}, refuted="", problem=problem, drafts={})
    return result._replace(drafts={path: draft for path, draft in result.drafts.items() if path in item.draft_folders})


class _ItemRunner:
    """On a worker. Drafts go into the folders of the leases, one for each -o."""

    def __init__(self, batch: BatchJob, leases: list[Lease]) -> None:
        self._batch = batch
        self._settings = for_workers(batch.settings)
        self._leases = leases

    def __call__(self, task: list[_Stamped]) -> list[ItemResult]:
        self._batch.settings = self._settings
        require_visible(file.path for _, files in task for file in files)
        return [self._run(item, files) for item, files in task]

    def _require_leases(self, share: float = 0, moved: int = 0) -> None:
        for lease in self._leases:
            lease.require()

    def _run(self, item: Item, files: list[OpenFile]) -> ItemResult:
        self._require_leases()
        try:
            for file in files:
                file.verify()
        except TcalcError as problem:
            return ItemResult({}, [], "", problem)
        folders = {path: lease.path for path, lease in zip(item.files, self._leases, strict=False)}
        result = self._batch.prepare(item._replace(draft_folders=folders), self._allot).run()
        if isinstance(result.problem, BuildError):
            raise result.problem
        return result

    def _allot(self, size: Size) -> Settings:
        return self._settings._replace(progress=self._require_leases)
