"""The protocol of the CPU, GPU and cluster runners, and the walk through a plan that they share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol

from tcalc.dtypes import Array
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan, RegionStage, traffic
from tcalc.engine.plan.terms import Buffer
from tcalc.engine.run.tiles import Done
from tcalc.errors import TcalcError
from tcalc.storage import Layout, Store


class Runner(Protocol):
    """Runs the stages of one plan, any number of times, on stores of the same kinds."""

    plan: Plan

    def prepare(self, stores: dict[Buffer, Store]) -> None:
        """Before each run. Refuses a plan that does not fit in memory, and may exchange the stores of inputs."""

    def replay(self, stores: dict[Buffer, Store]) -> bool:
        """Runs the whole plan at once and gives `stores` its results, if the runner can."""
        return False

    def allocate(self, buffer: Buffer) -> Store: ...

    def run_region(self, stage: RegionStage, sources: list[Store], targets: list[Store], done: Done) -> None: ...

    def run_loop(self, stage: LoopStage, sources: list[Store], targets: list[Store], done: Done) -> None:
        """Hands what `run_block` gives for each block to a `Collector`."""

    def run_call(self, stage: CallStage, sources: list[Store]) -> list[Store]:
        """A contiguous store for each result. It may share memory with nothing that is written later."""


def execute(runner: Runner, stores: dict[Buffer, Store], report: Callable[[float, int], None] | None) -> None:
    """`stores` has the inputs and the results that have a destination, and gets the other results."""
    runner.prepare(stores)
    if not runner.replay(stores):
        _walk(runner, runner.plan, stores, _progress(runner.plan, report) if report else itertools.repeat(unreported))


def unreported(tiles: int) -> None:
    pass


def _walk(runner: Runner, plan: Plan, stores: dict[Buffer, Store], reports: Iterable[Done]) -> None:
    for (stage, dead), done in zip(plan.frees.items(), reports, strict=False):
        if isinstance(stage, CallStage):
            _run_call(runner, stage, stores)
            done(1)
        else:
            _run_in_parts(runner, stage, stores, done)
        for buffer in dead:
            del stores[buffer]


def _run_in_parts(runner: Runner, stage: RegionStage | LoopStage, stores: dict[Buffer, Store], done: Done) -> None:
    for buffer in stage.writes:
        if buffer not in stores:
            stores[buffer] = runner.allocate(buffer)
    sources, targets = [stores[buffer] for buffer in stage.reads], [stores[buffer] for buffer in stage.writes]
    if isinstance(stage, RegionStage):
        runner.run_region(stage, sources, targets, done)
    else:
        runner.run_loop(stage, sources, targets, done)


def _run_call(runner: Runner, stage: CallStage, stores: dict[Buffer, Store]) -> None:
    try:
        results = runner.run_call(stage, [stores[buffer] for buffer in stage.reads])
    except TcalcError as error:
        error.locate(stage.span)
        raise
    for buffer, layout, result in zip(stage.writes, stage.layouts[len(stage.reads) :], results, strict=True):
        if (destination := stores.setdefault(buffer, result)) is not result:
            destination.fill(layout, result)


def run_block(runner: Runner, loop: LoopStage, stores: Sequence[Store | None], block: int) -> dict[int, Array]:
    """`block_results`, as arrays."""
    partials, ports = block_results(runner, loop, stores, block), loop.ports[len(loop.reads) :]
    return {at: store.read(Layout.contiguous(ports[at].inner.shape)) for at, store in partials.items()}


def block_results(runner: Runner, loop: LoopStage, stores: Sequence[Store | None], block: int) -> dict[int, Store]:
    """Runs a loop's body on its sources and targets. Returns, by position among the targets, its partial results."""
    inner = {
        port.inner: store.shifted(port.step * block)
        for port, store in zip(loop.ports, stores, strict=True)
        if store and not port.fold
    }
    _walk(runner, loop.body(block), inner, itertools.repeat(unreported))
    outputs = enumerate(loop.ports[len(loop.reads) :])
    return {at: inner[port.inner] for at, port in outputs if port.fold}


def _progress(plan: Plan, report: Callable[[float, int], None]) -> list[Done]:
    """For each stage, what reports the share of the run that is done and the bytes that it has moved."""
    moved = [sum(traffic(stage)) for stage in plan.stages]
    before = [0, *itertools.accumulate(moved)]

    def done(at: int, finished: Iterator[int], tiles: int) -> None:
        so_far = before[at] + next(finished) / tiles * moved[at]
        report(so_far / before[-1], int(so_far))

    return [partial(done, at, itertools.count(1)) for at in range(len(plan.stages))]
