"""Cutting text into the REPL's lines. One-shot runs ask `has_commands`, so this imports nothing heavy."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tcalc.errors import Script, Span
from tcalc.syntax import COMMAND, tokens

PROMPT, CONTINUATION = ">>> ", "... "


class Line(NamedTuple):
    """What one press of Enter runs: with open brackets, several lines of text."""

    command: Span | None
    """Such as `:grad`."""
    source: Span
    """The statements, or the argument of the command. A comment at the end is left out."""
    is_silent: bool = False
    is_open: bool = False


def lines_of(script: Script) -> Iterator[Line]:
    """All that hold more than a comment."""
    text, position = script.text, 0
    while position < len(text):
        command = COMMAND.match(text, position)
        start = end = command.end() if command else position
        depth, is_silent, position = 0, False, len(text)
        for token in tokens(text, start):
            if token.text == "\n" and depth <= 0:
                position = token.end
                break
            # A string that is never closed has swallowed its brackets, and no further line can mend it.
            depth = 0 if token.kind == "OPEN_STRING" else depth + (token.text in "([") - (token.text in ")]")
            if token.kind != "COMMENT":
                end, is_silent = token.end, token.text == ";"
        if command or end > start:
            yield Line(command and Span(script, *command.span(1)), Span(script, start, end), is_silent, depth > 0)


def has_commands(script: Script) -> bool:
    # Inside brackets a line may start with the colon of a slice.
    return bool(re.search(r"(?m)^[ \t]*:", script.text)) and any(line.command for line in lines_of(script))


def is_unfinished(text: str) -> bool:
    return any(line.is_open for line in lines_of(Script(text)))
