"""`tcalc diff` of two large files, beside loading both and calling NumPy's `assert_allclose`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

import numpy as np

from scripts.benchmarks.measure import TCALC, print_table, process_usage, scratch_folder

_NUMPY_SCRIPT = """
import numpy as np
np.testing.assert_allclose(np.load("got.npy"), np.load("ref.npy"), rtol=1.3e-6)
"""
# Equal tiles take a short cut, which the output of another kernel never does.
_STEPS_APART = {"equal": 0, "every element 1 ULP apart": 1}
_COLUMNS = 4096


def run(options: Namespace) -> None:
    rows, rounds = (1 << 10, 1) if options.quick else (1 << 16, 3)
    if cases := [name for name in _STEPS_APART if options.only in name]:
        print_table(
            f"diff of two float32 files of {rows * _COLUMNS * 4 / 1e9:.2g} GB (target: equal in 0.5, under 200 MB)",
            ["files", "NumPy, s", "tcalc, s", "ratio", "NumPy MB", "tcalc MB"],
            ([name, *_figures(rows, _STEPS_APART[name], rounds)] for name in cases),
        )


def _figures(rows: int, steps: int, rounds: int) -> list[str]:
    """Whole processes, taking turns, on files in the page cache."""
    commands = [[sys.executable, "-c", _NUMPY_SCRIPT], [*TCALC, "diff", "got.npy", "ref.npy", "--quiet"]]
    block = np.random.default_rng(0).standard_normal((1024, _COLUMNS), np.float32)
    with scratch_folder():
        _write("ref.npy", block, rows)
        _write("got.npy", (block.view(np.int32) + steps * (block != 0)).astype(np.int32).view(np.float32), rows)
        os.sync()
        usages = [[process_usage(command) for command in commands] for _ in range(rounds)]
    script, ours = map(min, zip(*usages, strict=True))
    return [
        *(f"{figure:.2f}" for figure in (script.seconds, ours.seconds, ours.seconds / script.seconds)),
        *(f"{usage.megabytes:.0f}" for usage in (script, ours)),
    ]


def _write(path: str, block: np.ndarray, rows: int) -> None:
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, _COLUMNS)})
        for _ in range(rows // len(block)):
            block.tofile(file)
