from __future__ import annotations

import argparse
import importlib
import re

from scripts.benchmarks.measure import ROOT, machine, printed_tables

PAGE, CHART = ROOT / "docs/performance.md", ROOT / "docs/race.svg"

PARTS = {
    "race": "every kind of work in memory, beside NumPy, PyTorch, JAX and torch.compile",
    "elementwise": "fused formulas and their gradients, beside those and numexpr",
    "convolution": "the layers of a ResNet with their gradients, beside PyTorch",
    "descent": "3,000 gradient steps on a small fit, and the gradient of a 300-step chain, beside PyTorch",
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
    parser.add_argument("--write", action="store_true", help="put the figures in docs/performance.md and its chart")
    options = parser.parse_args()
    if options.write:
        if options.only or options.quick or options.engine == "cupy":
            parser.error("--write needs whole tables of the CPU at full size")
        options.chart = options.chart or str(CHART)
        options.parts = options.parts or list(dict.fromkeys(re.findall(r"<!-- bench (\w+)", PAGE.read_text())))
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    print(machine())
    for part in ["gpu"] if options.engine == "cupy" else options.parts or PARTS:
        printed_tables.clear()
        importlib.import_module(f"scripts.benchmarks.{part}").run(options)
        if options.write:
            PAGE.write_text(with_tables(PAGE.read_text(), part, printed_tables))


def with_tables(page: str, part: str, tables: list[str]) -> str:
    """The page with each of a part's tables in place of the one under the mark with its number."""
    return re.sub(rf"(<!-- bench {part} (\d) -->\n\n)(\|.*\n)+", lambda mark: mark[1] + tables[int(mark[2]) - 1], page)


if __name__ == "__main__":
    main()
