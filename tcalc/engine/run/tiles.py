"""Running a region tile by tile: positioned read, kernel, positioned write."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tcalc.dtypes import Array, Shape, convert
from tcalc.engine.plan.region import Region
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.threads import run_in_threads
from tcalc.graph.kinds import Reduction
from tcalc.storage import Layout, Store

Done = Callable[[int], None]
"""Called after each tile or block of a stage, from any thread, with the number of those that the stage has."""
Around = Callable[[Callable[[int], None]], Callable[[int], None]]
TileFunction = Callable[[Shape, list[Array], list[Any]], None]
"""`(shape, inputs, outputs)`. Each array has length 1 on the axes that it does not vary along.

The function fills the outputs, but replaces the None that stands for each folded one with a fresh partial result. For a
region with a carry, `outputs` ends with the totals of the tile before, or None, and the function leaves its own there.
"""


class Kernel(Protocol):
    def for_thread(self) -> TileFunction:
        """A function with working memory of its own."""


class TileWorker:
    """Computes tiles for one thread, in buffers that it reuses. Where a target is None, the result is handed back."""

    def __init__(
        self, region: Region, grid: Grid, kernel: Kernel, sources: Sequence[Store], targets: Sequence[Store | None]
    ) -> None:
        self._grid = grid
        self._function = kernel.for_thread()
        self._carried: list[Any] = [None] if region.carry else []

        def scratch(access: Any, store: Store | None) -> Array | None:
            if store is None or store.in_memory:
                return None
            return np.empty(grid.elements_of(access.layout), access.dtype.storage)

        self._inputs = [(i.layout, store, scratch(i, store)) for i, store in zip(region.inputs, sources, strict=True)]
        # A product whose inner axis is not cut is no partial result.
        is_whole = region.is_product and grid.counts[-1] == 1
        folded = [
            None if output.fold and not is_whole else store
            for output, store in zip(region.outputs, targets, strict=True)
        ]
        self._outputs = [(o, store, scratch(o, store)) for o, store in zip(region.outputs, folded, strict=True)]

    def compute(self, index: int) -> dict[int, Array]:
        """Writes what it can of one tile, and returns the rest by output: partial results, for `Collector.add`."""
        box = self._grid.box(index)
        inputs = [store.read(layout.within(box), scratch) for layout, store, scratch in self._inputs]
        parts = [output.layout.within(box) for output, _, _ in self._outputs]
        outputs: list[Any] = []
        for part, (output, store, scratch) in zip(parts, self._outputs, strict=True):
            if store is None:
                outputs.append(None if output.fold else np.empty(part.shape, output.dtype.storage))
            else:
                outputs.append(store.read(part) if scratch is None else scratch[: part.size].reshape(part.shape))
        outputs += self._carried if index % self._grid.chain else [None] * len(self._carried)
        with np.errstate(all="ignore"):
            self._function(tuple(map(len, box)), inputs, outputs)
        self._carried = outputs[len(parts) :]
        left = {}
        for position, (_, store, scratch) in enumerate(self._outputs):
            if store is None:
                left[position] = outputs[position]
            elif scratch is not None:
                store.write(parts[position], outputs[position])
        return left


class Collector:
    """Combines the partial results of tiles, and writes each part of an output once it is complete."""

    def __init__(
        self, region: Region, grid: Grid, targets: Sequence[Store], partials: PartialResults | None = None
    ) -> None:
        self._region = region
        self._grid = grid
        self._targets = targets
        self._partials = partials or PartialResults()

    def add(self, index: int, partials: dict[int, Array]) -> None:
        for position, partial in partials.items():
            output = self._region.outputs[position]
            total: Array | None = partial
            with np.errstate(all="ignore"):
                if output.fold:
                    part, number, count = self._grid.share(index, output.layout)
                    total = self._partials.add((position, part), number, count, partial, output.fold)
                if total is not None:
                    self._partials.write(self._targets[position], output.layout.within(self._grid.box(index)), total)

    def run(self, make_worker: Callable[[], Any], threads: int, done: Done, around: Around = lambda task: task) -> None:
        """Each thread makes a worker, and takes in what that leaves of each tile. `around` wraps a thread's task."""

        def make_task() -> Callable[[int], None]:
            worker = make_worker()

            def run_tile(index: int) -> None:
                self.add(index, worker.compute(index))
                done(len(self._grid))

            return around(run_tile)

        run_in_threads(len(self._grid), make_task, threads, self._grid.chain)


class PartialResults:
    """They combine as a fixed binary tree, so the order in which they arrive changes no bit."""

    def __init__(self) -> None:
        self._parked: dict[Any, Array] = {}
        self._lock = threading.Lock()

    def add(self, total: Any, number: int, count: int, partial: Array, fold: Reduction) -> Array | None:
        """Takes one of the `count` parts of the total with this key. Returns the total, if it lacked no other."""
        while count > 1:
            if number ^ 1 < count:
                key = (total, count, number // 2)
                with self._lock:
                    sibling = self._parked.pop(key, None)
                    if sibling is None:
                        self._parked[key] = partial
                        return None
                pair = (sibling, partial) if number % 2 else (partial, sibling)
                partial = self.combined(fold, *pair, partial)
            number, count = number // 2, (count + 1) // 2
        return partial

    def combined(self, fold: Reduction, first: Array, second: Array, spare: Array) -> Array:
        return getattr(np, fold.ufunc)(first, second, out=spare)

    def write(self, target: Store, part: Layout, total: Array) -> None:
        target.write(part, convert(total, target.dtype))
