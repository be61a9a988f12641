"""Sorting and selection along the last axis of contiguous tensors, with the kernels of `sorting.h`."""

from __future__ import annotations

from tcalc.dtypes import DTYPES, INT64, UINT64, DType
from tcalc.engine.gpu.cuda.geometry import THREADS
from tcalc.engine.gpu.cuda.operands import header, preamble
from tcalc.engine.gpu.launches import Launches, SlotView
from tcalc.engine.kernels.scalar_code import memory_type

_LEVELS = 12
SPAN = 1 << _LEVELS
"""What one block sorts."""
_COUNTING_BLOCKS = 1056

_SORT = "tc_sort_runs((const T *)given.x, given.values, given.order, given.runs, given.length, given.levels);"
_MERGE = (
    "tc_merge_runs((const T *)given.x, (const long long *)given.places, given.values, given.order, given.count,"
    " given.length, given.levels);"
)
_STATE = "(unsigned long long *)given.found, (unsigned *)given.counts, given.length"
_COUNT = f"tc_count_digits((const T *)given.x, {_STATE}, given.shares, given.shift);"
_PICK = f"tc_pick_digit((T *)given.out, {_STATE}, given.rank, given.shift);"


def _preamble(dtype: DType, key: DType, *, stable: bool) -> str:
    bits = "unsigned long long" if key.itemsize == 8 else "unsigned"
    kinds = {"IS_FLOAT": int(dtype.kind == "f"), "IS_SIGNED": int(dtype.kind == "i")}
    return preamble(T=memory_type(dtype), Key=bits, STABLE=int(stable), **kinds) + header("sorting.h")


def sorted_lines(
    launches: Launches, x: SlotView, values: SlotView | None, order: SlotView | None, key: DType | None = None
) -> None:
    """Fills either result, or both. `key` is a narrower dtype that holds the values, if they are not negative."""
    count, length = x.layout.size, x.shape[-1]
    if not count:
        return
    start = _preamble(x.dtype, key or x.dtype, stable=order is not None)
    levels = min((length - 1).bit_length(), _LEVELS)
    runs = count // length * -(-length >> levels)
    words: dict[str, int | SlotView] = {"x": x, "places": 0, "runs": runs, "count": count, "length": length}
    body, blocks, run = _SORT, -(-runs << levels >> _LEVELS), 1 << levels
    while run < length:
        merged = launches.temporary(x.shape, x.dtype)
        places = launches.temporary(x.shape, INT64) if order else 0
        launches.launch(start, body, blocks, THREADS, words | {"values": merged, "order": places, "levels": levels})
        words |= {"x": merged, "places": places}
        body, blocks, levels, run = _MERGE, -(-count // THREADS), run.bit_length() - 1, 8 * run
    words |= {"values": values or 0, "order": order or 0, "levels": levels}
    launches.launch(start, body, blocks, THREADS, words)


def selected(launches: Launches, x: SlotView, out: SlotView, rank: int) -> None:
    """Fills only the elements of `out` at `rank` and after it, with those of the sorted lines."""
    start, length = _preamble(x.dtype, x.dtype, stable=False), x.shape[-1]
    lines = x.layout.size // length
    shares = min(-(-_COUNTING_BLOCKS // lines), -(-length // (8 * THREADS)))
    found, counts = launches.temporary((lines, 4), UINT64), launches.temporary((lines, 512), DTYPES["uint32"])
    words: dict[str, int | SlotView] = {"x": x, "out": out, "found": found, "counts": counts}
    words |= {"length": length, "rank": rank, "shares": shares}
    bits = 8 * max(x.dtype.itemsize, 4)
    for shift in range(bits, -1, -8):
        if shift < bits:
            launches.launch(start, _COUNT, lines * shares, THREADS, words | {"shift": shift})
        launches.launch(start, _PICK, lines, THREADS, words | {"shift": shift})
