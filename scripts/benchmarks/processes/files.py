"""A file that is larger than the memory allowed, and folders of files beside a hand-written NumPy loop."""

from __future__ import annotations

import argparse
import os
import shutil
import sys

import numpy as np

from scripts.benchmarks.measure import TCALC, Usage, print_table, process_usage, scratch_folder

NORMALISE = "(x - mean(x)) / std(x)"
STREAMED = {
    "normalise": [NORMALISE, "-o", "out.npy"],
    "normalise columns": ["(x - mean(x, axis=0)) / std(x, axis=0)", "-o", "out.npy"],
    "softmax": ["softmax(x)", "-o", "out.npy"],
    "transpose": ["x.T", "-o", "out.npy"],
    "least squares with its gradient": ["mean((x @ w - y)^2)", "w=w.npy", "y=y.npy", "--grad", "w", "-o", "out.npz"],
}
LOOP = """
import os
import numpy as np
os.makedirs("out", exist_ok=True)
for name in os.listdir("raw"):
    x = np.load(f"raw/{name}")
    np.save(f"out/{name}", (x - x.mean()) / x.std())
"""
_COLUMNS = 4096


def run(options: argparse.Namespace) -> None:
    rows = 1 << (10 if options.quick else 18)
    streamed = {name: words for name, words in STREAMED.items() if options.only in name}
    if streamed:
        title = f"One float32 file of {rows * _COLUMNS * 4 / 1e9:.2g} GB (target: normalise under 200 MB)"
        print_table(title, ["program", "seconds", "peak MB"], _stream(streamed, rows))
    folders = {
        "small files": (20 if options.quick else 2000, (32, 32), 1.5),
        "large files": (3, (512, 512), 0.5) if options.quick else (100, (2048, 2048), 0.5),
    }
    chosen = [folder for name, folder in folders.items() if options.only in name]
    if chosen:
        header = ["files", "NumPy loop, s", "tcalc, s", "ratio", "target", "NumPy MB", "tcalc MB"]
        print_table(
            f"`{NORMALISE}` over a folder", header, (_batch(*folder, 1 if options.quick else 5) for folder in chosen)
        )


def _stream(programs: dict[str, list[str]], rows: int) -> list[tuple[str, str, str]]:
    generator = np.random.default_rng(0)
    figures = []
    with scratch_folder():
        with open("x.npy", "wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": (rows, _COLUMNS)}
            )
            block = generator.standard_normal((1024, _COLUMNS), np.float32)
            for _ in range(rows // len(block)):
                block.tofile(file)
        np.save("w.npy", generator.standard_normal(_COLUMNS, np.float32))
        np.save("y.npy", generator.standard_normal(rows, np.float32))
        for name, words in programs.items():
            usage = process_usage([*TCALC, words[0], "x=x.npy", *words[1:], "--quiet"])
            os.remove(words[-1])
            figures.append((name, f"{usage.seconds:.1f}", f"{usage.megabytes:.0f}"))
    return figures


def _batch(count: int, shape: tuple[int, int], target: float, rounds: int) -> list[object]:
    """Whole processes, taking turns, each into an empty folder."""
    commands = {
        "numpy": [sys.executable, "-c", LOOP],
        "tcalc": [*TCALC, NORMALISE, "x=raw/{id}.npy", "-o", "out/{id}.npy", "--quiet"],
    }
    usages: dict[str, list[Usage]] = {name: [] for name in commands}
    with scratch_folder():
        os.mkdir("raw")
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        for number in range(count):
            np.save(f"raw/{number}.npy", x * (number + 1))
        for _ in range(rounds):
            for name, command in commands.items():
                usages[name].append(process_usage(command))
                np.testing.assert_allclose(np.load(f"out/{count - 1}.npy"), (x - x.mean()) / x.std(), atol=1e-5)
                shutil.rmtree("out")
    loop, ours = min(usages["numpy"]), min(usages["tcalc"])
    return [
        f"{count:,} of {x.nbytes / 1024:,.0f} KiB",
        *(f"{figure:.2f}" for figure in (loop.seconds, ours.seconds, ours.seconds / loop.seconds, target)),
        *(f"{usage.megabytes:.0f}" for usage in (loop, ours)),
    ]
