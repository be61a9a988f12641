"""Random numbers are drawn again by every read, a block at a time. Where that would repeat much, they are stored."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.engine.plan.cuts import PlainStage, rewired
from tcalc.engine.plan.region import copy_region
from tcalc.engine.plan.stages import CallStage, RegionStage
from tcalc.engine.plan.terms import Buffer
from tcalc.storage import Layout
from tcalc.storage.generated import Random

# Beyond this, a second pass in order draws them again instead: it is no slower than a temporary file.
_MOST_KEPT_FOR_A_PASS = 1 << 28


def drawn_once(stages: Sequence[PlainStage]) -> list[PlainStage]:
    """The stages, with a copy before the first use of each random tensor that needs one."""
    reads: dict[Buffer, list[tuple[PlainStage, Layout]]] = {}
    for stage in stages:
        for buffer, layout in zip(stage.reads, stage.layouts, strict=False):
            if isinstance(buffer.source, Random):
                reads.setdefault(buffer, []).append((stage, layout))
    copies = {buffer: Buffer(buffer.shape, buffer.dtype) for buffer in reads if _needs_copy(buffer, reads[buffer])}
    result: list[PlainStage] = []
    for stage in stages:
        drawn = [buffer for buffer in dict.fromkeys(stage.reads) if buffer in copies]
        first_used = [buffer for buffer in drawn if reads[buffer][0][0] is stage]
        result += [RegionStage(copy_region(b.size, b.dtype), [b], [copies[b]]) for b in first_used]
        buffers = [copies.get(buffer, buffer) for buffer in stage.reads + stage.writes]
        result.append(rewired(stage, buffers, stage.layouts) if drawn else stage)
    return result


def _needs_copy(buffer: Buffer, reads: list[tuple[PlainStage, Layout]]) -> bool:
    gathered = [stage for stage, _ in reads if isinstance(stage, CallStage) and stage.op.piecewise]
    sizes = [(stage.layouts[-1] if stage in gathered else layout.unbroadcast()).size for stage, layout in reads]
    if sum(sizes) < buffer.size // 4:
        return False
    is_repeated = len(reads) > 1 and buffer.nbytes <= _MOST_KEPT_FOR_A_PASS
    return is_repeated or not all(_is_in_order(*read) for read in reads)


def _is_in_order(stage: PlainStage, layout: Layout) -> bool:
    if isinstance(stage, CallStage) or (stage.region.is_product and not stage.region.is_thin_product):
        return False
    return stage.region.is_product or (layout.crossing is None and layout.unbroadcast().size == layout.size)
