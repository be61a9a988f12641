"""Which cases are tried, and in which order. What the kernel has passed so far decides the later ones."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case, Step, Variation
from tcalc.api.stress.circumstances import gpus_of
from tcalc.api.stress.inputs import TORCH, Input
from tcalc.api.stress.trials import Outcome, Trials
from tcalc.api.stress.variations import Placement

_SHORT, _MIDDLING = (2, 1, 3, 0), (17, 48, 129, 251)
_LONG = (520, 1031, 2048, 4099, 8200, 16411, 32768, 66001)
"""Past the usual blocks, and the 65,535 rows of a grid. Some suit a kernel that takes only aligned lengths."""
_HANDY_WORK = 400_000
_SLOW = 0.2
"""Seconds. A kernel may grow faster than its reference, so one that takes this long gets no longer axis."""


class Plan:
    def __init__(self, trials: Trials, families: Collection[str], seed: int, seen: Mapping[Case, Outcome]) -> None:
        """`seen` gains the outcome of each case before the next is asked for."""
        self._trials, self._example, self._families, self._seen = trials, trials.example, families, seen
        self._random = random.Random(seed)
        self.base_case = self._sized(self._example.case.lengths)
        """What the other cases vary: the example with new values, and smaller if it is large."""
        self._taken: list[list[int]] = []
        """For each dimension, the short and middling lengths that the kernel has passed."""
        self._ambient: list[Variation] = []
        self._most_grown = 2
        """How many axes may grow together. Their costs multiply, which in Triton's interpreter would take minutes."""

    def cases(self) -> Iterator[Case]:
        yield from self._finding_base_case()
        self._taken = [[length] for length in self.base_case.lengths]
        yield from (self.base_case.plus(step) for step in self._circumstances())
        self._ambient = [each for each in variations.AMBIENT if self._passed(self.base_case.plus(Step(each)))]
        values, layouts = list(self._values()), list(self._layouts())
        # Values come before sizes, since a short axis is often all negative or all masked by chance.
        yield from (self._guarded(self.base_case.plus(*steps)) for steps in (*values, *layouts))
        yield from map(self._guarded, self._lengths())
        yield from (self._guarded(self.base_case.plus(*steps)) for steps in (*self._ranks(), *self._dtypes()))
        self._random.shuffle(singles := list(self._one_at_a_time([*values, *layouts])))
        streams = (
            (self.base_case.plus(*steps) for steps in singles),
            (self._ragged().plus(*steps) for steps in (*values, *layouts)),
            (self._tiny().plus(*steps) for steps in values),
            self._long_axes(),
        )
        for turn in itertools.zip_longest(*streams):
            yield from map(self._guarded, filter(None, turn))
        yield from map(self._guarded, self._mixtures([*values, *singles]))

    def _passed(self, case: Case) -> bool:
        outcome = self._seen.get(case) or self._seen.get(self._guarded(case))
        return bool(outcome and outcome.status == "passed")

    def _is_slow(self, case: Case) -> bool:
        outcome = self._seen.get(self._guarded(case))
        # The first call may have compiled the kernel.
        return bool(outcome and outcome.seconds > _SLOW and self._trials.outcome(case).seconds > _SLOW)

    def _guarded(self, case: Case) -> Case:
        """Stray reads and writes show only in some cases, so all get the memory that makes them show."""
        left_out = variations.GUARDS[(sum(case.lengths) + len(case.steps)) % 2]
        return case.plus(*(Step(each) for each in self._ambient if each is not left_out))

    def _finding_base_case(self) -> Iterator[Case]:
        example = self._example.case
        halved = [example.lengths]
        while (longest := max(halved[-1], default=0)) >= 16 and self._estimated_work(halved[-1]) > _HANDY_WORK:
            halved.append(tuple(n // 2 if 2 * n > longest else n for n in halved[-1]))
        for lengths in reversed(halved):
            self._trials.most_work = max(self._trials.most_work, 2 * self._estimated_work(lengths))
            yield (base_case := self._sized(lengths))
            if self._passed(base_case):
                self.base_case = base_case
                return
        self.base_case = example  # it has a structure that random values lack

    def _estimated_work(self, lengths: Sequence[int]) -> int:
        example = self._example.case
        return self._seen[example].work * math.prod(lengths) // max(math.prod(example.lengths), 1)

    def _sized(self, lengths: Iterable[int]) -> Case:
        # A low seed may be the user's own, and would draw the example again.
        return Case(tuple(lengths), self._random.randrange(20_000, 100_000))

    def _alone(self, at: int, length: int) -> Case:
        """With one dimension changed. If it grows much, the others are as short as the kernel takes."""
        shortest = (min((n for n in taken if n > 2), default=min(taken)) for taken in self._taken)
        return self._sized(shortest if length > 2 * self.base_case.lengths[at] else self.base_case.lengths).resized(
            at, length
        )

    def _lengths(self) -> Iterator[Case]:
        base_case = self.base_case.lengths
        wanted = [(*_SHORT, n + 1, n - 1, n // 2, 2 * n, *_MIDDLING) for n in base_case]
        for turn in zip(*wanted, strict=True):
            for at, length in enumerate(turn):
                if length >= 0 and length not in self._taken[at]:
                    yield (case := self._alone(at, length))
                    is_too_long = length > base_case[at] + 1 and self._is_slow(case)
                    if is_too_long and max(case.lengths) < _LONG[0]:
                        self._most_grown = 1
                    self._taken[at] += [length] if self._passed(case) and length and not is_too_long else []
        # A kernel may take only axes that are equal, as they are in the example.
        for twin in {n for n in base_case if base_case.count(n) > 1}:
            for length in (3, twin + 1, twin // 2, 2 * twin):
                yield self._sized(length if n == twin else n for n in base_case)

    def _long_axes(self) -> Iterator[Case]:
        growing = list(range(len(self._taken)))
        for length, at in itertools.product(_LONG, reversed(growing[:])):
            if at in growing:
                yield (case := self._alone(at, length))
                outcome = self._seen.get(self._guarded(case)) or Outcome("skipped")
                if self._is_slow(case) or outcome.work > self._trials.most_work:
                    growing.remove(at)

    def _ragged(self) -> Case:
        pairs = zip(self.base_case.lengths, self._taken, strict=True)
        return self._sized(n + 1 if n + 1 in taken else n for n, taken in pairs)

    def _tiny(self) -> Case:
        """Over few terms, nothing evens out: every score of a row may be very negative."""
        pairs = zip(self.base_case.lengths, self._taken, strict=True)
        return self._sized(self._random.choice([n, *(m for m in taken if m <= 3)]) for n, taken in pairs)

    def _mixtures(self, choices: Sequence[Sequence[Step]]) -> Iterator[Case]:
        if not any(len(taken) > 1 for taken in self._taken):
            return
        while True:
            lengths = [self._random.choice(taken) for taken in self._taken]
            for at in self._random.sample(range(len(lengths)), len(lengths))[self._most_grown :]:
                lengths[at] = min(lengths[at], self.base_case.lengths[at])
            picked = self._random.sample(choices, min(self._random.randrange(3), len(choices)))
            # One of each family: an offset on top of a scale is just another offset.
            by_family = {steps[0].variation.family.replace("nonfinite", "values"): steps for steps in picked}
            yield self._sized(lengths).plus(*itertools.chain(*by_family.values()))

    def _circumstances(self) -> Iterator[Step]:
        if "circumstances" in self._families:
            is_on_gpu = bool(gpus_of(self._example.call))
            calls = (each for each in variations.CALLS if is_on_gpu or each is not variations.OTHER_STREAM)
            yield from map(Step, (*variations.AMBIENT, *calls))

    def _applied(self, variation: Variation, inputs: Iterable[Input]) -> list[tuple[Step, ...]]:
        names = tuple(x.name for x in inputs)
        return [(Step(variation, names),)] if names and variation.family in self._families else []

    def _may_repeat(self, x: Input) -> bool:
        """Whether its values may be changed at will."""
        example = self._example
        is_kept = example.maker or example.is_offsets(x) or (x.distinct_over and example.indices_must_differ)
        return x.kind == "float" or (x.kind != "other" and not is_kept)

    def _values(self) -> Iterator[tuple[Step, ...]]:
        free = list(filter(self._may_repeat, self._example.varied))
        floats = [x for x in free if x.kind == "float"]
        for variation in variations.VALUES:
            inputs = [x for x in free if x.kind == variation.kind]
            if variation is variations.BEYOND_FLOAT16:
                inputs = [x for x in inputs if x.dtype in ("bfloat16", "float32", "float64")]
            yield from self._applied(variation, inputs)
        if len(floats) > 1 and "values" in self._families:  # so that all their products are negative
            yield Step(variations.ABOVE, (floats[0].name,)), Step(variations.BELOW, (floats[1].name,))
        for variation in () if self._example.maker else variations.INDEX_ENDS:
            indices = (x for x in self._example.varied if x.kind == "index" and not self._example.is_offsets(x))
            yield from self._applied(variation, (x for x in indices if x.low >= 0))
        yield from self._applied(variations.IGNORED, filter(self._may_be_ignored, free))

    def _may_be_ignored(self, x: Input) -> bool:
        """Only a reference that ignores -100 takes it and refuses -99. On a GPU, that refusal would end the context."""
        is_run_on_host = callable(self._trials.test.reference) and not gpus_of(self._example.call)
        if x.kind != "index" or x.low < 0 or not is_run_on_host:
            return False
        cases = (self.base_case.plus(Step(each, (x.name,))) for each in (variations.IGNORED, variations.OUT_OF_RANGE))
        return [self._trials.result_shape(case) is not None for case in cases] == [True, False]

    def _layouts(self) -> Iterator[tuple[Step, ...]]:
        test, library = self._trials.test, self._example.library
        for variation in variations.LAYOUTS if library.placing else ():
            assert variation.arrange
            inputs = [x for x in self._example.varied if x.shape]
            if variation is variations.BROADCAST:
                inputs = [x for x in inputs if self._may_repeat(x) and not x.is_sorted and not test.scratch]
            moved = (x for x in inputs if variation.arrange(Placement(x.order)) != Placement(x.order))
            yield from self._applied(variation, moved)
            is_masked = variation is variations.BROADCAST and test.where is not None
            if test.backward and library is TORCH and "layouts" in self._families and not is_masked:
                yield (Step(variation, (variations.UPSTREAM,)),)

    @staticmethod
    def _one_at_a_time(choices: Iterable[Sequence[Step]]) -> Iterator[tuple[Step, ...]]:
        for step, *others in choices:
            if len(step.targets) > 1 and not others:
                yield from ((step._replace(targets=(name,)),) for name in step.targets)

    def _dtypes(self) -> Iterator[tuple[Step, ...]]:
        floats = [x for x in self._example.varied if "float" in x.dtype]
        for x in self._example.varied:
            if x.dtype in ("float16", "bfloat16") and len(floats) > 1:
                yield from self._applied(variations.WIDENED, [x])
            elif x.kind == "index" and x.dtype in ("int32", "int64"):
                yield from self._applied(variations.OTHER_INDEX_TYPE, [x])

    def _ranks(self) -> Iterator[tuple[Step, ...]]:
        """For the inputs of the highest rank, or else for those that share the first input's first axis."""
        example = self._example
        is_drawn = not example.maker and self.base_case.seed is not None
        if not (example.dimensions and is_drawn) or self._trials.test.where is not None:
            return
        rank = max(len(x.shape) for x in example.varied)
        leading = {axis.owner for axis in example.dimensions[0].axes if axis.position == 0}
        batched = (
            [x for x in example.varied if len(x.shape) == rank],
            [x for x in example.varied if x.name in leading],
        )
        usual = self._trials.result_shape(self.base_case) or ()
        # Where the axis is no batch to the reference, it takes the other rank only by accident.
        batches = {variations.MORE_AXES: (variations.ADDED_AXIS, *usual), variations.FEWER_AXES: usual[1:]}
        for variation, shape in list(batches.items())[: 1 + (rank > 1)]:
            choices = (steps for inputs in batched for steps in self._applied(variation, inputs))
            fitting = (each for each in choices if self._trials.result_shape(self.base_case.plus(*each)) in (shape, ()))
            yield from itertools.islice(fitting, 1)
