"""The usual mistakes. Each is guessed from a few elements, and then verified on all of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from tcalc.diagnose.check.formats import BFLOAT16, FLOAT32, TF32, NumberFormat
from tcalc.diagnose.diff.distance import Distance, magnitude, widened
from tcalc.diagnose.diff.mismatches import Hint, Mismatches, Standard, slice_text
from tcalc.diagnose.diff.rearrangements import permuted, shifted, transposed, unreduced
from tcalc.diagnose.scan import TILE, Index, OnDemand, read_box, reading, unit_near
from tcalc.diagnose.summary import summarize
from tcalc.dtypes import COMPLEX128, FLOAT64, Array, DType, Shape, promote
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, isfinite, where
from tcalc.ops.reduce.reductions import sum_
from tcalc.session import Session
from tcalc.storage import Box, Store

_SMALLEST_SLICE = 4
_ENOUGH = 64
"""Errors, to tell their direction or their size from chance."""
_COARSER_FORMATS = {"float32": FLOAT32, "TF32 or float16": TF32, "bfloat16": BFLOAT16}


class Guess(Hint):
    """One that rests on nothing but the size of the error."""


def hints_for_values(session: Session, got: Store, standard: Standard, mismatches: Mismatches) -> list[Hint]:
    worst = mismatches.worst
    with reading(got, *standard.stores), np.errstate(all="ignore"):
        simple = [*transposed(got, standard), *_scaled_or_offset(got, standard, worst), *shifted(got, standard, worst)]
        # These two have a free parameter for each slice, so they also fit some of the simple mistakes.
        general = itertools.chain(permuted(got, standard, worst), _scaled_slices(session, got, standard, worst))
        return [*_slice(got.shape, mismatches), *(simple or itertools.islice(general, 1))]


def hints_for_shapes(session: Session, got: Store, standard: Standard) -> list[Hint]:
    if not got.layout.size or not standard.ref.layout.size:
        return []
    with reading(got, *standard.stores), np.errstate(all="ignore"):
        hints = [*transposed(got, standard), *unreduced(session, got, standard)]
        return hints or list(permuted(got, standard, (0,) * len(got.shape)))


def _slice(shape: Shape, mismatches: Mismatches) -> Iterator[Hint]:
    bounds = mismatches.bounds
    # Any two places are a slice with some step, which tells nothing.
    is_regular = all(taken.step == 1 or len(taken) > 2 for taken in bounds)
    if is_regular and mismatches.total == math.prod(map(len, bounds)) < math.prod(shape):
        yield Hint("slice", f"the mismatches are exactly {slice_text(bounds, shape)}")


def _sample(got: Store, ref: Store, box: Box) -> tuple[Array, Array, float]:
    """The finite pairs in a box, in a unit that keeps their squares in range, and that unit."""
    a, b = (widened(read_box(store, box)).reshape(-1) for store in (got, ref))
    finite = np.isfinite(a - b)
    a, b = a[finite], b[finite]
    unit = unit_near(float(magnitude(a).max(initial=0)), float(magnitude(b).max(initial=0)))
    return a / unit, b / unit, unit


def _fits_a_factor(a: Array, b: Array, left_over: float) -> bool:
    """A fit has to explain most of the error, or it would only nudge a few elements under the tolerance."""
    return bool(np.linalg.norm(a - np.vdot(b, a) / np.vdot(b, b) * b) < np.linalg.norm(a - b) * left_over)


def _scaled_or_offset(got: Store, standard: Standard, worst: Index) -> Iterator[Hint]:
    a, b, unit = _sample(got, standard.ref, _around(worst, got.shape))
    if not a.any():
        return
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
            if is_close and standard.accepts(OnDemand(dtype, got.layout, [got, standard.ref], make)):
                return f"({text})" if is_complex else text
        return ""

    def without_offset(got_part: Array, ref_part: Array, offset: complex) -> Array:
        # Adding the offset rounded got by up to half of its own last place.
        rest = got_part - offset
        return np.where(np.abs(rest - ref_part) <= got.dtype.epsilon / 2 * magnitude(got_part), ref_part, rest)

    factor = (np.vdot(b, a) / np.vdot(b, b)).item()
    if _fits_a_factor(a, b, 1 / 2) and (text := simplest(factor, lambda got, ref, by: got / by)):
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


def _scaled_slices(session: Session, got: Store, standard: Standard, worst: Index) -> Iterator[Hint]:
    """A factor for each index of one axis, or else for each line along one axis."""
    long = [axis for axis, extent in enumerate(got.shape) if extent > 1]
    choices = {tuple(other for other in long if other != axis): f"each slice along axis {axis}" for axis in long}
    choices |= {(axis,): f"each line along axis {axis}" for axis in long if len(long) > 2}
    for shared, what in choices.items():
        extents = tuple(extent if axis in shared else 1 for axis, extent in enumerate(got.shape))
        near = _around(tuple(at if axis in shared else 0 for axis, at in enumerate(worst)), extents)
        box = tuple(near[axis] if axis in shared else range(at, at + 1) for axis, at in enumerate(worst))
        a, b, _ = _sample(got, standard.ref, box)
        if np.count_nonzero(b) < _SMALLEST_SLICE or not a.any() or not _fits_a_factor(a, b, 1 / 2):
            continue
        mine, theirs = (cast(stored(side), promote(side.dtype, FLOAT64)) for side in (got, standard.ref))
        mine, theirs = (where(isfinite(mine - theirs), side, 0) for side in (mine, theirs))
        weights = sum_(theirs * conj(theirs), shared, keepdims=True)
        fitted = where(equal(weights, 0), 1, sum_(mine * conj(theirs), shared, keepdims=True) / weights)
        (factors,) = session.stores([fitted])

        def unscaled(box: Box, factors: Store = factors, shared: tuple[int, ...] = shared) -> Array:
            own = tuple(range(1) if axis in shared else taken for axis, taken in enumerate(box))
            return widened(read_box(got, box)) / read_box(factors, own)

        if standard.accepts(OnDemand(factors.dtype, got.layout, [got, factors], unscaled)):
            found = summarize(factors, bins=0)
            digits = 4 if f"{found.min:.4g}" != f"{found.max:.4g}" else 8
            kind = "complex factors with magnitudes" if factors.dtype == COMPLEX128 else "factors"
            factor = f"by {kind} from {found.min:.{digits}g} to {found.max:.{digits}g}"
            yield Hint("scaled_slices", f"{what} is its own multiple of ref's, {factor}: look at a norm or a sum")
            return


def hints_for_errors(got: Store, ref: Store, distance: Distance, dtype: DType) -> Iterator[Hint]:
    """What the direction and the size of small errors tell. `dtype` is the coarser of the two sides."""
    if distance.not_finite or not dtype.is_inexact:
        return
    yield from biased(distance)
    for name, coarser in _COARSER_FORMATS.items():
        epsilon = coarser.epsilon
        has_its_size = epsilon > 100 * dtype.epsilon and 0.1 < distance.rel_l2 / epsilon < 1.2
        # Rounding touches every element, so no error stands far out in both absolute and relative terms.
        is_even = distance.max_abs < 30 * distance.rms_error or distance.max_rel <= epsilon
        if not (has_its_size and is_even and distance.differing >= _ENOUGH):
            continue
        with np.errstate(all="ignore"):
            a, b, _ = _sample(got, ref, _around(distance.farthest or (), ref.shape))
        if _is_rough(a, b):
            shows = distance.max_rel <= epsilon or is_finer(a, coarser) != is_finer(b, coarser)
            text = f"the error has the size of {name} rounding: look at the kernel's settings"
            yield Hint("precision", text) if shows else Guess("precision", text)
        return


def is_finer(values: Array, than: NumberFormat) -> bool:
    """Whether some value has more digits than that format."""
    return bool((np.ldexp(np.frexp(magnitude(values.real))[0], than.digits) % 1).any())


def _is_rough(a: Array, b: Array) -> bool:
    """Rounding errs anew at each value. Another function's error is nearly the same at some value nearby."""
    step = max(b.size // 512, 1)
    values, first = np.unique(b[::step], return_index=True)
    errors = a[::step][first] - values
    errors = errors[errors != 0]
    if errors.size < _ENOUGH:
        return True
    steps = np.min([np.abs(errors - np.roll(errors, by)) for by in (1, 2, 3)], axis=0)
    return bool(np.median(steps / np.abs(errors)) > 0.15)


def biased(distance: Distance) -> Iterator[Hint]:
    smaller, larger, above, below = distance.directions
    ways = {"towards zero, as truncation does": smaller, "away from zero": larger, "upwards": above, "downwards": below}
    way, count = max(ways, key=lambda way: ways[way]), above + below
    if count >= _ENOUGH and ways[way] >= 0.8 * count and distance.rel_l2 < 0.1:
        yield Hint("biased", f"{min(ways[way] / count, 1):.0%} of the errors point {way}")
