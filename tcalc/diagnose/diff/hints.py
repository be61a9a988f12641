"""The usual mistakes. Each is guessed from a few elements, and then verified on all of them."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tcalc.diagnose.diff.distance import magnitude, widened
from tcalc.diagnose.diff.mismatches import Mismatches, Standard, slice_text
from tcalc.diagnose.scan import TILE, Computed, Index, box_at, read_box, unit_near
from tcalc.diagnose.workspace import computed
from tcalc.dtypes import COMPLEX128, FLOAT64, Array, Shape
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.shape.views import reshape
from tcalc.session import Session
from tcalc.storage import Box, Store

_MOST_ORDERS = 120
_MOST_SUMS = 8
_MOST_SHIFTS = 4
_PROBES = 12


class Hint(NamedTuple):
    kind: str
    text: str


def hints_for_values(got: Store, standard: Standard, mismatches: Mismatches) -> list[Hint]:
    with np.errstate(all="ignore"):
        try:
            return [
                *_slice(got.shape, mismatches),
                *_transposed(got, standard),
                *_scaled_or_offset(got, standard, mismatches.worst),
                *_shifted(got, standard, mismatches.worst),
            ]
        finally:
            for store in (got, *standard.stores):
                store.release()


def hints_for_shapes(session: Session, got: Store, standard: Standard) -> list[Hint]:
    if not got.layout.size or not standard.ref.layout.size:
        return []
    return [*_transposed(got, standard), *_unreduced(session, got, standard)]


def _slice(shape: Shape, mismatches: Mismatches) -> Iterator[Hint]:
    bounds = mismatches.bounds
    # Any two places are a slice with some step, which tells nothing.
    is_regular = all(taken.step == 1 or len(taken) > 2 for taken in bounds)
    if is_regular and mismatches.total == math.prod(map(len, bounds)) < math.prod(shape):
        yield Hint("slice", f"the mismatches are exactly {slice_text(bounds, shape)}")


def _transposed(got: Store, standard: Standard) -> Iterator[Hint]:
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

    return Computed(got.dtype, got.layout.transposed(back), [got], make)


def _unreduced(session: Session, got: Store, standard: Standard) -> Iterator[Hint]:
    for axes in itertools.islice(_summable_axes(got.shape, standard.ref.shape), _MOST_SUMS):
        terms = cast(stored(got), got.dtype.accumulator)
        if standard.accepts(*computed(session, [reshape(sum_(terms, axes), standard.ref.shape)])):
            yield Hint("unreduced", f"sum(got, axis={axes if len(axes) > 1 else axes[0]}) matches ref")
            return


def _summable_axes(shape: Shape, wanted: Shape) -> Iterator[tuple[int, ...]]:
    """Those that broadcasting would have made come first."""
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    kept = [extent for extent in wanted if extent != 1]
    if len(axes) <= len(kept) or len(axes) > 12:
        return
    for summed in itertools.combinations(axes, len(axes) - len(kept)):
        if [shape[axis] for axis in axes if axis not in summed] == kept:
            yield summed


def _scaled_or_offset(got: Store, standard: Standard, worst: Index) -> Iterator[Hint]:
    box = _around(worst, got.shape)
    a, b = widened(read_box(got, box)).reshape(-1), widened(read_box(standard.ref, box)).reshape(-1)
    finite = np.isfinite(a - b)
    if not (a := a[finite]).any():
        return
    b = b[finite]
    unit = unit_near(float(magnitude(a).max()), float(magnitude(b).max()))
    a, b = a / unit, b / unit
    error = np.linalg.norm(a - b)
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)

    def simplest(number: complex, undo: Callable[[Array, Array, complex], Array]) -> str:
        """The number in the fewest digits that are verified."""
        dtype = COMPLEX128 if is_complex else FLOAT64
        for text in dict.fromkeys(f"{number:.{digits}g}" for digits in (3, 6, 9, 17)):
            value = complex(text) if is_complex else float(text)

            def make(box: Box, value: complex = value) -> Array:
                return undo(widened(read_box(got, box)), widened(read_box(standard.ref, box)), value)

            is_close = abs(value - number) <= 1e-4 * abs(number)
            if is_close and standard.accepts(Computed(dtype, got.layout, [got, standard.ref], make)):
                return f"({text})" if is_complex else text
        return ""

    def without_offset(got_part: Array, ref_part: Array, offset: complex) -> Array:
        # Adding the offset rounded got by up to half of its own last place.
        rest = got_part - offset
        return np.where(np.abs(rest - ref_part) <= got.dtype.epsilon / 2 * magnitude(got_part), ref_part, rest)

    # A fit has to explain most of the error, or it would only nudge a few elements under the tolerance.
    factor = (np.vdot(b, a) / np.vdot(b, b)).item()
    if np.linalg.norm(a - factor * b) < error / 2 and (text := simplest(factor, lambda got, ref, by: got / by)):
        yield Hint("scaled", f"got matches {text} * ref")
    offset = (a - b).mean().item()
    # A constant is any small enough ref plus an offset.
    varies = a.size > 1 and ((a != a[0]).any() or (b == b[0]).all())
    if varies and np.linalg.norm(a - b - offset) < error / 2 and (text := simplest(offset * unit, without_offset)):
        yield Hint("offset", f"got matches ref {f'- {text[1:]}' if text[0] == '-' else f'+ {text}'}")


def _around(index: Index, shape: Shape) -> Box:
    """About a tile of elements, among them `index`."""
    box: list[range] = []
    for at, extent in zip(index[::-1], shape[::-1], strict=True):
        length = max(1, min(extent, TILE // math.prod(map(len, box))))
        start = min(at, extent - length)
        box.insert(0, range(start, start + length))
    return tuple(box)


def _shifted(got: Store, standard: Standard, worst: Index) -> Iterator[Hint]:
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

    return Computed(store.dtype, store.layout, [store], make)
