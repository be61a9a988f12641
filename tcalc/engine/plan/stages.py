"""A plan: the stages of a program, in the order in which they run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tcalc.engine.plan.region import Region
from tcalc.engine.plan.terms import Buffer
from tcalc.errors import Span
from tcalc.graph.kinds import Call
from tcalc.storage import Layout


@dataclass(eq=False)
class RegionStage:
    """One pass of a kernel, tile by tile. It has a buffer for each input and each output of its region."""

    region: Region
    reads: list[Buffer]
    writes: list[Buffer]

    @property
    def layouts(self) -> list[Layout]:
        return [access.layout for access in self.region.inputs]

    def __str__(self) -> str:
        ops = [step.op.name for step in self.region.instructions if step.args]
        ops += [output.fold.name for output in self.region.outputs if output.fold and not self.region.is_product]
        return f"fused[{' '.join(ops)}]"


@dataclass(eq=False)
class CallStage:
    """A library call on whole arrays. `picks` says which of its results each of `writes` takes."""

    op: Call
    params: Mapping[str, Any]
    reads: list[Buffer]
    layouts: list[Layout]
    writes: list[Buffer]
    picks: list[int]
    span: Span | None

    def __str__(self) -> str:
        return f"call[{self.op.name}]"


Stage = RegionStage | CallStage


class Plan:
    """`results` has a buffer for each output of the program, or None for an empty one."""

    def __init__(self, stages: Sequence[Stage], results: Sequence[Buffer | None]) -> None:
        self.stages = stages
        self.results = results
        last_user = {buffer: stage for stage in stages for buffer in stage.reads + stage.writes}
        self.inputs = {buffer: buffer.source for buffer in last_user if buffer.source}
        self.frees: dict[Stage, list[Buffer]] = {stage: [] for stage in stages}
        """The intermediates that are dead after each stage."""
        kept = {*self.inputs, *results}
        for buffer, stage in last_user.items():
            if buffer not in kept:
                self.frees[stage].append(buffer)

    def __str__(self) -> str:
        """A line for each stage, such as `out0 = fused[subtract](in0, t0); free t0`."""
        names = {buffer: f"in{at}" for at, buffer in enumerate(self.inputs)}
        names |= {buffer: f"out{at}" for at, buffer in enumerate(self.results) if buffer}
        given = len(names)

        def listed(buffers: list[Buffer]) -> str:
            return ", ".join(names.setdefault(buffer, f"t{len(names) - given}") for buffer in dict.fromkeys(buffers))

        return "\n".join(
            f"{listed(stage.writes)} = {stage}({listed(stage.reads)})" + (f"; free {listed(dead)}" if dead else "")
            for stage, dead in self.frees.items()
        )
