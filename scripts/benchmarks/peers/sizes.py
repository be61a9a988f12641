"""No cliff: a compiled program beside plain NumPy at every size."""

from __future__ import annotations

from argparse import Namespace

from scripts.benchmarks.measure import best_times, print_table
from scripts.benchmarks.peers.contestants import with_compiled_program, with_numpy
from scripts.benchmarks.peers.workloads import WORKLOADS, Workload, make_inputs

_ADDITION = Workload("x + y", "x + y", "x y", lambda xp, x, y: x + y, by_hand=lambda f, x, y: x + y)


def run(options: Namespace) -> None:
    powers = [10, 16] if options.quick else [10, 12, 14, 15, 16, 17, 18, 19, 20, 22, 24, 26]
    workloads = [w for w in (_ADDITION, *WORKLOADS) if "float32" in w.dtypes and options.only in w.name]
    print_table(
        "float32: tcalc's time over 1.5 times NumPy's plus 100 microseconds",
        ["workload", *(f"2^{power}" for power in powers)],
        ([workload.name, *(f"{_share(workload, power):.2f}" for power in powers)] for workload in workloads),
    )


def _share(workload: Workload, power: int) -> float:
    inputs = make_inputs(workload, "float32", 2**power)
    calls = {"tcalc": with_compiled_program(workload, inputs), "numpy": with_numpy(workload, inputs)}
    seconds = best_times(calls, rounds=max(3, min(200, 2 ** (25 - power))))
    return seconds["tcalc"] / (1.5 * seconds["numpy"] + 1e-4)
