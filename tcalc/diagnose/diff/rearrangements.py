"""Hints that got holds the right numbers in the wrong places: transposed, unreduced, shifted or permuted."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator

import numpy as np

from tcalc.diagnose.diff.distance import widened
from tcalc.diagnose.diff.mismatches import Hint, Standard
from tcalc.diagnose.scan import TILE, Index, OnDemand, box_at, read_box
from tcalc.dtypes import Array, Shape
from tcalc.graph.broadcasting import squeezed
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.views import reshape
from tcalc.session import Session
from tcalc.storage import ArrayStore, Box, Layout, Store

_MOST_ORDERS = 120
_MOST_SUMS = 8
_MOST_SHIFTS = 4
_PROBES = 12
_MOST_SLICES = 1 << 13
_FINGERPRINT, _SMALLEST_SLICE, _ORDER_SHOWN = 64, 4, 8
_READ_WHOLE = 1 << 22


def transposed(got: Store, standard: Standard) -> Iterator[Hint]:
    for axes in itertools.islice(_orders(standard.ref.shape, got.shape), _MOST_ORDERS):
        if standard.accepts(_untransposed(got, axes)):
            yield Hint("transposed", f"got matches {'ref.T' if axes == (1, 0) else f'transpose(ref, {axes})'}")
            return


def _orders(shape: Shape, wanted: Shape) -> Iterator[tuple[int, ...]]:
    """The other orders of the axes that give `wanted`. Axes of length 1 keep their order, which changes nothing."""
    if sorted(shape) != sorted(wanted):
        return
    extents = sorted(set(shape))
    groups = [[axis for axis, length in enumerate(shape) if length == extent] for extent in extents]
    choices = [
        list(itertools.islice(itertools.permutations(group), 1 if extent == 1 else _MOST_ORDERS))
        for extent, group in zip(extents, groups, strict=True)
    ]
    for choice in itertools.product(*choices):
        pending = dict(zip(extents, map(iter, choice), strict=True))
        if (axes := tuple(next(pending[extent]) for extent in wanted)) != tuple(range(len(shape))):
            yield axes


def _untransposed(got: Store, axes: tuple[int, ...]) -> Store:
    back = np.argsort(axes).tolist()

    def make(box: Box) -> Array:
        return read_box(got, tuple(box[axis] for axis in axes)).transpose(back)

    return OnDemand(got.dtype, got.layout.transposed(back), [got], make)


def unreduced(session: Session, got: Store, standard: Standard) -> Iterator[Hint]:
    for axes in itertools.islice(_summable_axes(got.shape, standard.ref.shape), _MOST_SUMS):
        terms = cast(stored(got), got.dtype.accumulator)
        if standard.accepts(session.stores([reshape(sum_(terms, axes), standard.ref.shape)])[0]):
            yield Hint("unreduced", f"sum(got, axis={axes if len(axes) > 1 else axes[0]}) matches ref")
            return


def _summable_axes(shape: Shape, wanted: Shape) -> Iterator[tuple[int, ...]]:
    """Those that broadcasting would have made come first."""
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    kept = squeezed(wanted)
    if len(axes) <= len(kept) or len(axes) > 12:
        return
    for summed in itertools.combinations(axes, len(axes) - len(kept)):
        if tuple(shape[axis] for axis in axes if axis not in summed) == kept:
            yield summed


def shifted(got: Store, standard: Standard, worst: Index) -> Iterator[Hint]:
    draw = random.Random(0)
    probes = [worst, *(tuple(map(draw.randrange, got.shape)) for _ in range(_PROBES))]
    for axis, extent in enumerate(got.shape):
        shifts: list[int] = []
        for start in range(1, extent, TILE):
            shifts += _plausible_shifts(got, standard, axis, range(start, min(start + TILE, extent)), probes)
        signed = [shift if 2 * shift <= extent else shift - extent for shift in shifts]
        for shift in sorted(signed, key=abs)[:_MOST_SHIFTS]:
            if standard.accepts(_rolled(got, axis, -shift)):
                yield Hint("shifted", f"got matches roll(ref, {shift}, axis={axis})")
                return


def _plausible_shifts(got: Store, standard: Standard, axis: int, shifts: range, probes: list[Index]) -> list[int]:
    """The lowest and highest of the shifts under which each probe of got, and each probe of ref, finds its match."""
    alive = np.ones(len(shifts), bool)
    for probe in probes:
        here = box_at(probe)
        ahead = range(probe[axis] + shifts.start, probe[axis] + shifts.stop)
        behind = range(probe[axis] - shifts.stop + 1, probe[axis] - shifts.start + 1)
        expected = [read_box(store, here).reshape(-1) for store in standard.stores]
        alive &= standard.excess(_wrapped(got, here, axis, ahead).reshape(-1), *expected) <= 0
        if not alive.any():
            return []
        expected = [_wrapped(store, here, axis, behind).reshape(-1)[::-1] for store in standard.stores]
        alive &= standard.excess(read_box(got, here).reshape(-1), *expected) <= 0
    found = (shifts.start + np.flatnonzero(alive)).tolist()
    return list({*found[:_MOST_SHIFTS], *found[-_MOST_SHIFTS:]})


def _wrapped(store: Store, box: Box, axis: int, taken: range) -> Array:
    """The box with `taken` along `axis`, where indices go round."""
    extent = store.shape[axis]
    start = taken.start % extent
    pieces = (range(start, min(start + len(taken), extent)), range(start + len(taken) - extent))
    return np.concatenate([read_box(store, (*box[:axis], piece, *box[axis + 1 :])) for piece in pieces if piece], axis)


def _rolled(store: Store, axis: int, shift: int) -> Store:
    def make(box: Box) -> Array:
        return _wrapped(store, box, axis, range(box[axis].start - shift, box[axis].stop - shift))

    return OnDemand(store.dtype, store.layout, [store], make)


def permuted(got: Store, standard: Standard, worst: Index) -> Iterator[Hint]:
    """Each slice of got is matched with the nearest of ref by a few of its elements."""
    shape, wanted = got.shape, standard.ref.shape
    for axis, extent in enumerate(shape):
        others_agree = shape[:axis] + shape[axis + 1 :] == wanted[:axis] + wanted[axis + 1 :]
        if len(shape) != len(wanted) or not others_agree or not 1 < max(extent, wanted[axis]) <= _MOST_SLICES:
            continue
        mine, theirs = (_fingerprints(store, axis, worst) for store in (got, standard.ref))
        nearest = box_at((*worst[:axis], _nearest(mine[worst[axis]], theirs, worst[axis]), *worst[axis + 1 :]))
        expected = [read_box(store, nearest) for store in standard.stores]
        if (standard.excess(read_box(got, box_at(worst)), *expected) > 0).any():
            continue
        order = [_nearest(fingerprint, theirs, at) for at, fingerprint in enumerate(mine)]
        repeats = len(set(order)) < extent
        # Among many short slices, some will do for any other.
        if (repeats and mine.shape[1] < _SMALLEST_SLICE) or order == list(range(wanted[axis])):
            continue
        if standard.accepts(got, [_taken(store, axis, np.array(order)) for store in standard.stores]):
            how = "repeated" if repeats else "reordered" if extent == wanted[axis] else "picked"
            shown = ", ".join(map(str, order[:_ORDER_SHOWN])) + (", ..." if extent > _ORDER_SHOWN else "")
            first = next((at for at, source in enumerate(order) if at != source), 0)
            late = f", with {order[first]} in place of {first}" if first >= _ORDER_SHOWN else ""
            yield Hint("permuted", f"got matches the slices of ref along axis {axis}, {how}: {shown}{late}")
            return


def _fingerprints(store: Store, axis: int, near: Index) -> Array:
    """A row for each slice, with its elements at `near` and at other fixed places."""
    others = [extent if at != axis else 1 for at, extent in enumerate(store.shape)]
    drawn = random.Random(0).sample(range(math.prod(others)), min(math.prod(others), _FINGERPRINT))
    places = {(*near[:axis], 0, *near[axis + 1 :]), *(tuple(map(int, np.unravel_index(at, others))) for at in drawn)}
    if store.layout.size <= _READ_WHOLE:  # A column of a file takes a call for each element.
        store = ArrayStore(read_box(store, tuple(map(range, store.shape))))
    boxes = [(*box[:axis], range(store.shape[axis]), *box[axis + 1 :]) for box in map(box_at, sorted(places))]
    lines = widened(np.stack([read_box(store, box).reshape(-1) for box in boxes], axis=1))
    return np.nan_to_num(lines, posinf=1e300, neginf=-1e300)


def _nearest(fingerprint: Array, candidates: Array, own: int) -> int:
    """Of equal slices, one stays in its `own` place."""
    distances = (np.abs(candidates - fingerprint) / (np.abs(candidates) + np.abs(fingerprint) + 5e-324)).sum(1)
    return own if own < len(distances) and distances[own] == distances.min() else int(distances.argmin())


def _taken(store: Store, axis: int, order: Array) -> Store:
    def make(box: Box) -> Array:
        wanted = order[box[axis].start : box[axis].stop]
        # The slices may lie all over the tensor, so they are read in stretches no longer than the box.
        stretches, pieces, places = wanted // len(wanted), [], []
        for stretch in np.unique(stretches):
            places.append(np.flatnonzero(stretches == stretch))
            taken = wanted[places[-1]]
            part = read_box(store, (*box[:axis], range(taken.min(), taken.max() + 1), *box[axis + 1 :]))
            pieces.append(part.take(taken - taken.min(), axis))
        return np.concatenate(pieces, axis).take(np.argsort(np.concatenate(places)), axis)

    shape = (*store.shape[:axis], len(order), *store.shape[axis + 1 :])
    return OnDemand(store.dtype, Layout.contiguous(shape), [store], make)
