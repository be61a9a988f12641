"""Sharing a region among blocks of threads.

A region is seen as a batch of matrices. The last axis gives the columns, those outer axes that every reduction treats
alike give the rows, and the rest are the batch. A block covers a rectangle of one matrix, or several small ones. The
cut depends on shapes and layouts, never on the GPU or on timing, and so neither do the sums.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tcalc.dtypes import Shape
from tcalc.storage import Layout

THREADS = 256
_WARP, WIDE = 32, 128
_FULL_DEVICE = 132 * 2048
"""Threads. Work that is shared out evenly among so many ends at the same time on an H100."""
_BLOCKS = 2112
"""For a reduction: enough to fill any GPU several times, and few enough to leave the second stage little to do."""
_RUNS = 4
"""For a thread, which pay for finding its place."""
_SHORT_ROW = 16
_FEW_ROWS = 16
_SHORTEST_BAND = 32
_REGISTERS, _WORKING_REGISTERS = 96, 2
"""What a thread of a block of up to 512 can spend on a row, and what each element takes besides what it keeps."""
_MOST_OF_A_ROW = 32
_ROW_THREADS = 128


class Keeps(NamedTuple):
    """Which sides of a matrix a folded output does not reduce."""

    rows: bool
    columns: bool

    @property
    def only_columns(self) -> bool:
        return self.columns and not self.rows


class Threads(NamedTuple):
    """A block is `width` threads along a row, `height` down the rows, and `depth` rectangles, all powers of 2.

    In one turn a thread takes `chunks` runs of `lanes` neighbours.
    """

    width: int
    height: int
    depth: int
    lanes: int
    chunks: int

    @property
    def in_block(self) -> int:
        return self.width * self.height * self.depth

    @property
    def turn(self) -> int:
        return self.width * self.lanes * self.chunks


class Division(NamedTuple):
    threads: Threads
    block_rows: int
    block_columns: int
    row_blocks: int
    column_blocks: int


class Matrices(NamedTuple):
    """What there is to cut."""

    batch: int
    rows: int
    columns: int
    lanes: int
    folds: Sequence[Keeps]
    enough: int
    """So many elements of a thread keep enough loads in flight."""
    most: int
    """With more, copies of the code for an element would take too long to compile."""

    @property
    def runs(self) -> int:
        return -(-self.columns // self.lanes)

    @property
    def chunks(self) -> int:
        return max(min(self.enough, self.most) // self.lanes, 1)

    @property
    def sums_down(self) -> bool:
        return any(keeps.only_columns for keeps in self.folds)

    def threads(self, width: int, chunks: int, count: int = THREADS, height: int = THREADS) -> Threads:
        height = min(height, max(count // width, 1), power_of_2(self.rows))
        return Threads(width, height, max(count // (width * height), 1), self.lanes, chunks)

    def cut(self, threads: Threads, across: int, down: int) -> Division:
        """A thread takes up to so many turns along a row, and so many rows."""
        all_across, all_down = self.turns(threads)
        across, down = max(min(across, all_across), 1), max(min(down, all_down), 1)
        counts = -(-all_down // down), -(-all_across // across)
        return Division(threads, down * threads.height, across * threads.turn, *counts)

    def turns(self, threads: Threads) -> tuple[int, int]:
        return -(-self.columns // threads.turn), -(-self.rows // threads.height)

    def share(self, threads: Threads, blocks: int) -> int:
        """The turns of each thread, if there are that many blocks."""
        return -(-self.batch * math.prod(self.turns(threads)) // (blocks * threads.depth))


def row_axes(shape: Shape, folded: Sequence[Layout]) -> list[int]:
    """The rows are the group of axes that leaves the fewest partial results."""
    groups: dict[tuple[bool, ...], list[int]] = {}
    for axis in range(len(shape) - 1):
        groups.setdefault(tuple(layout.strides[axis] != 0 for layout in folded), []).append(axis)

    def cost(axes: list[int]) -> tuple[float, int]:
        rows = math.prod(shape[axis] for axis in axes)
        shrinking = [(1 if out.strides[axes[0]] else rows) * (1 if out.strides[-1] else shape[-1]) for out in folded]
        return sum(1 / factor for factor in shrinking), -rows

    return min(groups.values(), key=cost, default=[])


def by_elements(work: Matrices, *, transposing: bool, final: bool) -> Division:
    """With `final`, no sum is shared between blocks. With `transposing`, some operand is contiguous down the rows."""
    if work.sums_down:
        return _down_columns(work, final=final)
    is_flat = work.batch == work.rows == 1
    chunks = 1 if is_flat and work.runs <= THREADS and not work.folds else work.chunks
    if is_flat:
        width = THREADS  # whatever the length, so that one kernel serves all
    else:
        wanted = _WARP if transposing else power_of_2(work.runs // (2 * _RUNS if work.folds else chunks))
        width = min(max(wanted, _WARP if work.folds else _WARP // 2), THREADS, power_of_2(work.runs))
        chunks = min(chunks, -(-work.runs // width))
    threads = work.threads(width, chunks)
    if final or (work.folds and math.prod(work.turns(threads)) <= _RUNS):
        return work.cut(threads, work.runs, 1 if all(keeps.rows for keeps in work.folds) else work.rows)
    steps = work.share(threads, _BLOCKS)
    steps = steps if work.folds else 1 if is_flat else min(steps, max(_RUNS // chunks, 1))
    turns = work.turns(threads)[0]
    across = -(-turns // -(-turns // steps))
    return work.cut(threads, across, steps // across)


def _down_columns(work: Matrices, *, final: bool) -> Division:
    """A thread that sums down its columns in registers has to stay on them."""
    width = min(max(_WARP, THREADS // power_of_2(work.rows)), power_of_2(work.runs))
    while final and width > 4 and work.batch * work.runs // width < THREADS and work.rows * width > 2 * THREADS:
        width //= 2
    if work.rows <= _FEW_ROWS and work.batch * work.runs >= 2 * _BLOCKS:
        # The columns fill the device, so each thread can go down its rows alone.
        return work.cut(work.threads(min(THREADS, power_of_2(work.runs)), 1, height=1), 1, work.rows)
    threads = work.threads(width, 1)
    return work.cut(threads, 1, work.rows if final else max(2 * _RUNS, work.share(threads, _BLOCKS)))


def for_any_size(work: Matrices, *, whole_rows: bool) -> Division:
    """For costly code, with threads that do not depend on the extents, so that it is compiled once."""
    width = WIDE if whole_rows or work.batch == work.rows == 1 else _WARP
    threads = Threads(width, WIDE // width, 1, 1, 1)
    steps = work.share(threads, 4 * _BLOCKS)
    across = work.runs if whole_rows else 1 if work.sums_down else min(steps, work.turns(threads)[0])
    return work.cut(threads, across, max(steps // min(across, work.turns(threads)[0]), _RUNS if work.sums_down else 1))


def by_squares(work: Matrices, side: int) -> Division:
    width = min(_WARP, side // work.lanes)
    threads = Threads(width, THREADS // width, 1, work.lanes, side // (width * work.lanes))
    return work.cut(threads, 1, side * width // THREADS)


def by_rows(work: Matrices, registers: int, *, in_order: bool) -> Division:
    """A row stays in its threads if they have `registers` for each element. `in_order`, it has only one thread."""
    most = min(_MOST_OF_A_ROW, work.most)

    def chunks_within(width: int) -> int:
        room = _REGISTERS * 512 // max(width, 512) // (registers + _WORKING_REGISTERS)
        return min(max(most, work.lanes), room) // work.lanes

    narrowest = 1 if work.columns <= _SHORT_ROW else min(8, power_of_2(work.runs))
    widths = [1] if in_order else [1 << level for level in range(11) if 1 << level >= narrowest]
    fitting = [width for width in widths if work.runs <= width * chunks_within(width)]
    if fitting:
        # Few rows have to fill the device too.
        wanted = min(_FULL_DEVICE // (2 * work.batch * work.rows), work.runs // 2, THREADS)
        width = next((width for width in fitting if 2 * width > wanted), fitting[-1])
        chunks = -(-work.runs // width)
    else:
        # Few blocks at a time, so that their rows are still in the cache for the next phase.
        width, chunks = 1 if in_order else 512 if most < 8 or registers > 16 else 1024, work.chunks
    threads = work.threads(width, chunks, _ROW_THREADS)
    shares_sums = any(not keeps.rows for keeps in work.folds)
    down = work.share(threads, _FULL_DEVICE // threads.in_block) if shares_sums else 1
    return work.cut(threads, work.runs, max(down, _RUNS) if shares_sums else 1)


def by_bands(work: Matrices, *, down: bool, in_order: bool) -> Division:
    """For a scan down the columns, or else along the rows. Unless it goes `in_order`, a long one is cut into bands."""
    if down:
        threads = work.threads(min(THREADS, power_of_2(work.runs)), 1, height=1)
        band = max(work.share(threads, _FULL_DEVICE // (2 * THREADS)), _SHORTEST_BAND)
        return work.cut(threads, 1, work.rows if in_order or work.rows < 4 * band else band)
    width = 1 if in_order else min(THREADS, power_of_2(work.runs))
    chunks = max(min(_MOST_OF_A_ROW // 2, work.most) // work.lanes, 1)
    threads = work.threads(width, min(chunks, -(-work.runs // width)))
    band = work.share(threads, 2 * _BLOCKS)
    return work.cut(threads, work.runs if in_order or work.turns(threads)[0] <= 4 * band else band, 1)


def power_of_2(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
