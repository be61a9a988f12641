"""What a check found."""

from __future__ import annotations

from typing import NamedTuple

from tcalc.diagnose.check.coverage import Blindness
from tcalc.diagnose.check.formats import Format
from tcalc.diagnose.check.score import Score
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.check.trials import Doubt
from tcalc.diagnose.diff.comparison import Comparison
from tcalc.errors import Span

VERDICTS = ("rounding", "inconclusive", "wrong")
"""From the best to the worst."""


class Finding(NamedTuple):
    comparison: Comparison
    verdict: str
    stored: Format | None
    """The format of the kernel's output, or None if that is exact."""
    compute: Format | None = None
    """That of the steps in the model that explains the error, or else in the last one tried."""
    score: Score | None = None
    doubt: Doubt | None = None
    deviation_at_worst: float = 0.0
    untested: tuple[Span, ...] = ()
    tiny_rows: Blindness | None = None
    needs: Allowance | None = None
    """That under which it would pass, if a shortcut explains the error."""
    breach: str = ""
    """What is wrong, where that is not the values."""

    @property
    def is_explained(self) -> bool:
        return bool(self.score and self.score.passes)


class Verdicts(NamedTuple):
    findings: list[Finding]
    needs: Allowance | None = None
    """That under which every finding would pass, if some do not."""
    granted: Allowance | None = None
    """What was allowed without being asked for, since the reference's own run needs it too."""

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict != "rounding"]

    @property
    def largest_error(self) -> float:
        """As a relative L2 error, among the failures."""
        return max((each.comparison.rel_l2 if each.score else None) or float("inf") for each in self.failures)
