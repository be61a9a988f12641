"""Fused elementwise formulas and their gradients, beside the peers and beside plain copies."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from scripts.benchmarks.measure import print_table
from scripts.benchmarks.peers.contestants import PEERS, THREADS, Call, Inputs, with_tcalc, with_tcalc_once
from scripts.benchmarks.peers.heats import Heat, describe_peers, print_leads, run_heat
from scripts.benchmarks.peers.workloads import WORKLOADS, Workload, make_inputs

COLUMNS = [*PEERS, "floor", "no compiler", "once", "tcalc"]
_TOLERANCE = {"float64": 1e-9, "float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2}
_OURS = {
    "tcalc": with_tcalc,
    "no compiler": functools.partial(with_tcalc, jit="never"),
    "once": with_tcalc_once,
}


def run(options: Namespace) -> None:
    power = 16 if options.quick else 24
    print(describe_peers())
    heats: list[Heat] = []

    def rows() -> Iterator[list[str]]:
        for workload in WORKLOADS:
            for dtype in workload.dtypes:
                if options.only in f"{workload.name}, {dtype}":
                    heats.append(heat := race(workload, dtype, 2**power))
                    yield heat.cells(COLUMNS)

    print_table(f"2^{power} elements in memory, ms", ["workload", *COLUMNS, "lead", "with torch.compile"], rows())
    if heats:
        summarise(heats)


def race(workload: Workload, dtype: str, elements: int) -> Heat:
    field = _OURS | PEERS | {"floor": _floor}
    inputs = make_inputs(workload, dtype, elements)
    return run_heat(f"{workload.name}, {dtype}", workload, inputs, field, _TOLERANCE[dtype])


def summarise(heats: list[Heat]) -> None:
    print_leads("Lead over the fastest peer", {name: (heats, name) for name in _OURS})


def _floor(workload: Workload, inputs: Inputs) -> Call:
    """Plain copies on all threads: every large input is read once, and as many fresh outputs are written."""
    large = [array.reshape(-1).view(np.uint8).view(np.uint64) for array in inputs.values() if array.ndim == 2]
    results = with_tcalc(workload, inputs)()
    written = sum(array.size == inputs["x"].size for array in (results if isinstance(results, tuple) else [results]))
    pool = ThreadPoolExecutor(THREADS)

    def call() -> list[np.ndarray]:
        outputs = [np.empty_like(large[0]) for _ in range(written)]

        def move(part: slice) -> None:
            for at, output in enumerate(outputs):
                if at == 0 and len(large) > written:
                    np.bitwise_or(large[0][part], large[-1][part], out=output[part])
                else:
                    output[part] = large[at % len(large)][part]
            for array in [] if outputs else large:
                np.bitwise_or.reduce(array[part])

        step = 1 << 18
        list(pool.map(move, [slice(start, start + step) for start in range(0, len(large[0]), step)]))
        return outputs

    return call
