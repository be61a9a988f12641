"""The launches for the stages of a plan, on operands that are all on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tcalc.engine.gpu.calls import Invocation, add_call
from tcalc.engine.gpu.cuda.fused import add_combined, add_copy, add_fused, has_cuda_form, is_fusable
from tcalc.engine.gpu.launches import Launches, SlotView
from tcalc.engine.gpu.products import add_product
from tcalc.engine.gpu.segments import Segment, segments_and_calls, with_casts
from tcalc.engine.plan.region import Input, Region
from tcalc.engine.plan.stages import CallStage, LoopStage, Plan
from tcalc.engine.plan.terms import LOAD, Buffer
from tcalc.engine.run.tiles import PartialResults
from tcalc.graph.kinds import Reduction
from tcalc.storage import Layout


def add_plan(launches: Launches, plan: Plan, buffers: dict[Buffer, SlotView]) -> None:
    """`buffers` has the inputs and the results, and gets the intermediates."""
    for stage in plan.stages:
        for buffer in stage.writes:
            if buffer not in buffers:
                buffers[buffer] = launches.temporary(buffer.shape, buffer.dtype)
        operands = [buffers[buffer] for buffer in stage.reads + stage.writes]
        if isinstance(stage, LoopStage):
            _add_loop(launches, stage, operands)
            continue
        views = list(map(SlotView.part, operands, stage.layouts))
        if isinstance(stage, CallStage):
            add_call_stage(launches, views, stage)
        else:
            add_region(launches, stage.region, views)


def add_call_stage(launches: Launches, views: Sequence[SlotView], stage: CallStage) -> None:
    launches.span, count = stage.span, len(stage.reads)
    add_call(launches, Invocation(stage.op, stage.params, views[:count], views[count:], stage.picks))
    launches.span = None


class _ListedPartials(PartialResults):
    def __init__(self, launches: Launches) -> None:
        super().__init__()
        self._launches = launches

    def combined(self, fold: Reduction, first: Any, second: Any, spare: Any) -> Any:
        result = self._launches.temporary(first.shape, first.dtype)
        add_combined(self._launches, [first, second, result], fold)
        return result


def _add_loop(launches: Launches, loop: LoopStage, operands: list[SlotView]) -> None:
    partials: Any = _ListedPartials(launches)
    ports = list(zip(loop.ports, operands, strict=True))
    for block in range(loop.count):
        inner = {port.inner: view.part(Layout((), (), port.step * block)) for port, view in ports if not port.fold}
        add_plan(launches, loop.body(block), inner)
        for at, (port, view) in enumerate(ports):
            if port.fold and (total := partials.add(at, block, loop.count, inner[port.inner], port.fold)):
                add_copy(launches, total, view.part(port.layout))


def add_region(launches: Launches, region: Region, views: Sequence[SlotView]) -> None:
    """The views are the inputs and the outputs, all in one shape."""
    if region.is_product:
        add_product(launches, region, views)
    elif is_fusable(region):
        add_fused(launches, region, views)
    else:
        _add_segments(launches, with_casts(region), views)


def _add_segments(launches: Launches, region: Region, views: Sequence[SlotView]) -> None:
    """Calls, with fused kernels between them. A value has length 1 on the axes that it does not vary along."""
    steps, shape, targets = region.instructions, views[0].shape, views[len(region.inputs) :]
    loaded = {at: views[step.params["input"]] for at, step in enumerate(steps) if step.op is LOAD}
    values = {at: view.in_layout(view.layout.unbroadcast()) for at, view in loaded.items()}
    inputs = tuple(Input(view.dtype, view.layout) for view in views[: len(region.inputs)])
    varying = region._replace(shape=shape, inputs=inputs).varying_axes()
    shapes = [tuple(extent if axis in axes else 1 for axis, extent in enumerate(shape)) for axes in varying]
    direct = {
        out.value: at
        for at, out in enumerate(region.outputs)
        if not (out.fold or has_cuda_form(region, steps[out.value]))
        and shapes[out.value] == shape == targets[at].layout.unbroadcast().shape
    }
    """The calls that can write straight into an output."""
    for part in segments_and_calls(region, set(direct.values())):
        if isinstance(part, Segment):
            values |= {at: launches.temporary(shapes[at], steps[at].dtype) for at in part.saved}
            operands = [values[at].broadcast(shape) for at in (*part.args, *part.saved)]
            add_fused(launches, part.region, [*operands, *(targets[at] for at in part.outputs)])
        else:
            op, args, dtype, params = steps[part]
            values[part] = targets[direct[part]] if part in direct else launches.temporary(shapes[part], dtype)
            operands = [values[arg].broadcast(shapes[part]) for arg in args]
            add_call(launches, Invocation(op, params, operands, [values[part]]))
