"""Bug or rounding: a kernel's error, held against the errors of simulated honest ones."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from tcalc.diagnose.check.checker import Case, Checker, Inquiry
from tcalc.diagnose.check.findings import Finding, Verdicts
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.diff.comparison import as_dense
from tcalc.graph.node import Node, ancestry
from tcalc.io import Stored
from tcalc.ops.representation.narrow_floats import NARROW
from tcalc.session import Session

_MOST_TOGETHER = 1 << 28
"""Elements of results that share their reference and their runs."""


def check(
    session: Session,
    results: Sequence[Node],
    got: Sequence[tuple[str, Stored]],
    inquiry: Inquiry,
    forward: Sequence[Node] = (),
    *,
    keeps_stores: bool = False,
) -> Verdicts:
    """A finding for each named tensor in `got`, against the result at its position.

    `forward` has what the gradients among the results are taken of, for the branches that went untested.
    """
    cases = [Case(name, as_dense(tensor), result) for result, (name, tensor) in zip(results, got, strict=True)]

    def judged(inquiry: Inquiry) -> Verdicts:
        found: dict[int, Finding] = {}
        for group in _groups(cases):
            findings = _judged_together(session, [cases[at] for at in group], inquiry, forward)
            for at, finding in zip(group, findings, strict=True):
                comparison = finding.comparison
                found[at] = finding if keeps_stores else finding._replace(comparison=comparison._replace(stores=()))
        return Verdicts([found[at] for at in range(len(cases))])

    verdicts = judged(inquiry)
    if not verdicts.failures and not any(result.size for result in results):
        session.notify("there are no elements, so only shapes were compared")
    wanted = [finding.needs for finding in verdicts.failures if finding.needs]
    if not wanted or len(wanted) < len(verdicts.failures):
        return verdicts
    needs = functools.reduce(Allowance.joined, wanted)
    # Another `compute` replaces the models that the other tensors passed under, whereas `allow` only adds one.
    is_known = needs.compute is inquiry.allowance.compute or all(each.needs == needs for each in verdicts.findings)
    suffices = is_known or not judged(Inquiry(needs, explains=False)).failures
    return verdicts._replace(needs=needs) if suffices else verdicts


def _groups(cases: Sequence[Case]) -> Iterator[list[int]]:
    alike: dict[object, list[int]] = {}
    for at, case in enumerate(cases):
        group = alike.setdefault(kind := (case.stored, case.got.dtype, case.result.dtype), [])
        group.append(at)
        if sum(cases[each].result.size for each in group) >= _MOST_TOGETHER:
            yield alike.pop(kind)
    yield from alike.values()


def _judged_together(
    session: Session, cases: Sequence[Case], inquiry: Inquiry, forward: Sequence[Node]
) -> list[Finding]:
    findings = Checker(session, cases, inquiry, forward, saturates=False).findings()
    for at, (case, finding) in enumerate(zip(cases, findings, strict=True)):
        distance = finding.comparison.distance
        if distance and distance.not_finite and any(node.op is NARROW for node in ancestry([case.result])):
            (other,) = Checker(session, [case], inquiry, forward, saturates=True).findings()
            if (other.comparison.distance or distance).not_finite < distance.not_finite:
                findings[at] = other
    return findings
