"""One heat: all contestants on one workload, checked against each other and then timed in turns."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib import metadata
from typing import NamedTuple

import numpy as np

from scripts.benchmarks.measure import best_times, print_table
from scripts.benchmarks.peers.contestants import PEERS, THREADS, Call, Inputs, as_float64
from scripts.benchmarks.peers.workloads import Workload

Contestant = Callable[[Workload, Inputs], Call | None]
EAGER_OR_JAX = [name for name in PEERS if name != "torch.compile"]


class Heat(NamedTuple):
    name: str
    seconds: dict[str, float]

    def lead(self, ours: str = "tcalc", peers: Collection[str] = PEERS) -> float:
        return min(seconds for name, seconds in self.seconds.items() if name in peers) / self.seconds[ours]

    def cells(self, columns: list[str]) -> list[str]:
        """Its name, the times, and its lead without and with torch.compile."""
        times = [milliseconds(self.seconds.get(name)) for name in columns]
        return [self.name, *times, f"{self.lead(peers=EAGER_OR_JAX):.2f}", f"{self.lead():.2f}"]


def run_heat(name: str, workload: Workload, inputs: Inputs, field: Mapping[str, Contestant], tolerance: float) -> Heat:
    """The first of the field sets the results that the others must match, relative to their largest element."""
    calls, expected = {}, None
    for who, prepare in field.items():
        try:
            call = prepare(workload, inputs)
        except ImportError:
            continue
        if call is None:
            continue
        calls[who] = call
        if who == "floor":
            continue
        results = as_float64(call())
        expected = expected or results
        for got, want in zip(results, expected, strict=True):
            if not np.abs(got - want).max() <= tolerance * np.abs(want).max():
                sys.exit(f"{who} and tcalc disagree on {name}")
    return Heat(name, best_times(calls, rounds=7, rest=0.02, patience=0.25))


def print_leads(title: str, groups: Mapping[str, tuple[list[Heat], str]]) -> None:
    """Each group is some heats, and which of our contestants to judge in them."""
    rows = []
    for name, (heats, ours) in groups.items():
        leads = [[heat.lead(ours, peers) for heat in heats] for peers in (EAGER_OR_JAX, PEERS)]
        rows.append([name, *(f"{f(each):.2f}" for each in leads for f in (statistics.geometric_mean, min))])
    print_table(title, ["", "geometric mean", "least", "with torch.compile", "least"], rows)


def describe_peers() -> str:
    def versions() -> Iterator[str]:
        for package in ("numpy", "numexpr", "torch", "jax"):
            try:
                yield f"{package} {metadata.version(package)}"
            except metadata.PackageNotFoundError:
                yield f"no {package} (pip install '.[peers]')"

    return f"\nPeers: {', '.join(versions())}; {THREADS} threads"


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1000 * seconds:.{int(seconds < 0.1)}f}"
