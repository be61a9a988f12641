"""Draws docs/repl.svg from the REPL's real output: `python -m scripts.picture`."""

from __future__ import annotations

import io
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tcalc.repl.loop import transcript

PATH = Path(__file__).resolve().parents[1] / "docs" / "repl.svg"
WIDTH = 92
LINES = (
    "x = [[1, 2, 3], [4, 5, 6]]; y = [2, 0.5, 3];",
    ":grad x^y",
    ":formula grad(x^y, x)",
    "log(float32(randn(500, 500)) + 4)",
    ":plot t = linspace(-4, 4, 400); grad(gelu(t), t)",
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


def picture() -> str:
    console = Console(file=io.StringIO(), width=WIDTH, record=True)
    text = Text.from_ansi(transcript(LINES, WIDTH, color="always").rstrip("\n"))
    # Each run of one style is placed on the grid by itself, whatever widths the reader's font has.
    text.highlight_regex(" +", "italic")
    for at in range(0, len(text), 2):
        if "\u2800" <= text.plain[at] <= "\u28ff":
            text.stylize("blink", at, at + 1)  # a style that SVG ignores
    console.print(text)
    theme = TerminalTheme((30, 33, 39), _COLORS[-1], _COLORS)
    return console.export_svg(title="tcalc", theme=theme, code_format=_TEMPLATE, unique_id="t", font_aspect_ratio=0.602)


if __name__ == "__main__":
    PATH.write_text(picture(), encoding="utf-8")
