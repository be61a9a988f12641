"""Grouping stored terms into stages, so that a value and its gradients share one pass over the inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tcalc.dtypes import Shape
from tcalc.engine.plan.region import Region, domain_of, fused_region, product_region
from tcalc.engine.plan.terms import LOAD, Term, Terms, expression
from tcalc.graph.kinds import Call, Product
from tcalc.graph.node import Node
from tcalc.ops.leaves import STORED
from tcalc.storage import Layout, Store

_MOST_OPS_IN_A_REGION = 400


class Stage(NamedTuple):
    """A region, or without one the library call that its single term stands for."""

    region: Region | None
    reads: list[Term]
    writes: list[Term]


class Plan(NamedTuple):
    stages: list[Stage]
    results: list[Term | None]
    """The stored term for each output; None for an empty one."""
    leaves: list[Term]

    def expiring(self) -> list[list[Term]]:
        """For each stage, the intermediates that nothing needs after it."""
        last = {term: position for position, stage in enumerate(self.stages) for term in stage.reads}
        expired: list[list[Term]] = [[] for _ in self.stages]
        results = set(self.results)
        for term, position in last.items():
            if term.op is not STORED and term not in results:
                expired[position].append(term)
        return expired


def make_plan(order: Sequence[Node], outputs: Sequence[Node], layouts: Mapping[Store, Layout]) -> Plan:
    terms = Terms(order, layouts)
    results: list[Term | None] = []
    taken: set[Term] = set()
    for node in outputs:
        results.append(result := terms.result(node, taken) if node.size else None)
        if result:
            taken.add(result)
    stages = list(_schedule([result for result in results if result]))
    return Plan(stages, results, list({term: None for stage in stages for term in stage.reads if term.op is STORED}))


def _schedule(results: list[Term]) -> Iterator[Stage]:
    waiting_for: dict[Term, set[Term]] = {}
    readers: dict[Term, list[Term]] = {}
    pending = results[::-1]
    while pending:
        if (term := pending.pop()) not in waiting_for:
            loaded = [part.params["base"] for part in expression([term]) if part.op is LOAD]
            bases = list(dict.fromkeys(base for base in loaded if base.op is not STORED))
            waiting_for[term] = set(bases)
            for base in bases:
                readers.setdefault(base, []).append(term)
            pending += bases

    ready: dict[Shape | None, list[Term]] = {}

    def release(term: Term) -> None:
        alone = isinstance(term.op, Call | Product) and not term.rows
        ready.setdefault(None if alone else domain_of(term), []).append(term)

    for term, bases_left in waiting_for.items():
        if not bases_left:
            release(term)
    while ready:
        # Small work first: it may be all that keeps one more term from joining a large pass.
        domain = min(ready, key=lambda domain: -1 if domain is None else math.prod(domain))
        group = ready.pop(domain)
        yield from map(_single_stage, group) if domain is None else _fused_stages(group)
        for term in group:
            for reader in readers.get(term, ()):
                waiting_for[reader].discard(term)
                if not waiting_for[reader]:
                    release(reader)


def _single_stage(term: Term) -> Stage:
    if isinstance(term.op, Product):
        return Stage(*product_region(term), [term])
    return Stage(None, [arg.params["base"] for arg in term.args], [term])


def _fused_stages(terms: list[Term]) -> Iterator[Stage]:
    roots: list[Term] = []
    members: set[Term] = set()
    for term in terms:
        if len(members) > _MOST_OPS_IN_A_REGION:
            yield Stage(*fused_region(roots), roots)
            roots, members = [], set()
        roots.append(term)
        members |= term.members | {term}
    yield Stage(*fused_region(roots), roots)
