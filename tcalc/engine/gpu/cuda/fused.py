"""A region as generated CUDA. A reduction that blocks share takes a second launch, so that it needs no atomics."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.dtypes import DType
from tcalc.engine.gpu.cuda import geometry
from tcalc.engine.gpu.cuda.geometry import Cut, Keeps, Matrices
from tcalc.engine.gpu.cuda.operands import Access, Axes, Way, magic
from tcalc.engine.gpu.cuda.source import CudaSource, Variant
from tcalc.engine.gpu.cuda.totals import must_go_in_order
from tcalc.engine.gpu.launches import COUNTING, WORD, Launches, SlotView
from tcalc.engine.kernels.phases import Phases
from tcalc.engine.plan.region import ANY_LAYOUT, Carry, Input, Instruction, Output, Region, simplified, single_op
from tcalc.engine.plan.terms import GATHER, LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.reduce.reductions import UNCOMPENSATED_SUM
from tcalc.storage import Layout

_COSTLIEST_PACKED = 400
"""Memory is no limit for a longer body, and a copy of it for each lane would only slow the build."""
_MOST_CODE, _MOST_ROW_CODE = 800, 4000
"""In additions: the cost of an element, times those of a turn."""
_IN_FLIGHT = 32
"""Bytes that a thread should ask for at once."""
_SHORTEST_STAGED, _MOST_STAGED = 16, 40_000
"""The side of a matrix, and bytes of shared memory."""


def has_cuda_form(region: Region, step: Instruction) -> bool:
    if isinstance(step.op, Scan):
        # A kernel goes through a row in one direction.
        return not step.params.get("backward") or _goes_backward(region)
    if not step.args or step.op in (CONVERT, GATHER) or isinstance(step.op, Reduction):
        return True
    kind = region.instructions[step.args[-1]].dtype.kind
    return isinstance(step.op, Elementwise) and (kind in step.op.c or step.op.cuda is not None)


def is_fusable(region: Region) -> bool:
    return all(has_cuda_form(region, step) for step in region.instructions)


def _goes_backward(region: Region) -> bool:
    return {bool(step.params.get("backward")) for step in region.instructions if isinstance(step.op, Scan)} == {True}


def add_fused(launches: Launches, region: Region, views: Sequence[SlotView], *, final: bool = False) -> None:
    """The views are the inputs and outputs, all in one shape. That of a folded output may have its accumulator's dtype.

    The region's own layouts are not looked at. With `final`, one launch finishes every sum.
    """
    if 0 not in views[0].shape:
        kernel = FusedKernel(launches, region, views)
        kernel.add_scan() if region.carry else kernel.add(final=final)


def add_copy(launches: Launches, source: SlotView, target: SlotView) -> None:
    """With a cast, and repeating the source where the target is larger."""
    add_fused(launches, single_op(CONVERT, [source.dtype], target.dtype, {}), [source.broadcast(target.shape), target])


def contiguous(launches: Launches, view: SlotView, dtype: DType | None = None) -> SlotView:
    """The view, if its elements lie in memory in order and have that dtype, and else a copy."""
    if view.layout.is_contiguous and view.slot != COUNTING and dtype in (None, view.dtype):
        return view
    add_copy(launches, view, copy := launches.temporary(view.shape, dtype or view.dtype))
    return copy


def add_scan(launches: Launches, views: Sequence[SlotView], scan: Scan, carry: Carry) -> None:
    """From the first view to the second."""
    source, target = views
    totals = Layout.contiguous(tuple(1 if axis == carry.axis else n for axis, n in enumerate(source.shape)))
    totals, *layouts = simplified([totals.broadcast(source.shape), source.layout, target.layout], False)
    if source.shape[carry.axis] == 1 or 0 in source.shape:
        add_copy(launches, source, target)
        return
    region = single_op(scan, [source.dtype], target.dtype, {"backward": carry.backward})
    region = region._replace(carry=carry._replace(axis=totals.strides.index(0)))
    add_fused(launches, region, list(map(SlotView.in_layout, views, layouts)))


class FusedKernel:
    """Arranges a region's axes as a batch of matrices, and chooses how threads get at each operand."""

    def __init__(self, launches: Launches, region: Region, views: Sequence[SlotView]) -> None:
        self._launches = launches
        self._first_output = first = len(region.inputs)
        layouts = [view.layout for view in views]
        if _goes_backward(region):
            axis = region.carry.axis if region.carry else len(layouts[0].shape) - 1
            box = tuple(range(n)[:: -1 if at == axis else 1] for at, n in enumerate(layouts[0].shape))
            layouts = [layout.sliced(box) for layout in layouts]
        layouts = layouts if region.carry else simplified(layouts, region.whole_rows)
        self._folded = [first + at for at, output in enumerate(region.outputs) if output.fold]
        self._tables = region.tables
        self._staged: list[int] = []
        self._views = list(map(SlotView.in_layout, views, layouts))
        batch_axes, row_axes = self._choose_axes(region)
        self._axes = Axes(len(batch_axes), len(row_axes))
        order = [*batch_axes, *row_axes, self._axes.last]
        self._views = [view.in_layout(view.layout.transposed(order)) for view in self._views]
        self._region = region._replace(
            shape=self._views[0].shape,
            inputs=tuple(Input(view.dtype, view.layout) for view in self._views[:first]),
            outputs=tuple(
                o._replace(layout=v.layout) for o, v in zip(region.outputs, self._views[first:], strict=True)
            ),
            carry=region.carry and region.carry._replace(axis=order.index(region.carry.axis)),
        )
        self._cost = sum(step.op.cost for step in region.instructions if step.args) + 1
        self._lanes, self._packed = self._choose_lanes()

    def _choose_axes(self, region: Region) -> tuple[list[int], list[int]]:
        shape, inputs = self._views[0].shape, self._views[: self._first_output]
        row_axes = geometry.row_axes(shape, [self._views[at].layout for at in self._folded])
        outer = range(len(shape) - 1)
        if region.carry and region.carry.axis in outer:
            row_axes = [region.carry.axis]
        elif not region.carry and not region.whole_rows:
            loaded = [at for at, view in enumerate(inputs) if at not in self._tables and view.slot != COUNTING]
            crossings = {at: axis for at in loaded if (axis := inputs[at].layout.crossing) not in (None, len(outer))}
            axis = next(iter(crossings.values()), None)
            is_large = axis is not None and min(shape[axis], shape[-1]) >= _SHORTEST_STAGED
            if axis is not None and is_large and (not self._folded or row_axes == [axis]):
                self._staged = [at for at in crossings if crossings[at] == axis][: _MOST_STAGED // (33 * 32 * WORD)]
                row_axes = [axis]
        return [axis for axis in outer if axis not in row_axes], row_axes

    def _choose_lanes(self) -> tuple[int, set[int]]:
        """How many neighbours a thread takes at once, and the operands that it gets them from in one load."""
        views = self._views
        moving = [at for at, view in enumerate(views) if view.layout.strides[-1] and at not in self._folded]
        moving = [at for at in moving if views[at].slot != COUNTING]
        # What all rows share comes from the cache, and may take several loads.
        streams = [at for at in moving if at >= self._first_output or not self._is_shared(views[at])]
        lanes = WORD // max((views[at].dtype.itemsize for at in streams or moving), default=WORD)
        if self._axes.last or self._region.whole_rows:
            lanes = min(lanes, geometry.power_of_2(views[0].shape[-1]))
        while lanes > 1 and self._cost <= _COSTLIEST_PACKED:
            packed = {at for at in moving if self._is_aligned(at, lanes)}
            # The cache makes up for scattered loads, but not for scattered stores.
            if packed and all(at in packed for at in moving if at >= self._first_output):
                return lanes, packed
            lanes //= 2
        return 1, set()

    def _is_aligned(self, operand: int, lanes: int) -> bool:
        view = self._views[operand]
        *outer, last = view.layout.strides
        outer += self._tables.get(operand, ())
        is_first_aligned = self._launches.misalignment(view) % min(lanes * view.dtype.itemsize, WORD) == 0
        return last == 1 and is_first_aligned and all(stride % lanes == 0 for stride in outer)

    def _is_shared(self, view: SlotView) -> bool:
        return self._axes.last > 0 and not any(view.layout.strides[:-1])

    def _keeps(self, layout: Layout) -> Keeps:
        return Keeps(bool(self._axes.rows and layout.strides[-2]), bool(layout.strides[-1]))

    def _matrices(self) -> Matrices:
        axes, shape, inputs = self._axes, self._region.shape, self._views[: self._first_output]
        streams = {
            view.slot: view.dtype.itemsize for view in inputs if view.layout.strides[-1] and not self._is_shared(view)
        }
        return Matrices(
            math.prod(shape[: axes.batch]),
            math.prod(shape[axes.batch : -1]),
            shape[-1],
            self._lanes,
            [self._keeps(self._views[at].layout) for at in self._folded],
            min(geometry.power_of_2(_IN_FLIGHT // max(sum(streams.values()), 1)), max(2 * self._lanes, 8)),
            (_MOST_ROW_CODE if self._region.whole_rows else _MOST_CODE) // self._cost,
        )

    def _is_in_order(self) -> bool:
        return any(isinstance(s.op, Scan) and must_go_in_order(s.op, s.dtype) for s in self._region.instructions)

    def _cut(self, *, final: bool) -> Cut:
        work = self._matrices()
        if self._region.whole_rows:
            return geometry.by_rows(work, _registers(self._region), in_order=self._is_in_order())
        if self._staged:
            size = sum(self._views[at].dtype.itemsize for at in self._staged)
            return geometry.by_squares(work, 64 if 65 * 64 * size <= _MOST_STAGED else 32)
        transposing = bool(self._axes.rows) and any(view.layout.crossing is not None for view in self._views)
        return geometry.by_elements(work, transposing=transposing, final=final)

    def add(self, *, final: bool) -> None:
        self._staged = [] if final else self._staged
        cut, views, region = self._cut(final=final), self._views.copy(), self._region
        second_stages: dict[Layout, list[tuple[Output, SlotView, SlotView]]] = {}
        keeps = {at: self._keeps(views[at].layout) for at in self._folded}
        for at, kept in keeps.items():
            output = region.outputs[at - self._first_output]
            assert output.fold
            in_memory = kept.only_columns and cut.block_columns > cut.threads.turn
            layout = self._by_blocks(views[at].layout, kept, cut, cut.threads.height if in_memory else 1)
            if in_memory or layout.size > layout.unbroadcast().size:
                partial = self._launches.temporary(layout.shape, output.fold.accumulator(output.dtype))
                stage = second_stages.setdefault(layout._replace(offset=0), [])
                stage.append((output, partial, views[at].in_layout(layout)))
                views[at] = partial
        self._launch(region, views, keeps, cut)
        for stage in second_stages.values():
            outputs, partials, targets = zip(*stage, strict=True)
            inputs = tuple(Input(partial.dtype, ANY_LAYOUT) for partial in partials)
            loads = tuple(Instruction(LOAD, (), each.dtype, {"input": at}) for at, each in enumerate(inputs))
            folds = tuple(output._replace(value=at) for at, output in enumerate(outputs))
            add_fused(self._launches, Region((), inputs, loads, folds), [*partials, *targets], final=True)

    def _by_blocks(self, layout: Layout, keeps: Keeps, cut: Cut, slots_of_a_block: int = 1) -> Layout:
        """A folded output's layout over the shape of its partial results."""
        axes, shape = self._axes, layout.shape
        slots = (*[1] * (axes.rows - 1), cut.row_blocks * slots_of_a_block)
        rows = shape[axes.batch : -1] if keeps.rows or not axes.rows else slots
        return layout._replace(shape=(*shape[: axes.batch], *rows, shape[-1] if keeps.columns else cut.column_blocks))

    def add_scan(self) -> None:
        """A long sum takes three launches: the totals of its bands, the scan of those, and then each band's own."""
        region, launches, (*inputs, target) = self._region, self._launches, self._views
        *steps, scan = region.instructions
        assert region.carry
        down = region.carry.axis < self._axes.last
        cut = geometry.by_bands(self._matrices(), down=down, in_order=not scan.op.adds)
        if (cut.row_blocks if down else cut.column_blocks) == 1:
            self._launch(region, self._views, {}, cut)
            return
        keeps = Keeps(bool(self._axes.rows) and not down, down)
        shape = self._by_blocks(target.layout, keeps, cut).shape
        totals, starts = (launches.temporary(shape, scan.dtype.accumulator) for _ in range(2))
        fold = Output(scan.dtype, totals.layout, scan.args[0], UNCOMPENSATED_SUM)
        summing = region._replace(instructions=tuple(steps), outputs=(fold,), carry=None)
        self._launch(summing, [*inputs, totals], {len(inputs): keeps}, cut)
        add_scan(launches, [totals, starts], scan.op, Carry(region.carry.axis, False))
        self._launch(region, [*self._views, starts], {len(self._views): keeps}, cut)

    def _launch(self, region: Region, views: list[SlotView], keeps: dict[int, Keeps], cut: Cut) -> None:
        """A view after those of the outputs holds the starts of a scan's bands."""
        work, threads, first = self._matrices(), cut.threads, self._first_output
        rectangles = work.batch * cut.row_blocks * cut.column_blocks
        words: dict[str, int | SlotView] = {"rectangles": rectangles, "rows": work.rows, "columns": work.columns}
        words |= {"block_rows": cut.block_rows, "block_columns": cut.block_columns}
        bases = {"row_blocks": cut.row_blocks, "column_blocks": cut.column_blocks}
        for name, base in (bases | {f"n{axis}": n for axis, n in enumerate(region.shape[:-1]) if axis}).items():
            words |= {name: base, f"{name}_magic": magic(base)}
        names = [*(f"in{at}" for at in range(first)), *(f"out{at}" for at in range(len(region.outputs))), "starts"]
        accesses, groups = [], dict[tuple[int, ...], str]()
        for at, (name, view) in enumerate(zip(names, views, strict=False)):
            strides = view.layout.strides
            group = groups.setdefault(strides, f"stride{len(groups)}")
            words |= {name: view, **{f"{group}_{axis}": stride for axis, stride in enumerate(strides)}}
            way = "spaced" if at in keeps else self._way(at)
            accesses.append(
                Access(name, view.dtype, way, group, keeps.get(at), view.slot == COUNTING, self._is_shared(view))
            )
        for at, step in enumerate(region.instructions):
            if step.op is GATHER:
                words |= {f"v{at}_{name}": value for name, value in step.params.items()}
            elif step.op is CONSTANT:
                bits = step.params["value"].tobytes().ljust(8, b"\0")
                words |= dict(zip((f"v{at}", f"v{at}_high"), memoryview(bits).cast("q"), strict=False))
        is_flat = not self._axes.last and not region.whole_rows
        is_ragged = threads.lanes > 1 and (is_flat or work.columns % threads.lanes)
        edge = 2 if is_ragged else 1 if is_flat or work.columns % threads.turn else 0
        has_turns = cut.block_columns > threads.turn or (is_flat and not any(k.columns for k in keeps.values()))
        last = first + len(region.outputs)
        operands = tuple(accesses[:first]), tuple(accesses[first:last]), *accesses[last:]
        source = CudaSource(
            region, Variant(self._axes, threads, edge, has_turns, cut.block_rows > threads.height, *operands)
        )  # type: ignore[arg-type]
        self._launches.launch(source.preamble(), source.body(), -(-rectangles // threads.depth), threads.count, words)

    def _way(self, operand: int) -> Way:
        if operand in self._staged:
            return "staged"
        step = self._views[operand].layout.strides[-1]
        return "packed" if operand in self._packed else "dense" if step == 1 else "spaced" if step else "fixed"


def _registers(region: Region) -> int:
    """About how many each element of a row takes, if the row stays in them: for what outlives a phase, and for sums."""
    phases, steps = Phases(region, -1), region.instructions
    made: dict[int, int] = {}
    used: dict[int, int] = {}
    for phase in range(phases.count):
        pending = [steps[at].args[0] for at in phases.ending(phase, Reduction)]
        pending += [region.outputs[at].value for at in phases.outputs(phase)]
        while pending:
            if phases.varies[value := pending.pop()]:
                pending += () if value in made else steps[value].args
                made.setdefault(value, 0 if steps[value].op is LOAD else phase)
                used[value] = phase
    sizes = {at: max(steps[at].dtype.itemsize // 4, 1) for at in made}
    kept = max(sum(size for at, size in sizes.items() if made[at] <= phase < used[at]) for phase in range(phases.count))
    scans = sum(2 * isinstance(step.op, Scan) for step in steps)
    sums = [
        output.dtype.accumulator.itemsize // 4 for output in region.outputs if output.fold and output.layout.strides[-1]
    ]
    return max(kept, scans, *(sizes[at] for at in made if steps[at].op is LOAD), 1) + sum(sums)
