from __future__ import annotations

import argparse
import importlib
import re

from scripts.benchmarks.measure import ROOT, machine, printed_tables

PAGES, CHART = [ROOT / f"docs/{page}.md" for page in ("performance", "check", "stress")], ROOT / "docs/race.svg"

_MODULES = {
    "peers.race": "every kind of work in memory, beside NumPy, PyTorch, JAX and torch.compile",
    "peers.families": "every function in the tests' table of samples at three sizes, beside NumPy or SciPy",
    "peers.elementwise": "fused formulas and their gradients, beside those and numexpr",
    "peers.convolution": "the layers of a ResNet with their gradients, beside PyTorch",
    "peers.descent": "3,000 gradient steps on a small fit, and the gradient of a long chain, beside PyTorch",
    "peers.sizes": "from 2^10 to 2^26 elements, beside NumPy",
    "processes.process": "start-up, and from files to files",
    "processes.files": "larger than memory, and batches",
    "processes.checkpoints": "comparing and averaging models, beside copying their files",
    "processes.growth": "programs, containers and batches of ten times the size",
    "processes.diff": "tcalc diff",
    "verdicts": "how often tcalc check is right, beside allclose",
    "stress": "what tcalc.stress finds in faulty kernels, and in honest ones",
    "processes.repl": "the prompt",
}
PARTS = {module.rpartition(".")[2]: module for module in _MODULES}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench", description="Times tcalc beside its peers.")
    parser.add_argument("parts", nargs="*", help="; ".join(f"{name}: {_MODULES[PARTS[name]]}" for name in PARTS))
    parser.add_argument("--engine", choices=["numpy", "cupy"], default="numpy", help="cupy runs the GPU's race alone")
    parser.add_argument("--only", default="", help="just the workloads whose name holds this text")
    parser.add_argument("--quick", action="store_true", help="small sizes: checks the benchmark, and measures nothing")
    parser.add_argument("--chart", metavar="SVG", help="also draw the race")
    parser.add_argument("--write", action="store_true", help="put the figures and the chart in the manual")
    options = parser.parse_args()
    if options.write:
        if options.only or options.quick or options.engine == "cupy":
            parser.error("--write needs whole tables of the CPU at full size")
        options.chart = options.chart or str(CHART)
        marked = re.findall(r"<!-- bench (\w+)", "".join(page.read_text() for page in PAGES))
        options.parts = options.parts or list(dict.fromkeys(marked))
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    print(machine())
    if options.engine == "cupy":
        importlib.import_module("scripts.benchmarks.peers.gpu").run(options)
        return
    for part in options.parts or PARTS:
        printed_tables.clear()
        importlib.import_module(f"scripts.benchmarks.{PARTS[part]}").run(options)
        if options.write:
            for page in PAGES:
                page.write_text(with_tables(page.read_text(), part, printed_tables))


def with_tables(page: str, part: str, tables: list[str]) -> str:
    """The page with each of a part's tables in place of the one under the mark with its number."""
    return re.sub(rf"(<!-- bench {part} (\d) -->\n\n)(\|.*\n)+", lambda mark: mark[1] + tables[int(mark[2]) - 1], page)


if __name__ == "__main__":
    main()
