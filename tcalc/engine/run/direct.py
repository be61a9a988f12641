"""A plan on contiguous arrays as a fixed list of calls, like a GPU's launch list.

Its tiles and kernels are the runner's, and so are its bits. It spares middling tensors the stores and the tile loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from tcalc.dtypes import Array, convert
from tcalc.engine.plan.stages import CallStage, LoopStage, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.cpu import CpuRunner
from tcalc.engine.run.registers import Registers, Step
from tcalc.engine.run.runner import unreported
from tcalc.engine.run.threads import limited_blas
from tcalc.engine.run.tiles import PartialResults, TileFunction
from tcalc.storage import ArrayStore, Layout, Store

_MOST_LISTED = 16


def direct(runner: CpuRunner, fed: Sequence[Store], stores: Mapping[Buffer, Any]) -> Registers:
    """From an array for each store that is `fed`, to one for each result. The runner must spill nothing."""
    buffers = {source: buffer for buffer, source in runner.plan.inputs.items()}
    inputs = [buffers.pop(store, store) for store in fed]
    steps = [Step(stores[buffer].flat.view, (), buffer) for buffer in buffers.values()]
    made: set[Buffer] = set()
    for stage in runner.plan.stages:
        if isinstance(stage, CallStage):
            steps.append(Step(_call(runner, stage), stage.reads, stage, stage.span))
            steps += [Step(itemgetter(at), [stage], buffer) for at, buffer in enumerate(stage.writes)]
            continue
        steps += [Step(runner.memory.allocator(buffer).empty, (), buffer) for buffer in {*stage.writes} - made]
        made.update(stage.writes)
        is_listed = isinstance(stage, RegionStage) and _can_be_listed(runner, stage)
        steps.append(Step((_listed if is_listed else _in_parts)(runner, stage), stage.reads + stage.writes, stage))
    return Registers(steps, inputs, runner.plan.results)


def _viewer(buffers: Sequence[Buffer], layouts: Sequence[Layout]) -> Callable[[Sequence[Array]], list[Any]]:
    """`Layout.view`, of each of some arrays."""
    ways = [
        (layout.shape, buffer.dtype.storage, layout.offset * size, [stride * size for stride in layout.strides])
        for buffer, layout in zip(buffers, layouts, strict=False)
        for size in [buffer.dtype.itemsize]
    ]
    return lambda arrays: [
        np.ndarray(shape, dtype, array, offset, strides)
        for array, (shape, dtype, offset, strides) in zip(arrays, ways)  # noqa: B905
    ]


def _call(runner: CpuRunner, stage: CallStage) -> Callable[..., list[Array]]:
    views = _viewer(stage.reads, stage.layouts)
    return lambda *arrays: runner.results_of(stage, views(arrays))


def _can_be_listed(runner: CpuRunner, stage: RegionStage) -> bool:
    grid = runner.grids[stage]
    return runner.threads[stage] == grid.chain == 1 and len(grid) <= _MOST_LISTED


def _listed(runner: CpuRunner, stage: Any) -> Callable[..., None]:
    """A few tiles on one thread."""
    region, grid, kernel, count = stage.region, runner.grids[stage], runner.kernels[stage], len(stage.reads)
    folds = {at: region.outputs[at] for at in grid.folded}
    tiles = [
        (
            tuple(map(len, box)),
            _viewer(stage.reads + stage.writes, [layout.within(box) for layout in stage.layouts]),
            [(at, *grid.share(index, out.layout), out.fold, out.dtype) for at, out in folds.items()],
        )
        for index, box in enumerate(map(grid.box, range(len(grid))))
    ]
    carried, threads = [None] if region.carry else [], runner.settings.threads if region.is_product else None
    idle: list[tuple[TileFunction, PartialResults]] = []

    def run(*arrays: Array) -> None:
        try:
            worker = function, partials = idle.pop()
        except IndexError:
            worker = function, partials = kernel(), PartialResults()
        for shape, views, shares in tiles:
            operands = views(arrays)
            outputs = operands[count:] + carried
            for at in folds:
                outputs[at] = None
            function(shape, operands[:count], outputs)
            for at, part, number, parts, fold, dtype in shares:
                if (total := partials.add((at, part), number, parts, outputs[at], fold)) is not None:
                    operands[count + at][...] = convert(total, dtype)
        idle.append(worker)

    def run_limited(*arrays: Array) -> None:
        with limited_blas(threads):
            run(*arrays)

    return run_limited if threads else run


def _in_parts(runner: CpuRunner, stage: Any) -> Callable[..., None]:
    count, run_stage = len(stage.reads), runner.run_loop if isinstance(stage, LoopStage) else runner.run_region

    def run(*arrays: Array) -> None:
        stores: list[Store] = [ArrayStore(array, blank=True) for array in arrays]
        run_stage(stage, stores[:count], stores[count:], unreported)

    return run
