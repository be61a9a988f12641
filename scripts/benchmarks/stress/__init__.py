"""What `tcalc.stress` finds: in kernels with planted faults, in their honest twins, and in PyTorch's own operators."""

from __future__ import annotations

import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch

import tcalc
from scripts.benchmarks.measure import print_table
from scripts.benchmarks.stress.faults import FAULTS
from scripts.benchmarks.stress.operators import OPERATORS


def run(options: Namespace) -> None:
    limit = {"cases": 10} if options.quick else {}
    faults = {name: twins for name, twins in FAULTS.items() if options.only in name}
    operators = {name: row for name, row in OPERATORS.items() if options.only in name}
    groups = {
        label: [
            _stressed(name, twins.built(bug=bug), twins.reference, twins.example, backward=twins.backward, **limit)
            for name, twins in faults.items()
        ]
        for label, bug in (("faulty", True), ("honest twins", False))
    }
    groups["PyTorch's, in float32"] = [_stressed(name, *row, backward=True, **limit) for name, row in operators.items()]
    header = ["kernels", "count", "the example fails", "stress fails", "median CPU seconds", "most"]
    print_table("stress", header, (_totals(label, rows) for label, rows in groups.items() if rows))
    print_table("findings", ["kernels", "name", "cause"], _findings(groups))


def _stressed(name: str, kernel: Any, reference: Any, example: Any, **options: Any) -> Any:
    torch.manual_seed(0)
    inputs = example()
    start = time.process_time()
    return name, tcalc.stress(kernel, reference, *inputs, **options), time.process_time() - start


def _totals(label: str, rows: list[Any]) -> list[Any]:
    _, reports, seconds = zip(*rows, strict=True)
    counts = sum(not report.json["passed"] for report in reports), sum(not report for report in reports)
    return [label, len(rows), *counts, f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"]


def _findings(groups: dict[str, list[Any]]) -> Iterator[list[str]]:
    for label, rows in groups.items():
        for name, report, _ in rows:
            if causes := [finding["cause"] for finding in report.json["findings"]]:
                yield [label, name, "; ".join(causes)]
            elif label == "faulty" or not report:
                yield [label, name, "none"]
