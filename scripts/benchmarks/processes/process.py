"""Whole processes: start-up, and x^y with both gradients from files to files."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

from scripts.benchmarks.measure import TCALC, Usage, print_table, process_usage, scratch_folder

_OUTPUTS = ("o.npy", "gx.npy", "gy.npy")
_JOB = [
    *TCALC,
    "pow(x, y)",
    "x=x.npy",
    "y=y.npy",
    "--grad",
    "x,y",
    "-o",
    "o.npy",
    "-o",
    "grad_x=gx.npy",
    "-o",
    "grad_y=gy.npy",
]
_NUMPY_SCRIPT = """
import numpy as np
x, y = np.load("x.npy"), np.load("y.npy")
out = x**y
np.save("o.npy", out)
np.save("gx.npy", y * x**(y - 1))
np.save("gy.npy", out * np.log(x))
"""
_ONLY_READING_AND_WRITING = f"""
import os, threading
import numpy
inputs = [os.open(name, os.O_RDONLY) for name in ("x.npy", "y.npy")]
outputs = [os.open(name, os.O_WRONLY | os.O_CREAT) for name in {_OUTPUTS}]
size, step, threads = os.path.getsize("x.npy"), 1 << 20, os.cpu_count()
def copy(first):
    buffer = bytearray(step)
    for at in range(first * step, size, threads * step):
        for file in inputs: os.preadv(file, [buffer], at)
        for file in outputs: os.pwrite(file, buffer, at)
for first in range(threads): threading.Thread(target=copy, args=[first]).start()
"""


def run(options: Namespace) -> None:
    with scratch_folder():
        _start_up(rounds=2 if options.quick else 40)
        _files(2**16 if options.quick else 2**26)


def _best(runs: dict[str, Callable[[], Usage]], rounds: int) -> dict[str, Usage]:
    results = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {
        name: Usage(min(r[name].seconds for r in results), max(r[name].megabytes for r in results)) for name in runs
    }


def _start_up(rounds: int) -> None:
    best = _best(
        {
            "`python -c 'import numpy'`": lambda: process_usage([sys.executable, "-c", "import numpy"]),
            "tcalc": lambda: process_usage([*TCALC, "x = [1, 2, 3]; grad(pow(x, 2.1), x)"]),
        },
        rounds,
    )
    base = next(iter(best.values())).seconds
    rows = [[name, f"{1000 * usage.seconds:.0f}", f"{usage.seconds / base:.2f}"] for name, usage in best.items()]
    print_table("Start-up: a piped `x = [1, 2, 3]; grad(pow(x, 2.1), x)`", ["", "ms", "ratio"], rows)


def _write_inputs(elements: int, repeats: int = 1) -> None:
    for seed, name in enumerate(("x.npy", "y.npy")):
        values = 0.5 + 2.5 * np.random.default_rng(seed).random(elements, np.float32)
        with open(name, "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (elements * repeats,)}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(repeats):
                values.tofile(file)


def _fresh(command: list[str], *, cold: bool = False) -> Callable[[], Usage]:
    def run() -> Usage:
        for name in _OUTPUTS:
            Path(name).unlink(missing_ok=True)
        if cold:
            shutil.rmtree("cache", ignore_errors=True)
        os.sync()
        return process_usage(command, TCALC_CACHE="cache")

    return run


def _files(elements: int) -> None:
    _write_inputs(elements)
    runs = {
        "NumPy script": _fresh([sys.executable, "-c", _NUMPY_SCRIPT]),
        "only reading and writing": _fresh([sys.executable, "-c", _ONLY_READING_AND_WRITING]),
        "tcalc, empty cache": _fresh(_JOB, cold=True),
        "tcalc, `--jit never`": _fresh([*_JOB, "--jit", "never"]),
        "tcalc": _fresh(_JOB),
    }
    best = _best(runs, rounds=5)
    x, y = (np.load(name, "r")[::4097].astype(float) for name in ("x.npy", "y.npy"))
    for name, want in zip(_OUTPUTS, (x**y, y * x ** (y - 1), x**y * np.log(x)), strict=True):
        np.testing.assert_allclose(np.load(name, "r")[::4097], want, rtol=1e-6)
    _write_inputs(elements, repeats=10)
    tenfold = {f"{name}, ten times the data": runs[name] for name in ("only reading and writing", "tcalc")}
    best |= _best(tenfold, rounds=2)
    script = best["NumPy script"].seconds
    rows = [[name, f"{u.seconds:.2f}", f"{u.megabytes:.0f}", f"{u.seconds / script:.2f}"] for name, u in best.items()]
    title = f"x^y and both gradients, from two float32 files of {4 * elements >> 20} MiB to three"
    print_table(title, ["", "seconds", "peak MB", "of the script's time"], rows)
