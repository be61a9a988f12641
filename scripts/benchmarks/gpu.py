"""The CuPy engine beside its peers, on data that is already on the GPU, and from files to files."""

from __future__ import annotations

import math
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from scripts.benchmarks.measure import TCALC, print_table, process_usage, scratch_folder
from tcalc.dtypes import FLOAT32
from tcalc.engine import Settings
from tcalc.engine.gpu.device import Gpu, current_gpu
from tcalc.engine.gpu.store import DeviceStore
from tcalc.errors import Script, TcalcError
from tcalc.ops.leaves import stored
from tcalc.session import Session, named_results

Call = Callable[[], Sequence[Any]]
_COLUMNS = ("CuPy", "cupy.fuse", "torch.compile", "tcalc")


class Workload(NamedTuple):
    name: str
    source: str
    formula: Callable[..., tuple[Any, ...]]
    """`(log, erf, *inputs)`, with the gradients worked out by hand."""
    inputs: str


def _power(log: Any, erf: Any, x: Any, y: Any) -> tuple[Any, ...]:
    power = x**y
    return power, y * power / x, power * log(x)


WORKLOADS = (
    Workload("x^y and both gradients", "p = x^y; (p, grad(p, x), grad(p, y))", _power, "xy"),
    Workload(
        "polynomial", "2*x*x + 3*x*y - y/(x + 1)", lambda log, erf, x, y: (2 * x * x + 3 * x * y - y / (x + 1),), "xy"
    ),
    Workload("GELU", "gelu(x)", lambda log, erf, x: (0.5 * x * (1 + erf(x * math.sqrt(0.5))),), "x"),
    Workload(
        "broadcast gradient",
        "(grad(x * w, x, y), grad(x * w, w, y))",
        lambda log, erf, x, y, w: (y * w, (y * x).sum(axis=0)),
        "xyw",
    ),
)


def run(options: Namespace) -> None:
    try:
        gpu = current_gpu()
    except TcalcError as error:
        sys.exit(f"error: {error}")
    power = 12 if options.quick else min(28, int(math.log2(gpu.free_memory() / 100)))
    shape = (2 ** (power - power // 2), 2 ** (power // 2))
    rng = np.random.default_rng(0)
    inputs = {name: gpu.upload(rng.random(shape, np.float32) + np.float32(0.5)) for name in "xy"}
    inputs["w"] = inputs["y"][0].copy()
    repeats = 1 if options.quick else 20

    copy = _seconds(gpu, lambda: [inputs["x"].copy()], repeats)
    bandwidth = 2 * inputs["x"].nbytes / copy
    name = gpu.cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"\n{name}, CuPy {gpu.cupy.__version__}; a copy on the device reads and writes {bandwidth / 1e9:.0f} GB/s")

    def rows() -> Iterator[list[str]]:
        for workload in WORKLOADS:
            if options.only in workload.name:
                own = {name: inputs[name] for name in workload.inputs}
                seconds, traffic = _race(gpu, workload, own, repeats)
                times = [f"{1e3 * seconds[column]:.2f}" if column in seconds else "-" for column in _COLUMNS]
                ours = seconds["tcalc"]
                leads = [f"{seconds[peer] / ours:.2f}" if peer in seconds else "-" for peer in _COLUMNS[::2]]
                yield [workload.name, *times, *leads, f"{traffic / ours / bandwidth:.0%}"]

    targets = ["lead over CuPy (target 2)", "over torch.compile (1)", "of copy bandwidth (85%)"]
    print_table(f"2^{power} float32 on the device, ms", ["workload", *_COLUMNS, *targets], rows())
    if not options.quick and not options.only:
        _files(inputs)


def _race(gpu: Gpu, workload: Workload, inputs: dict[str, Any], repeats: int) -> tuple[dict[str, float], int]:
    """Seconds by contestant, and the bytes that must move. Every result is compared with tcalc's first."""
    ours = _with_tcalc(gpu, workload, inputs)
    results = ours()
    seconds = {"tcalc": _seconds(gpu, ours, repeats)}
    for name, prepare in (("CuPy", _with_cupy), ("cupy.fuse", _with_fuse), ("torch.compile", _with_torch)):
        try:
            call = prepare(gpu.cupy, workload, list(inputs.values()))
            theirs = call()
        except Exception as error:  # a peer that is missing or cannot do this should not end the race
            print(f"{name} sits out {workload.name}: {error!r:.150}", file=sys.stderr)
            continue
        for got, want in zip(results, theirs, strict=True):
            want = want if isinstance(want, gpu.cupy.ndarray) else gpu.cupy.from_dlpack(want)
            if not gpu.cupy.allclose(got, want, rtol=1e-3, atol=1e-5):
                sys.exit(f"error: tcalc and {name} disagree on {workload.name}")
        del theirs, want
        seconds[name] = _seconds(gpu, call, repeats)
    return seconds, sum(array.nbytes for array in (*inputs.values(), *results))


def _seconds(gpu: Gpu, call: Call, repeats: int) -> float:
    """The mean of calls that follow each other on the default stream, in the best of three rounds."""
    best = math.inf
    for _ in range(3):
        call()
        gpu.wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        gpu.wait()
        best = min(best, (time.perf_counter() - start) / repeats)
    return best


def _with_tcalc(gpu: Gpu, workload: Workload, inputs: dict[str, Any]) -> Call:
    session = Session(Settings(engine="cupy"), print, seed=0)
    for name, array in inputs.items():
        session.bind(name, stored(DeviceStore(gpu, array, FLOAT32)))
    results = list(named_results(session.last_statement(Script(workload.source))).values())
    program = session.program(results)

    def call() -> list[Any]:
        arrays = [gpu.empty(result.shape, FLOAT32) for result in results]
        program.run(sinks=[DeviceStore(gpu, array, FLOAT32) for array in arrays])
        return arrays

    return call


def _formula_in_cupy(cupy: Any, workload: Workload) -> Callable[..., Any]:
    from importlib import import_module

    erf = import_module("cupyx.scipy.special").erf
    return lambda *arrays: workload.formula(cupy.log, erf, *arrays)


def _with_cupy(cupy: Any, workload: Workload, arrays: list[Any]) -> Call:
    formula = _formula_in_cupy(cupy, workload)
    return lambda: formula(*arrays)


def _with_fuse(cupy: Any, workload: Workload, arrays: list[Any]) -> Call:
    fused = cupy.fuse(kernel_name="fused")(_formula_in_cupy(cupy, workload))
    return lambda: fused(*arrays)


def _with_torch(cupy: Any, workload: Workload, arrays: list[Any]) -> Call:
    import torch

    torch.compiler.reset()
    tensors = [torch.from_dlpack(array) for array in arrays]
    compiled = torch.compile(workload.formula, dynamic=False, fullgraph=True)
    return lambda: compiled(torch.log, torch.erf, *tensors)


def _files(inputs: dict[str, Any]) -> None:
    with scratch_folder():
        for name in "xy":
            np.save(f"{name}.npy", inputs[name].get())
        command = [*TCALC, "x^y", "x=x.npy", "y=y.npy", "--grad", "x,y", "-o", "out.safetensors", "--engine"]
        best = {
            engine: min(process_usage([*command, engine], PYTHONPATH=os.pathsep.join(sys.path)) for _ in range(2))
            for engine in ("numpy", "cupy")
        }
    rows = [[engine, f"{usage.seconds:.2f}", f"{usage.megabytes:.0f}"] for engine, usage in best.items()]
    print_table("x^y and both gradients from files to a file, whole process", ["engine", "s", "peak MB"], rows)
