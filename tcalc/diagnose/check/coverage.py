"""What a check could not have seen: results that zeros would match, and branches that the inputs never took."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.check.formats import FLOAT64
from tcalc.diagnose.check.reference import ExactRun
from tcalc.diagnose.check.score import Score, WithinRounding
from tcalc.diagnose.check.simulation import Simulation
from tcalc.errors import Span
from tcalc.graph.node import OPS, Node, ancestry
from tcalc.ops.leaves import bare, stored
from tcalc.ops.pointwise.logic import equal, isfinite, where
from tcalc.ops.reduce.reductions import all_, any_, max_, sum_
from tcalc.session import Session
from tcalc.storage import Store

_SHORTEST_ROW = 16


class Blindness(NamedTuple):
    rows: int
    """How many rows zeros would match, or 0 for the whole result."""
    of: int


def blindness(
    session: Session, got: Store, simulation: Simulation, standard: WithinRounding, score: Score
) -> tuple[Blindness | None, Blindness | None]:
    """Where a wrong result of ordinary size would pass, and the rows that zeros match only since they are tiny."""
    subject, sigma = simulation.subject, stored(standard.stores[1])
    size, judged = subject.size, isfinite(sigma)
    has_rows = size.ndim > 1 and size.shape[-1] >= _SHORTEST_ROW
    if simulation.is_exact or not score.faint or (score.faint < score.judged / 2 and not has_rows):
        return None, None
    scores = where(equal(size, 0) | ~judged, 0, size / sigma)
    finest, coarsest = subject.stored.finest_gap if subject.stored else 0, simulation.model.coarsest
    # Zeros are right where the result is only what float64 leaves of an exact zero, and in a row that underflows.
    residue = 100 * FLOAT64.epsilon / coarsest.epsilon if coarsest is not FLOAT64 else 0
    is_zero = (scores <= residue) | (size <= finest)
    counted, axes = ~is_zero | (sigma > finest), (-1,) if has_rows else None
    totals = [sum_(part, axes) for part in (scores * scores, where(judged & counted, sigma * sigma, 0), counted)]
    peaks = [max_(part, axes) for part in (scores, size)]
    flags = [all_(part, axes) for part in (equal(stored(got), 0), is_zero, scores <= residue, isfinite(subject.ref))]
    squares, variances, count, worst, largest, got_zeros, are_zeros, is_residue, is_finite = session.arrays(
        [*totals, *peaks, *flags]
    )
    with np.errstate(all="ignore"):
        fits = squares.sum() <= score.typical_limit**2 * count.sum() and worst.max() <= score.worst_limit
        if (fits or are_zeros.all()) and not is_residue.all() and is_finite.all():
            return Blindness(0, count.size), None
        rows = (squares <= score.typical_limit**2 * count) & (worst <= score.worst_limit)
        # In a sparse row, such as the gradient of a tied maximum, any one element may be 0, but not all.
        counts = ((count >= _SHORTEST_ROW // 2) | got_zeros) & ~are_zeros & is_finite & has_rows
        blind = rows & counts & (np.sqrt(variances / count) >= subject.typical_size / 2)
    tiny = (rows | (largest <= score.typical_limit * standard.floor)) & counts & ~blind
    found, small = (Blindness(int(each.sum()), each.size) if each.any() else None for each in (blind, tiny))
    return found, small


def untested(session: Session, results: Sequence[Node], reference: ExactRun) -> list[Span]:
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
