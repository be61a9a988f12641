"""Driving the LALR parser, and saying in the user's words what it could not read."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Container
from functools import cache
from typing import Any, NamedTuple

import lark

from tcalc.cache import cache_file
from tcalc.errors import FileError, LimitError, Script, Span, shorten
from tcalc.syntax.builder import Builder, unquoted
from tcalc.syntax.indentation import laid_out
from tcalc.syntax.lexer import CLOSERS, OPENERS, Token, tokens
from tcalc.syntax.tree import Mistake, Syntax

MAX_LENGTH = 1 << 20
_FSTRING = re.compile("[rR]?[fF]")
_TEXT_OR_FIELD = re.compile(r"(?:[^{}]|\{\{|\}\})+|\{|\}")
_FORMAT = re.compile(r"(=\s*)?(?:!([rs]))?(?::((?:[^{}]|\{[^{}]*\})*))?\}")


def read_script(path: str) -> Script:
    """`-` is stdin."""
    import webencodings

    # UTF-16 takes two bytes for each character, and one more shows that the limit is passed.
    most = 4 * MAX_LENGTH + 4
    try:
        if path == "-":
            data = sys.stdin.buffer.read(most)
        else:
            with open(path, "rb") as file:
                data = file.read(most)
    except OSError as error:
        raise FileError.from_os(path, "read", error) from None
    return Script(webencodings.decode(data, "utf-8")[0], "" if path == "-" else path)


def parse(script: Script, start: int = 0, end: int | None = None, bound: Container[str] = ()) -> list[Syntax]:
    """The statements of a script, or of a part of it. A keyword that is `bound` to a value is a name."""
    if len(script.text) > MAX_LENGTH:
        message = f"the program has {len(script.text):,} characters, and the limit is 1 MB"
        raise LimitError(message, hint="keep large tensors in files")
    try:
        return _statements(script.text, start, len(script.text) if end is None else end, bound)
    except Mistake as mistake:
        raise mistake.kind(mistake.message, hint=mistake.hint, at=Span(script, mistake.start, mistake.end)) from None


class _FormattedString(NamedTuple):
    """A token that has been parsed already."""

    syntax: Syntax
    type: str = "STRING"


def _statements(text: str, start: int, end: int, bound: Container[str]) -> list[Syntax]:
    parser: Any = _parser().parse_interactive()
    previous = token = Token("", "", start)
    try:
        for token in laid_out(text, start, end, bound):
            if token.kind == "STRING" and _FSTRING.match(token.text):
                inside = unquoted(token)
                formatted = _formatted(text, inside.start, inside.end, bound)
                parser.feed_token(_FormattedString(formatted._replace(start=token.start, end=token.end)))
            else:
                parser.feed_token(token)
            previous = token
        return parser.feed_token(token := Token("$END", "", previous.end))
    except lark.UnexpectedToken:
        raise _unexpected(token, previous) from None


def _formatted(text: str, start: int, end: int, bound: Container[str]) -> Syntax:
    """The inside of an f-string, or a format in it."""
    parts, position = [], start
    while found := _TEXT_OR_FIELD.match(text, position, end):
        if found[0] not in ("{", "}"):
            parts.append(Syntax("literal", found[0].replace("{{", "{").replace("}}", "}"), (), *found.span()))
            position = found.end()
            continue
        stop = _end_of_expression(text, found.end(), end)
        closing = _FORMAT.match(text, stop, end)
        values = _statements(text, found.end(), stop, bound) if closing and found[0] == "{" else []
        if not closing or len(values) != 1 or _is_statement(values[0]):
            raise Mistake("this is no field of an f-string", *found.span(), "write {x}, {x:.3f}, or {{ for a brace")
        if closing[1]:
            parts.append(Syntax("literal", text[found.end() : closing.end(1)], (), found.end(), stop))
        spec = _formatted(text, *(closing.span(3) if closing[3] else (stop, stop)), bound)
        parts.append(Syntax("field", closing[2], (values[0], spec), found.start(), position := closing.end()))
    return Syntax("fstring", None, tuple(parts), start, end)


def _is_statement(syntax: Syntax) -> bool:
    return syntax.kind in ("update", "import", "del", "assert", "raise")


def _end_of_expression(text: str, start: int, end: int) -> int:
    depth = 0
    for token in tokens(text, start, end):
        if not depth and token.text in ("}", ":", "!", "=", ";", "\n"):
            return token.start
        depth += (token.text in OPENERS) - (token.text in CLOSERS)
    return end


@cache
def _parser() -> lark.Lark:
    with open(os.path.join(os.path.dirname(__file__), "grammar.lark"), encoding="utf-8") as file:
        grammar = file.read()
    cached = cache_file(f"grammar-{lark.__version__}-{sys.implementation.cache_tag}")
    parser = lark.Lark(grammar, parser="lalr", lexer="basic", transformer=Builder(), cache=cached or False)
    if cached:
        with contextlib.suppress(OSError):
            os.chmod(cached, 0o600)  # whatever the umask, or the next run would not trust it
    return parser


def _unexpected(token: Token, previous: Token) -> Mistake:
    if token.kind in ("$END", "_BREAK", "_DEDENT"):
        return Mistake("the expression ends too early", previous.end, previous.end + 1)
    if token.kind in ("ELSE", "ELIF"):
        hint = "it must be indented just as its if is"
    elif previous.text in ("global", "nonlocal", "yield"):
        hint = f"there is no {previous.text}: return the value"
    elif token.text == "@" and previous.kind in ("", "_BREAK", "_INDENT"):
        hint = "there are no decorators: leave this line out"
    elif token.kind in ("NAME", "NUMBER"):
        hint = "an operator or a comma is missing; a product needs *"
    else:
        hint = "write == to compare" * (token.text == "=")
    return Mistake(f"unexpected '{shorten(token.text)}'", token.start, token.end, hint)
