"""Locates the elements outside a tolerance."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.diagnose.scan import Index, index_in, scan, statistics, surely
from tcalc.dtypes import Array, Shape
from tcalc.storage import Box, Store

_MAP_ROWS, _MAP_COLUMNS = 8, 64


class Hint(NamedTuple):
    """A likely mistake."""

    kind: str
    text: str


class Standard:
    """A reference with a tolerance. `stores` are ref and whatever else `excess` needs at each element."""

    def __init__(self, stores: Sequence[Store], threads: int) -> None:
        self.stores = stores
        self.ref = stores[0]
        self.threads = threads

    def excess(self, got: Array, ref: Array, *others: Array) -> Array:
        """Above 0 for a mismatch, and the more the worse. Never NaN."""
        raise NotImplementedError

    def accepts(self, got: Store, rearranged: Sequence[Store] = ()) -> bool:
        """Stops at the first mismatch. `rearranged` stands in for the stores."""
        stores = [got, *(rearranged or self.stores)]

        def fails(box: Box, *arrays: Array) -> bool:
            return bool((self.excess(*arrays) > 0).any())

        return not any(scan(stores, fails, self.threads, bool))


class Map(NamedTuple):
    """The last axis runs across, and down runs the one along which the mismatches vary most."""

    shares: Array
    """The share of mismatches in each cell."""
    row_labels: list[str]
    """The index at which each row of cells begins."""


class Mismatches(NamedTuple):
    total: int
    worst: Index
    bounds: Box
    """The smallest slice that holds them all."""
    map: Map | None
    got_is_zero: bool


def locate(got: Store, standard: Standard) -> Mismatches | None:
    shape = got.shape or (1,)
    if 0 in shape:
        return None
    edges = [_edges(extent, _MAP_ROWS) for extent in shape[:-1] or (1,)]
    column_edges = _edges(shape[-1], _MAP_COLUMNS)
    counts = [np.zeros((len(row_edges) - 1, len(column_edges) - 1)) for row_edges in edges]
    """A map for each axis that could run down."""
    lock, got_is_zero = threading.Lock(), True

    def look(got: Array, *others: Array) -> tuple[Any, ...]:
        excess = standard.excess(got, *others)
        if surely((most := excess.max()) <= 0):
            return got.any(), most, None, None
        return got.any(), most, excess.argmax(), excess > 0

    def tally(box: Box, found: tuple[Any, ...]) -> tuple[float, Index, Box] | None:
        nonlocal got_is_zero
        has_any, excess, worst, wrong = found
        if has_any:
            got_is_zero = False
        if excess <= 0:
            return None
        bounds = _bounds(box, wrong)
        near = tuple(range(taken.start, taken.stop) for taken in bounds)
        wrong = wrong[tuple(slice(n.start - b.start, n.stop - b.start) for n, b in zip(near, box, strict=True))]
        padded = (*[range(1)] * (2 - len(near)), *near)
        tallies = [_tally(padded, wrong, axis, down, column_edges) for axis, down in enumerate(edges)]
        with lock:
            for count, each in zip(counts, tallies, strict=True):
                count += each
        return -excess, index_in(box, worst), bounds

    parts = list(filter(None, statistics([got, *standard.stores], look, standard.threads, tally)))
    if not parts:
        return None
    _, worst, _ = min(parts)  # the first of those with the largest excess
    bounds = tuple(map(_cover, zip(*(bounds for _, _, bounds in parts), strict=True)))
    chart = _most_telling(counts, edges, column_edges, shape)
    return Mismatches(int(counts[0].sum()), worst, bounds, chart, got_is_zero)


def _edges(extent: int, most: int) -> Array:
    """Cells of one length, but for the last."""
    return np.array([*range(0, extent, -(-extent // most)), extent])


def _tally(box: Box, wrong: Array, axis: int, row_edges: Array, column_edges: Array) -> Array:
    others = tuple(other for other in range(len(box) - 1) if other != axis)
    counts, cells = wrong.reshape(tuple(map(len, box))), []
    counts = counts.sum(others) if others else counts
    for side, (taken, edges) in enumerate(((box[axis], row_edges), (box[-1], column_edges))):
        cells.append(slice(taken.start // edges[1], (taken.stop - 1) // edges[1] + 1))
        counts = np.add.reduceat(counts, np.maximum(edges[cells[-1]] - taken.start, 0), side, np.int64)
    tallies = np.zeros((len(row_edges) - 1, len(column_edges) - 1))
    tallies[tuple(cells)] = counts
    return tallies


def _most_telling(counts: Sequence[Array], edges: Sequence[Array], column_edges: Array, shape: Shape) -> Map:
    rows = math.prod(shape[:-1])
    maps = [
        count / np.outer(np.diff(down) * (rows // down[-1]), np.diff(column_edges))
        for count, down in zip(counts, edges, strict=True)
    ]
    axis = max(range(len(maps)), key=lambda axis: (round(maps[axis].mean(1).std(), 12), len(maps[axis])))
    places = [[str(start) if at == axis else ":" for at in range(len(shape) - 1)] for start in edges[axis][:-1]]
    return Map(maps[axis], [f"[{', '.join([*place, ':'])}]" for place in places])


def _bounds(box: Box, wrong: Array) -> Box:
    bounds = []
    for axis, taken in enumerate(box):
        places = taken.start + np.flatnonzero(wrong.any(tuple(other for other in range(len(box)) if other != axis)))
        bounds.append(range(places[0], places[-1] + 1, np.gcd.reduce(np.diff(places), initial=0) or 1))
    return tuple(bounds)


def _cover(ranges: Sequence[range]) -> range:
    start = min(taken.start for taken in ranges)
    step = math.gcd(*(taken.start - start for taken in ranges), *(taken.step for taken in ranges if len(taken) > 1))
    return range(start, max(taken.stop for taken in ranges), step or 1)


def slice_text(box: Box, shape: Shape) -> str:
    def along(taken: range, extent: int) -> str:
        step = f":{taken.step}" if taken.step > 1 else ""
        return ":" if len(taken) == extent else f"{taken.start}:{taken.stop}{step}"

    return f"[{', '.join(map(along, box, shape))}]"
