"""Cutting text into tokens. It takes any text, since that of an editor is mostly unfinished."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

COMMAND = re.compile(r"[ \t]*(:\w*)[ \t]*")
"""What starts a command of the REPL."""
OPENERS = {"(": ")", "[": "]", "{": "}"}
CLOSERS = set(OPENERS.values())

DIGITS = "[0-9]+(?:_[0-9]+)*"
_SYMBOLS = {
    "(": "LPAR",
    ")": "RPAR",
    "[": "LSQB",
    "]": "RSQB",
    "{": "LBRACE",
    "}": "RBRACE",
    ":": "COLON",
    ",": "COMMA",
    "|": "BAR",
    "&": "AMPERSAND",
    "+": "PLUS",
    "-": "MINUS",
    "*": "STAR",
    "~": "TILDE",
    ".": "_DOT",
    "=": "_EQUALS",
}
_FORMS = {
    "SPACE": r"[ \t\r\f]+|\\\r?\n",
    "NUMBER": (
        "0[xX](?:_?[0-9a-fA-F])+|0[bB](?:_?[01])+|0[oO](?:_?[0-7])+"
        rf"|(?:{DIGITS}(?:\.(?:{DIGITS})?)?|\.{DIGITS})(?:[eE][+-]?{DIGITS})?[jJ]?"
    ),
    # No escapes, so that a Windows path can be pasted.
    "STRING": r"""(?:[fF][rR]?|[rR][fF]?)?(?:"{3}(?s:.*?)"{3}|'{3}(?s:.*?)'{3}|(?!"{3}|'{3})(?:"[^"\n]*"|'[^'\n]*'))""",
    "OPEN_DOCSTRING": r"""(?:"{3}|'{3})(?s:.*)""",
    "OPEN_STRING": "[\"'].*",
    "NAME": r"[^\W\d]\w*",
    "COMMENT": "#.*",
    "_BREAK": "[\n;]",
    "ELLIPSIS": r"\.\.\.",
    "UPDATE": r"(?:\*\*|//|<<|>>|[-+*/%@&|^])=(?!=)",
    "_ARROW": "->",
    "SHIFT": "<<|>>",
    "COMPARE": "[<>]=?|[=!]=",
    "POWER": r"\*\*|\^",
    "TIMES": "//|[/%@]",
    "STRAY": ".",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{form})" for kind, form in _FORMS.items()))


class Token(NamedTuple):
    """`kind` is a terminal of the grammar, or COMMENT, or for what is none OPEN_STRING, OPEN_DOCSTRING or STRAY."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def type(self) -> str:
        """Lark's word for the kind."""
        return self.kind


def tokens(text: str, start: int = 0, end: int | None = None) -> Iterator[Token]:
    """All but the spaces. Keywords are still names here."""
    for found in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if (kind := found.lastgroup or "") != "SPACE":
            yield Token(_SYMBOLS.get(found[0], kind) if kind == "STRAY" else kind, found[0], found.start())
