"""tcalc beside its peers on every kind of work, in memory."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from unittest import mock

from scripts.benchmarks.measure import best_times, print_table
from scripts.benchmarks.peers.contestants import PEERS, with_tcalc, with_tcalc_once
from scripts.benchmarks.peers.heats import Heat, describe_peers, print_leads, run_heat
from scripts.benchmarks.peers.kinds import KINDS, Entry

COLUMNS = ["NumPy", "PyTorch", "JAX", "torch.compile", "first", "once", "tcalc"]
# Peers that sum 2^24 float32 in float32 are this far off.
_TOLERANCE = 5e-3


def run(options: Namespace) -> None:
    print(describe_peers())
    heats: dict[str, list[Heat]] = {}

    def rows() -> Iterator[list[str]]:
        for kind, entries in KINDS.items():
            for entry in entries:
                if options.only in f"{kind}: {entry.name}":
                    heats.setdefault(kind, []).append(heat := race(entry, quick=options.quick))
                    yield heat.cells(COLUMNS)

    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, TCALC_CACHE=empty):
        print_table("Every kind of work in memory, ms", ["workload", *COLUMNS, "lead", "with torch.compile"], rows())
    if heats:
        summarise(heats, options.chart)


def race(entry: Entry, *, quick: bool = False) -> Heat:
    field = {"tcalc": with_tcalc, "once": with_tcalc_once} | {name: PEERS[name] for name in COLUMNS if name in PEERS}
    workload, inputs = entry.workload(), entry.inputs(quick=quick)
    first = best_times({"first": with_tcalc(workload, inputs)}, rounds=1)
    heat = run_heat(entry.name, workload, inputs, field, _TOLERANCE)
    return heat._replace(seconds=heat.seconds | first)


def summarise(heats: dict[str, list[Heat]], chart: str | None) -> None:
    groups = {**heats, "all": [heat for group in heats.values() for heat in group]}
    judged = {kind: (group, "tcalc") for kind, group in groups.items()}
    print_leads("Lead over the fastest peer", judged | {"all, called once": (groups["all"], "once")})
    if chart:
        from scripts.benchmarks.peers.chart import draw

        draw(heats, chart)
