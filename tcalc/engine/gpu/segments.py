"""Cutting a region at the ops that have no CUDA form, so that all that lies between them still fuses."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tcalc.dtypes import DType
from tcalc.engine.gpu.calls import working_dtype
from tcalc.engine.gpu.cuda.fused import has_cuda_form
from tcalc.engine.plan.region import ANY_LAYOUT, Input, Instruction, Output, Region
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction, Scan
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT


class Segment(NamedTuple):
    """One kernel. Values go by their place among the instructions of the whole region."""

    region: Region
    args: tuple[int, ...]
    """The value behind each input."""
    saved: list[int]
    """The values that later steps need. They are its first outputs."""
    outputs: list[int]
    """Which of the whole region's outputs follow."""


def with_casts(region: Region) -> Region:
    """With casts to and from `working_dtype` around each library op, where they fuse with its neighbours."""
    steps: list[Instruction] = []
    moved: list[int] = []

    def cast(value: int, dtype: DType) -> int:
        if steps[value].dtype is dtype:
            return value
        steps.append(Instruction(CONVERT, (value,), dtype, {}))
        return len(steps) - 1

    for step in region.instructions:
        args, dtype = [moved[arg] for arg in step.args], step.dtype
        if not has_cuda_form(region, step):
            args = [cast(arg, working_dtype(step.op, steps[arg].dtype)) for arg in args]
            dtype = working_dtype(step.op, dtype)
        steps.append(step._replace(args=tuple(args), dtype=dtype))
        moved.append(cast(len(steps) - 1, step.dtype))
    outputs = tuple(output._replace(value=moved[output.value]) for output in region.outputs)
    return region._replace(instructions=tuple(steps), outputs=outputs)


def segments_and_calls(region: Region, filled: Collection[int]) -> list[Segment | int]:
    """In the order in which they run. A number is the place of a call. Calls write the `filled` outputs."""
    steps = region.instructions
    calls = [at for at, step in enumerate(steps) if not has_cuda_form(region, step)]
    depth: list[int] = []
    """The longest chain of calls that leads to a value."""
    for at, step in enumerate(steps):
        depth.append(max((depth[arg] for arg in step.args), default=0) + (at in calls))
    given = {at for at, step in enumerate(steps) if step.op is LOAD}.union(calls)
    saved = {arg for at in calls for arg in steps[at].args}
    saved |= {a for at, s in enumerate(steps) for a in s.args if depth[a] < depth[at] and steps[a].op is not CONSTANT}
    order: list[Segment | int] = []
    for level in range(max(depth) + 1):
        order += [at for at in calls if depth[at] == level]
        own = sorted(at for at in saved - given if depth[at] == level)
        outputs = [at for at, output in enumerate(region.outputs) if depth[output.value] == level and at not in filled]
        if own or outputs:
            order.append(_segment(region, own, outputs, given))
            given.update(at for at in own if steps[at].op is not CONSTANT)
    return order


def _segment(whole: Region, saved: list[int], outputs: list[int], given: set[int]) -> Segment:
    results = [Output(whole.instructions[at].dtype, ANY_LAYOUT, at) for at in saved]
    results += [whole.outputs[at] for at in outputs]
    pending, needed = [output.value for output in results], set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += () if value in given else whole.instructions[value].args
    place = {value: at for at, value in enumerate(sorted(needed))}
    args = [value for value in place if value in given]
    steps = tuple(
        Instruction(LOAD, (), step.dtype, {"input": args.index(value)})
        if value in given
        else step._replace(args=tuple(place[arg] for arg in step.args))
        for value, step in ((value, whole.instructions[value]) for value in place)
    )
    carry = whole.carry if len(whole.instructions) - 1 in needed - given else None
    region = Region(
        (),
        tuple(Input(whole.instructions[value].dtype, ANY_LAYOUT) for value in args),
        steps,
        tuple(output._replace(value=place[output.value]) for output in results),
        whole_rows=not carry and any(isinstance(step.op, Reduction | Scan) for step in steps),
        carry=carry,
    )
    return Segment(region, tuple(args), saved, outputs)
