"""The terminal: one console, one set of styles, and errors and notes in them."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from tcalc.errors import TcalcError, printable, quote

# Only the terminal's own sixteen colours, so that light and dark themes both stay legible.
STYLES = {
    "name": "bold",
    "heading": "bold",
    "dtype": "cyan",
    "shape": "cyan",
    "faint": "dim",
    "chart": "blue",
    "good": "green",
    "warning": "yellow",
    "bad": "bold red",
    "alarm": "bold reverse red",
    "error": "bold red",
    "note": "bold yellow",
    "hint": "bold cyan",
    "number": "magenta",
    "string": "green",
    "keyword": "bold",
    "function": "blue",
    "command": "bold cyan",
    "comment": "dim",
    "prompt": "bold green",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means a difference."""
        self.quiet = True
        raise BrokenPipeError


def make_console(color: str, *, stderr: bool = False, file: IO[str] | None = None, width: int | None = None) -> Console:
    """`color` is the value of --color. Strings are printed as they are: no markup, no emoji, no highlighting."""
    stream = file or (sys.stderr if stderr else sys.stdout)
    if isinstance(stream, io.TextIOWrapper) and stream.errors != "replace" and not stderr:
        # An encoding that has no block characters must not lose the numbers beside them.
        stream.reconfigure(errors="replace")
    plain = color == "never" or (color == "auto" and (bool(os.environ.get("NO_COLOR")) or not stream.isatty()))
    is_dumb = os.environ.get("TERM", "").lower() in ("dumb", "unknown")
    return _Console(
        file=stream,
        width=width,
        height=width and 25,  # with a width alone, rich takes a dumb terminal for 80 columns
        color_system=None if plain else "standard" if color == "always" and is_dumb else "auto",
        force_terminal=color == "always" or stream.isatty(),
        no_color=False,
        theme=Theme(STYLES, inherit=True),
        markup=False,
        emoji=False,
        highlight=False,
    )


def has_color_scale(console: Console) -> bool:
    return console.color_system in ("256", "truecolor")


def print_error(console: Console, error: TcalcError) -> None:
    """The words of `error: {error}`."""
    lines = [Text.assemble(("error: ", "error"), (printable(error.message), "heading"))]
    lines += [Text(line, "" if line.strip(" ^") else "error") for line in quote(error.spans)]
    if error.hint:
        lines.append(Text.assemble(("hint: ", "hint"), printable(error.hint)))
    print_prose(console, lines)


def print_note(console: Console, note: str, label: str = "note: ") -> None:
    first, *rest = map(printable, note.split("\n"))
    print_prose(console, [Text.assemble((label, "note"), first), *map(Text, rest)])


def print_prose(console: Console, lines: Iterable[Text]) -> None:
    """A terminal gets them broken between words. Indented ones quote source, which must stay over its carets."""
    for line in lines:
        is_broken = console.file.isatty() and not line.plain.startswith(" ")
        for part in line.divide(_breaks(line.plain, console.width)) if is_broken else [line]:
            part.rstrip()
            console.print(part, soft_wrap=True)


def _breaks(text: str, width: int) -> list[int]:
    """A word that is longer than a line stays whole, since it may be a path to copy."""
    breaks = [0]
    for word in re.finditer(r"\S+", text):
        if word.start() > breaks[-1] and cell_len(text[breaks[-1] : word.end()]) > width:
            breaks.append(word.start())
    return breaks[1:]
