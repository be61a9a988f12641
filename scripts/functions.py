"""The function reference, made from the table of functions by running each example."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tcalc.display.tensors.plain import plain
from tcalc.engine import Settings
from tcalc.errors import Script
from tcalc.ops.registry import FUNCTIONS, Function
from tcalc.session import Session, named_results

PAGE = Path(__file__).resolve().parent.parent / "docs" / "functions.md"
# Few enough that every machine's math library gives the same page.
DIGITS = 4
FAMILIES = (
    "arithmetic",
    "exponential",
    "trigonometric",
    "activations",
    "neural networks",
    "special",
    "complex",
    "logic",
    "reductions",
    "along an axis",
    "searching",
    "shape",
    "linear algebra",
    "Fourier transforms",
    "fitting",
    "creation",
    "random",
    "casts",
    "sparse",
    "derivatives",
    "files",
)
INTRODUCTION = f"""\
# Functions

<!-- Written by scripts/functions. Edit the definitions of the functions instead. -->

Names, arguments and defaults are NumPy's. `f(x, ...)` can also be written `x.f(...)` or `np.f(x, ...)`. Functions with
a floating result have gradients: [the language](language.md) gives the conventions, the exceptions and the dtypes.
Results are shown to {DIGITS} digits, and `x.npy` holds `[1, 2, 3]`.
"""


def result_of(example: str) -> str:
    session = Session(Settings(jit="never"), lambda note: None, seed=0)
    results = named_results(session.last_statement(Script(example)))
    texts = ["".join(plain(tensor, DIGITS)) for tensor in session.compute(list(results.values()))]
    return " ".join((texts[0] if "out" in results else f"({', '.join(texts)})").split())


def row(function: Function) -> str:
    # A summary is plain text, in which Markdown would take * and < for its own.
    summary = re.sub(r"[*<\[~]", r"\\\g<0>", function.summary)
    if function.aliases:
        summary += f" Also {', '.join(f'`{alias}`' for alias in function.aliases)}."
    cells = (f"`{function.usage}`", summary, f"`{function.example}`", f"`{result_of(function.example)}`")
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def lines() -> Iterator[str]:
    functions = sorted(set(FUNCTIONS.values()), key=lambda function: function.name)
    families = sorted({function.family for function in functions}, key=FAMILIES.index)
    yield INTRODUCTION
    yield " · ".join(f"[{family}](#{family.replace(' ', '-')})" for family in families)
    for family in families:
        yield f"\n## {family.capitalize()}\n\n| function | what it gives | example | result |\n|---|---|---|---|"
        yield from (row(function) for function in functions if function.family == family)


def page() -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.save("x.npy", np.array([1.0, 2, 3]))
        return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
