"""Pairing tensors that no name pairs, by their values and their order."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tcalc.diagnose.diff.comparison import as_dense
from tcalc.diagnose.diff.pairing import Pair
from tcalc.diagnose.scan import sample
from tcalc.diagnose.sources import Entry, Source
from tcalc.dtypes import Array, Shape
from tcalc.errors import TcalcError
from tcalc.graph.broadcasting import squeezed
from tcalc.storage import ArrayStore

_SAMPLE = 2048
_ALIKE = 0.5
"""A distance. Unrelated tensors are about 1 apart, and one is 0.45 from its double."""
_RISE, _SIBLINGS = 10, 3
"""A fault raises the error so many times, in one of the next pairs: a query is followed by a key and a value."""


def matched(pairs: Sequence[Pair], got: Source, ref: Source) -> list[Pair]:
    """`pairs`, with partners for those that had none. A new pair has the name of its tensor in ref."""
    mine, theirs = (side.entries if side.is_ordered else side.in_natural_order() for side in (got, ref))
    rows, columns = ({entry.name: at for at, entry in enumerate(side)} for side in (theirs, mine))
    apart = _distances(theirs, mine)
    partners = {rows[pair.ref.name]: columns[pair.got.name] for pair in pairs if pair.got and pair.ref}
    lone_rows = sorted(rows[pair.ref.name] for pair in pairs if pair.ref and not pair.got)
    lone_columns = sorted(columns[pair.got.name] for pair in pairs if pair.got and not pair.ref)
    for row in lone_rows if mine else ():
        # Each must be the other's nearest. A layer's output is often its last child's too, so ties share a partner.
        nearest = np.flatnonzero((apart[row] == apart[row].min()) & (apart[row] <= apart.min(axis=0)))
        if nearest.size and apart[row].min() < _ALIKE:
            taken = set(partners.values())
            partners[row] = min(map(int, nearest), key=taken.__contains__)
    partners |= _by_order(apart, partners, lone_rows, lone_columns)
    new = {theirs[row].name: mine[partners[row]] for row in lone_rows if row in partners}
    used = {entry.name for entry in new.values()}
    kept = (pair for pair in pairs if pair.ref or pair.name not in used)
    return [
        pair._replace(got=new[pair.name]) if pair.ref and not pair.got and pair.name in new else pair for pair in kept
    ]


def _by_order(apart: Array, partners: dict[int, int], rows: list[int], columns: list[int]) -> dict[int, int]:
    """For a tensor that a fault has made unlike its partner: one of its shape between the pairs around it."""
    found: dict[int, int] = {}
    taken = set(partners.values())
    anchors = [(-1, -1), *sorted(partners.items()), apart.shape]
    for gap, ((above, left), (below, right)) in enumerate(itertools.pairwise(anchors)):
        free = [column for column in columns if left < column < right and column not in taken]
        between = [row for row in rows if above < row < below]
        # Where the error is as small afterwards, there was no fault, and a tensor may just have no counterpart.
        before = apart[above, left] if above >= 0 else 0.0
        after = max((apart[anchor] for anchor in anchors[gap + 1 : -1][:_SIBLINGS]), default=np.inf)
        has_risen = after > _RISE * max(before, 1e-6)
        for at, row in enumerate(between):
            fitting = [column for column in free if apart[row, column] < np.inf and column not in taken]
            rivals = [other for other in between[at:] if fitting and apart[other, fitting[0]] < np.inf]
            if fitting and (len(fitting) == len(rivals) or has_risen):
                found[row] = fitting[0] if len(fitting) == len(rivals) else min(fitting, key=apart[row].__getitem__)
                taken.add(found[row])
    return found


def _distances(rows: Sequence[Entry], columns: Sequence[Entry]) -> Array:
    """`norm(a - b) / hypot(norm(a), norm(b))` on a sample, and inf between two shapes."""
    from scipy.spatial.distance import cdist

    apart = np.full((len(rows), len(columns)), np.inf)
    theirs, mine = _samples(rows), _samples(columns)
    for shape in theirs.keys() & mine.keys():
        a, b = (np.array(list(side[shape].values())) for side in (theirs, mine))
        sizes = np.hypot.outer(*(np.linalg.norm(side, axis=1) for side in (a, b)))
        apart[np.ix_(list(theirs[shape]), list(mine[shape]))] = cdist(a, b) / np.maximum(sizes, 1e-300)
    return apart


def _samples(entries: Sequence[Entry]) -> dict[Shape, dict[int, Array]]:
    """By shape, and then by position. One that cannot be read is left for the comparison to report."""
    found: dict[Shape, dict[int, Array]] = defaultdict(dict)
    for at, entry in enumerate(entries):
        try:
            store = as_dense(entry.open())
            values = sample(store if store.layout.is_contiguous else ArrayStore(store.load().copy()), _SAMPLE)
        except TcalcError:
            continue
        parts = np.concatenate([values.real, values.imag]).astype(np.float64)
        found[squeezed(store.shape)][at] = np.where(abs(parts) < 1e150, parts, 0)
    return found
