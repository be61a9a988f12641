"""A region as generated CUDA. A reduction that blocks share takes a second launch, so that it needs no atomics."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.dtypes import DType
from tcalc.engine.gpu.cuda.arrangement import Arrangement, goes_backward
from tcalc.engine.gpu.cuda.geometry import Division, Keeps
from tcalc.engine.gpu.cuda.operands import Access, magic
from tcalc.engine.gpu.cuda.source import Variant, kernel_text
from tcalc.engine.gpu.launches import COUNTING, Launches, SlotView
from tcalc.engine.plan.region import ANY_LAYOUT, Carry, Input, Instruction, Output, Region, simplified, single_op
from tcalc.engine.plan.terms import GATHER, LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.graph.node import OPS
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.reduce.reductions import UNCOMPENSATED_SUM
from tcalc.storage import Layout


def has_cuda_form(region: Region, step: Instruction) -> bool:
    if isinstance(step.op, Scan):
        # A kernel goes through a row in one direction.
        return not step.params.get("backward") or goes_backward(region)
    if not step.args or step.op in (CONVERT, GATHER) or isinstance(step.op, Reduction):
        return True
    kind = region.operand_dtype(step).kind
    return isinstance(step.op, Elementwise) and (kind in step.op.c or step.op.cuda is not None)


def is_fusable(region: Region) -> bool:
    return all(has_cuda_form(region, step) for step in region.instructions)


def add_fused(launches: Launches, region: Region, views: Sequence[SlotView], *, final: bool = False) -> None:
    """The views are the inputs and outputs, all in one shape. That of a folded output may have its accumulator's dtype.

    The region's own layouts are not looked at. With `final`, one launch finishes every sum.
    """
    if 0 not in views[0].shape:
        add = _add_in_bands if region.carry else _add_with_folds
        add(launches, Arrangement(launches, region, views, final=final))


def add_copy(launches: Launches, source: SlotView, target: SlotView) -> None:
    """With a cast, and repeating the source where the target is larger."""
    add_fused(launches, single_op(CONVERT, [source.dtype], target.dtype, {}), [source.broadcast(target.shape), target])


def add_combined(launches: Launches, views: Sequence[SlotView], fold: Reduction | Scan) -> None:
    """One step of the fold: from the first two views to the third."""
    dtype = views[-1].dtype
    add_fused(launches, single_op(OPS[fold.ufunc], [dtype, dtype], dtype, {}), views)


def copied(launches: Launches, view: SlotView, dtype: DType) -> SlotView:
    add_copy(launches, view, copy := launches.temporary(view.shape, dtype))
    return copy


def contiguous(launches: Launches, view: SlotView, dtype: DType | None = None) -> SlotView:
    """The view, if its elements lie in memory in order and have that dtype, and else a copy."""
    if view.layout.is_contiguous and view.slot != COUNTING and dtype in (None, view.dtype):
        return view
    return copied(launches, view, dtype or view.dtype)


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


def _add_with_folds(launches: Launches, work: Arrangement) -> None:
    cut, views = work.cut(), work.views.copy()
    second_stages: dict[Layout, list[tuple[Output, SlotView, SlotView]]] = {}
    keeps = {at: work.keeps(views[at].layout) for at in work.folded}
    for at, kept in keeps.items():
        output = work.region.outputs[at - work.first_output]
        assert output.fold
        in_memory = kept.only_columns and cut.block_columns > cut.threads.turn
        layout = work.by_blocks(views[at].layout, kept, cut, cut.threads.height if in_memory else 1)
        if in_memory or layout.size > layout.unbroadcast().size:
            partial = launches.temporary(layout.shape, output.fold.accumulator(output.dtype))
            target = views[at].in_layout(layout)
            second_stages.setdefault(layout._replace(offset=0), []).append((output, partial, target))
            views[at] = partial
    _launch(launches, work, work.region, views, keeps, cut)
    for stage in second_stages.values():
        outputs, partials, targets = zip(*stage, strict=True)
        inputs = tuple(Input(partial.dtype, ANY_LAYOUT) for partial in partials)
        loads = tuple(Instruction(LOAD, (), each.dtype, {"input": at}) for at, each in enumerate(inputs))
        folds = tuple(output._replace(value=at) for at, output in enumerate(outputs))
        add_fused(launches, Region((), inputs, loads, folds), [*partials, *targets], final=True)


def _add_in_bands(launches: Launches, work: Arrangement) -> None:
    """A long sum takes three launches: the totals of its bands, the scan of those, and then each band's own."""
    region, cut, (*inputs, target), (*steps, scan) = work.region, work.cut(), work.views, work.region.instructions
    assert region.carry
    down = region.carry.axis < work.axes.last
    if (cut.row_blocks if down else cut.column_blocks) == 1:
        _launch(launches, work, region, work.views, {}, cut)
        return
    keeps = Keeps(bool(work.axes.rows) and not down, down)
    shape = work.by_blocks(target.layout, keeps, cut).shape
    totals, starts = (launches.temporary(shape, scan.dtype.accumulator) for _ in range(2))
    fold = Output(scan.dtype, totals.layout, scan.args[0], UNCOMPENSATED_SUM)
    summing = region._replace(instructions=tuple(steps), outputs=(fold,), carry=None)
    _launch(launches, work, summing, [*inputs, totals], {len(inputs): keeps}, cut)
    add_scan(launches, [totals, starts], scan.op, Carry(region.carry.axis, False))
    _launch(launches, work, region, [*work.views, starts], {len(work.views): keeps}, cut)


def _launch(
    launches: Launches, work: Arrangement, region: Region, views: list[SlotView], keeps: dict[int, Keeps], cut: Division
) -> None:
    """A view after those of the outputs holds the starts of a scan's bands."""
    matrices, threads, first, last = work.matrices(), cut.threads, len(region.inputs), len(work.views)
    rectangles = matrices.batch * cut.row_blocks * cut.column_blocks
    words: dict[str, int | SlotView] = {"rectangles": rectangles, "rows": matrices.rows, "columns": matrices.columns}
    words |= {"block_rows": cut.block_rows, "block_columns": cut.block_columns}
    bases = {"row_blocks": cut.row_blocks, "column_blocks": cut.column_blocks}
    for name, base in (bases | {f"n{axis}": n for axis, n in enumerate(region.shape[:-1]) if axis}).items():
        words |= {name: base, f"{name}_magic": magic(base)}
    accesses, groups = [], dict[tuple[int, ...], str]()
    for at, view in enumerate(views):
        name = f"in{at}" if at < first else f"out{at - first}" if at < last else "starts"
        group = groups.setdefault(view.layout.strides, f"stride{len(groups)}")
        words |= {name: view, **{f"{group}_{axis}": stride for axis, stride in enumerate(view.layout.strides)}}
        way = "spaced" if at in keeps else work.way(at)
        counts = view.slot == COUNTING
        accesses.append(Access(name, view.dtype, way, group, keeps.get(at), counts, work.is_shared(view)))
    for at, step in enumerate(region.instructions):
        if step.op is GATHER:
            words |= {f"v{at}_{name}": value for name, value in step.params.items()}
        elif step.op is CONSTANT:
            bits = step.params["value"].tobytes().ljust(8, b"\0")
            words |= dict(zip((f"v{at}", f"v{at}_high"), memoryview(bits).cast("q"), strict=False))
    # Where the exact size would gain little, the kernel is the same for all sizes.
    is_flat = not work.axes.last and not region.whole_rows
    is_general, sums_down = is_flat or work.is_costly, any(each.only_columns for each in keeps.values())
    is_ragged = threads.lanes > 1 and (is_flat or matrices.columns % threads.lanes)
    edge = 2 if is_ragged else 1 if is_general or matrices.columns % threads.turn else 0
    may_turn = is_general and (bool(keeps) or work.is_costly) and not sums_down and not region.carry
    has_turns = cut.block_columns > threads.turn or (may_turn and not work.staged)
    has_bands = cut.block_rows > threads.height or work.is_costly
    operands = tuple(accesses[:first]), tuple(accesses[first:last]), next(iter(accesses[last:]), None)
    start, body = kernel_text(region, Variant(work.axes, threads, edge, has_turns, has_bands, *operands))
    launches.launch(start, body, -(-rectangles // threads.depth), threads.in_block, words)
