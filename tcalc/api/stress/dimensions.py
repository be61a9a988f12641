"""Which axes must change together. The reference is asked, by doubling some and seeing whether it still runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

_MOST_PROBES = 150
"""For one group of axes."""


class Axis(NamedTuple):
    owner: str | int
    """The name of a tensor, or the place among the leaves of the call of a number that equals an axis's length."""
    position: int = 0


class Dimension(NamedTuple):
    """Axes whose lengths stay in proportion."""

    axes: tuple[Axis, ...]
    length: int
    """In the example. That of each axis is a multiple of it."""
    text: str = ""
    """What a report calls it, such as `last axis`."""
    owner: str = ""
    """The input that has this axis, where there are several."""


def dimensions_of(lengths: Mapping[Axis, int], runs: Callable[[Sequence[Axis]], bool]) -> list[Dimension]:
    """`runs` says whether the reference takes the example with these axes doubled."""
    groups: dict[tuple[int, int], list[Axis]] = {}
    for axis, length in lengths.items():
        # An axis of length 1 could nearly always grow alone, by broadcasting, which is another operation.
        groups.setdefault((length, axis.position if length == 1 else 0), []).append(axis)
    found: list[list[Axis]] = []
    stuck: list[list[Axis]] = []
    for (length, _), group in groups.items():
        tensors = [axis for axis in group if isinstance(axis.owner, str)]
        if (length == 1 or tensors != group) and runs(group):
            found.append(group)
        elif length > 1:
            found += (parts := list(_smallest_sets([[axis] for axis in tensors], runs)))
            stuck += [rest] if (rest := [axis for axis in tensors if not any(axis in part for part in parts)]) else []
    found += _smallest_sets(stuck, runs)  # such as one axis that is half of another
    order = list(lengths)
    found.sort(key=lambda axes: min(map(order.index, axes)))
    return [Dimension(tuple(axes), math.gcd(*map(lengths.__getitem__, axes))) for axes in found]


def _smallest_sets(units: list[list[Axis]], runs: Callable[[Sequence[Axis]], bool]) -> Iterator[list[Axis]]:
    """Of the units that can change together. Where there are too many to try, all that are left are tried as one."""
    while units:
        subsets = (subset for count in range(1, len(units)) for subset in itertools.combinations(units, count))
        tried = (*itertools.islice(subsets, _MOST_PROBES), units)
        if not (smallest := next((subset for subset in tried if runs(list(itertools.chain(*subset)))), None)):
            return
        units = [unit for unit in units if unit not in smallest]
        yield list(itertools.chain(*smallest))
