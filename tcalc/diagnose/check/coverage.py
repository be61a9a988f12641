"""What a check could not have seen: results that zeros would match, and branches that the inputs never took."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tcalc.diagnose.check.formats import FLOAT64
from tcalc.diagnose.check.reference import Reference
from tcalc.diagnose.check.score import Score
from tcalc.diagnose.check.simulation import Simulation
from tcalc.errors import Span
from tcalc.graph.node import OPS, Node, ancestry
from tcalc.ops.leaves import bare, stored
from tcalc.ops.pointwise.arithmetic import maximum
from tcalc.ops.pointwise.logic import equal, isfinite, where
from tcalc.ops.reduce.reductions import all_, any_, max_, sum_
from tcalc.session import Session
from tcalc.storage import Store

_SHORTEST_ROW = 16


class Blindness(NamedTuple):
    rows: int
    """How many rows zeros would match, or 0 for the whole result."""
    of: int


def blindness(session: Session, got: Store, simulation: Simulation, deviation: Store, score: Score) -> Blindness | None:
    subject, sigma = simulation.subject, stored(deviation)
    if not subject.values.layout.size or simulation.is_exact:
        return None
    size, judged = subject.size, isfinite(sigma)
    scores = where(equal(size, 0) | ~judged, 0, size / sigma)
    finest = subject.stored.finest_gap if subject.stored else 0
    # Zeros are right where the result is only what float64 leaves of an exact zero, and in a row that underflows.
    residue = 100 * FLOAT64.epsilon / simulation.model.compute.epsilon if simulation.model.compute is not FLOAT64 else 0
    is_zero = (scores <= residue) | (size <= finest)
    counted = ~is_zero | (sigma > finest)

    def passing(axes: tuple[int, ...] | None) -> Node:
        typical = sum_(scores * scores, axes) / maximum(sum_(counted, axes), 1)
        fits = (typical <= score.typical_limit**2) & (max_(scores, axes) <= score.worst_limit)
        if axes:
            # In a sparse row, such as the gradient of a tied maximum, any one element may be 0, but not all.
            fits &= (sum_(counted, axes) >= _SHORTEST_ROW // 2) | all_(equal(stored(got), 0), axes)
            fits &= ~all_(is_zero, axes)
        else:
            fits = (fits | all_(is_zero)) & ~all_(scores <= residue)
        return sum_(fits & all_(isfinite(subject.ref), axes))

    has_rows = size.ndim > 1 and size.shape[-1] >= _SHORTEST_ROW
    whole, *rows = map(int, session.arrays([passing(None), *([passing((-1,))] if has_rows else [])]))
    return (
        Blindness(0 if whole else rows[0], size.size // size.shape[-1] if has_rows else 1)
        if whole or any(rows)
        else None
    )


def untested(session: Session, results: Sequence[Node], reference: Reference) -> list[Span]:
    """The calls of `relu` and its like that leave a branch untaken, over all the times that they run."""
    functions = {op.name for op in OPS.values() if getattr(op, "sides", None)}
    taken: dict[Span, list[Node]] = {}
    for node in ancestry(results):
        origin = node.origin
        if node.op.sides and origin and origin.function in functions and not origin.backward and node.size > 1:
            sides = list(map(any_, node.op.sides(*map(reference.of, node.args))))
            taken[origin.span] = [a | b for a, b in zip(sides, taken.get(origin.span, sides), strict=False)]
    flags = session.arrays([functools.reduce(Node.__and__, sides, bare(True)) for sides in taken.values()])
    return [span for span, takes_all in zip(taken, flags, strict=True) if not takes_all]
