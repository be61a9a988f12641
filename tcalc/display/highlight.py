"""Syntax highlighting. The prompt needs it before rich is loaded, so rich is imported on use."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import TYPE_CHECKING

from tcalc.dtypes import SPELLINGS
from tcalc.errors import printable
from tcalc.interpreter.library.modules import NUMBERS
from tcalc.interpreter.library.python import BUILTINS
from tcalc.ops.registry import FUNCTIONS
from tcalc.syntax import COMMAND, KEYWORDS, tokens

if TYPE_CHECKING:
    from rich.text import Text

_BY_KIND = {"NUMBER": "number", "STRING": "string", "OPEN_STRING": "string", "COMMENT": "comment"}
_BY_KIND["OPEN_DOCSTRING"] = "string"
_BY_NAME: list[tuple[str, Container[str]]] = [
    *(("dtype", SPELLINGS), ("function", FUNCTIONS), ("function", BUILTINS)),
    *(("number", NUMBERS), ("keyword", KEYWORDS)),
]


def styled_pieces(line: str, variables: Container[str] = ()) -> Iterator[tuple[str, str]]:
    """One line, as tokens that each have the name of a style or none."""
    done = 0
    if command := COMMAND.match(line):
        done = command.end(1)
        yield "command", line[:done]
    for token in tokens(line, done):
        style = _BY_KIND.get(token.kind, "")
        if token.text.isidentifier() and token.text not in variables:
            style = next((style for style, table in _BY_NAME if token.text in table), "")
        if style:
            yield "", line[done : token.start]
            yield style, token.text
            done = token.end
    yield "", line[done:]


def highlighted(line: str) -> Text:
    from rich.text import Text

    return Text.assemble(*((printable(text), style) for style, text in styled_pieces(line)))
