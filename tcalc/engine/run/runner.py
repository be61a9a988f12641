"""The protocol of the CPU, GPU and cluster runners, and the walk through a plan that they share."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Protocol

from tcalc.engine.plan.stages import CallStage, Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer
from tcalc.errors import TcalcError
from tcalc.storage import Layout, Store

Done = Callable[[int], None]
"""Called after each tile of a stage, from any thread, with the number of tiles that the stage has."""


class Runner(Protocol):
    """Runs the stages of one plan, any number of times, on stores of the same kinds."""

    plan: Plan

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        """Before each run. Refuses a plan that does not fit in memory, and may exchange the stores of inputs."""

    def allocate(self, buffer: Buffer) -> Store: ...

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None: ...

    def run_call(self, stage: CallStage, sources: list[Store]) -> list[Store]:
        """A contiguous store for each buffer that the call writes."""


def execute(runner: Runner, stores: dict[Buffer, Store], report: Callable[[float, int], None] | None) -> None:
    """`stores` has the inputs and the results that have a destination, and gets the other results."""
    runner.prepare(stores)
    for (stage, dead), done in zip(runner.plan.frees.items(), _progress(runner.plan, report), strict=True):
        if isinstance(stage, RegionStage):
            _run_region(runner, stage, stores, done)
        else:
            _run_call(runner, stage, stores)
            done(1)
        for buffer in dead:
            del stores[buffer]


def _run_region(runner: Runner, stage: RegionStage, stores: dict[Buffer, Store], done: Done) -> None:
    stores |= {buffer: runner.allocate(buffer) for buffer in dict.fromkeys(stage.writes) if buffer not in stores}
    runner.run_region(stage, [stores[b] for b in stage.reads], [stores[b] for b in stage.writes], done)


def _run_call(runner: Runner, stage: CallStage, stores: dict[Buffer, Store]) -> None:
    try:
        results = runner.run_call(stage, [stores[buffer] for buffer in stage.reads])
    except TcalcError as error:
        error.locate(stage.span)
        raise
    for buffer, result in zip(stage.writes, results, strict=True):
        if (destination := stores.setdefault(buffer, result)) is not result:
            flat = Layout.contiguous((buffer.size,))
            destination.write(flat, result.read(flat))


def _progress(plan: Plan, report: Callable[[float, int], None] | None) -> list[Done]:
    """For each stage, what reports the share of the run that is done and the bytes that it has moved."""
    if report is None:
        return [lambda tiles: None] * len(plan.stages)
    sizes, traffic = zip((0, 0), *map(_size_and_traffic, plan.stages), strict=True)
    sizes_before, traffic_before = list(itertools.accumulate(sizes)), list(itertools.accumulate(traffic))

    def counter(at: int) -> Done:
        finished = itertools.count(1)

        def done(tiles: int) -> None:
            share = next(finished) / tiles
            size = sizes_before[at] + share * sizes[at + 1]
            report(size / sizes_before[-1], int(traffic_before[at] + share * traffic[at + 1]))

        return done

    return [counter(at) for at in range(len(plan.stages))]


def _size_and_traffic(stage: Stage) -> tuple[int, int]:
    if isinstance(stage, RegionStage):
        return stage.region.size, stage.region.traffic
    return stage.writes[0].size, stage.writes[0].nbytes
