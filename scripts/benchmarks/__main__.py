from __future__ import annotations

import argparse
import importlib

from scripts.benchmarks.measure import machine

PARTS = {
    "race": "every kind of work in memory, beside NumPy, PyTorch, JAX and torch.compile",
    "elementwise": "fused formulas and their gradients, beside those and numexpr",
    "convolution": "the layers of a ResNet with their gradients, beside PyTorch",
    "descent": "3,000 gradient steps on a small fit, beside PyTorch",
    "sizes": "from 2^10 to 2^26 elements, beside NumPy",
    "process": "start-up, and from files to files",
    "files": "larger than memory, and batches",
    "checkpoints": "comparing and averaging models, beside copying their files",
    "growth": "programs, containers and batches of ten times the size",
    "diff": "tcalc diff",
    "verdicts": "how often tcalc check is right, beside allclose",
    "repl": "the prompt",
}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description="Times tcalc beside its peers.")
    parser.add_argument("parts", nargs="*", help="; ".join(f"{name}: {what}" for name, what in PARTS.items()))
    parser.add_argument("--engine", choices=["numpy", "cupy"], default="numpy", help="cupy runs the GPU's race alone")
    parser.add_argument("--only", default="", help="just the workloads whose name holds this text")
    parser.add_argument("--quick", action="store_true", help="small sizes: checks the benchmark, and measures nothing")
    parser.add_argument("--chart", metavar="SVG", help="also draw the race")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    print(machine())
    for part in ["gpu"] if options.engine == "cupy" else options.parts or PARTS:
        importlib.import_module(f"scripts.benchmarks.{part}").run(options)


if __name__ == "__main__":
    main()
