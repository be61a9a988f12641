"""What `diff` prints."""

from __future__ import annotations

import itertools
import math
import shlex
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.diff.distance import Distance
from tcalc.diagnose.diff.model import JUMP, Diff
from tcalc.display.page import Page, Words
from tcalc.display.reports.comparison import COLUMNS, Facts, comparison_record, extent_of_mismatches, write_facts
from tcalc.display.table import write_labelled, write_table
from tcalc.graph.broadcasting import squeezed
from tcalc.io.container import listing
from tcalc.io.natural_sort import natural_key

DIFF_COLUMNS = (*COLUMNS, "rtol", "atol", "rel_l2", "cosine", "ref_name")
_TITLES = ("name", "status", "rel_l2", "cosine", "mismatched", "max abs", "max ulp", "")
_SQUEEZE = "shapes differ only in axes of length 1, which --squeeze ignores"
_ALL_ROWS, _ROWS_BEFORE, _ROWS_AFTER, _ROWS_OF_A_KIND = 40, 5, 8, 4
_NAMES_LISTED = 8


def diff_records(found: Diff) -> list[dict[str, Any]]:
    """The JSON of each tensor, in natural order."""
    return [_record(result) for result in sorted(found.comparisons, key=lambda result: natural_key(result.name))]


def _record(result: Comparison) -> dict[str, Any]:
    rtol, atol = result.tolerance or (None, None)
    names = {"ref_name": result.ref_name, "got_name": result.got_name}
    return comparison_record(result) | {"rtol": rtol, "atol": atol} | names


def diff_totals(found: Diff) -> dict[str, Any]:
    """The other keys of the JSON."""
    first, jump = (result.name if result else None for result in (found.first, found.jump or found.first))
    return {"equal": found.equal, "first": first, "jump": jump, "in_execution_order": found.in_execution_order}


def write_diff(page: Page, found: Diff) -> None:
    results = found.comparisons
    if len(results) == 1 and not found.unread:
        _write_one(page, results[0])
        return
    write_table(page, _TITLES, list(_rows(page, found)), right=_TITLES[2:-1])
    page.line()
    failed = [result for result in results if result.status != "ok"]
    if found.unread:
        page.line((f"{found.unread:,} could not be read, and {len(results) - len(failed):,} match", "bad"))
    elif not failed:
        page.line((f"all {len(results):,} tensors match", "good"))
    if not failed:
        return
    missing = sum(result.status == "missing" for result in failed)
    alone = f" ({missing:,} on one side only)" if missing else ""
    page.line((f"{len(failed):,} of {len(results):,} tensors differ{'s' * (len(failed) == 1)}{alone}", "bad"))
    if conclusions := list(_conclusions(page, found)):
        write_labelled(page, [((label, "faint"), text) for label, text in conclusions])
    # The row of a missing tensor, or of another shape, already says all that is known.
    detailed = found.jump if found.is_sudden else next((result for result in failed if result.distance), None)
    if detailed:
        page.line()
        _write_one(page, detailed)
    # The few elements that rounding takes past the tolerance may form a slice by chance.
    hinted = [result for result in failed if result.hints and (result.rel_l2 or math.inf) >= JUMP * result.epsilon]
    # Later layers inherit an error, and with it its hints.
    firsts: dict[tuple[str, ...], Comparison] = {}
    for result in [detailed, *hinted] if detailed else hinted:
        firsts.setdefault(tuple(hint.text for hint in result.hints), result)
    for result in [result for result in firsts.values() if result is not detailed][:_ROWS_OF_A_KIND]:
        page.line()
        page.line((result.name, "name"), ":")
        write_labelled(page, [(("hint", "hint"), hint.text) for hint in result.hints])


def _conclusions(page: Page, found: Diff) -> Iterator[tuple[str, Words]]:
    results, jump = found.comparisons, found.jump
    measured = [result for result in results if result.rel_l2 is not None]
    errors = [result.rel_l2 or 0.0 for result in measured]
    if jump and found.is_sudden:
        before = errors[: next(at for at, result in enumerate(measured) if result is jump)]
        earlier = f", from at most {page.number(max(before), 2)} before it" if before else ""
        yield "look at", f"{jump.name}, where the relative error jumps to {page.number(jump.rel_l2, 2)}{earlier}"
    elif any(result.status == "different" for result in measured) and max(errors) < math.inf:
        yield "no jump", _gradual_growth(page, found, measured, max(errors))
    if not found.in_execution_order and len(measured) > 1 and any(result.status != "ok" for result in measured):
        remedy = "save ref in the order of the layers, as np.savez, torch.save and tcalc.record do"
        yield "note", f"ref is sorted by name, so the order of execution is unknown: {remedy}"
    for side, other in (("ref", "got"), ("got", "ref")) if len(results) > _ALL_ROWS else ():
        if lone := [result.name for result in results if not getattr(result, other)]:
            yield f"only in {side}", listing(lone, _NAMES_LISTED, None)
    if found.patterns:
        yield "hint", f"most names have no partner. Patterns can pair them: tcalc diff {shlex.join(found.patterns)}"
        yield "hint", "--match values pairs tensors without their names"
    if any(_differs_in_ones(result) for result in results):
        yield "hint", _SQUEEZE


def _gradual_growth(page: Page, found: Diff, results: Sequence[Comparison], largest: float) -> str:
    text = f"the relative error reaches {page.number(largest, 2)}"
    if largest <= min(1000 * max(result.epsilon for result in results), 0.05):
        return f"{text}, which rounding can gather. To accept that, give --max-l2 {_rounded_up(largest):g}"
    if not found.jump or found.growth < 2:
        return text
    return f"{text}. It grows most at {found.jump.name}, {found.growth:.0f} times"


def _differs_in_ones(result: Comparison) -> bool:
    shapes = [squeezed(side.shape) for side in (result.got, result.ref) if side]
    return result.status == "shape" and shapes[0] == shapes[1]


def _status(result: Comparison) -> Words:
    return result.status, "good" if result.status == "ok" else "bad"


def _rows(page: Page, found: Diff) -> Iterator[list[Words]]:
    """In a long table, one row stands for each run of tensors that tell nothing new."""
    results, shown = found.comparisons, _worth_a_row(found)
    for is_shown, positions in itertools.groupby(range(len(results)), shown.__contains__):
        run = [results[at] for at in positions]
        if is_shown or len(run) == 1:
            yield from (_row(page, result, found) for result in run)
            continue
        errors, failed = [r.rel_l2 for r in run if r.rel_l2 is not None], sum(r.status != "ok" for r in run)
        status = "missing" if all(r.status == "missing" for r in run) else f"{failed:,} differ" if failed else "ok"
        largest = ("<= " if any(errors) else "") + page.number(max(errors), 2) if errors else ""
        yield [(cell, "faint") for cell in (f"... {len(run):,} more", status, largest, *[""] * (len(_TITLES) - 3))]


def _worth_a_row(found: Diff) -> set[int]:
    results = found.comparisons
    if len(results) <= _ALL_ROWS:
        return set(range(len(results)))
    shown = {0, len(results) - 1, *sorted(range(len(results)), key=lambda at: -(results[at].rel_l2 or 0))[:2]}
    for at, result in enumerate(results):
        if result is found.first or result is found.jump:
            shown |= set(range(at - _ROWS_BEFORE, at + 1 + _ROWS_AFTER))
    for side in ("got", "ref"):
        shown.update([at for at, result in enumerate(results) if not getattr(result, side)][:_ROWS_OF_A_KIND])
    return shown.union([at for at, result in enumerate(results) if result.status == "shape"][:_ROWS_OF_A_KIND])


def _row(page: Page, result: Comparison, found: Diff) -> list[Words]:
    marks = ["first to diverge"] if result is found.first else []
    marks += ["the error jumps"] if result is found.jump and found.first and found.is_sudden else []
    remarks = [f"<- {', '.join(marks)}"] if marks else []
    remarks += [f"got's {result.got_name}"] if result.got_name not in (None, result.name) else []
    figures: Sequence[Words] = [""] * 5
    if distance := result.distance:
        largest, _, steps = _largest_errors(page, distance)
        figures = [page.number(result.rel_l2, 2), _cosine(distance), f"{result.mismatched:,}", largest, steps]
        remarks += [f"NaN or inf on one side: {distance.not_finite:,}"] if distance.not_finite else []
        remarks += [f"NaN on both sides: {distance.both_nan:,}"] if distance.both_nan else []
    elif result.got and result.ref:
        remarks.append(f"got is {result.got.shape} and ref is {result.ref.shape}")
    else:
        remarks.append(f"only in {'got' if result.got else 'ref'}")
    return [(result.name, "name"), _status(result), *figures, ("; ".join(remarks), "warning")]


def _cosine(distance: Distance) -> str:
    return "-" if distance.cosine is None or distance.not_finite else f"{distance.cosine:.6f}"


def _write_one(page: Page, result: Comparison) -> None:
    page.line((result.name, "name"), ": ", ("different shape", "bad") if result.status == "shape" else _status(result))
    sides = {"got": result.got, "ref": result.ref}
    facts: Facts = [(name, (f"{of.dtype} {of.shape}", "dtype") if of else "missing") for name, of in sides.items()]
    if result.distance and result.tolerance:
        rtol, atol = (page.number(number, 3) for number in result.tolerance)
        limit = f"rtol {rtol}, atol {atol}" if result.max_l2 is None else f"rel_l2 {page.number(result.max_l2, 3)}"
        limit += "".join(f", and the error of {name}" for name in dict.fromkeys(result.quantised))
        overall = f"rel_l2 {page.number(result.rel_l2, 3)}, cosine {_cosine(result.distance)}"
        facts += [("tolerance", limit), ("error", overall), *_error_facts(page, result, result.distance)]
        facts += _passing(result, result.distance)
    write_facts(page, result, [*facts, ("hint", _SQUEEZE)] if _differs_in_ones(result) else facts)


def _largest_errors(page: Page, distance: Distance) -> list[str]:
    steps = f"{distance.max_ulp:,}" if distance.max_ulp < 10**6 else f"{distance.max_ulp:.3g}"
    return [page.number(distance.max_abs, 3), page.number(distance.max_rel, 3), steps]


def _error_facts(page: Page, result: Comparison, distance: Distance) -> Facts:
    errors = "abs {}, rel {}, {} ulp".format(*_largest_errors(page, distance))
    if distance.not_finite:
        errors += f" among the finite; NaN or inf on one side: {distance.not_finite:,}"
    facts: Facts = [("mismatched", extent_of_mismatches(result)), ("max error", errors)]
    facts += [("both NaN", f"{distance.both_nan:,}")] if distance.both_nan else []
    if result.mismatches and result.worst_values:
        (got, ref), worst = map(page.element, result.worst_values), result.mismatches.worst
        facts.append(("worst", f"got {got}, ref {ref}" + (f" at {list(worst)}" if worst else "")))
    return facts


def _passing(result: Comparison, distance: Distance) -> Facts:
    is_logical = all(side and side.dtype.kind == "b" for side in (result.got, result.ref))
    if result.status == "ok" or distance.not_finite or is_logical:
        return []
    needed = {"--rtol": (result.needed_rtol or math.inf) * (1 + 1e-12), "--atol": distance.needed_atol}
    needed = needed if result.max_l2 is None else {"--max-l2": distance.rel_l2}
    offers = [f"{flag} {enough:g}" for flag, least in needed.items() if (enough := _rounded_up(least)) < math.inf]
    return [("would pass", " or ".join(offers))] if offers else []


def _rounded_up(least: float) -> float:
    """To two digits, so that it can be pasted as an option."""
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(least)))
