"""The report on one pair of tensors, which `diff` and `check` share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.diff.mismatches import Map, slice_text
from tcalc.display.page import Page, Words
from tcalc.display.table import write_labelled

COLUMNS = ("name", "status", "mismatched", "max_abs", "max_rel", "max_ulp", "worst_index", "both_nan", "hints")
Facts = list[tuple[str, Words]]


def comparison_record(result: Comparison) -> dict[str, Any]:
    record = dict.fromkeys(COLUMNS) | {"name": result.name, "status": result.status}
    if distance := result.distance:
        # A script that reads only the error must not take a stray NaN for agreement.
        errors = (math.inf,) * 3 if distance.not_finite else (distance.max_abs, distance.max_rel, distance.max_ulp)
        record |= dict(zip(("max_abs", "max_rel", "max_ulp"), errors, strict=True))
        record |= {"mismatched": result.mismatched, "worst_index": result.worst_index, "both_nan": distance.both_nan}
    cosine = distance.cosine if distance and not distance.not_finite else None
    return record | {"rel_l2": result.rel_l2, "cosine": cosine, "hints": [hint._asdict() for hint in result.hints]}


def extent_of_mismatches(result: Comparison) -> str:
    """How many there are, and where."""
    mismatches = result.mismatches
    assert result.ref
    shape, size, count = result.ref.shape, math.prod(result.ref.shape), result.mismatched
    tally = f"{count:,} of {size:,}" + (f" ({_percent(count, size)})" if count else "")
    if mismatches and mismatches.got_is_zero:
        return tally + ", and got is all zeros"
    if mismatches and count < math.prod(map(len, mismatches.bounds)):
        bounds = tuple(taken if len(taken) > 2 else range(taken.start, taken.stop) for taken in mismatches.bounds)
        tally += f", all within {slice_text(bounds, shape)}" if math.prod(map(len, bounds)) <= 0.9 * size else ""
    return tally


def _percent(count: int, size: int) -> str:
    """Only all is 100%."""
    return f"{100 if count == size else min(100 * count / size, 99.9):.3g}%"


def write_facts(page: Page, result: Comparison, facts: Facts, advice: Sequence[tuple[str, Words]] = ()) -> None:
    """The facts, the hints, the advice and the map."""
    labelled: list[tuple[Words, Words]] = [((label, "faint"), text) for label, text in facts]
    advised = [((label, "hint"), text) for label, text in advice]
    write_labelled(page, [*labelled, *((("hint", "hint"), hint.text) for hint in result.hints), *advised])
    mismatches = result.mismatches
    if mismatches and mismatches.map and result.ref and 1 < mismatches.total < 0.99 * math.prod(result.ref.shape):
        _write_map(page, mismatches.map, result.ref.shape[-1])


def _write_map(page: Page, chart: Map, length: int) -> None:
    clean, levels = ("·", "░▒▓█") if page.pretty else (".", "+*%#")
    labels = chart.row_labels
    margin, grid = max(map(len, labels)), chart.shares
    while page.width and margin + 4 + grid.shape[1] > page.width and grid.shape[1] > 8:
        grid = (grid + grid[:, [*range(1, grid.shape[1]), -1]])[:, ::2] / 2
    if (across := grid.shape[1]) > len(str(length)) + 1:
        page.line((f"  {'':{margin}}  0{length - 1:>{across - 1}}", "faint"))
    for label, shares in zip(labels, grid.tolist(), strict=True):
        cells = [(levels[int(share * (len(levels) - 1))], "bad") if share else (clean, "faint") for share in shares]
        page.line((f"  {label:>{margin}}  ", "faint"), *cells)
    legend = f"{clean} no mismatches  {levels[0]} few  {levels[1:3]} many  {levels[-1]} all"
    page.line((f"  {'':{margin}}  {legend}", "faint"))
