"""Order statistics without a sort."""

from __future__ import annotations

import math

import numpy as np

from tcalc.dtypes import Array

_WORTH_SAMPLING = 1 << 17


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
