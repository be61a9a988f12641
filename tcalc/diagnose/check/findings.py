"""What a check found."""

from __future__ import annotations

from typing import NamedTuple

from tcalc.diagnose.check.coverage import Blindness
from tcalc.diagnose.check.formats import NumberFormat
from tcalc.diagnose.check.score import Score
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.check.trials import Doubt
from tcalc.diagnose.diff.comparison import Comparison
from tcalc.errors import Span

VERDICTS = ("rounding", "inconclusive", "wrong")
"""From the best to the worst."""
_COARSEST_ROUTINE = 1e-3
"""As a relative error. PyTorch's gradient of logcumsumexp comes near it in float32."""


class Finding(NamedTuple):
    comparison: Comparison
    verdict: str
    stored: NumberFormat | None
    """The format of the kernel's output, or None if that is exact."""
    compute: NumberFormat | None = None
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
    is_like_the_reference: bool = False
    """Whether PyTorch's own run of the reference is as far off."""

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

    def beside(self, own: Verdicts) -> Verdicts:
        """No kernel is wrong for an error that the reference's `own` run has too. A small one is that of a routine."""
        theirs = {each.comparison.name: each.comparison.distance for each in own.failures if not each.needs}

        def compared(finding: Finding) -> Finding:
            ours, usual = finding.comparison.distance, theirs.get(finding.comparison.name)
            is_far = finding.verdict == "wrong" or (finding.doubt and finding.doubt.kind == "borderline")
            if not (is_far and ours and usual) or ours.not_finite:
                return finding
            if any(getattr(ours, name) > 2 * getattr(usual, name) for name in ("rms_error", "max_abs", "max_rel")):
                return finding
            is_small = finding.stored and usual.rel_l2 <= _COARSEST_ROUTINE
            return finding._replace(verdict="rounding" if is_small else "inconclusive", is_like_the_reference=True)

        found = self._replace(findings=[*map(compared, self.findings)])
        return found if found.failures else found._replace(needs=None)

    @property
    def largest_error(self) -> float:
        """As a relative L2 error, among the failures."""
        return max((each.comparison.rel_l2 if each.score else None) or float("inf") for each in self.failures)
