"""Kernels around indices: checking them without a wait, and scatter-adds without atomics."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.dtypes import DTYPES, INT64
from tcalc.engine.gpu.cuda.fused import contiguous
from tcalc.engine.gpu.cuda.geometry import THREADS, power_of_2
from tcalc.engine.gpu.cuda.operands import header, preamble, word_type
from tcalc.engine.gpu.cuda.sorting import sorted_lines
from tcalc.engine.gpu.cuda.totals import combined
from tcalc.engine.gpu.launches import ALARM, COUNTING, WORD, Launches, SlotView
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.scalar_code import converted, memory_type, value_type
from tcalc.ops.reduce.reductions import SUM

_PART = 256
"""So many terms for one place are added beforehand, so that no thread is left with millions."""

_POSITIONS = """
if (TC_THREAD >= given.count) return;
const WIDE index = __ldg((const T *)given.index + TC_THREAD);
const int is_valid = index < (WIDE)given.length && IS_VALID;
if (!is_valid) __stcs((int *)given.alarm, 1);
__stcs((long long *)given.out + TC_THREAD, is_valid ? tc_position((long long)index, given.length) : 0LL);"""
_INDEX_KINDS = {
    "f": ("double", "index >= -given.length && index == floor(index)"),
    "i": ("long long", "index >= -given.length"),
    **dict.fromkeys("bu", ("unsigned long long", "1")),
}
_FLAG = """
const unsigned char is_set = __ldg((const unsigned char *)given.flag);
if (is_set) __stcs((int *)given.alarm, 1);
__stcs((unsigned char *)given.out, (unsigned char)(is_set && given.is_handed_on));"""


def add_positions(launches: Launches, index: SlotView, out: SlotView, length: int) -> None:
    """A bad index gives 0, and raises the alarm. `out` is contiguous."""
    wide, is_valid = _INDEX_KINDS[index.dtype.kind]
    count, start = index.layout.size, preamble(T=memory_type(index.dtype), WIDE=wide, IS_VALID=is_valid)
    words = {"index": contiguous(launches, index), "out": out, "alarm": ALARM}
    launches.launch(start, _POSITIONS, -(-count // THREADS), THREADS, {**words, "count": count, "length": length})


def add_alarm(launches: Launches, flag: SlotView, out: SlotView, *, is_handed_on: bool) -> None:
    """Raises the alarm if one boolean is set. `out` gets that or False."""
    launches.launch("", _FLAG, 1, 1, {"flag": flag, "out": out, "alarm": ALARM, "is_handed_on": is_handed_on})


def add_scatter(launches: Launches, views: Sequence[SlotView], axis: int, rows: SlotView | None = None) -> None:
    """The views are the terms, their positions, and the contiguous result. That starts at the first of `rows`.

    The positions are sorted stably, and each element of the result adds up its own run of them.
    """
    terms, index, out = views
    terms, count, wide = contiguous(launches, terms), index.layout.size, terms.dtype.accumulator
    outer, length, inner = math.prod(out.shape[:axis]), out.shape[axis], math.prod(out.shape[axis + 1 :])
    is_short = not rows and length < 1 << 31
    places, order = (launches.temporary((count,), INT64) for _ in range(2))
    sorted_lines(launches, contiguous(launches, index, INT64), places, order, DTYPES["int32"] if is_short else INT64)
    lanes = WORD // max(terms.dtype.itemsize, out.dtype.itemsize)
    while inner % lanes or any(launches.misalignment(view) % (lanes * view.dtype.itemsize) for view in (terms, out)):
        lanes //= 2
    team = power_of_2(inner // lanes // 4 if inner >= 128 * lanes else inner // lanes)
    parts = launches.temporary((outer, count // _PART, inner), wide)
    types = {"T": memory_type(terms.dtype), "WIDE": value_type(wide), "OUT": memory_type(out.dtype)}
    types |= {"TERMS": word_type(lanes * terms.dtype.itemsize), "OUTS": word_type(lanes * out.dtype.itemsize)}
    steps = {"WIDEN(a)": converted("(a)", terms.dtype, wide), "ROUND(a)": converted("(a)", wide, out.dtype)}
    steps |= {"ADD(a, b)": combined(SUM, wide, "(a)", "(b)"), "ZERO": converted("0", wide.real, wide)}
    start = f"{preamble(**types, **steps, LANES=lanes, PART=_PART)}\n{scalar_code.header('prelude.h')}"
    words: dict[str, int | SlotView] = {"terms": terms, "places": places, "order": order, "out": out, "parts": parts}
    words |= {"outer": outer, "count": count, "inner": inner, "team": team.bit_length() - 1}
    is_counted = rows is not None and rows.slot == COUNTING
    words |= {"rows": rows if rows and not is_counted else 0, "first": rows.layout.offset if rows and is_counted else 0}
    has_parts = count > 4 * _PART
    for makes_parts, lines in ((True, count // _PART * has_parts), (False, length)):
        if lines:
            options = {"lines": lines, "makes_parts": makes_parts, "has_parts": has_parts}
            launches.launch(start, header("scatter.h"), -(-outer * lines * team // THREADS), THREADS, words | options)
