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
from tcalc.engine.run.tiles import TileFunction
from tcalc.storage import ArrayStore, Layout, Store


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
        is_one_tile = isinstance(stage, RegionStage) and len(runner.grids[stage]) == 1
        steps.append(Step((_one_tile if is_one_tile else _in_parts)(runner, stage), stage.reads + stage.writes, stage))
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


def _one_tile(runner: CpuRunner, stage: Any) -> Callable[..., None]:
    region, kernel, count = stage.region, runner.kernels[stage], len(stage.reads)
    views = _viewer(stage.reads + stage.writes, [layout.unbroadcast() for layout in stage.layouts])
    folds = [] if region.is_product else [(at, out.dtype) for at, out in enumerate(region.outputs) if out.fold]
    carried, threads = [None] * bool(region.carry), runner.settings.threads if region.is_product else None
    idle: list[TileFunction] = []

    def run(*arrays: Array) -> None:
        operands = views(arrays)
        outputs = operands[count:] + carried
        for at, _ in folds:
            outputs[at] = None
        try:
            function = idle.pop()
        except IndexError:
            function = kernel.for_thread()
        if threads:
            with limited_blas(threads):
                function(region.shape, operands[:count], outputs)
        else:
            function(region.shape, operands[:count], outputs)
        idle.append(function)
        for at, dtype in folds:
            operands[count + at][...] = convert(outputs[at], dtype)

    return run


def _in_parts(runner: CpuRunner, stage: Any) -> Callable[..., None]:
    count, run_stage = len(stage.reads), runner.run_loop if isinstance(stage, LoopStage) else runner.run_region

    def run(*arrays: Array) -> None:
        stores: list[Store] = [ArrayStore(array, blank=True) for array in arrays]
        run_stage(stage, stores[:count], stores[count:], unreported)

    return run
