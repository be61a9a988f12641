"""Running a region tile by tile: positioned read, kernel, positioned write."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import Array, Shape, convert
from tcalc.engine.plan.region import Output
from tcalc.engine.plan.stages import LoopStage, Port
from tcalc.engine.run.grid import Grid
from tcalc.engine.run.threads import run_in_threads
from tcalc.graph.kinds import Reduction
from tcalc.storage import Layout, Store

Done = Callable[[int], None]
"""Called after each tile or block of a stage, from any thread, with the number of those that the stage has."""
Around = Callable[[Callable[[int], None]], Callable[[int], None]]
Compute = Callable[[int], dict[int, Array]]
"""It writes what it can of a tile or a block, and returns the rest by output: partial results."""
TileFunction = Callable[[Shape, list[Array], list[Any]], None]
"""`(shape, inputs, outputs)`. Each array has length 1 on the axes that it does not vary along.

The function fills the outputs, but replaces the None that stands for each folded one with a fresh partial result. For a
region with a carry, `outputs` ends with the totals of the tile before, or None, and the function leaves its own there.
"""
Kernel = Callable[[], TileFunction]
"""It gives each thread a function with working memory of its own."""


class TileWorker:
    """Computes tiles for one thread, in buffers that it reuses. A folded output needs no target."""

    def __init__(self, grid: Grid, kernel: Kernel, sources: Sequence[Store], targets: Sequence[Store | None]) -> None:
        region = grid.region
        self._grid = grid
        self._function = kernel()
        self._carried: list[Any] = [None] if region.carry else []

        def scratch(access: Any, store: Store | None) -> Array | None:
            if store is None or store.in_memory:
                return None
            return np.empty(grid.elements_of(access.layout), access.dtype.storage)

        self._inputs = [(i.layout, store, scratch(i, store)) for i, store in zip(region.inputs, sources, strict=True)]
        targets = [None if at in grid.folded else store for at, store in enumerate(targets)]
        self._outputs = [(o.layout, store, scratch(o, store)) for o, store in zip(region.outputs, targets, strict=True)]

    def compute(self, index: int) -> dict[int, Array]:
        box = self._grid.box(index)
        inputs = [store.read(layout.within(box), scratch) for layout, store, scratch in self._inputs]
        parts = [layout.within(box) for layout, _, _ in self._outputs]
        outputs: list[Any] = [
            store and (store.read(part) if scratch is None else scratch[: part.size].reshape(part.shape))
            for part, (_, store, scratch) in zip(parts, self._outputs, strict=True)
        ]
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
    """Combines the partial results of a region's tiles or a loop's blocks, and writes each total that is complete."""

    def __init__(self, work: Grid | LoopStage, targets: list[Store], partials: PartialResults | None = None) -> None:
        self.targets = targets
        self._partials = partials or PartialResults()
        self._grid = work if isinstance(work, Grid) else None
        self.outputs: Sequence[Output | Port]
        if isinstance(work, Grid):
            self.outputs, self.count, self.chain = work.region.outputs, len(work), work.chain
        else:
            self.outputs, self.count, self.chain = work.ports[len(work.reads) :], work.count, 1

    def add(self, index: int, partials: dict[int, Array]) -> None:
        for at, partial in partials.items():
            grid, layout, fold = self._grid, self.outputs[at].layout, self.outputs[at].fold
            assert fold
            # A tile adds to a part of an output, and a block to all of it.
            part, number, count = grid.share(index, layout) if grid else ((), index, self.count)
            with np.errstate(all="ignore"):
                if (total := self._partials.add((at, part), number, count, partial, fold)) is not None:
                    self._partials.write(self.targets[at], layout.within(grid.box(index)) if grid else layout, total)

    def run(self, for_thread: Callable[[], Compute], threads: int, done: Done, around: Around = lambda f: f) -> None:
        """Computes all tiles or blocks, and takes in what is left of each. `around` wraps a thread's task."""

        def make_task() -> Callable[[int], None]:
            compute = for_thread()

            def task(index: int) -> None:
                self.add(index, compute(index))
                done(self.count)

            return around(task)

        run_in_threads(self.count, make_task, threads, self.chain)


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
