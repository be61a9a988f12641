"""Lark, built from the grammar, and its tokens. Any text has tokens, since that of an editor is mostly unfinished."""

from __future__ import annotations

import contextlib
import keyword
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import lark
from lark.indenter import Indenter
from lark.lexer import LexerThread

from tcalc.cache import cache_file
from tcalc.syntax.builder import Builder
from tcalc.syntax.tree import Token

COMMAND = re.compile(r"[ \t]*(:\w*)[ \t]*")
"""What starts a command of the REPL."""
OPENERS = {"(": ")", "[": "]", "{": "}"}
CLOSERS = set(OPENERS.values())
KEYWORDS = set(keyword.kwlist) - {"True", "False", "None"}


class Blocks(Indenter):
    """Lines in brackets have been joined before it sees them."""

    NL_type, INDENT_type, DEDENT_type, tab_len = "_NEWLINE", "_INDENT", "_DEDENT", 8
    OPEN_PAREN_types = CLOSE_PAREN_types = ()  # type: ignore[assignment]
    always_accept = ("COMMENT", "OPEN_DOCSTRING", "OPEN_STRING", "STRAY")


@cache
def language() -> Any:
    with open(os.path.join(os.path.dirname(__file__), os.pardir, "grammar.lark"), encoding="utf-8") as file:
        grammar = file.read()
    cached = cache_file(f"grammar-{lark.__version__}-{sys.implementation.cache_tag}")
    options: dict[str, Any] = {"transformer": Builder(), "postlex": Blocks(), "cache": cached or False}
    built = lark.Lark(grammar, parser="lalr", lexer="basic", **options)
    if cached:
        with contextlib.suppress(OSError):
            os.chmod(cached, 0o600)  # whatever the umask, or the next run would not trust it
    return built


def tokens(text: str, start: int = 0, end: int | None = None) -> Iterator[Token]:
    """All but the spaces."""
    # A slice of its own spares Lark from counting the lines before it.
    thread: Any = LexerThread.from_text(language().parser.lexer.lexer, text[start:end])
    for token in thread.lex(None):
        yield Token(token.type, token.value, start + (token.start_pos or 0))
