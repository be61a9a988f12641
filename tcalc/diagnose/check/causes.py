"""Hints for an error that no model explains, but that looks like rounding of some other kind."""

from __future__ import annotations

from tcalc.diagnose.check.formats import BFLOAT16, FLOAT16, FLOAT32, NumberFormat
from tcalc.diagnose.check.trials import Trial
from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.diff.hints import is_finer
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.diagnose.scan import scan
from tcalc.storage import Store


def hints_for_rounding(got: Store, comparison: Comparison, trial: Trial, threads: int) -> tuple[Hint, ...]:
    score, stored = trial.score, trial.simulation.subject.stored
    for coarser in (BFLOAT16, FLOAT16, FLOAT32):
        is_its_size = coarser.epsilon / 10 < (comparison.rel_l2 or 0) < 4 * coarser.epsilon
        if stored and coarser.digits < stored.digits and is_its_size and _fits_in(got, coarser, threads):
            advice = f"every value of got fits {coarser}. If the kernel gives that, save its output as {coarser}"
            return (Hint("precision", advice),)
    if not (score.is_biased and score.typical < 20 and comparison.distance and not comparison.distance.not_finite):
        return ()
    way = "smaller" if score.bias < 0 else "larger"
    cause = "a wrong scale, or truncation in place of rounding" if score.bias < 0 else "a wrong scale"
    text = f"got is {way} in magnitude than it should be, by {abs(score.bias):.2g} of it: look for {cause}"
    return (Hint("biased", text),)


def _fits_in(got: Store, coarser: NumberFormat, threads: int) -> bool:
    return not any(scan([got], lambda box, part: is_finer(part, coarser), threads, bool))
