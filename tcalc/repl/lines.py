"""Cutting text into the REPL's lines. One-shot runs ask `has_commands`, so this imports nothing heavy."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tcalc.errors import Script, Span
from tcalc.syntax import COMMAND, Token, tokens
from tcalc.syntax.lexer import CLOSERS, OPENERS
from tcalc.syntax.lines import indentation

PROMPT, CONTINUATION = ">>> ", "... "
INDENT = "    "


class Line(NamedTuple):
    """What one press of Enter runs: with open brackets or a block, several lines of text."""

    command: Span | None
    """Such as `:grad`."""
    source: Span
    """The statements, or the argument of the command. A comment at the end is left out."""
    is_silent: bool = False
    is_open: bool = False
    """Whether a bracket or a docstring is still open, or the line ends in a backslash or lacks its block."""
    has_block: bool = False
    """Whether indented lines belong to it."""


def lines_of(script: Script) -> Iterator[Line]:
    """All that hold more than a comment."""
    held: Line | None = None
    outermost, is_if = 0, False
    for line, found in _logical_lines(script):
        depth = indentation(script.text, found[0].start) if found else 0
        if held and not line.command:
            goes_on = found[0].text in ("elif", "else") and (is_if or held.has_block)
            if goes_on or (held.has_block and depth > outermost):
                source, has_block = held.source.through(line.source), held.has_block or _opens_block(found)
                held = Line(None, source, line.is_silent, line.is_open or _opens_block(found), has_block)
                continue
        if held:
            yield held
        held = line._replace(is_open=True, has_block=True) if _opens_block(found) and not line.command else line
        outermost, is_if = depth, bool(found) and not line.command and found[0].text == "if"
    if held:
        yield held


def _opens_block(line: list[Token]) -> bool:
    return bool(line) and line[-1].text == ":"


def _logical_lines(script: Script) -> Iterator[tuple[Line, list[Token]]]:
    text, position = script.text, 0
    while position < len(text):
        command = COMMAND.match(text, position)
        start = command.end() if command else position
        found: list[Token] = []
        depth, position = 0, len(text)
        for token in tokens(text, start):
            if token.text == "\n" and depth <= 0:
                position = token.end
                break
            # A string that is never closed has swallowed its brackets, and no further line can mend it.
            depth = 0 if token.kind == "OPEN_STRING" else depth + (token.text in OPENERS) - (token.text in CLOSERS)
            found += [token] * (token.kind != "COMMENT")
        if command or found:
            last = found[-1] if found else Token("", "", start)
            is_open = depth > 0 or last.kind == "OPEN_DOCSTRING" or (last.text == "\\" and not command)
            name = command and Span(script, *command.span(1))
            yield Line(name, Span(script, start, last.end), last.text == ";", is_open), found


def unquoted(argument: str) -> str:
    """A command's path may stand in quotes."""
    is_quoted = len(argument) > 1 and argument[0] in "\"'" and argument[0] == argument[-1]
    return argument[1:-1] if is_quoted else argument


def has_commands(script: Script) -> bool:
    # Inside brackets a line may start with the colon of a slice.
    return bool(re.search(r"(?m)^[ \t]*:", script.text)) and any(line.command for line in lines_of(script))


def is_unfinished(text: str) -> bool:
    """Whether Enter should start another line. A block goes on until an empty one."""
    lines = list(lines_of(Script(text)))
    if not lines or not (last := lines[-1]).has_block:
        return bool(lines) and last.is_open
    ends_empty = not text.rpartition("\n")[2].strip()
    return not ends_empty or (last.is_open and not last.source.text.endswith(":"))


def next_indentation(before: str) -> str:
    """For the line after the text: that of its last line, one level more in a new block, and one less after a jump."""
    line = before.rpartition("\n")[2]
    words = [token.text for token in tokens(line) if token.kind != "COMMENT"]
    margin = line[: len(line) - len(line.lstrip())]
    if words[-1:] == [":"]:
        return margin + INDENT
    is_jump = words[:1] in (["return"], ["break"], ["continue"], ["pass"]) and words[-1] not in ("(", "[", ",")
    return margin.removesuffix(INDENT) if is_jump else margin


def aligned_branch(above: str, line: str) -> str:
    """An `else` or `elif` that is indented like a body, moved under the nearest `if` that is less so."""
    margin = len(line) - len(line.lstrip())
    if re.fullmatch(r" +(else|elif\b[^:]*)", line):
        for found in reversed(re.findall(r"(?m)^( *)(?:if|elif)\b.*:", above)):
            if len(found) <= margin:
                return found + line.lstrip()
    return line
