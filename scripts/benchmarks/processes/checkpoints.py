"""Comparing and averaging made-up checkpoints of GPT-2's shapes, beside copying their files."""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

import numpy as np
import torch

import tcalc
from scripts.benchmarks.measure import TCALC, Usage, print_table, process_usage, scratch_folder

SOUP = ["(a + b) / 2", "b=b.safetensors:{k}", "-o", "out/soup.safetensors:{k}"]
# The files that each reads, and its arguments.
JOBS = {
    "diff of a .pt and a .safetensors": (["a.pt", "a.safetensors"], ["diff", "a.pt", "a.safetensors"]),
    "soup of two .safetensors": (["a.safetensors", "b.safetensors"], [*SOUP, "a=a.safetensors:{k}"]),
    "soup of a .pt and a .safetensors": (["a.pt", "b.safetensors"], [*SOUP, "a=a.pt:{k}"]),
    "to bfloat16": (["a.safetensors"], ["a", "a=a.safetensors:{k}", "-o", "out/a.safetensors:{k}", "--store", "bf16"]),
}


def run(options: argparse.Namespace) -> None:
    with scratch_folder():
        _write(*((2, 64) if options.quick else (12, 768)))
        title = f"Checkpoints of {os.path.getsize('a.pt') / 1e6:.0f} MB (target: twice the copy, and under 200 MB)"
        rows = ([name, *_race(*job, 1 if options.quick else 3)] for name, job in JOBS.items() if options.only in name)
        print_table(title, ["job", "cp, s", "tcalc, s", "ratio", "tcalc MB"], rows)


def _write(layers: int, width: int) -> None:
    shapes = {"wte": (50257, width), "wpe": (1024, width)}
    for layer in range(layers):
        for name, (rows, columns) in {"qkv": (1, 3), "proj": (1, 1), "up": (1, 4), "down": (4, 1)}.items():
            shapes[f"h.{layer}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"h.{layer}.{name}.bias"] = (columns * width,)
        shapes |= {f"h.{layer}.ln_{n}.{part}": (width,) for n in (1, 2) for part in ("weight", "bias")}
    generator = np.random.default_rng(0)
    weights = {key: torch.from_numpy(generator.random(shape, np.float32)) for key, shape in shapes.items()}
    torch.save(weights, "a.pt")
    tcalc.save("a.safetensors", weights)
    tcalc.save("b.safetensors", {key: weight.add_(1) for key, weight in weights.items()})


def _race(files: list[str], words: list[str], rounds: int) -> list[str]:
    """Whole processes, taking turns, each into an empty folder."""
    commands = {"cp": ["cp", *files, "out"], "tcalc": [*TCALC, *words, "--quiet"]}
    usages: dict[str, list[Usage]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            os.mkdir("out")
            usages[name].append(process_usage(command))
            if Path("out/soup.safetensors").exists():
                want = tcalc.load("a.safetensors:wpe") + 0.5
                np.testing.assert_allclose(tcalc.load("out/soup.safetensors:wpe"), want, rtol=1e-6)
            shutil.rmtree("out")
    copy, ours = min(usages["cp"]), min(usages["tcalc"])
    return [f"{copy.seconds:.2f}", f"{ours.seconds:.2f}", f"{ours.seconds / copy.seconds:.1f}", f"{ours.megabytes:.0f}"]
