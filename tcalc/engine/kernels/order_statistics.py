"""Order statistics without a sort."""

from __future__ import annotations

import math

import numpy as np

from tcalc.dtypes import Array

_WORTH_SAMPLING, _WORTH_UNSTABLE = 1 << 17, 1 << 11
_LEAST_GROUPS = 64


def sort_at(x: Array, axis: int, rank: int) -> Array:
    """Lines whose elements at `rank` and `rank + 1` are those of the sorted lines. The others mean nothing."""
    lines = np.moveaxis(x, axis, -1)
    found = np.zeros(lines.shape, x.dtype)
    if lines.shape[-1] < _WORTH_SAMPLING:
        found[..., rank], found[..., rank + 1] = _pair(lines, rank)
    else:
        for index in np.ndindex(lines.shape[:-1]):
            found[index][rank : rank + 2] = _pair(*_narrowed(lines[index], rank))
    return np.moveaxis(found, -1, axis)


def _pair(lines: Array, rank: int) -> tuple[Array, Array]:
    # NumPy's selection is vectorised for one rank only.
    parted = np.partition(lines, rank)
    return parted[..., rank], np.fmin.reduce(parted[..., rank + 1 :], -1)


def _narrowed(line: Array, rank: int) -> tuple[Array, int]:
    """Floyd and Rivest's step: the few elements that a sample puts near the rank, and the rank among those."""
    sample = np.sort(line[:: int(len(line) ** (1 / 3)) | 1])
    centre, margin = rank * len(sample) // len(line), 2 * math.isqrt(len(sample))
    if not margin <= centre < len(sample) - margin:
        return line, rank
    is_below = line < sample[centre - margin]
    below, near = np.count_nonzero(is_below), line[(line <= sample[centre + margin]) & ~is_below]
    return (near, rank - int(below)) if below <= rank < below + len(near) - 1 else (line, rank)


def sorted_part(x: Array, axis: int, ranks: range) -> Array:
    """The sorted lines at consecutive ranks."""
    lines = x.swapaxes(axis, -1).copy()
    if ranks.start:
        lines.partition(ranks.start)
    lines = lines[..., ranks.start :]
    if len(ranks) < lines.shape[-1] and (len(ranks) > 1 or not ranks.start):
        lines.partition(len(ranks) - 1)
    return np.sort(lines[..., : len(ranks)]).swapaxes(axis, -1)


def order_part(x: Array, axis: int, ranks: range) -> Array:
    """The stable order at consecutive ranks. Only what lies between the values at their ends is sorted."""
    step = -1 if x.strides[axis] < 0 else 1  # A flipped tensor is read as it lies.
    lines = np.ascontiguousarray(x.swapaxes(axis, -1)[..., ::step])
    shape, length = (*lines.shape[:-1], len(ranks)), lines.shape[-1]
    lines = lines.reshape(-1, length)
    values = _enclosing(lines, ranks)
    is_outside = lines < values[:, :1] if ranks.start else lines > values[:, -1:]
    before: Array | int = 0
    if ranks.start and ranks.stop < length:
        before = np.count_nonzero(is_outside, -1)
        is_outside |= lines > values[:, -1:]
    places = np.flatnonzero(~is_outside)
    starts = places.searchsorted(np.arange(len(lines) + 1) * length)
    if ranks.start and ranks.stop == length:
        before = length - np.diff(starts)
    columns = places % length if step > 0 else length - 1 - places % length
    order = np.lexsort((columns, lines.reshape(-1)[places], places // length))
    chosen = (starts[:-1] - before)[:, None] + np.arange(ranks.start, ranks.stop)
    return columns[order[chosen]].reshape(shape).swapaxes(axis, -1)


def _enclosing(lines: Array, ranks: range) -> Array:
    """The values at the ranks, or at an end of long lines, some that reach a little further and are quicker to find.

    The k-th best of the winners of groups is no better than the k-th best of all.
    """
    if ranks.start and ranks.stop < lines.shape[-1]:
        return sorted_part(lines, -1, ranks)
    better = np.maximum if ranks.start else np.fmin  # NaN sorts last.
    while (half := lines.shape[-1] // 2) >= max(_LEAST_GROUPS, 4 * len(ranks)):
        lines = better(lines[:, :half], lines[:, half : 2 * half])
    return sorted_part(lines, -1, range(lines.shape[-1])[-len(ranks) :] if ranks.start else ranks)


def stable_order(x: Array, axis: int, kind: str = "stable") -> Array:
    """NumPy's stable sort is a radix sort only for short integers, and its other sorts are vectorised."""
    length = x.shape[axis]
    if x.size < _WORTH_UNSTABLE or x.itemsize < 4 or x.dtype.kind not in "fiu" or length >= 1 << 31:
        return x.argsort(axis, "stable")
    lines = np.ascontiguousarray(x.swapaxes(axis, -1))
    order, values = lines.argsort(), np.sort(lines)
    is_new = (values[..., 1:] != values[..., :-1]) & (values[..., :-1] == values[..., :-1])
    if not is_new.all():
        # Each run of equal values, or of NaNs, gets a number, and that sorts ahead of the index.
        order[..., 1:] += is_new.cumsum(-1) << 32
        order.sort()
        order &= 0xFFFFFFFF
    return order.swapaxes(axis, -1)
