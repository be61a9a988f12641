"""A plan: the stages of a program, in the order in which they run."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tcalc.engine.plan.region import Region
from tcalc.engine.plan.terms import Buffer
from tcalc.errors import Span
from tcalc.graph.kinds import Call, Reduction
from tcalc.storage import Layout


@dataclass(eq=False)
class RegionStage:
    """One pass of a kernel, tile by tile. It has a buffer for each input and each output of its region."""

    region: Region
    reads: list[Buffer]
    writes: list[Buffer]

    @property
    def layouts(self) -> list[Layout]:
        """For its reads, and then for its writes."""
        return [access.layout for access in self.region.inputs + self.region.outputs]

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
    writes: list[Buffer]
    layouts: list[Layout]
    picks: list[int]
    span: Span | None

    def __str__(self) -> str:
        return f"call[{self.op.name}]"


class Port(NamedTuple):
    """A buffer of a loop's body that stands for one outside, `step` elements further on for each block.

    With a `fold` it holds one block's partial result instead, and the total goes to the outer buffer's `layout`.
    """

    inner: Buffer
    layout: Layout
    step: int
    fold: Reduction | None = None


@dataclass(eq=False)
class LoopStage:
    """Fused loops: a plan that runs for each of `count` blocks of rows, so that its intermediates hold only a block.

    The blocks are independent. A shorter last one has a body of its own. There is a port for each read and write.
    """

    bodies: list[Plan]
    count: int
    reads: list[Buffer]
    writes: list[Buffer]
    ports: list[Port]

    @property
    def layouts(self) -> list[Layout]:
        """With a first axis for the blocks."""
        parts = [port.layout.unbroadcast() for port in self.ports]
        return [Layout((self.count, *part.shape), (1, *part.strides)) for part in parts]

    def body(self, block: int) -> Plan:
        return self.bodies[-1 if block == self.count - 1 else 0]

    def __str__(self) -> str:
        return f"loop[{self.count}]"


Stage = RegionStage | CallStage | LoopStage


def traffic(stage: Stage) -> list[int]:
    """The distinct bytes in each of its reads and writes."""
    accesses = zip(stage.reads + stage.writes, stage.layouts, strict=True)
    return [layout.unbroadcast().size * buffer.dtype.itemsize for buffer, layout in accesses]


class Plan:
    """`results` has a buffer for each output of the program, or None for an empty one."""

    def __init__(self, stages: Sequence[Stage], results: Sequence[Buffer | None]) -> None:
        self.stages = stages
        self.results = results
        last_user = {buffer: stage for stage in stages for buffer in stage.reads + stage.writes}
        self.inputs = {buffer: buffer.source for buffer in last_user if buffer.source}
        self.frees: dict[Stage, list[Buffer]] = {stage: [] for stage in stages}
        """The intermediates that are dead after each stage."""
        intermediates = {buffer for stage in stages for buffer in stage.writes}.difference(results)
        for buffer, stage in last_user.items():
            if buffer in intermediates:
                self.frees[stage].append(buffer)

    def nested_stages(self) -> Iterator[Stage]:
        """Its stages, and those of its loops' bodies."""
        for stage in self.stages:
            yield stage
            for body in stage.bodies if isinstance(stage, LoopStage) else ():
                yield from body.nested_stages()

    def __str__(self) -> str:
        """A line for each stage, such as `out0 = fused[subtract](in0, t0); free t0`. A loop's body is indented."""
        names = {buffer: f"in{at}" for at, buffer in enumerate(self.inputs)}
        return self._text(names | {buffer: f"out{at}" for at, buffer in enumerate(self.results) if buffer}, [])

    def _text(self, names: dict[Buffer, str], temporaries: list[Buffer]) -> str:
        def listed(buffers: list[Buffer]) -> str:
            for buffer in buffers:
                if buffer not in names:
                    names[buffer] = f"t{len(temporaries)}"
                    temporaries.append(buffer)
            return ", ".join(dict.fromkeys(names[buffer] for buffer in buffers))

        lines = []
        for stage, dead in self.frees.items():
            free = f"; free {listed(dead)}" if dead else ""
            lines.append(f"{listed(stage.writes)} = {stage}({listed(stage.reads)}){free}")
            if isinstance(stage, LoopStage):
                outer = zip(stage.ports, stage.reads + stage.writes, strict=True)
                names |= {port.inner: names[buffer] for port, buffer in outer}
                lines.append(textwrap.indent(stage.bodies[0]._text(names, temporaries), "    "))
        return "\n".join(lines)
