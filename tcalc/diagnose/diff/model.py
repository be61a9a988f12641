"""Comparing the tensors of two dumps of a model, and finding the layer where they part."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tcalc.diagnose.diff.comparison import Comparison, Criteria, compare, type_of
from tcalc.diagnose.diff.hints import Guess
from tcalc.diagnose.diff.matching import matched
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.diagnose.diff.pairing import Pair, paired, renaming, without_lone_files
from tcalc.diagnose.sources import Source
from tcalc.errors import TcalcError, printable
from tcalc.io.natural_sort import natural_key
from tcalc.session import Session

JUMP = 100
"""The growth of the relative L2 error that no ordinary layer causes."""
_LEAST_JUMP, _BEYOND_ROUNDING = 3, 0.02
"""Rounding in half types is too large for a 100-fold jump. A smaller one will do if it ends well beyond rounding."""
_LEAST_OF_8_BITS = 0.0035
"""As a relative error. A product of bfloat16 operands loses less, and one with 8-bit weights more."""
MATCHES = ("names", "values")


class Diff(NamedTuple):
    comparisons: list[Comparison]
    """In the order in which ref stores them if that is `in_execution_order`, and else in natural order."""
    in_execution_order: bool
    unread: int
    first: Comparison | None
    """The first that differs. A missing tensor counts only if no other differs."""
    jump: Comparison | None
    """The one whose error is the largest multiple of its epsilon and of every error before it."""
    growth: float
    """That multiple."""
    patterns: tuple[str, str] | None
    """Arguments that might pair the tensors, where most have no partner."""

    @property
    def equal(self) -> bool:
        return not self.unread and self.first is None

    @property
    def is_sudden(self) -> bool:
        """Whether the jump is more than rounding makes."""
        return _is_sudden(self.jump, self.growth)


def diff(
    session: Session,
    got: Source,
    ref: Source,
    criteria: Criteria,
    on_unreadable: Callable[[TcalcError], None] | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Diff:
    """Without `on_unreadable`, a tensor that cannot be read is an error."""
    for name, tolerance in criteria.tolerances.items():
        if not 0 <= tolerance < math.inf:
            raise TcalcError(f"a tolerance must be finite and not negative, and {name} is {tolerance}")
    if criteria.match not in MATCHES:
        raise TcalcError(f"match must be one of {', '.join(MATCHES)}, not {criteria.match!r}")
    if "container" in (got.kind, ref.kind):
        got, ref = got.as_checkpoint(), ref.as_checkpoint()
    pairs = paired(got, ref)
    if criteria.match == "values":
        pairs, criteria = matched(pairs, got, ref), criteria._replace(squeeze=True)
    pairs = without_lone_files(pairs, session.notify)
    results, excused = [], 0
    for done, pair in enumerate(pairs, 1):
        try:
            results.append(_compare(session, pair, criteria))
        except TcalcError as error:
            if excused < len(pairs) - 1 and any(entry and entry.is_excused(error) for entry in pair[1:]):
                session.notify(printable(f"skipping {error.message}"))
                excused += 1
            elif on_unreadable:
                on_unreadable(error)
            else:
                raise
        on_progress(done, len(pairs))
    if not ref.is_ordered:
        results.sort(key=lambda result: natural_key(result.name))
    results = _without_idle_guesses(results)
    jump, growth, before = _jump(results)
    if jump and jump.status == "different" and not jump.hints and before and criteria.rtol is None and growth >= JUMP:
        # What came in was already a little off, which would hide any mistake that holds only up to that.
        pair = next(pair for pair in pairs if pair.name == jump.name and pair.got and pair.ref)
        loose = _compare(session, pair, criteria._replace(rtol=10 * before, max_l2=None))
        position = next(at for at, result in enumerate(results) if result is jump)
        jump = results[position] = jump._replace(hints=tuple(h for h in loose.hints if not isinstance(h, Guess)))
    failed = [result for result in results if result.status != "ok"]
    first = min(failed, key=lambda result: result.status == "missing", default=None)
    if not failed and results and not any(result.ref and math.prod(result.ref.shape) for result in results):
        session.notify("there are no elements, so only shapes were compared")
    patterns = renaming(got, ref, results) if criteria.match == "names" else None
    return Diff(results, ref.is_ordered, len(pairs) - len(results) - excused, first, jump, growth, patterns)


def _compare(session: Session, pair: Pair, criteria: Criteria) -> Comparison:
    if pair.got and pair.ref:
        result = compare(session, pair.name, pair.got.open(), pair.ref.open(), criteria)
    else:
        got, ref = (type_of(entry.open()) if entry else None for entry in (pair.got, pair.ref))
        result = Comparison(pair.name, got, ref)
    return result._replace(got_name=pair.got and pair.got.name, ref_name=pair.ref and pair.ref.name)


def _without_idle_guesses(results: list[Comparison]) -> list[Comparison]:
    """An error of any cause grows through the sizes of several roundings. Only a small one is told by its first."""
    guesses = [hint for result in results for hint in result.hints if isinstance(hint, Guess)]
    is_small = not any(_LEAST_OF_8_BITS < (result.rel_l2 or 0) < math.inf for result in results)

    def holds(hint: Hint) -> bool:
        return not isinstance(hint, Guess) or (is_small and hint == guesses[0])

    return [result._replace(hints=tuple(filter(holds, result.hints))) for result in results]


def _jump(results: Sequence[Comparison]) -> tuple[Comparison | None, float, float]:
    """Also its growth, and the largest error before it. Where a tensor matches, only a sudden growth counts."""
    found: tuple[Comparison | None, float, float] = (None, 0.0, 0.0)
    before = 0.0
    for result in results:
        # Nothing is further off than all wrong. A NaN that an earlier fault leads to must not outdo that fault.
        if error := min(result.rel_l2 or 0.0, 1.0):
            growth = error / floor if (floor := max(before, result.epsilon)) else math.inf
            if growth > found[1] and (result.status != "ok" or _is_sudden(result, growth)):
                found = result, growth, before
            before = max(before, error)
    return found


def _is_sudden(result: Comparison | None, growth: float) -> bool:
    return bool(result and (growth >= JUMP or (growth >= _LEAST_JUMP and (result.rel_l2 or 0) > _BEYOND_ROUNDING)))
