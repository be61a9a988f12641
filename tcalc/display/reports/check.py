"""What `check` prints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tcalc.diagnose.check.verdict import TYPICAL_LIMIT, WORST_LIMIT, Finding, Score
from tcalc.display.page import Page
from tcalc.display.reports.comparison import COLUMNS, Facts, comparison_record, error_facts, type_facts, write_facts
from tcalc.errors import shorten

CHECK_COLUMNS = (*COLUMNS, "verdict")
_STYLES = {"rounding": "good", "inconclusive": "warning", "wrong": "bad"}
_MEANINGS = {
    "rounding": "the error cannot be told from {dtype} rounding",
    "inconclusive": "the error is more than {dtype} rounding usually gathers, but need not be a bug",
    "wrong": "{dtype} rounding cannot explain the error",
}
_DOUBTS = {
    "drift": "it would fit a long sum that rounds one way throughout, flushed subnormals, or terms regrouped",
    "unbounded": "the formula magnifies rounding beyond any bound on these inputs",
    "overflow": "{source} overflows {dtype}, so a kernel that follows the formula may give NaN, inf or 0",
    "domain": "rounding can push the operand of {source} out of its domain",
    "index": "rounding may change the order or the indices in {source}, and the model cannot follow that",
}


def check_records(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """The JSON of each tensor."""
    return list(map(_record, findings))


def check_totals(findings: Sequence[Finding]) -> dict[str, Any]:
    """The other keys of the JSON, with the worst verdict."""
    verdict = max((finding.verdict for finding in findings), key=list(_STYLES).index, default="rounding")
    return {"equal": verdict == "rounding", "verdict": verdict}


def _record(finding: Finding) -> dict[str, Any]:
    record = comparison_record(finding.comparison) | {"verdict": finding.verdict}
    return record | {"status": "different"} if record["status"] == "ok" and finding.verdict != "rounding" else record


def write_findings(page: Page, findings: Sequence[Finding]) -> None:
    for position, finding in enumerate(findings):
        if position:
            page.line()
        result, verdict = finding.comparison, finding.verdict
        page.line((result.name, "name"), ": ", (verdict, _STYLES[verdict]), f" ({_meaning(finding)})")
        facts = type_facts(result)
        if finding.score:
            errors = error_facts(page, result, "too far off")
            facts += _score_facts(page, finding.score) + [fact for fact in errors if _matters(fact[0], finding)]
        write_facts(page, result, facts + _remarks(finding))


def _meaning(finding: Finding) -> str:
    result = finding.comparison
    if not (finding.score and result.distance and result.ref):
        return "the shapes differ"
    if finding.verdict == "rounding" and not result.distance.max_abs and not result.distance.not_finite:
        return "there is no error"
    if finding.verdict == "wrong" and not result.ref.dtype.is_inexact and not finding.score.resolution:
        return "the result is exact, and got differs"
    return _MEANINGS[finding.verdict].format(dtype=finding.dtype)


def _matters(label: str, finding: Finding) -> bool:
    distance = finding.comparison.distance
    if label == "both NaN":
        return bool(distance and distance.both_nan)
    return label != "too far off" or finding.comparison.mismatches is not None


def _score_facts(page: Page, score: Score) -> Facts:
    facts: Facts = []
    # An error beyond all measure is a NaN or an exact value that is off, and the other facts say so.
    if 0 < score.worst < math.inf:
        typical, worst = page.number(score.typical, 2), page.number(score.worst, 2)
        limits = f"limits {TYPICAL_LIMIT + score.luck:.1f} and {WORST_LIMIT:g}"
        facts.append(("error", f"rms {typical} deviations, at worst {worst} ({limits})"))
    if score.resolution >= 0.25:
        facts.append(("deviation", ("as large as the values, so a fault could hide in it", "warning")))
    elif score.resolution and facts:
        blind = "; a fault of that size would pass" if score.verdict == "rounding" else ""
        facts.append(("deviation", f"{page.number(score.resolution, 2)} of the values{blind}"))
    if score.unbounded:
        facts.append(("not judged", f"{score.unbounded:,}, where rounding could give any value"))
    return facts


def _remarks(finding: Finding) -> Facts:
    doubt, remarks = finding.doubt, []
    if doubt:
        kind, span = (doubt, None) if isinstance(doubt, str) else (doubt.kind, doubt.span)
        source = shorten(" ".join(span.text.split())) if span else "a step"
        remarks.append(_DOUBTS[kind].format(source=source, dtype=finding.dtype))
    if finding.fits_in:
        remarks.append(f"if the kernel rounds to {finding.fits_in} on purpose, save its output as {finding.fits_in}")
    return [("note", remark) for remark in remarks]
