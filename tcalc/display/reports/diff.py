"""What `diff` prints. `check` describes its mismatches in the same way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.diff.distance import Distance
from tcalc.diagnose.diff.mismatches import Map, slice_text
from tcalc.display.page import Page, Words, index_text
from tcalc.display.table import write_labelled, write_table

COLUMNS = ("name", "status", "mismatched", "max_abs", "max_rel", "max_ulp", "worst_index", "both_nan", "hints")
Facts = list[tuple[str, Words]]


def comparison_record(result: Comparison) -> dict[str, Any]:
    record = dict.fromkeys(COLUMNS) | {"name": result.name, "status": result.status}
    if distance := result.distance:
        # A script that reads only the error must not take a stray NaN for agreement.
        errors = (math.inf,) * 3 if distance.not_finite else (distance.max_abs, distance.max_rel, distance.max_ulp)
        record |= dict(zip(("max_abs", "max_rel", "max_ulp"), errors, strict=True))
        record |= {"mismatched": _mismatched(result), "worst_index": result.worst_index, "both_nan": distance.both_nan}
    return record | {"hints": [hint._asdict() for hint in result.hints]}


def diff_record(result: Comparison) -> dict[str, Any]:
    return comparison_record(result) | dict(zip(("rtol", "atol"), result.tolerance or (None, None), strict=True))


def _mismatched(result: Comparison) -> int:
    return result.mismatches.total if result.mismatches else 0


def write_comparisons(page: Page, results: Sequence[Comparison], unread: int) -> None:
    failed = [result for result in results if result.status != "ok"]
    if len(results) == 1 and not unread:
        _write_one(page, results[0])
        return
    titles = ("name", "status", "mismatched", "max abs", "max rel", "max ulp", "rtol", "atol", "both NaN", "")
    write_table(page, titles, [_row(page, result, failed[:1]) for result in results], right=titles[2:-1])
    page.line()
    if unread:
        page.line((f"{unread:,} could not be read, and {len(results) - len(failed):,} match", "bad"))
    elif not failed:
        page.line((f"all {len(results):,} tensors match", "good"))
    if not failed:
        return
    # The row of a missing tensor, or of another shape, already says all that is known.
    detailed = next((result for result in failed if result.mismatches), None)
    page.line((f"{len(failed):,} of {len(results):,} tensors differ{'s' * (len(failed) == 1)}", "bad"))
    if detailed:
        page.line()
        _write_one(page, detailed)
    for result in failed:
        if result.hints and result is not detailed:
            page.line()
            page.line((result.name, "name"), ":")
            write_labelled(page, [(("hint", "hint"), hint.text) for hint in result.hints])


def _status(result: Comparison) -> Words:
    return result.status, "good" if result.status == "ok" else "bad"


def _row(page: Page, result: Comparison, first: Sequence[Comparison]) -> list[Words]:
    distance, tolerance = result.distance, result.tolerance
    remarks = ["<- first to diverge"] if first and first[0] is result else []
    figures: list[Words] = [""] * 7
    if distance and tolerance:
        figures = [f"{_mismatched(result):,}", *_errors(page, distance), *(page.number(t, 3) for t in tolerance)]
        figures.append((f"{distance.both_nan:,}", "" if distance.both_nan else "faint"))
        remarks += [f"NaN or inf on one side: {distance.not_finite:,}"] if distance.not_finite else []
    else:
        remarks.append(_obstacle(result))
    return [(result.name, "name"), _status(result), *figures, ("; ".join(remarks), "warning")]


def _errors(page: Page, distance: Distance) -> list[str]:
    steps = f"{distance.max_ulp:,}" if distance.max_ulp < 10**6 else f"{distance.max_ulp:.3g}"
    return [page.number(distance.max_abs, 3), page.number(distance.max_rel, 3), steps]


def _obstacle(result: Comparison) -> str:
    if result.got and result.ref:
        return f"got is {result.got.shape} and ref is {result.ref.shape}"
    return f"only in {'got' if result.got else 'ref'}"


def _write_one(page: Page, result: Comparison) -> None:
    page.line((result.name, "name"), ": ", ("different shape", "bad") if result.status == "shape" else _status(result))
    facts = type_facts(result)
    if result.distance and result.tolerance:
        rtol, atol = (page.number(number, 3) for number in result.tolerance)
        facts += [("tolerance", f"rtol {rtol}, atol {atol}"), *error_facts(page, result, "mismatched")]
        facts += [("would pass", passing)] if (passing := _passing(result, result.distance)) else []
    write_facts(page, result, facts)


def type_facts(result: Comparison) -> Facts:
    sides = {"got": result.got, "ref": result.ref}
    return [(name, (f"{side.dtype} {side.shape}", "dtype") if side else "missing") for name, side in sides.items()]


def error_facts(page: Page, result: Comparison, counted_as: str) -> Facts:
    distance, mismatches = result.distance, result.mismatches
    assert distance and result.ref
    shape, size, count = result.ref.shape, math.prod(result.ref.shape), _mismatched(result)
    tally = f"{count:,} of {size:,}" + (f" ({_percent(count, size)})" if count else "")
    if mismatches and mismatches.got_is_zero:
        tally += ", and got is all zeros"
    elif mismatches and count < math.prod(map(len, mismatches.bounds)):
        bounds = tuple(taken if len(taken) > 2 else range(taken.start, taken.stop) for taken in mismatches.bounds)
        tally += f", all within {slice_text(bounds, shape)}" if math.prod(map(len, bounds)) <= 0.9 * size else ""
    errors = "abs {}, rel {}, {} ulp".format(*_errors(page, distance))
    if distance.not_finite:
        errors += f" among the finite; NaN or inf on one side: {distance.not_finite:,}"
    facts: Facts = [(counted_as, tally), ("both NaN", f"{distance.both_nan:,}"), ("max error", errors)]
    if mismatches and result.worst_values:
        got, ref = map(page.element, result.worst_values)
        facts.append(("worst", f"got {got}, ref {ref}" + (f" at {index_text(mismatches.worst)}" if shape else "")))
    return facts


def _percent(count: int, size: int) -> str:
    """Only all is 100%."""
    return f"{100 if count == size else min(100 * count / size, 99.9):.3g}%"


def _passing(result: Comparison, distance: Distance) -> str:
    """Rounded up, so that either option can be pasted."""
    is_logical = all(side and side.dtype.kind == "b" for side in (result.got, result.ref))
    if not result.mismatches or distance.not_finite or is_logical:
        return ""
    needed = {"--rtol": (result.needed_rtol or math.inf) * (1 + 1e-12), "--atol": distance.needed_atol}
    upwards = Context(prec=2, rounding=ROUND_CEILING)
    rounded = {flag: float(upwards.create_decimal(repr(least))) for flag, least in needed.items()}
    return " or ".join(f"{flag} {least:g}" for flag, least in rounded.items() if least < math.inf)


def write_facts(page: Page, result: Comparison, facts: Facts) -> None:
    """The facts, then the hints and the map."""
    labelled: list[tuple[Words, Words]] = [((label, "faint"), text) for label, text in facts]
    write_labelled(page, [*labelled, *((("hint", "hint"), hint.text) for hint in result.hints)])
    mismatches = result.mismatches
    if mismatches and mismatches.map and result.ref and 1 < mismatches.total < 0.99 * math.prod(result.ref.shape):
        _write_map(page, mismatches.map, result.ref.shape[-1])


def _write_map(page: Page, chart: Map, length: int) -> None:
    clean, levels = ("·", "░▒▓█") if page.pretty else (".", "+*%#")
    labels = [f"[{', '.join([*map(str, start), ':'])}]" for start in chart.row_starts]
    margin, grid = max(map(len, labels)), chart.shares
    while page.width and margin + 4 + grid.shape[1] > page.width and grid.shape[1] > 8:
        grid = (grid + grid[:, [*range(1, grid.shape[1]), -1]])[:, ::2] / 2
    if (across := grid.shape[1]) > len(str(length)) + 1:
        page.line((f"  {'':{margin}}  0{length - 1:>{across - 1}}", "faint"))
    for label, shares in zip(labels, grid.tolist(), strict=True):
        cells = [(levels[int(share * (len(levels) - 1))], "bad") if share else (clean, "faint") for share in shares]
        page.line((f"  {label:>{margin}}  ", "faint"), *cells)
    page.line((f"  {'':{margin}}  {clean} no mismatches  {levels[0]} few  {levels[-1]} all", "faint"))
