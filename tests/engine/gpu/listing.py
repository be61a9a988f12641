"""What an H100 would be asked to do for a program, at any size. Nothing is compiled or run."""

from typing import NamedTuple
from unittest import mock

import tcalc
from scripts.benchmarks.peers.contestants import source_of
from tcalc.engine import Settings
from tcalc.engine.gpu.device import Gpu, current_gpu
from tcalc.engine.gpu.launches import COUNTING, Launches, SlotView
from tcalc.engine.gpu.stages import add_plan
from tests.engine.plans import plan_of


class Launch(NamedTuple):
    """A kernel, or with no `source` a call of a library."""

    source: str
    blocks: int
    threads: int
    bytes: int
    """Of the tensors that it reads and writes."""


def launches_of(source, /, **shapes):
    gpu = current_gpu()
    with mock.patch.multiple(Gpu, capacity=lambda _: 80 << 30, free_memory=lambda _: 80 << 30):
        plan = plan_of(source, Settings("cupy"), **shapes)
        given = [buffer for buffer, store in plan.inputs.items() if not store.is_generated] + plan.results
        launches = Launches(gpu, [0] * len(given))
        views = {buffer: SlotView(COUNTING, buffer.dtype) for buffer in plan.inputs}
        add_plan(launches, plan, views | {buffer: launches.given(at, buffer.dtype) for at, buffer in enumerate(given)})
    return [
        Launch(kernel, *grid, *block, _bytes(words)) if grid else Launch("", 0, 0, _bytes(words))
        for kernel, words, grid, block in launches.steps
        if words and (grid or not hasattr(kernel, "func") or kernel.func.__name__ != "_look")
    ]


def _bytes(words):
    """Views of one tensor that overlap, as a stencil's do, count once."""
    total, views = 0, [word for word in words if isinstance(word, SlotView) and word.slot != COUNTING]
    for slot in {view.slot for view in views}:
        layouts = [view.layout for view in views if view.slot == slot]
        reach = max(each.reach().stop for each in layouts) - min(each.reach().start for each in layouts)
        size = next(view.dtype.itemsize for view in views if view.slot == slot)
        total += size * min(reach, sum(each.unbroadcast().size for each in layouts))
    return total


def launches_for(entry):
    """For a workload of the benchmarks."""
    shapes = {name: (*draw.shape, draw.dtype) for name, draw in entry.draws.items()}
    forward = tcalc.compile(entry.formula, {name: draw[:2] for name, draw in entry.draws.items()})
    return launches_of(source_of(entry.workload()), **shapes, dy=(*forward.shape, forward.dtype.name))
