"""Every row of the tests' table of samples at three sizes, beside its reference in NumPy or SciPy.

A new function needs a row there, and so is timed here. A row's inputs are repeated to the size that is wanted.
"""

from __future__ import annotations

import re
import statistics
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import tcalc
from scripts.benchmarks.measure import best_times, print_table
from tcalc.ops.registry import FUNCTIONS
from tests.ops.samples import Row, all_rows

Inputs = dict[str, Any]
Growth = Callable[[Row, int], Inputs]

SIZES = (1000, 100_000, 4_000_000)
_BETWEEN = (10_000, 30_000, 300_000, 1_000_000)
"""Tried on the way, so that work which grows faster than its input is given up in time."""
_PATIENCE = 0.15


def run(options: Namespace) -> None:
    FUNCTIONS.load_all()
    sizes = SIZES[:1] if options.quick else SIZES
    leads: dict[str, list[dict[int, float]]] = {}
    worst: list[tuple[float, int, str]] = []
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        for row in all_rows():
            if row.varied and options.only in f"{(family := _family(row))}: {row.source}":
                leads.setdefault(family, []).append(found := dict(_leads(row, sizes)))
                worst += [(lead, size, row.source) for size, lead in found.items() if size == sizes[-1]]
    groups = {**dict(sorted(leads.items())), "all": [row for rows in leads.values() for row in rows]}
    print_table(
        "Lead over the reference on one thread: the median, and how many rows reached that size",
        ["family", "rows", *(f"{size:,}" for size in sizes)],
        ([family, len(rows), *(_summary(rows, size) for size in sizes)] for family, rows in groups.items()),
    )
    rows = ([f"`{source}`", f"{size:,}", f"{lead:.2f}"] for lead, size, source in sorted(worst)[:20])
    print_table("The worst", ["row", "size", "lead"], rows)


def _family(row: Row) -> str:
    names = (name.removeprefix("np.") for name in re.findall(r"([\w.]+)\(", row.source))
    return next((FUNCTIONS[name].family for name in names if name in FUNCTIONS), "operators and indexing")


def _summary(rows: list[dict[int, float]], size: int) -> str:
    leads = [row[size] for row in rows if size in row]
    return f"{statistics.median(leads):.2f} ({len(leads)})" if leads else ""


def _longer(row: Row, size: int, names: list[str] | None = None) -> Inputs:
    """Along the first axis, for all inputs that share it."""
    first = row.inputs[row.varied[0]]
    names = names or [name for name, x in row.inputs.items() if x.ndim == first.ndim and x.shape[:1] == first.shape[:1]]
    return row.inputs | {name: _repeated(row.inputs[name], size // first.size) for name in names}


def _first_longer(row: Row, size: int) -> Inputs:
    return _longer(row, size, row.varied[:1])


def _stacked(row: Row, size: int) -> Inputs:
    count = size // row.inputs[row.varied[0]].size
    return row.inputs | {name: _repeated(row.inputs[name][None], count) for name in row.varied}


def _repeated(x: Any, count: int) -> Any:
    """A little noise keeps branch predictors from learning the pattern. It leaves zeros and signs alone."""
    x = np.tile(x, (count, *[1] * (x.ndim - 1)))
    return x * np.random.default_rng(0).uniform(0.99, 1, x.shape[:1] + (1,) * (x.ndim - 1)) if x.dtype == float else x


def _calls(row: Row, inputs: Inputs) -> dict[str, Callable[[], Any]]:
    return {"tcalc": lambda: tcalc.evaluate(row.source, inputs, threads=1), "peer": lambda: row.reference(**inputs)}


def _agrees(row: Row, grow: Growth) -> bool:
    """Whether the row still means the same to both, when it grows in this way."""
    try:
        got, want = (np.asarray(call()) for call in _calls(row, grow(row, SIZES[0])).values())
        return got.shape == want.shape and got.size <= 20 * SIZES[0] and np.allclose(got, want, equal_nan=True)
    except (tcalc.TcalcError, ValueError, IndexError, TypeError, ArithmeticError):
        return False


def _leads(row: Row, sizes: tuple[int, ...]) -> Iterator[tuple[int, float]]:
    grow = next((way for way in (_longer, _first_longer, _stacked) if _agrees(row, way)), None)
    for size in sorted(n for n in (*sizes, *_BETWEEN) if grow and n <= sizes[-1]):
        assert grow
        calls = _calls(row, grow(row, size))
        try:
            for _ in range(2 if size in sizes else 1):
                calls["tcalc"]()  # It compiles, and then keeps its plan.
            seconds = best_times(calls, rounds=9 if size in sizes else 1, patience=_PATIENCE)
        except (tcalc.TcalcError, ArithmeticError, ValueError):
            return
        if size in sizes:
            yield size, seconds["peer"] / seconds["tcalc"]
        if max(seconds.values()) > _PATIENCE:
            return
