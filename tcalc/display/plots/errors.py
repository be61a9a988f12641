"""The figures of `diff` and `check`: the map of one tensor's error, or the error along a model."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.diagnose.check.findings import VERDICTS, Finding
from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.diff.model import Diff
from tcalc.display.plots.charts import error_map, errors_along
from tcalc.display.plots.figure import Figure
from tcalc.dtypes import FLOAT64, promote
from tcalc.graph.broadcasting import squeezed
from tcalc.graph.node import Operand
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, isnan, where
from tcalc.ops.shape.views import reshape
from tcalc.session import Session

MOST_MAPPED = 4
"""A check of more tensors than this is of a model."""


def figure_of_diff(session: Session, found: Diff) -> Figure | None:
    """None if no two tensors could be compared."""
    measured = [result for result in found.comparisons if result.distance]
    if len(measured) > 1:
        figure = _along(measured, found.jump if found.first and found.is_sudden else None)
        order = [] if found.in_execution_order else ["in the order of their names"]
        return figure._replace(remarks=[*figure.remarks, *order])
    return _map(session, measured[0], measured[0].status, "|got - ref|") if measured else None


def figure_of_check(session: Session, findings: Sequence[Finding]) -> Figure | None:
    """Of a few tensors, the first with the worst verdict."""
    measured = [finding for finding in findings if finding.comparison.distance]
    if len(findings) > MOST_MAPPED and measured:
        wrong = next((finding.comparison for finding in measured if finding.verdict == "wrong"), None)
        return _along([finding.comparison for finding in measured], wrong, "the first wrong one is")
    if not measured:
        return None
    worst = max(measured, key=lambda finding: VERDICTS.index(finding.verdict))
    if not worst.stored:
        return _map(session, worst.comparison, worst.verdict, "|got - expected|")
    unit = stored(worst.comparison.stores[2])
    return _map(session, worst.comparison, worst.verdict, "error / rounding", unit)


def _along(results: Sequence[Comparison], flagged: Comparison | None, remark: str = "the error jumps at") -> Figure:
    errors = {result.name: result.rel_l2 or 0.0 for result in results}
    return errors_along("the relative error of each tensor", "rel_l2", errors, flagged and flagged.name, remark)


def _map(session: Session, result: Comparison, status: str, meaning: str, unit: Operand = 1) -> Figure | None:
    got, ref = (cast(stored(side), promote(side.dtype, FLOAT64)) for side in result.stores[:2])
    if not ref.size:
        return None
    errors = where(equal(got, ref) | (isnan(got) & isnan(ref)), 0, abs_(got - ref) / unit)
    long = squeezed(ref.shape)
    (matrix,) = session.stores([reshape(errors, (ref.size // long[-1], long[-1])) if len(long) > 2 else errors])
    figure = error_map(f"{result.name}: {status}", meaning, matrix, session.settings.thread_count)
    return figure._replace(remarks=[f"the rows of {ref.shape}"] * (len(long) > 2))
