"""From a case that fails to what matters in it, and to the smallest case that has that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case, Step
from tcalc.api.stress.trials import Trials

_PROBES = (1, 2, 3, 4, 8, 12, 16, 24, 32, 33, 40, 48, 64, 80, 96, 128, 160, 192, 256, 384)
_MOST_HALVINGS = 8
_RUNGS = (1, 2, 3, 4, 5, *(n + odd for n in (2**power for power in range(3, 17)) for odd in (0, 1)))


class Rule(NamedTuple):
    """For the lengths of one dimension that fail."""

    text: str
    holds: Callable[[int], bool]
    beyond: int | None = None
    """Another dimension, if `holds` is for how much longer this one is."""

    def is_met(self, at: int, case: Case) -> bool:
        return self.holds(case.lengths[at] - (0 if self.beyond is None else case.lengths[self.beyond]))


class Cause(NamedTuple):
    steps: tuple[Step, ...]
    rules: dict[int, Rule]
    """By dimension."""

    @property
    def families(self) -> frozenset[str]:
        return frozenset({step.variation.family for step in self.steps} | ({"sizes"} if self.rules else set()))

    @property
    def text(self) -> str:
        return " and ".join([*(rule.text for rule in self.rules.values()), *map(str, self.steps)])

    def explains(self, case: Case) -> bool:
        def is_in(step: Step) -> bool:
            same = [other for other in case.steps if other.variation.text == step.variation.text]
            return any({*step.targets} <= {*other.targets} for other in same)

        return all(map(is_in, self.steps)) and all(rule.is_met(at, case) for at, rule in self.rules.items())


def minimise(trials: Trials, case: Case, base_case: Case) -> tuple[Case, Cause]:
    """The case as near to `base_case` as it still fails, and how it then differs."""
    while plainer := next((each for each in _plainer(case, base_case) if trials.fails(each)), None):
        case = plainer
    moved = [at for at, length in enumerate(base_case.lengths) if case.lengths[at] != length]
    # Beside a very long axis, another is short only to save work.
    moved = [at for at in moved if trials.outcome(case.resized(at, base_case.lengths[at])).work <= trials.most_work]
    return case, Cause(case.steps, {at: _rule(trials, case, at, base_case) for at in moved})


def _plainer(case: Case, base_case: Case) -> Iterator[Case]:
    for at, step in enumerate(case.steps):
        before, after = case.steps[:at], case.steps[at + 1 :]
        # A kernel that keeps state may fail from now on without the calls that brought that about.
        if step.variation not in variations.CALLS:
            yield case._replace(steps=before + after)
    if case.lengths != base_case.lengths:
        yield case._replace(lengths=base_case.lengths)
    for at, length in enumerate(base_case.lengths):
        if case.lengths[at] != length:
            yield case.resized(at, length)
    for at, step in enumerate(case.steps):
        for name in step.targets if len(step.targets) > 1 and step.variation.family != "sizes" else ():
            fewer = step._replace(targets=tuple(other for other in step.targets if other != name))
            yield case._replace(steps=(*case.steps[:at], fewer, *case.steps[at + 1 :]))


def smallest(trials: Trials, case: Case, cause: Cause, others: list[Cause]) -> Case:
    """It must not slip into one of the `others`, nor into a fault that only the shortest axes have."""

    def shorter(case: Case) -> Iterator[Case]:
        for at in sorted(range(len(case.lengths)), key=lambda at: -case.lengths[at]):
            yield from (case.resized(at, length) for length in _RUNGS if length < case.lengths[at])

    def is_the_same(each: Case) -> bool:
        if each in tried or not cause.explains(each) or any(other.explains(each) for other in others):
            return False
        tried.add(each)
        needs_steps = each.steps and not any(map(each.has, variations.CALLS))
        return trials.fails(each) and not (needs_steps and trials.fails(each._replace(steps=())))

    tried: set[Case] = set()
    while case.seed is not None and (smaller := next(filter(is_the_same, shorter(case)), None)):
        case = smaller
    return case


def _rule(trials: Trials, case: Case, at: int, base_case: Case) -> Rule:
    """The simplest that fits which lengths fail and which pass."""
    dimension, found = trials.example.dimensions[at], case.lengths[at]
    near = {found - 1, found + 1, 1 << found.bit_length(), (1 << found.bit_length()) // 2}
    probes = sorted({*_PROBES, *near} - {0, found, base_case.lengths[at]}) if found else []
    statuses = {n: trials.outcome(case.resized(at, n)).status for n in probes}
    failing = sorted([found, *(n for n in probes if statuses[n] == "failed")])
    passing = [base_case.lengths[at], *(n for n in probes if statuses[n] == "passed")]
    if not found:
        rule = Rule("empty", (0).__eq__)
    elif max(passing) < failing[0]:
        rule = _threshold(trials, case, at, max(passing), failing[0])
    elif min(passing) > failing[-1]:
        rule = _threshold(trials, case, at, min(passing), failing[-1])
    elif len(passing) == 1:
        (only,) = passing
        rule = _relative(trials, case, at, only, "not as long as", bool) or Rule(f"not {only:,} long", only.__ne__)
    else:
        rule = _pattern(failing, passing)
    text = f"a {dimension.text} that is {rule.text}" + (f" (in {dimension.owner})" if dimension.owner else "")
    return rule._replace(text=text)


def _threshold(trials: Trials, case: Case, at: int, good: int, bad: int) -> Rule:
    way, sign = ("longer", 1) if bad > good else ("shorter", -1)
    for turn in range(_MOST_HALVINGS):
        if abs(bad - good) > 1:  # a limit is most often next to one of the probes
            between = good + sign if turn == 0 else bad - sign if turn == 1 else (good + bad) // 2
            good, bad = (good, between) if trials.fails(case.resized(at, between)) else (between, bad)
    edge = case.resized(at, bad)
    if relative := _relative(trials, edge, at, good, f"{way} than", lambda excess: sign * excess > 0):
        return relative
    # Where a failure also takes luck with the values, it sets in gradually.
    is_sharp = abs(bad - good) == 1 and all(trials.fails(edge._replace(seed=seed)) for seed in range(3))
    text = "1 long" if (good, bad) == (2, 1) else f"{way} than {good:,}" if is_sharp else f"{way} than about {good:,}"
    return Rule(text, lambda n: sign * (n - good) > 0)


def _relative(trials: Trials, case: Case, at: int, limit: int, words: str, holds: Callable[[int], bool]) -> Rule | None:
    """If the limit is the length of another axis, and moves with that."""
    for other, dimension in enumerate(trials.example.dimensions):
        moved = case.resized(other, case.lengths[at])
        if other != at and case.lengths[other] == limit and trials.outcome(moved).status == "passed":
            owner = f" of {dimension.owner}" if dimension.owner else ""
            return Rule(f"{words} the {dimension.text}{owner}", holds, other)
    return None


def _pattern(failing: list[int], passing: list[int]) -> Rule:
    """For short axes, a kernel may have a path of its own."""

    def by_remainder(text: str, holds: Callable[[int], bool]) -> list[Rule]:
        def rule(block: int) -> Rule:
            return Rule(f"{text} {block:,}", lambda n: holds(n % block))

        return [rule(2**power) for power in range(1, 13)]

    rules = [
        *by_remainder("no multiple of", bool),
        Rule("no power of two", lambda n: n.bit_count() != 1),
        *by_remainder("a multiple of", (0).__eq__),
        *by_remainder("one more than a multiple of", (1).__eq__),
    ]
    later = [n for n in passing if n > failing[0]]
    listed = ", ".join(f"{n:,}" for n in failing[:4]) + (", ..." if len(failing) > 4 else "")
    fitting = (rule for rule in rules if all(map(rule.holds, failing)) and not any(map(rule.holds, later)))
    rule = next(fitting, Rule(f"of length {listed}", failing.__contains__))
    if not any(map(rule.holds, passing)):
        return rule
    limit = max(n for n in passing if n < failing[0])
    return Rule(f"{rule.text} and longer than {limit:,}", lambda n: n > limit and rule.holds(n))
