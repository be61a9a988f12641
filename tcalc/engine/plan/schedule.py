"""List scheduling. Writes over one index space share a region, so a value and its gradients take one pass."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from tcalc.dtypes import Shape
from tcalc.engine.plan.fusion import Fusion
from tcalc.engine.plan.region import fused_region
from tcalc.engine.plan.stages import Plan, RegionStage, Stage
from tcalc.engine.plan.terms import Buffer, Load, Term, Write, expression
from tcalc.graph.node import Node
from tcalc.storage import Layout, Store

_MOST_OPS_IN_A_REGION = 400

Task = Write | Stage


def make_plan(order: Sequence[Node], outputs: Sequence[Node], layouts: Mapping[Store, Layout]) -> Plan:
    fusion = Fusion(order, layouts)
    results: dict[Buffer | None, None] = {}
    buffers = []
    for node in outputs:
        buffers.append(fusion.result(node, results) if node.size else None)
        results[buffers[-1]] = None
    return Plan(list(_schedule([fusion.producers[buffer] for buffer in results if buffer], fusion.producers)), buffers)


def _schedule(goals: list[Task], producers: Mapping[Buffer, Task]) -> Iterator[Stage]:
    waiting_for: dict[Task, set[Task]] = {}
    readers: dict[Task, list[Task]] = {}
    pending = goals[::-1]
    while pending:
        if (task := pending.pop()) not in waiting_for:
            needs = list(dict.fromkeys(producers[buffer] for buffer in _reads(task) if not buffer.source))
            waiting_for[task] = set(needs)
            for need in needs:
                readers.setdefault(need, []).append(task)
            pending += needs

    ready: dict[Shape | None, list[Task]] = {}

    def release(task: Task) -> None:
        ready.setdefault(task.domain if isinstance(task, Write) else None, []).append(task)

    for task, left in waiting_for.items():
        if not left:
            release(task)
    while ready:
        # Small work first: it may be all that keeps one more write from joining a large pass.
        group = ready.pop(min(ready, key=lambda domain: -1 if domain is None else math.prod(domain)))
        yield from (task for task in group if not isinstance(task, Write))
        yield from _fused_stages([task for task in group if isinstance(task, Write)])
        for task in group:
            for reader in readers.get(task, ()):
                waiting_for[reader].discard(task)
                if not waiting_for[reader]:
                    release(reader)


def _reads(task: Task) -> list[Buffer]:
    if isinstance(task, Write):
        return [term.buffer for term in expression([task.value]) if isinstance(term, Load)]
    return task.reads


def _fused_stages(writes: list[Write]) -> Iterator[Stage]:
    group: list[Write] = []
    members: set[Term] = set()
    for write in writes:
        group.append(write)
        members |= {*write.value.members, write.value}
        if len(members) > _MOST_OPS_IN_A_REGION or write is writes[-1]:
            yield RegionStage(*fused_region(group), [write.buffer for write in group])
            group, members = [], set()
