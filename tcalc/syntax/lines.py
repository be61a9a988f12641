"""Logical lines: between Lark's lexer and its indenter, brackets are matched and printed tensors found."""

from __future__ import annotations

from collections.abc import Iterator

import lark
from lark.indenter import DedentError

from tcalc.errors import LimitError
from tcalc.syntax.lexer import CLOSERS, KEYWORDS, OPENERS, Blocks, tokens
from tcalc.syntax.printed import printed_token
from tcalc.syntax.tree import MAX_NESTING, Mistake, Token

_ENDS_AN_OPERAND = {"NAME", "NUMBER", "STRING", "ELLIPSIS", "RPAR", "RSQB", "RBRACE", "PRINTED"}
_STRAY_HINTS = {"!": "write ~ for not, and != for not equal", "−": "write - for minus", "×": "write * for times"}


def indentation(text: str, position: int) -> int:
    """That of the line in which this position lies."""
    before = text[text.rfind("\n", 0, position) + 1 : position].expandtabs()
    return len(before) - len(before.lstrip())


def laid_out(text: str, start: int, end: int) -> Iterator[Token]:
    """The tokens that the grammar expects. The first line's indentation is the margin."""
    blocks, lines = Blocks(), list(_logical_lines(text, start, end))
    margin = indentation(text, lines[0][0].start) if lines else 0
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        yield from _with_printed(text, line)
        depth = indentation(text, following[0].start) - margin if following else 0
        first = following[0] if following else line[-1]
        try:
            if depth < 0:
                raise DedentError
            for found in blocks.handle_NL(lark.Token("_NEWLINE", "\n" + " " * depth)):
                yield Token(found.type, "", line[-1].end if found.type == "_NEWLINE" else first.start)
        except DedentError:
            raise Mistake("this line's indentation matches no block", first.start, first.end) from None


def _logical_lines(text: str, start: int, end: int) -> Iterator[list[Token]]:
    """Without comments. An open bracket continues a line."""
    line: list[Token] = []
    opened: list[Token] = []
    for token in tokens(text, start, end):
        if token.kind in ("OPEN_STRING", "OPEN_DOCSTRING"):
            raise Mistake("this string is never closed", token.start, token.start + 1)
        if token.kind == "STRAY":
            hint = _STRAY_HINTS.get(token.text, "")
            raise Mistake(f"unexpected character '{token.text}'", token.start, token.end, hint)
        if token.text in OPENERS:
            opened.append(token)
            if len(opened) > MAX_NESTING:
                message = f"brackets nest more than {MAX_NESTING} deep, which is the limit"
                raise Mistake(message, token.start, token.end, kind=LimitError)
        elif token.text in CLOSERS and opened and OPENERS[opener := opened.pop().text] != token.text:
            raise Mistake(f"'{token.text}' does not close '{opener}'", token.start, token.end)
        if token.text == "\n" and line and not opened:
            yield line
            line = []
        elif token.kind in ("ELIF", "ELSE") and line and line[-1].text == ";":
            line[-1:] = line[-1]._replace(kind="_NEWLINE"), token  # A whole `if` fits on a command line.
        elif token.kind not in ("_NEWLINE", "COMMENT"):
            line.append(token._replace(kind="RESERVED") if token.kind == "NAME" and token.text in KEYWORDS else token)
    if opened:
        raise Mistake(f"this '{opened[-1].text}' is never closed", opened[-1].start, opened[-1].end)
    if line:
        yield line


def _with_printed(text: str, line: list[Token]) -> Iterator[Token]:
    """What NumPy and PyTorch print but Python cannot read, `[1. 2.]` and `grad_fn=<MulBackward0>`, is one token."""
    previous = Token("", "", 0)
    for at, token in enumerate(line):
        if token.start < previous.end:
            continue
        if token.text == "[" and previous.kind not in _ENDS_AN_OPERAND:
            token = printed_token(text, token.start) or token
        elif token.text == "<" and previous.text == "=" and [each.text for each in line[at + 2 : at + 3]] == [">"]:
            token = Token("STRING", text[token.start : line[at + 2].end], token.start)
        yield (previous := token)
