"""Rematerialisation: attention's backward pass computes the scores again, as FlashAttention does.

Where a whole model lies between the two passes, no loop can hold both, and the scores would wait in memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from tcalc.engine.plan.cuts import PlainStage, rewired
from tcalc.engine.plan.loop_fusion import Blocking, fuse_loops
from tcalc.engine.plan.stages import Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer

_FEWEST_BLOCKS = 8
_LEAST_GROWTH = 8
"""A product that is this much larger than each factor is worth computing twice."""


def fuse_or_recompute(
    stages: Sequence[PlainStage], results: Collection[Buffer | None], blocking: Blocking
) -> list[Stage]:
    """`fuse_loops`, and another try if that leaves a huge product in memory."""
    fused = fuse_loops(stages, results, blocking)
    held = _huge_buffers(fused, results, blocking)
    trial, repeated = list(stages), []
    for stage in stages:
        if stage.writes[0] in held and isinstance(stage, RegionStage) and _is_expansive(stage):
            repeated += _repeat_for_late_readers(trial, stage, results)
    if not repeated:
        return fused
    looped = fuse_loops(trial, results, blocking._replace(is_uniform=True))
    is_smaller = sum(b.nbytes for b in _huge_buffers(looped, results, blocking)) < sum(b.nbytes for b in held)
    return looped if is_smaller and _have_equal_blocks(looped, repeated) else fused


def _huge_buffers(stages: Sequence[Stage], results: Collection[Buffer | None], blocking: Blocking) -> set[Buffer]:
    least = _FEWEST_BLOCKS * blocking.target
    return {buffer for stage in stages for buffer in stage.writes if buffer.nbytes >= least and buffer not in results}


def _is_expansive(stage: RegionStage) -> bool:
    factors = (access.layout.unbroadcast().size for access in stage.region.inputs)
    return stage.region.is_product and _LEAST_GROWTH * max(factors) <= stage.writes[0].size


def _repeat_for_late_readers(
    stages: list[PlainStage], product: RegionStage, results: Collection[Buffer | None]
) -> list[RegionStage]:
    """Gives the readers that wait for another reader a copy of the product, and of the passes that need only it.

    Changes `stages`, and returns those that it copied.
    """
    if product not in stages:
        return []
    size = product.writes[0].size
    cone, copies = [product], {product.writes[0]: _like(product.writes[0])}
    downstream: set[Buffer] = set()
    late: list[int] = []
    for at in range(stages.index(product) + 1, len(stages)):
        stage = stages[at]
        is_reader = not copies.keys().isdisjoint(stage.reads)
        if not downstream.isdisjoint(stage.reads):
            late += [at] * is_reader
            downstream.update(stage.writes)
        elif is_reader and not late and isinstance(stage, RegionStage) and _follows(stage, copies, size):
            cone.append(stage)
            copies |= {buffer: _like(buffer) for buffer in stage.writes}
        elif is_reader:
            downstream.update(stage.writes)
    is_shared = any(not copies.keys().isdisjoint(stage.writes) for stage in stages if stage not in cone)
    if not late or is_shared or not copies.keys().isdisjoint(results):
        return []

    def on_copies(stage: PlainStage) -> PlainStage:
        return rewired(stage, [copies.get(buffer, buffer) for buffer in stage.reads + stage.writes], stage.layouts)

    for at in late:
        stages[at] = on_copies(stages[at])
    stages[late[0] : late[0]] = map(on_copies, cone)
    return cone


def _follows(stage: RegionStage, cone: Collection[Buffer], size: int) -> bool:
    """Whether it is a pass over the product that reads no other large intermediate."""
    is_free = all(buffer in cone or buffer.source or buffer.size < size for buffer in stage.reads)
    return is_free and not stage.region.is_product and any(buffer.size == size for buffer in stage.writes)


def _like(buffer: Buffer) -> Buffer:
    return Buffer(buffer.shape, buffer.dtype)


def _have_equal_blocks(stages: Sequence[Stage], repeated: Sequence[RegionStage]) -> bool:
    """Only then does a copy have the bits of its original: BLAS and kernels choose their order of sums by shape."""
    twins = {id(stage.region.instructions) for stage in repeated}
    regions = [stage.region for stage in Plan(stages, []).nested_stages() if isinstance(stage, RegionStage)]
    shapes = Counter((id(region.instructions), region.shape) for region in regions if id(region.instructions) in twins)
    return all(count % 2 == 0 for count in shapes.values())
