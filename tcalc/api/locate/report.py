"""What `locate` gives."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.api.locate.judging import Judged
from tcalc.api.reports import Report
from tcalc.display.page import Page
from tcalc.display.reports.check import check_records, check_totals, write_findings
from tcalc.display.table import write_labelled
from tcalc.errors import plural, shorten
from tcalc.io.container import listing

_IN_DETAIL, _LISTED = 3, 12
_FROM_BEST = ("rounding", "unjudged", "inherited", "inconclusive", "wrong")


def report_of(calls: Sequence[tuple[str, Judged]]) -> Report:
    """The calls are in the order in which they finish, so the model's own is the last. Its name is empty."""
    modules: dict[str, Judged] = {}
    for name, judged in calls:
        if name not in modules or _FROM_BEST.index(judged.verdict) > _FROM_BEST.index(modules[name].verdict):
            modules.pop(name, None)
            modules[name] = judged
    named = {verdict: [name for name, each in modules.items() if each.verdict == verdict] for verdict in _FROM_BEST}
    culprits = named["wrong"]
    doubtful = [*named["inconclusive"], *([""] if "" in named["unjudged"] else [])]
    verdict = "wrong" if culprits else "inconclusive" if doubtful else "rounding"
    data = {
        "equal": verdict == "rounding",
        "verdict": verdict,
        "culprits": culprits,
        "inconclusive": doubtful,
        "modules": [
            {
                "name": name,
                "verdict": each.verdict,
                "needs": check_totals(each.verdicts)["needs"],
                "remark": each.remark,
            }
            for name, each in modules.items()
        ],
        "tensors": [
            {"module": name, **record}
            for name, each in modules.items()
            for record in check_records(each.verdicts.findings)
        ],
    }

    def write(page: Page) -> None:
        count = f"{len(modules):,} {plural('module', len(modules))}"
        if culprits:
            page.line(
                (f"{len(culprits):,} of {count} {'is' if len(culprits) == 1 else 'are'} wrong: ", "bad"),
                _listed(culprits),
            )
        else:
            page.line(
                (f"none of {count} is shown to be wrong", "warning") if doubtful else (f"{count}, and all pass", "good")
            )
        with_parent = [name for name in named["unjudged"] if name]
        facts = [("inconclusive", _listed(doubtful))] if doubtful else []
        if with_parent:
            facts.append(
                ("left to a parent", f"{_listed(with_parent)} ({shorten(modules[with_parent[0]].remark, 200)})")
            )
        if facts:
            write_labelled(page, [((label, "faint"), text) for label, text in facts])
        for name in (culprits or doubtful)[:_IN_DETAIL]:
            page.line()
            page.line("in ", (_listed([name]), "name"), ":", f" {modules[name].remark}")
            write_findings(page, modules[name].verdicts, as_flags=False)

    return Report(write, verdict == "rounding", data)


def _listed(names: Sequence[str]) -> str:
    return listing([name or "the model's own forward" for name in names], _LISTED, None)
