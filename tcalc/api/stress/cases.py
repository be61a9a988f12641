"""A case is the example with some things varied."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

FAMILIES = ("sizes", "dtypes", "layouts", "values", "nonfinite", "circumstances")


class Variation(NamedTuple):
    family: str
    text: str
    """What a report calls it. Those with one text differ only in degree."""
    line: str = ""
    """For values: the Python that changes them."""
    kind: str = "float"
    """Of the inputs that the line is for."""
    arrange: Callable[..., Any] | None = None
    """For a layout: from a `Placement` to another."""


class Step(NamedTuple):
    variation: Variation
    targets: tuple[str, ...] = ()
    """The names of the inputs that it is applied to."""

    def __str__(self) -> str:
        return self.variation.text + (f" in {', '.join(self.targets)}" if self.targets else "")


class Case(NamedTuple):
    lengths: tuple[int, ...]
    """One for each dimension."""
    seed: int | None = 0
    """None keeps the example's own values."""
    steps: tuple[Step, ...] = ()

    def resized(self, dimension: int, length: int) -> Case:
        return self._replace(lengths=(*self.lengths[:dimension], length, *self.lengths[dimension + 1 :]))

    def plus(self, *steps: Step) -> Case:
        return self._replace(steps=(*self.steps, *steps))

    def has(self, variation: Variation) -> bool:
        return any(step.variation is variation for step in self.steps)

    def applied_to(self, name: str) -> list[Variation]:
        return [step.variation for step in self.steps if name in step.targets]

    @property
    def families(self) -> set[str]:
        return {step.variation.family for step in self.steps}


class Unfit(Exception):
    """A case whose inputs cannot be made, such as more distinct indices than there are places."""
