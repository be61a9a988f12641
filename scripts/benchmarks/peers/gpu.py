"""The CuPy engine beside PyTorch, torch.compile and JAX, with the data on the device; then from files to files."""

from __future__ import annotations

import functools
import importlib
import math
import os
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tcalc
from scripts.benchmarks.measure import TCALC, print_table, process_usage, scratch_folder
from scripts.benchmarks.peers import contestants, gpu_workloads
from scripts.benchmarks.peers.contestants import Call
from scripts.benchmarks.peers.kinds import Entry
from scripts.benchmarks.peers.workloads import WORKLOADS, make_inputs

PEERS: dict[str, Callable[..., Call]] = {
    "PyTorch": functools.partial(contestants.with_torch, device="cuda"),
    "torch.compile": functools.partial(contestants.with_torch, compiled=True, device="cuda"),
    "JAX": functools.partial(contestants.with_jax, waits=False),
}
_ELEMENTS = 1 << 26
# Peers that sum in float32, or that compute in half precision, are this far off.
_TOLERANCE = 2e-2


def run(options: Namespace) -> None:
    try:
        tcalc.evaluate("sum(arange(3))", engine="cupy")
    except tcalc.TcalcError as error:
        sys.exit(f"error: {error}")
    # No contestant may use TF32, or take all the memory.
    os.environ.update(
        NVIDIA_TF32_OVERRIDE="0", JAX_DEFAULT_MATMUL_PRECISION="highest", XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )
    cupy = importlib.import_module("cupy")
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    print(f"\n{name}, CuPy {cupy.__version__}")

    def rows() -> Iterator[list[str]]:
        leads = []
        for entry in gpu_workloads.WORKLOADS.values():
            if options.only in entry.name:
                times = _race(cupy, entry, quick=options.quick)
                fastest = min((times[peer] for peer in PEERS if peer in times), default=math.nan)
                leads.append(fastest / times["tcalc"])
                cells = [f"{1e3 * times[who]:.3f}" if who in times else "-" for who in (*PEERS, "tcalc")]
                yield [entry.name, *cells, f"{leads[-1]:.2f}"]
        yield ["geometric mean", *[""] * (len(PEERS) + 1), f"{statistics.geometric_mean(leads):.2f}"]

    print_table("Data on the device, ms", ["workload", *PEERS, "tcalc", "lead over the fastest"], rows())
    if not options.quick and not options.only:
        _files()


def _race(cupy: Any, entry: Entry, *, quick: bool) -> dict[str, float]:
    """Seconds by contestant. tcalc is called as a user calls it, and must first agree with itself on the CPU."""
    workload, inputs = entry.workload(), entry.inputs(quick=quick)
    on_device = {name: cupy.asarray(array) for name, array in inputs.items()}
    ours = functools.partial(tcalc.evaluate, contestants.source_of(workload), on_device, engine="cupy")
    wanted = contestants.with_tcalc(workload, inputs)()
    times = {}
    for name, prepare in {"tcalc": lambda *_: ours, **PEERS}.items():
        try:
            results = (call := prepare(workload, inputs))()
        except Exception as error:  # a peer that is missing or cannot do this should not end the race
            if name not in PEERS:
                raise
            print(f"{name} sits out {entry.name}: {error!r:.150}", file=sys.stderr)
            continue
        pairs = zip(
            results if isinstance(results, tuple) else [results],
            wanted if isinstance(wanted, tuple) else [wanted],
            strict=True,
        )
        if not all(tcalc.diff(got, want, max_l2=_TOLERANCE, squeeze=True) for got, want in pairs):
            sys.exit(f"error: {name} disagrees with tcalc on the CPU, in {entry.name}")
        times[name] = _seconds(cupy, call, quick=quick)
    return times


def _seconds(cupy: Any, call: Call, *, quick: bool) -> float:
    """The mean of calls that follow each other, so that the host's work counts where it exceeds the device's."""
    best, repeats = math.inf, 1
    for _ in range(1 if quick else 5):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            results = call()
        if jax := sys.modules.get("jax"):
            jax.block_until_ready(results)
        cupy.cuda.runtime.deviceSynchronize()
        best = min(best, (time.perf_counter() - start) / repeats)
        repeats = math.ceil(0.02 / best)
    return best


def _files() -> None:
    with scratch_folder():
        for name, array in make_inputs(WORKLOADS[0], "float32", 4 * _ELEMENTS).items():
            np.save(f"{name}.npy", array)
        command = [*TCALC, "x^y", "x=x.npy", "y=y.npy", "--grad", "x,y", "-o", "out.safetensors", "--engine"]
        best = {
            engine: min(process_usage([*command, engine], PYTHONPATH=os.pathsep.join(sys.path)) for _ in range(2))
            for engine in ("numpy", "cupy")
        }
    rows = [[engine, f"{usage.seconds:.2f}", f"{usage.megabytes:.0f}"] for engine, usage in best.items()]
    print_table("x^y and both gradients from files to a file, whole process", ["engine", "s", "peak MB"], rows)
