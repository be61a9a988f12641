"""tcalc beside its peers, in memory."""

from __future__ import annotations

import functools
import os
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import NamedTuple
from unittest import mock

import numpy as np

from scripts.benchmarks.contestants import PEERS, THREADS, Call, Inputs, as_float64, with_compiled_program, with_tcalc
from scripts.benchmarks.measure import best_times, print_table, scratch_folder
from scripts.benchmarks.workloads import WORKLOADS, Workload, make_inputs

_TOLERANCE = {"float64": 1e-9, "float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2}
_OURS = {
    "tcalc": with_tcalc,
    "no compiler": functools.partial(with_tcalc, jit="never"),
    "reusing": with_compiled_program,
}


class Heat(NamedTuple):
    name: str
    is_cheap: bool
    seconds: dict[str, float]
    warm_up: dict[str, float]
    """What the first call took beyond a later one: compiling, mostly."""

    def lead(self, ours: str = "tcalc") -> float:
        return min(seconds for name, seconds in self.seconds.items() if name in PEERS) / self.seconds[ours]


def run(options: Namespace) -> None:
    power = 16 if options.quick else 25
    print(f"\nPeers: {', '.join(_versions())}; {THREADS} threads")
    heats: list[Heat] = []

    def rows() -> Iterator[list[str]]:
        for workload in WORKLOADS:
            for dtype in workload.dtypes:
                if options.only in f"{workload.name}, {dtype}":
                    heats.append(heat := _heat(workload, dtype, 2**power))
                    times = [_milliseconds(heat.seconds.get(name)) for name in columns]
                    yield [heat.name, *times, f"{heat.lead():.2f}"]

    columns = [*PEERS, "floor", "no compiler", "reusing", "tcalc"]
    with scratch_folder(), mock.patch.dict(os.environ, TCALC_CACHE=os.getcwd()):
        print_table(f"2^{power} elements in memory, ms", ["workload", *columns, "lead"], rows())
    leads = {name: [heat.lead(name) for heat in heats] for name in _OURS}
    summary = [[name, f"{statistics.geometric_mean(each):.2f}", f"{min(each):.2f}"] for name, each in leads.items()]
    print_table("Lead over the fastest peer", ["", "geometric mean", "least"], summary)
    if cheap := [heat.seconds["tcalc"] / heat.seconds["floor"] for heat in heats if heat.is_cheap]:
        print(f"\nCheap arithmetic over the floor: {min(cheap):.2f} to {max(cheap):.2f}")
    extra = {name: [heat.warm_up[name] for heat in heats if name in heat.warm_up] for name in (*PEERS, "tcalc")}
    summary = [[name, _milliseconds(statistics.median(s)), _milliseconds(max(s))] for name, s in extra.items() if s]
    print_table("Extra time of the first call, with an empty cache, ms", ["", "median", "most"], summary)
    if options.chart:
        from scripts.benchmarks.chart import draw

        draw({heat.name: heat.lead() for heat in heats}, options.chart)


def _versions() -> Iterator[str]:
    for package in ("numpy", "numexpr", "torch", "jax"):
        try:
            yield f"{package} {metadata.version(package)}"
        except metadata.PackageNotFoundError:
            yield f"no {package} (pip install '.[peers]')"


def _milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{1000 * seconds:.{int(seconds < 0.1)}f}"


def _heat(workload: Workload, dtype: str, elements: int) -> Heat:
    inputs = make_inputs(workload, dtype, elements)
    calls, first, expected = {}, {}, None
    for name, prepare in (_OURS | PEERS).items():
        try:
            prepare(workload, make_inputs(workload, dtype, 16))  # imports are not compile time
        except ImportError:
            continue
        start = time.perf_counter()
        if (call := prepare(workload, inputs)) is None:
            continue
        result = call()
        calls[name], first[name] = call, time.perf_counter() - start
        expected = expected or as_float64(result)
        for got, want in zip(as_float64(result), expected, strict=True):
            if not np.abs(got - want).max() <= _TOLERANCE[dtype] * np.abs(want).max():
                sys.exit(f"{name} and tcalc disagree on {workload.name}, {dtype}")
        if name == "tcalc":
            written = sum(array.size == elements for array in (result if isinstance(result, tuple) else [result]))
            calls["floor"] = _floor(inputs, written)
        del result
    seconds = best_times(calls, rounds=9)
    warm_up = {name: max(first[name] - seconds[name], 0) for name in first}
    return Heat(f"{workload.name}, {dtype}", workload.is_cheap, seconds, warm_up)


def _floor(inputs: Inputs, written: int) -> Call:
    """Plain copies on all threads: every large input is read once, and as many fresh outputs are written."""
    large = [array.reshape(-1).view(np.uint8).view(np.uint64) for array in inputs.values() if array.ndim == 2]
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
