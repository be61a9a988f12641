"""List scheduling. Writes over one index space share a region, as an elementwise value and its gradients do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter

from tcalc.dtypes import Shape
from tcalc.engine.plan.cuts import PlainStage
from tcalc.engine.plan.fusion import Fusion
from tcalc.engine.plan.loop_fusion import Blocking
from tcalc.engine.plan.redrawing import drawn_once
from tcalc.engine.plan.region import fused_region
from tcalc.engine.plan.rematerialising import fuse_or_recompute
from tcalc.engine.plan.stages import Plan, RegionStage
from tcalc.engine.plan.term_builder import Task, TermBuilder
from tcalc.engine.plan.terms import Buffer, Computed, Load, Term, Write, expression
from tcalc.graph.node import Node
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.storage import Layout, Store

_MOST_OPS_IN_A_REGION, _OPS_FOR_AN_OUTPUT = 480, 4
_MANY_SOURCES = 3


def make_plan(
    order: Sequence[Node], outputs: Sequence[Node], layouts: Mapping[Store, Layout], blocking: Blocking
) -> Plan:
    fusion = Fusion(order, outputs, layouts, blocking)
    results: dict[Buffer | None, None] = {}
    buffers = []
    for node in outputs:
        buffers.append(fusion.result(node, results) if node.size else None)
        results[buffers[-1]] = None
    terms = fusion.terms
    steps = list(_schedule([task for buffer in results if buffer for task in terms.producers[buffer]], terms))
    return Plan(fuse_or_recompute(drawn_once(_stages(steps, terms)), results, blocking), buffers)


def _schedule(goals: list[Task], terms: TermBuilder) -> Iterator[PlainStage | list[Write]]:
    needs: dict[Task, list[Task]] = {}
    pending = goals[::-1]
    while pending:
        if (task := pending.pop()) not in needs:
            reads = task.value.reads if isinstance(task, Write) else task.reads
            needs[task] = list(dict.fromkeys(need for buffer in reads for need in terms.producers.get(buffer, ())))
            pending += needs[task]
    sorter = TopologicalSorter[Task](dict.fromkeys(needs, ()))  # Tasks become ready in the order of their entry.
    for task, earlier in needs.items():
        sorter.add(task, *earlier)
    sorter.prepare()
    ready: dict[Shape | None, list[Task]] = {}
    freeing: list[Shape] = []
    while sorter.is_active():
        for task in sorter.get_ready():
            ready.setdefault(task.domain if isinstance(task, Write) else None, []).append(task)
            if isinstance(task, Write) and terms.collects_results(task.value) and task.domain not in freeing:
                freeing.append(task.domain)
        # What frees much memory, and then small work: it may be all that keeps a write from joining a large pass.
        group = ready.pop(freeing.pop() if freeing else min(ready, key=lambda at: -1 if at is None else math.prod(at)))
        yield from (task for task in group if not isinstance(task, Write))
        writes = [task for task in group if isinstance(task, Write)]
        yield from _passes([write for write in writes if write.value not in terms.alone])
        yield from _passes([write for write in writes if write.value in terms.alone])
        sorter.done(*group)


def _passes(writes: list[Write]) -> Iterator[list[Write]]:
    group: list[Write] = []
    members: set[Term] = set()
    yield from ([write] for write in writes if write.carry)
    writes = [write for write in writes if not write.carry]
    for write in writes:
        group.append(write)
        members |= {*write.value.members, write.value}
        if len(members) + _OPS_FOR_AN_OUTPUT * len(group) > _MOST_OPS_IN_A_REGION or write is writes[-1]:
            yield group
            group, members = [], set()


def _stages(steps: list[PlainStage | list[Write]], builder: TermBuilder) -> list[PlainStage]:
    """A later pass loads a costly term that an earlier one has stored, and any op along rows that it has computed.

    So a row's sum has one value, though two kernels would add it up in different orders.
    """
    first_pass: dict[Term, list[Write]] = {}
    written: set[Write] = set()
    passes: list[PlainStage | tuple[list[Write], dict[Term, Load]]] = []
    for step in steps:
        if not isinstance(step, list):
            passes.append(step)
            continue
        terms = expression((write.value for write in step), first_pass)
        loaded = {term: builder.stored(term) for term in terms if term in first_pass}
        for term, load in loaded.items():
            if isinstance(extra := builder.producers[load.buffer][0], Write) and extra not in written:
                first_pass[term].append(extra)
                written.add(extra)
        step = [write for write in step if write not in written]
        shared: list[Term] = [t for t in terms if isinstance(t, Computed) and not isinstance(t.op, Elementwise)]
        shared += [w.value for w in step if (w.value.is_costly or w.value.rows) and builder.holds(w.buffer, w.value)]
        shared += [term for term in terms if step and not step[0].carry and _has_many_sources(term, step[0].domain)]
        first_pass |= {term: step for term in shared if term not in first_pass}
        written.update(step)
        passes += [(step, loaded)] if step else []
    return [_region_stage(*each) if isinstance(each, tuple) else each for each in passes]


def _has_many_sources(term: Term, domain: Shape) -> bool:
    """Whether storing it moves less than computing it again. A residual stream would keep every layer's branch."""
    if not isinstance(term, Computed) or term.shape != domain or len(term.reads) < _MANY_SOURCES:
        return False
    return sum(buffer.size >= term.size and not buffer.source for buffer in term.reads) >= _MANY_SOURCES


def _region_stage(writes: list[Write], loaded: Mapping[Term, Load]) -> RegionStage:
    return RegionStage(*fused_region(writes, loaded), [write.buffer for write in writes])
