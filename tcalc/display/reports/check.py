"""What `check` prints."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tcalc.diagnose.check.findings import VERDICTS, Finding, Verdicts
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.check.trials import Doubt
from tcalc.display.page import Page, Words
from tcalc.display.reports.comparison import COLUMNS, Facts, comparison_record, extent_of_mismatches, write_facts
from tcalc.errors import Span, shorten
from tcalc.io.container import listing

CHECK_COLUMNS = (*COLUMNS, "verdict", "compute", "rel_l2", "expected_rel_l2", "error_ratio", "reason")
_STYLES = {"rounding": "good", "inconclusive": "warning", "wrong": "bad"}
_UNTESTED_SHOWN = 3
_TO_TRY = {
    "borderline": "other or larger inputs: another algorithm may round this much, and so may a small fault",
    "vacuous": "other inputs: --why finds where the NaN began",
    "overflow": "smaller inputs, or a formula that cannot overflow",
}


def check_records(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """The JSON of each tensor."""
    return list(map(_record, findings))


def check_totals(verdicts: Verdicts) -> dict[str, Any]:
    """The other keys of the JSON, with the worst verdict."""
    findings, needs, granted = verdicts
    verdict = max((finding.verdict for finding in findings), key=VERDICTS.index, default="rounding")
    untested = dict.fromkeys(span for finding in findings for span in finding.untested)
    gaps = [*(span.text for span in untested), *(text for finding in findings for text in _tiny_rows(finding))]
    allowances = {"needs": needs and needs.keywords} | ({"granted": granted.keywords} if granted else {})
    return {"equal": verdict == "rounding", "verdict": verdict, **allowances, "untested": gaps}


def _record(finding: Finding) -> dict[str, Any]:
    record, score = comparison_record(finding.comparison), finding.score
    if record["status"] == "ok" and finding.verdict != "rounding":
        record["status"] = "different"
    return record | {
        "verdict": finding.verdict,
        "compute": str(finding.compute) if finding.is_explained else None,
        "expected_rel_l2": score and score.expected,
        "error_ratio": score and score.typical,
        "reason": _reason(finding),
        "untested": [*(span.text for span in finding.untested), *_tiny_rows(finding)],
    }


def write_findings(page: Page, verdicts: Verdicts, *, as_flags: bool) -> None:
    """`as_flags` says whether the reader types options, or keywords in Python."""
    findings, needs, granted = verdicts
    noted: set[Span] = set()
    advised: set[str] = set()
    is_mapped = False
    for position, finding in enumerate(findings):
        if position:
            page.line()
        result, verdict = finding.comparison, finding.verdict
        page.line((result.name, "name"), ": ", (verdict, _STYLES[verdict]), f" ({_reason(finding)})")
        if is_mapped and result.mismatches:
            # A fault in the forward pass shows in every gradient too.
            result = result._replace(mismatches=result.mismatches._replace(map=None))
        is_mapped |= verdict == "wrong" and bool(result.mismatches)
        branches = [span for span in finding.untested if span not in noted]
        noted.update(branches)
        to_try = _to_try(finding)
        advice: Facts = [("try", to_try)] if to_try and to_try not in advised else []
        advised.add(to_try)
        advice += [("untested", text) for text in _tiny_rows(finding)]
        advice += [("untested", _untested(branches))] if branches else []
        write_facts(page, result, list(_facts(page, finding)), advice)
    if granted:
        page.line()
        shortcut = (_spelled(granted, as_flags=as_flags), "hint")
        page.line("PyTorch's own run of the reference needs ", shortcut, " here, so that was allowed")
    if needs:
        page.line()
        page.line("If that shortcut is meant, the check passes with ", (_spelled(needs, as_flags=as_flags), "hint"))


def _spelled(needs: Allowance, *, as_flags: bool) -> str:
    keywords = needs.keywords.items()
    if as_flags:
        return " ".join(f"--{name} {value if isinstance(value, str) else ','.join(value)}" for name, value in keywords)
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in keywords)


def _tiny_rows(finding: Finding) -> list[str]:
    if not (tiny := finding.tiny_rows):
        return []
    return [f"{tiny.rows:,} of the {tiny.of:,} rows of {finding.comparison.name} are too small to tell from zeros"]


def _source(span: Span | None) -> str:
    """With its place in the user's Python. `from_torch` writes that at the end of a line."""
    if not span:
        return "a step"
    place = re.match(r"[^\n#]*# (\S[^\n]*:\d+)$", span.script.text[span.end :], re.MULTILINE)
    where = place[1] if place else span.line if span.script.name.endswith(".py") else ""
    return shorten(" ".join(span.text.split())) + (f" at {shorten(where)}" if where else "")


def _times(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio < 10 else f"{float(f'{ratio:.2g}'):,.0f}"


def _rounding(finding: Finding) -> str:
    """Whose rounding."""
    compute, stored = finding.compute, finding.stored
    is_fused = compute and stored and stored.digits < compute.digits
    return f"{compute} steps and a {stored} result" if is_fused else f"{compute} steps"


def _reason(finding: Finding) -> str:
    result, score, doubt = finding.comparison, finding.score, finding.doubt
    if finding.breach or not score:
        return finding.breach or "the shapes differ"
    if finding.is_like_the_reference:
        return "PyTorch's own run of the reference is as far off"
    if not result.distance:
        return f"{_rounding(finding)} explain any error"
    if doubt and doubt.kind != "borderline":
        return _doubt(finding, doubt)
    if finding.verdict == "rounding":
        has_error = result.distance.max_abs or result.distance.not_finite
        return f"{_rounding(finding)} explain the error" if has_error else "there is no error"
    if result.distance.not_finite and score.worst > 1e200:
        return "NaN or inf on one side only"
    if not finding.stored:
        return "got differs by more than rounding can change the result"
    ratio = score.typical if score.typical > score.typical_limit else score.worst
    if ratio > 1e9:
        # Either the error is gross, or it lies in elements that are exact. The number would tell neither.
        is_gross = score.expected and result.distance.rel_l2 > 1e-3
        return "the error is far beyond rounding" if is_gross else "got differs where rounding cannot change the result"
    if score.typical > score.typical_limit:
        return f"the error is {_times(score.typical)} times what {_rounding(finding)} would give"
    if score.is_biased:
        return "the errors point one way, and those of rounding do not"
    return f"the worst error is {_times(score.worst)} times what {_rounding(finding)} would give"


def _doubt(finding: Finding, doubt: Doubt) -> str:
    if doubt.kind == "overflow":
        return f"{_source(doubt.span)} overflows {finding.compute}, so a kernel may give NaN, inf or 0"
    if doubt.kind == "vacuous":
        return "the whole result is NaN on both sides, which shows nothing"
    if blind := doubt.blindness:
        where = f" in {blind.rows:,} of {blind.of:,} rows" if blind.rows else ""
        return f"with {finding.compute} steps, rounding is as large as the result{where}: zeros would pass too"
    return f"with {finding.compute} steps, rounding alone can make {_source(doubt.span)} fail or give NaN or inf"


def _facts(page: Page, finding: Finding) -> Iterator[tuple[str, Words]]:
    result, score, stored = finding.comparison, finding.score, finding.stored
    assert result.got and result.ref
    yield "got", (f"{stored if stored and stored.digits < 8 else result.got.dtype} {result.got.shape}", "dtype")
    if finding.breach:
        yield from [("changed", extent_of_mismatches(result))] if result.mismatches else ()
        return
    if not (score and (distance := result.distance)):
        yield from () if score else [("expected", (str(result.ref.shape), "dtype"))]
        return
    if distance.max_abs:
        largest = f"at most {page.number(distance.max_abs, 2)} in one element"
        share = f"{page.number(distance.rel_l2, 2)} of the result, and " if distance.rel_l2 < math.inf else ""
        yield "error", share + largest
    if score.expected and (distance.max_abs or finding.doubt):
        yield "rounding", f"about {page.number(score.expected, 2)} of the result"
    if distance.both_nan:
        yield "both NaN", f"{distance.both_nan:,}"
    if (mismatches := result.mismatches) and result.worst_values:
        yield "too far off", extent_of_mismatches(result)
        got, ref = result.worst_values
        margin = f" +- {page.number(finding.deviation_at_worst, 1)}" if finding.deviation_at_worst > 1e-37 else ""
        digits = min(math.ceil(stored.digits * math.log10(2)) + 1, 17) if stored else 17
        expected = page.number(ref.item(), digits) if ref.dtype.kind == "f" else page.element(ref)
        place = f" at {list(mismatches.worst)}" if result.ref.shape else ""
        yield "worst", f"got {page.element(got)}, expected {expected}{margin}{place}"


def _to_try(finding: Finding) -> str:
    if finding.doubt:
        wider = "a float32 build of the kernel, " if finding.compute and finding.compute.digits < 24 else ""
        return _TO_TRY.get(finding.doubt.kind, f"{wider}inputs of another scale, or checking an earlier step")
    if finding.verdict == "wrong" and finding.score and not finding.comparison.hints and not finding.breach:
        return "checking the kernel's intermediates, or a reference with the mistake that you suspect"
    return ""


def _untested(spans: Sequence[Span]) -> str:
    sources = list(dict.fromkeys(map(_source, spans)))
    return f"these inputs leave out a branch of {listing(sources, _UNTESTED_SHOWN, None)}"
