"""The CuPy engine beside its peers on every kind of work: data on the device, data on the host, and files.

tcalc is called as a user calls it, through `tcalc.compile` and `tcalc.evaluate`.
"""

from __future__ import annotations

import functools
import importlib
import math
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tcalc
from scripts.benchmarks.measure import TCALC, print_table, process_usage, scratch_folder
from scripts.benchmarks.peers import contestants
from scripts.benchmarks.peers.contestants import Call, Inputs
from scripts.benchmarks.peers.kinds import KINDS, Draw
from scripts.benchmarks.peers.workloads import WORKLOADS, Workload, make_inputs

ON_DEVICE = ("CuPy", "PyTorch", "torch.compile", "evaluate", "tcalc")
ON_HOST = ("CuPy", "tcalc on the CPU", "tcalc")
_ELEMENTS = 1 << 26
# Peers that sum in float32, or that compute in half precision, are this far off.
_TOLERANCE = 2e-2


def run(options: Namespace) -> None:
    try:
        tcalc.evaluate("sum(arange(3))", engine="cupy")
    except tcalc.TcalcError as error:
        sys.exit(f"error: {error}")
    cupy = importlib.import_module("cupy")
    seconds = functools.partial(_seconds, cupy, quick=options.quick)
    block = cupy.zeros(1 << 10 if options.quick else _ELEMENTS, np.float32)
    bandwidth = 2 * block.nbytes / seconds(block.copy)
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    print(f"\n{name}, CuPy {cupy.__version__}; a copy on the device reads and writes {bandwidth / 1e9:.0f} GB/s")
    host_rows = []

    def device_rows() -> Iterator[list[str]]:
        for title, workload, inputs in _workloads(options):
            wanted = _listed(contestants.with_tcalc(workload, inputs)())
            on_device, on_host = (
                _race(title, field(cupy, workload, inputs), wanted, seconds) for field in (_on_device, _on_host)
            )
            host_rows.append([title, *_cells(on_host, ON_HOST, ON_HOST[:2])])
            traffic = sum(array.nbytes for array in (*inputs.values(), *wanted))
            share = traffic / on_device["tcalc"] / bandwidth
            yield [title, *_cells(on_device, ON_DEVICE, ("CuPy", "torch.compile")), f"{share:.0%}"]

    targets = ["lead over CuPy (target 2)", "over torch.compile (1)", "of copy bandwidth (85%)"]
    print_table("Data on the device, ms", ["workload", *ON_DEVICE, *targets], device_rows())
    print_table("Data on the host, ms", ["workload", *ON_HOST, "lead over CuPy", "over the CPU"], host_rows)
    if not options.quick and not options.only:
        _files()


def _workloads(options: Namespace) -> Iterator[tuple[str, Workload, Inputs]]:
    """Those of the CPU's races, made too large for a GPU's cache."""
    for workload in WORKLOADS:
        if options.only in (title := f"elementwise: {workload.name}, {workload.dtypes[0]}"):
            yield title, workload, make_inputs(workload, workload.dtypes[0], 1 << 8 if options.quick else _ELEMENTS)
    for kind, entries in KINDS.items():
        for entry in entries:
            if options.only in (title := f"{kind}: {entry.name}"):
                entry = entry._replace(draws={name: _enlarged(draw) for name, draw in entry.draws.items()})
                yield title, entry.workload(), entry.inputs(quick=options.quick)


def _enlarged(draw: Draw) -> Draw:
    return draw._replace(shape=tuple(2 * extent if extent >= 1024 else extent for extent in draw.shape))


def _compiled(workload: Workload, inputs: Inputs) -> Any:
    declared = {name: (array.shape, array.dtype) for name, array in inputs.items()}
    return tcalc.compile(contestants.source_of(workload), declared, engine="cupy")


def _uploaded(cupy: Any, inputs: Inputs) -> dict[str, Any]:
    return {name: cupy.asarray(array) for name, array in inputs.items()}


def _on_device(cupy: Any, workload: Workload, inputs: Inputs) -> dict[str, Callable[[], Call | None]]:
    arrays = _uploaded(cupy, inputs)
    return {
        "CuPy": lambda: _with_cupy(cupy, workload, lambda: arrays),
        "PyTorch": lambda: contestants.with_torch(workload, inputs, device="cuda"),
        "torch.compile": lambda: contestants.with_torch(workload, inputs, compiled=True, device="cuda"),
        "evaluate": lambda: functools.partial(tcalc.evaluate, contestants.source_of(workload), arrays, engine="cupy"),
        "tcalc": lambda: functools.partial(_compiled(workload, inputs), arrays),
    }


def _on_host(cupy: Any, workload: Workload, inputs: Inputs) -> dict[str, Callable[[], Call | None]]:
    plain = _with_cupy(cupy, workload, lambda: _uploaded(cupy, inputs))
    return {
        "CuPy": lambda: plain and (lambda: tuple(array.get() for array in _listed(plain()))),
        "tcalc on the CPU": lambda: contestants.with_compiled_program(workload, inputs),
        "tcalc": lambda: functools.partial(_compiled(workload, inputs), inputs),
    }


def _with_cupy(cupy: Any, workload: Workload, arrays: Callable[[], dict[str, Any]]) -> Call | None:
    """It has no gradients but those that were worked out by hand."""
    library = contestants.library_of(cupy, importlib.import_module("cupyx.scipy.special"))
    if workload.by_hand:
        names = {name: getattr(cupy, name) for name in ("exp", "log", "tanh")}
        return lambda: workload.by_hand(lambda formula, **operands: eval(formula, names, operands), **arrays())
    return None if workload.grad else lambda: workload.forward(library, **arrays())


def _race(
    title: str, field: dict[str, Callable[[], Call | None]], wanted: list[Any], seconds: Callable[[Call], float]
) -> dict[str, float]:
    """Seconds by contestant. Each must first agree with tcalc on the CPU."""
    times = {}
    for name, prepare in field.items():
        try:
            if not (call := prepare()):
                continue
            results = _listed(call())
        except Exception as error:  # a peer that is missing or cannot do this should not end the race
            if name not in ("CuPy", "PyTorch", "torch.compile"):
                raise
            print(f"{name} sits out {title}: {error!r:.150}", file=sys.stderr)
            continue
        if not all(_agrees(got, want) for got, want in zip(results, wanted, strict=True)):
            sys.exit(f"error: {name} disagrees with tcalc on the CPU, in {title}")
        del results
        times[name] = seconds(call)
    return times


def _agrees(got: Any, want: Any) -> bool:
    return bool(tcalc.diff(got, want, max_l2=_TOLERANCE, squeeze=True, engine="numpy"))


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def _cells(times: dict[str, float], columns: tuple[str, ...], peers: tuple[str, ...]) -> list[str]:
    cells = [f"{1e3 * times[column]:.3f}" if column in times else "-" for column in columns]
    return cells + [f"{times[peer] / times['tcalc']:.2f}" if peer in times else "-" for peer in peers]


def _seconds(cupy: Any, call: Call, *, quick: bool) -> float:
    """The mean of calls that follow each other for about 50 ms, in the best of three rounds after a first call."""
    best, repeats = math.inf, 1
    for _ in range(1 if quick else 4):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        cupy.cuda.runtime.deviceSynchronize()
        best = min(best, (time.perf_counter() - start) / repeats)
        repeats = math.ceil(0.05 / best)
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
