"""Sharing a tile among blocks of threads.

A tile is seen as a batch of matrices. The last axis gives the columns, those outer axes that every reduction treats
alike give the rows, and the rest are the batch. A block covers a rectangle of one matrix, or several
small ones. The cut depends on shapes and layouts, never on the GPU or on timing, and so neither do the sums.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tcalc.dtypes import Shape
from tcalc.storage import Layout

THREADS = 256
_WARP = 32
_STEPS = 4
"""The least number of loads for a thread, which pays for finding its place."""
_BLOCKS = 4096
"""For a reduction: enough to fill any GPU several times, and few enough to leave the second stage little to do."""
_BLOCKS_WITH_ROW_PARTIALS = 512
_DEEPEST = 64
"""CUDA's limit for the third axis of a block."""
_FEW_ROWS = 16


class Keeps(NamedTuple):
    """Which sides of a matrix a folded output does not reduce."""

    rows: bool
    columns: bool

    @property
    def only_columns(self) -> bool:
        return self.columns and not self.rows


class Cut(NamedTuple):
    threads: tuple[int, int, int]
    """In a block: along the columns, along the rows, and along the batch. All are powers of 2."""
    block_rows: int
    block_columns: int
    row_blocks: int
    column_blocks: int


def batch_and_row_axes(shape: Shape, folded: Sequence[Layout]) -> tuple[list[int], list[int]]:
    """The rows are the group of axes that leaves the fewest partial results."""
    groups: dict[tuple[bool, ...], list[int]] = {}
    for axis in range(len(shape) - 1):
        groups.setdefault(tuple(layout.strides[axis] != 0 for layout in folded), []).append(axis)

    def cost(axes: list[int]) -> tuple[float, int]:
        rows = math.prod(shape[axis] for axis in axes)
        shrinking = [(1 if out.strides[axes[0]] else rows) * (1 if out.strides[-1] else shape[-1]) for out in folded]
        return sum(1 / factor for factor in shrinking), -rows

    row_axes = min(groups.values(), key=cost, default=[])
    return [axis for axis in range(len(shape) - 1) if axis not in row_axes], row_axes


def cut(
    batch: int,
    rows: int,
    columns: int,
    lanes: int,
    folds: Sequence[Keeps],
    *,
    whole_rows: bool,
    transposing: bool,
    final: bool,
) -> Cut:
    """With `final`, no sum is shared between blocks. With `transposing`, some operand is contiguous down the rows."""
    vectors = -(-columns // lanes)
    sums_down = any(keeps.only_columns for keeps in folds)
    sums_across = whole_rows or any(not keeps.columns for keeps in folds)
    # A thread that sums down its columns in registers has to stay on them.
    is_narrow = (sums_down or transposing) and not whole_rows
    if is_narrow:
        width = max(_WARP, THREADS // _power_of_2(rows))
    elif sums_across:
        width = max(_WARP, _power_of_2(vectors // (2 * _STEPS)))
    else:
        width = THREADS
    width = min(width, THREADS, _power_of_2(vectors))
    height = min(THREADS // width, _power_of_2(rows))
    if rows <= _FEW_ROWS and batch >= _BLOCKS and not whole_rows:
        # The batch fills the device, so each thread can go down its rows alone.
        height = min(height, max(1, THREADS // (width * _DEEPEST)))
        least_down = rows
    else:
        least_down = 1
    depth = min(THREADS // (width * height), _DEEPEST, _power_of_2(batch))
    all_across, all_down = -(-vectors // width), -(-rows // height)

    steps = _STEPS
    if folds:
        blocks = _BLOCKS_WITH_ROW_PARTIALS if whole_rows and sums_down else _BLOCKS
        steps = max(steps, batch * all_across * all_down // blocks)
    across = all_across if whole_rows or (final and sums_across) else 1 if is_narrow else min(all_across, steps)
    down = all_down if final and not folds[0].rows else min(all_down, max(least_down, steps // across))
    # The matrices of a block meet at its barriers, so they need the same number of rows.
    assert depth == 1 or down == all_down
    return Cut(
        (width, height, depth), down * height, across * width * lanes, -(-all_down // down), -(-all_across // across)
    )


def _power_of_2(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
