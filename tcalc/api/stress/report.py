"""What `stress` gives."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tcalc.api.checking.runs import Arguments, tensors_of
from tcalc.api.reports import Report
from tcalc.api.stress.cases import Case
from tcalc.api.stress.recipes import Recipe
from tcalc.api.stress.search import Found, Search
from tcalc.api.stress.trials import Outcome, Trials
from tcalc.api.stress.variations import AMBIENT
from tcalc.diagnose.check.findings import Verdicts
from tcalc.display.page import Page, json_line
from tcalc.display.reports.check import check_records, check_totals, write_findings
from tcalc.display.table import write_labelled
from tcalc.errors import plural, shorten

_REFUSALS_SHOWN = 4


class StressReport(Report):
    inputs: tuple[Any, ...] | None = None
    """Those of the first finding."""
    kwargs: dict[str, Any] | None = None

    def __init__(self, trials: Trials, search: Search) -> None:
        self._trials, self._found, seen = trials, list(search.findings.values()), search.seen
        counts = Counter(outcome.status for outcome in seen.values())
        self._counts = {status: counts[status] for status in ("passed", "failed", "refused", "skipped")}
        self._shapes_passed = len({case.lengths for case, outcome in seen.items() if outcome.status == "passed"})
        self._records, self._refusals = list(map(self._record, self._found)), self._grouped_refusals(seen)
        is_shown = counts["passed"] >= min(2, len(seen))  # the example alone shows nothing about others
        verdict = "wrong" if self._found else "rounding" if is_shown else "inconclusive"
        first = self._records[0] if self._found else {"needs": None, "tensors": []}
        data = {"equal": verdict == "rounding", "verdict": verdict, "needs": first["needs"], **self._counts}
        data |= {"shapes_passed": self._shapes_passed, "refusals": self._refusals, "findings": self._records}
        super().__init__(self._write_all, verdict == "rounding", data | {"tensors": first["tensors"]})
        if self._found and not trials.fatality:
            self.inputs, self.kwargs = self._call(self._found[0].case)

    def _grouped_refusals(self, seen: Mapping[Case, Outcome]) -> list[dict[str, Any]]:
        """Errors that differ only in their numbers are one."""
        groups: dict[str, list[Case]] = {}
        for case, outcome in seen.items():
            if outcome.status == "refused":
                groups.setdefault(re.sub(r"\d+", "", outcome.error), []).append(case)
        return [
            {"error": seen[cases[0]].error, "count": len(cases), "first": self._summary(cases[0])}
            for cases in sorted(groups.values(), key=len, reverse=True)
        ]

    def _call(self, case: Case) -> Arguments:
        example = self._trials.example
        return example.call if case == example.case else Recipe(example, case).call

    def _shapes(self, case: Case) -> str:
        if self._trials.fatality:
            return ""
        pairs = zip(self._trials.example.inputs, tensors_of(self._call(case)), strict=False)
        return ", ".join(f"{x.name} {tuple(tensor.shape)}" for x, tensor in pairs)

    def _summary(self, case: Case) -> str:
        steps = [str(step) for step in case.steps if step.variation not in AMBIENT]
        return " with ".join(filter(None, [self._shapes(case), *steps]))

    def _record(self, found: Found) -> dict[str, Any]:
        verdicts = found.outcome.verdicts or Verdicts([])
        record = {
            "cause": found.causes[0],
            "also": found.causes[1:],
            "shapes": self._shapes(found.case),
            "error": found.outcome.error or None,
            "test": found.outcome.test,
            "needs": check_totals(verdicts)["needs"],
            "tensors": check_records(verdicts.failures),
        }
        return json.loads(json_line(record))  # which spells out NaN and inf

    def _write_all(self, page: Page) -> None:
        for number, (found, record) in enumerate(zip(self._found, self._records, strict=True), 1):
            lead = f"{number}. " if len(self._found) > 1 else ""
            page.line(lead, ("the kernel fails on ", "bad"), (record["cause"], "hint"))
            facts = [*(("also on", text) for text in record["also"]), ("inputs", record["shapes"])]
            facts.append(("raises", record["error"]))
            write_labelled(page, [((label, "faint"), text) for label, text in facts if text])
            if verdicts := found.outcome.verdicts:
                page.line()
                write_findings(page, verdicts._replace(findings=verdicts.failures), as_flags=False)
            for line in f"\n{record['test']}".split("\n") if record["test"] else [""]:
                page.line(line)
        self._write_totals(page)

    def _write_totals(self, page: Page) -> None:
        tally = ", ".join(f"{count:,} {status}" for status, count in self._counts.items() if count)
        total = sum(self._counts.values())
        conclusion = ("nothing found: ", "good") if self else ("nothing shown: ", "warning")
        page.line("" if self._found else conclusion, f"of {total:,} {plural('case', total)}, {tally}")
        facts = [
            (f"refused {each['count']:,}", f"{shorten(each['error'], 160)}, as for {each['first']}")
            for each in self._refusals[:_REFUSALS_SHOWN]
        ]
        if self._shapes_passed == 1 and not self._found:
            facts.append(("untested", "only the example's shapes passed"))
        if facts:
            write_labelled(page, [((label, "faint"), text) for label, text in facts])
