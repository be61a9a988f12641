"""Cutting stages into blocks along one axis each, so that every block reads only what the same block has written."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tcalc.engine.plan.region import Input
from tcalc.engine.plan.stages import CallStage, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.graph.kinds import ELEMENTS, MATRICES
from tcalc.storage import Layout

PlainStage = RegionStage | CallStage


class Cut(NamedTuple):
    """An axis of a stage. For each read and write, `axes` says which of its layout's that is, if any."""

    extent: int
    axes: tuple[int | None, ...]

    def strides(self, stage: PlainStage) -> list[int]:
        return [0 if axis is None else lay.strides[axis] for axis, lay in zip(self.axes, stage.layouts, strict=True)]

    def first_block(self, stage: PlainStage, length: int) -> list[Layout]:
        return [_shortened(layout, axis, length) for layout, axis in zip(stage.layouts, self.axes, strict=True)]


def cuts_of(stage: PlainStage) -> list[Cut]:
    """The axes along which its blocks are independent, or only add up."""
    if isinstance(stage, CallStage):
        return [cut for cut in _free_axes(stage) if cut.extent > 1]
    region = stage.region
    bound = (len(region.shape) - 1 if region.whole_rows else None, region.carry and region.carry.axis)
    return [Cut(n, (axis,) * len(stage.layouts)) for axis, n in enumerate(region.shape) if axis not in bound and n > 1]


def _free_axes(call: CallStage) -> list[Cut]:
    """Like the loop dimensions of a NumPy gufunc. They follow from what the op works `over`."""
    op, result = call.op, call.layouts[-1].shape
    shapes = {at: layout.shape for at, layout in enumerate(call.layouts) if at not in op.indices}
    if op.over == MATRICES:
        free = list(range(len(shapes[0]) - 2))
    elif (op.over == ELEMENTS or op.over in call.params) and all(len(s) == len(result) for s in shapes.values()):
        core = call.params.get(op.over or "", ())
        free = [axis for axis in range(len(result)) if axis not in ((core,) if isinstance(core, int) else core)]
    else:
        free = []
    cuts = {
        axis: Cut(result[axis], tuple(axis if at in shapes else None for at in range(len(call.layouts))))
        for axis in free
        if all(shape[axis] == result[axis] for shape in shapes.values())
    }
    if op.blocks and (axes := op.blocks(**call.params)):
        extent = next(layout.shape[axis] for layout, axis in zip(call.layouts, axes, strict=True) if axis is not None)
        cuts[call.params.get("axis", 0)] = Cut(extent, axes)
    return [cuts[axis] for axis in sorted(cuts)]


def aligned_cuts(members: Sequence[PlainStage], shared: Collection[Buffer]) -> Iterator[dict[PlainStage, Cut]]:
    """Choices of a cut for each stage that is the outermost axis of `shared`, and of all that passes between them."""
    passed = {buffer for stage in members for buffer in stage.writes} & {b for stage in members for b in stage.reads}
    passed.update(shared)
    choices = []
    for stage in members:
        accesses = [(at, buffer) for at, buffer in enumerate(stage.reads + stage.writes) if buffer in passed]
        layouts, cuts = stage.layouts, cuts_of(stage)
        fitting = [cut for cut in cuts if all(_is_outermost(b, layouts[at], cut.axes[at]) for at, b in accesses)]
        if not fitting:
            return
        choices.append(fitting)
    for cut in choices[0]:
        yield dict(zip(members, [cut, *(fitting[0] for fitting in choices[1:])], strict=True))


def _is_outermost(buffer: Buffer, layout: Layout, axis: int | None) -> bool:
    if axis is None or layout.strides[axis] * layout.shape[axis] != buffer.size:
        return False
    slab = _shortened(layout, axis, 1).reach()
    return slab.start >= 0 and slab.stop <= layout.strides[axis]


def _shortened(layout: Layout, axis: int | None, length: int) -> Layout:
    return layout if axis is None else layout._replace(shape=(*layout.shape[:axis], length, *layout.shape[axis + 1 :]))


def rewired(stage: PlainStage, buffers: list[Buffer], layouts: list[Layout]) -> PlainStage:
    """The same work on other buffers, in other layouts."""
    count = len(stage.reads)
    if isinstance(stage, CallStage):
        return dataclasses.replace(stage, reads=buffers[:count], writes=buffers[count:], layouts=layouts)
    inputs = tuple(Input(buffer.dtype, layout) for buffer, layout in zip(buffers[:count], layouts, strict=False))
    outputs = tuple(
        output._replace(dtype=buffer.dtype, layout=layout)
        for output, buffer, layout in zip(stage.region.outputs, buffers[count:], layouts[count:], strict=True)
    )
    region = stage.region._replace(shape=layouts[0].shape, inputs=inputs, outputs=outputs)
    return RegionStage(region, buffers[:count], buffers[count:])
