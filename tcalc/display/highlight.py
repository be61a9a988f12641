"""Syntax highlighting. The prompt needs them before rich is loaded, so that is imported on use."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from tcalc.dtypes import SPELLINGS
from tcalc.errors import printable
from tcalc.interpreter.scope import NUMBERS
from tcalc.ops.registry import FUNCTIONS
from tcalc.syntax import COMMAND, tokens

if TYPE_CHECKING:
    from rich.text import Text

_BY_KIND = {"NUMBER": "number", "STRING": "string", "OPEN_STRING": "string", "COMMENT": "comment"}


def styled_pieces(line: str, variables: Container[str] = ()) -> Iterator[tuple[str, str]]:
    """One line, as tokens that each have the name of a style or none."""
    done = 0
    if command := COMMAND.match(line):
        done = command.end(1)
        yield "command", line[:done]
    for token in tokens(line, done):
        style = _BY_KIND.get(token.kind, "")
        if token.kind == "NAME" and token.text not in variables:
            tables = (("dtype", SPELLINGS), ("function", FUNCTIONS), ("number", NUMBERS))
            style = next((style for style, table in tables if token.text in table), "")
        if style:
            yield "", line[done : token.start]
            yield style, token.text
            done = token.end
    yield "", line[done:]


def highlighted(line: str) -> Text:
    from rich.text import Text

    return Text.assemble(*((printable(text), style) for style, text in styled_pieces(line)))
