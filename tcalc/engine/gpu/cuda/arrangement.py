"""A region's operands as a batch of matrices: the order of their axes, and how threads get at each."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.engine.gpu.cuda import geometry
from tcalc.engine.gpu.cuda.geometry import Division, Keeps, Matrices
from tcalc.engine.gpu.cuda.operands import AxisGroups, Way
from tcalc.engine.gpu.cuda.totals import must_go_in_order
from tcalc.engine.gpu.launches import COUNTING, WORD, Launches, SlotView
from tcalc.engine.kernels.phases import Phases
from tcalc.engine.plan.region import Input, Region, simplified
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Scan
from tcalc.storage import Layout

_COSTLY = 200
"""In additions. For an element that costs more, memory is no limit, and compiling takes longer than running."""
_MOST_CODE, _MOST_ROW_CODE = 800, 4000
"""The cost of an element, times those of a turn."""
_IN_FLIGHT = 32
"""Bytes that a thread should ask for at once, and twice as many if it stores nothing."""
_SHORTEST_STAGED, _MOST_STAGED = 16, 40_000
"""The side of a matrix, and bytes of shared memory."""


def goes_backward(region: Region) -> bool:
    return {bool(step.params.get("backward")) for step in region.instructions if isinstance(step.op, Scan)} == {True}


class Arrangement:
    """The views are the inputs and then the outputs, and an operand is a place among them."""

    def __init__(self, launches: Launches, region: Region, views: Sequence[SlotView], *, final: bool) -> None:
        self._launches = launches
        self._final = final
        self.first_output = first = len(region.inputs)
        layouts = [view.layout for view in views]
        if goes_backward(region):
            axis = region.carry.axis if region.carry else len(layouts[0].shape) - 1
            box = tuple(range(n)[:: -1 if at == axis else 1] for at, n in enumerate(layouts[0].shape))
            layouts = [layout.sliced(box) for layout in layouts]
        layouts = layouts if region.carry else simplified(layouts, region.whole_rows)
        self.folded = [first + at for at, output in enumerate(region.outputs) if output.fold]
        self._tables = region.tables
        self.staged: list[int] = []
        """The transposed operands that go through shared memory."""
        self.views = list(map(SlotView.in_layout, views, layouts))
        batch_axes, row_axes = self._choose_axes(region)
        self.axes = AxisGroups(len(batch_axes), len(row_axes))
        order = [*batch_axes, *row_axes, self.axes.last]
        self.views = [view.in_layout(view.layout.transposed(order)) for view in self.views]
        self.region = region._replace(
            shape=self.views[0].shape,
            inputs=tuple(Input(view.dtype, view.layout) for view in self.views[:first]),
            outputs=tuple(o._replace(layout=v.layout) for o, v in zip(region.outputs, self.views[first:], strict=True)),
            carry=region.carry and region.carry._replace(axis=order.index(region.carry.axis)),
        )
        self._cost = sum(step.op.cost for step in region.instructions if step.args) + 1
        self.is_costly = self._cost > _COSTLY
        self._lanes, self._packed = self._choose_lanes()

    def _choose_axes(self, region: Region) -> tuple[list[int], list[int]]:
        shape, inputs = self.views[0].shape, self.views[: self.first_output]
        row_axes = geometry.row_axes(shape, [self.views[at].layout for at in self.folded])
        outer = range(len(shape) - 1)
        if region.carry and region.carry.axis in outer:
            row_axes = [region.carry.axis]
        elif not region.carry and not region.whole_rows and not self._final:
            loaded = [at for at, view in enumerate(inputs) if at not in self._tables and view.slot != COUNTING]
            crossings = {at: axis for at in loaded if (axis := inputs[at].layout.crossing) not in (None, len(outer))}
            axis = next(iter(crossings.values()), None)
            is_large = axis is not None and min(shape[axis], shape[-1]) >= _SHORTEST_STAGED
            if axis is not None and is_large and (not self.folded or row_axes == [axis]):
                self.staged = [at for at in crossings if crossings[at] == axis][: _MOST_STAGED // (33 * 32 * WORD)]
                row_axes = [axis]
        return [axis for axis in outer if axis not in row_axes], row_axes

    def _choose_lanes(self) -> tuple[int, set[int]]:
        """How many neighbours a thread takes at once, and the operands that it gets them from in one load."""
        views = self.views
        moving = [at for at, view in enumerate(views) if view.layout.strides[-1] and at not in self.folded]
        moving = [at for at in moving if views[at].slot != COUNTING]
        # What all rows share comes from the cache, and may take several loads.
        streams = [at for at in moving if at >= self.first_output or not self.is_shared(views[at])]
        lanes = WORD // max((views[at].dtype.itemsize for at in streams or moving), default=WORD)
        if self.axes.last or self.region.whole_rows:
            lanes = min(lanes, geometry.power_of_2(views[0].shape[-1]))
        while lanes > 1 and not self.is_costly:
            packed = {at for at in moving if self._is_aligned(at, lanes)}
            # The cache makes up for scattered loads, but not for scattered stores.
            if packed and all(at in packed for at in moving if at >= self.first_output):
                return lanes, packed
            lanes //= 2
        return 1, set()

    def _is_aligned(self, operand: int, lanes: int) -> bool:
        view = self.views[operand]
        *outer, last = view.layout.strides
        outer += self._tables.get(operand, ())
        is_first_aligned = self._launches.misalignment(view) % min(lanes * view.dtype.itemsize, WORD) == 0
        return last == 1 and is_first_aligned and all(stride % lanes == 0 for stride in outer)

    def is_shared(self, view: SlotView) -> bool:
        return self.axes.last > 0 and not any(view.layout.strides[:-1])

    def keeps(self, layout: Layout) -> Keeps:
        return Keeps(bool(self.axes.rows and layout.strides[-2]), bool(layout.strides[-1]))

    def matrices(self) -> Matrices:
        axes, shape, inputs = self.axes, self.region.shape, self.views[: self.first_output]
        moving = [view for view in inputs if view.layout.strides[-1] and not self.is_shared(view)]
        streamed = sum({view.slot: view.dtype.itemsize for view in moving}.values())
        in_flight = _IN_FLIGHT * (2 if len(self.folded) == len(self.region.outputs) else 1)
        return Matrices(
            math.prod(shape[: axes.batch]),
            math.prod(shape[axes.batch : -1]),
            shape[-1],
            self._lanes,
            [self.keeps(self.views[at].layout) for at in self.folded],
            min(geometry.power_of_2(in_flight // max(streamed, 1)), max(in_flight // WORD * self._lanes, 8)),
            1 if self.is_costly else (_MOST_ROW_CODE if self.region.whole_rows else _MOST_CODE) // self._cost,
        )

    def _is_in_order(self) -> bool:
        scans = [step for step in self.region.instructions if isinstance(step.op, Scan)]
        length = self.region.shape[self.region.carry.axis if self.region.carry else -1]
        return any(must_go_in_order(step.op, step.dtype, length) for step in scans)

    def cut(self) -> Division:
        work = self.matrices()
        if carry := self.region.carry:
            in_order = self._is_in_order() or not self.region.instructions[-1].op.adds
            return geometry.by_bands(work, down=carry.axis < self.axes.last, in_order=in_order)
        needs_own_cut = self.staged or self._final or self._is_in_order()
        if self.is_costly and not needs_own_cut and work.columns >= geometry.WIDE:
            return geometry.for_any_size(work, whole_rows=self.region.whole_rows)
        if self.region.whole_rows:
            return geometry.by_rows(work, _registers(self.region), in_order=self._is_in_order())
        if self.staged:
            size = sum(self.views[at].dtype.itemsize for at in self.staged)
            return geometry.by_squares(work, 64 if 65 * 64 * size <= _MOST_STAGED else 32)
        transposing = bool(self.axes.rows) and any(view.layout.crossing is not None for view in self.views)
        return geometry.by_elements(work, transposing=transposing, final=self._final)

    def by_blocks(self, layout: Layout, keeps: Keeps, cut: Division, slots_of_a_block: int = 1) -> Layout:
        """A folded output's layout over the shape of its partial results."""
        axes, shape = self.axes, layout.shape
        slots = (*[1] * (axes.rows - 1), cut.row_blocks * slots_of_a_block)
        rows = shape[axes.batch : -1] if keeps.rows or not axes.rows else slots
        return layout._replace(shape=(*shape[: axes.batch], *rows, shape[-1] if keeps.columns else cut.column_blocks))

    def way(self, operand: int) -> Way:
        if operand in self.staged:
            return "staged"
        step = self.views[operand].layout.strides[-1]
        return "packed" if operand in self._packed else "dense" if step == 1 else "spaced" if step else "fixed"


def _registers(region: Region) -> int:
    """About how many each element of a row takes, if the row stays in them: for what outlives a phase, and for sums."""
    phases, steps = Phases(region, -1), region.instructions
    made: dict[int, int] = {}
    used: dict[int, int] = {}
    for phase in range(phases.count):
        for value in phases.behind(phases.results(phase), lambda at: () if at in made else steps[at].args):
            made.setdefault(value, 0 if steps[value].op is LOAD else phase)
            used[value] = phase
    sizes = {at: max(steps[at].dtype.itemsize // 4, 1) for at in made}
    kept = max(sum(size for at, size in sizes.items() if made[at] <= phase < used[at]) for phase in range(phases.count))
    scans = sum(2 * isinstance(step.op, Scan) for step in steps)
    sums = [out.dtype.accumulator.itemsize // 4 for out in region.outputs if out.fold and out.layout.strides[-1]]
    return max(kept, scans, *(sizes[at] for at in made if steps[at].op is LOAD), 1) + sum(sums)
