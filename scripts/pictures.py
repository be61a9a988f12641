"""Draws the README's pictures from tcalc's real output: `python -m scripts.pictures`."""

from __future__ import annotations

import io
import subprocess
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

import tcalc
from scripts.benchmarks.measure import TCALC, scratch_folder
from tcalc.repl.loop import transcript

DOCS = Path(__file__).resolve().parents[1] / "docs"
WIDTH = 92
LINES = (
    "x = [[1, 2, 3], [4, 5, 6]]; y = [2, 0.5, 3];",
    ":grad x^y",
    ":formula grad(x^y, x)",
    "log(float32(randn(500, 500)) + 4)",
    ":plot t = linspace(-4, 4, 400); (t, gelu(t), grad(gelu(t), t))",
)
_COLORS = [(40, 44, 52), (240, 113, 120), (152, 195, 121), (229, 192, 123)]
_COLORS += [(97, 175, 239), (198, 140, 231), (86, 192, 204), (220, 223, 228)]
# rich's own template fetches a font from the web.
_TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix, .{unique_id}-title {{
    font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace;
    font-size: {char_height}px;
}}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def terminal(output: str) -> str:
    console = Console(file=io.StringIO(), width=WIDTH, record=True)
    text = Text.from_ansi(output.rstrip("\n"))
    # Each run of one style is placed on the grid by itself, whatever widths the reader's font has.
    text.highlight_regex(" +", "italic")
    for at in range(0, len(text), 2):
        if "\u2800" <= text.plain[at] <= "\u28ff":
            text.stylize("blink", at, at + 1)  # a style that SVG ignores
    console.print(text)
    theme = TerminalTheme((30, 33, 39), _COLORS[-1], _COLORS)
    return console.export_svg(title="tcalc", theme=theme, code_format=_TEMPLATE, unique_id="t", font_aspect_ratio=0.602)


def faulty_attention() -> str:
    """A kernel whose last block of queries loses its causal mask."""
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal((100, 64), "float32") for name in "qkv"}
    mask = np.tri(100, dtype=bool)
    mask[96:] = True
    tcalc.save("in.npz", inputs)
    tcalc.save("got.npy", tcalc.evaluate("softmax(where(mask, q @ k.T / 8, -inf)) @ v", {**inputs, "mask": mask}))
    Path("attention.tc").write_text("softmax(where(tri(100), q @ k.T / 8, -inf)) @ v")
    words = ["check", "-f", "attention.tc", *(f"{name}=in.npz:{name}" for name in inputs), "--got", "got.npy"]
    done = subprocess.run([*TCALC, *words, "--format", "pretty", "--color", "always"], capture_output=True, text=True)
    return f"$ tcalc {' '.join(words)}\n{done.stdout}"


def plot_faulty_port(path: Path) -> None:
    """24 residual layers in float64, and a float32 port that has the wrong GELU in one."""
    rng = np.random.default_rng(0)
    weights, start = rng.standard_normal((24, 64, 64), "float32") / 8, rng.standard_normal((32, 64), "float32")
    for name, dtype, faulty in (("ref", "float64", None), ("port", "float32", 15)):
        x, outputs = start.astype(dtype), {}
        for layer, w in enumerate(weights):
            source = f"x + gelu(layer_norm(x, 64) @ w, approximate={'tanh' if layer == faulty else 'none'!r})"
            x = outputs[f"layers.{layer}"] = tcalc.evaluate(source, {"x": x, "w": w})
        tcalc.save(f"{name}.npz", outputs)
    subprocess.run([*TCALC, "diff", "port.npz", "ref.npz", "--plot", str(path)], capture_output=True)


if __name__ == "__main__":
    (DOCS / "repl.svg").write_text(terminal(transcript(LINES, WIDTH, color="always")), encoding="utf-8")
    with scratch_folder():
        (DOCS / "check.svg").write_text(terminal(faulty_attention()), encoding="utf-8")
        plot_faulty_port(DOCS / "diff.svg")
