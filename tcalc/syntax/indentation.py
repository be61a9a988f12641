"""Python's layout rules, between the lexer and the parser: logical lines, indented blocks and soft keywords.

No word is reserved. One is a keyword only where a name would be a syntax error, so `in = 1; in + 1` is a program.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from tcalc.errors import LimitError
from tcalc.syntax.lexer import CLOSERS, OPENERS, Token, tokens
from tcalc.syntax.printed import printed_token
from tcalc.syntax.tree import MAX_NESTING, Mistake

MAX_BLOCK_NESTING = 50
_AFTER_AN_OPERAND = {
    **{word: word.upper() for word in ("if", "else", "for", "and", "or", "import")},
    "as": "_AS",
    "in": "COMPARE",
    "is": "COMPARE",
    "not": "COMPARE",
}
_HEADERS = {"def", "for", "if", "elif", "else", "with"}
_REFUSED_HEADERS = {
    "while": ("there is no while, so that every program ends", "write for i in range(1000):, and leave it with break"),
    "class": ("there are no classes", "write a def, and pass it the weights; tcalc.from_torch translates a module"),
    "try": ("there is no try: an error ends the program", ""),
}
KEYWORDS = {*_AFTER_AN_OPERAND, *_HEADERS, "from", "lambda", "return", "break", "continue", "pass", "assert", "del"}
_ENDS_AN_OPERAND = {"NAME", "NUMBER", "STRING", "ELLIPSIS", "RPAR", "RSQB", "RBRACE", "PRINTED"}
_STRAY_HINTS = {"!": "write ~ for not, and != for not equal", "−": "write - for minus", "×": "write * for times"}
_END = Token("_BREAK", "", 0)


class _Block(NamedTuple):
    keyword: str
    header: int
    """The indentation of the line that opened it."""
    body: float
    """That of its statements: infinite if they follow on that line, and NaN until the first is seen."""


def laid_out(text: str, start: int, end: int, bound: Container[str]) -> Iterator[Token]:
    """The tokens that the grammar expects. `bound` are the names that the user has given values."""
    lines = list(_logical_lines(text, start, end))
    layout = _Layout(text, {word for word in ("not", "assert", "pass") if word in bound or _is_bound(word, lines)})
    for line in lines:
        yield from layout.start_line(line)
        yield from layout.line(line)
    if lines:
        yield from layout.finish(lines[-1][-1])


def _logical_lines(text: str, start: int, end: int) -> Iterator[list[Token]]:
    """Without comments. An open bracket continues a line."""
    line: list[Token] = []
    opened: list[Token] = []
    for token in tokens(text, start, end):
        if token.kind in ("OPEN_STRING", "OPEN_DOCSTRING"):
            raise Mistake("this string is never closed", token.start, token.start + 1)
        if token.kind == "STRAY":
            raise Mistake(f"unexpected character '{token.text}'", *_place(token), _STRAY_HINTS.get(token.text, ""))
        if token.text in OPENERS:
            opened.append(token)
            if len(opened) > MAX_NESTING:
                message = f"brackets nest more than {MAX_NESTING} deep, which is the limit"
                raise Mistake(message, *_place(token), kind=LimitError)
        elif token.text in CLOSERS and opened and OPENERS[opener := opened.pop().text] != token.text:
            raise Mistake(f"'{token.text}' does not close '{opener}'", *_place(token))
        if token.text == "\n" and line and not opened:
            yield line
            line = []
        elif token.text != "\n" and token.kind != "COMMENT":
            line.append(token)
    if opened:
        raise Mistake(f"this '{opened[-1].text}' is never closed", *_place(opened[-1]))
    if line:
        yield line


def _place(token: Token) -> tuple[int, int]:
    return token.start, token.end


def _is_bound(word: str, lines: list[list[Token]]) -> bool:
    """Whether the program makes the word a variable, a parameter or a function. `not (a)` can then be a call."""
    for line in lines:
        for at, token in enumerate(line):
            if token.text == word and at + 1 < len(line):
                rest = _outside_brackets(line, at + 1)
                if line[at + 1].text in ("=", ",", ")") or (line[at + 1].text == "(" and next(rest, _END).text == "="):
                    return True
    return False


def _outside_brackets(line: Sequence[Token], start: int) -> Iterator[Token]:
    depth = 0
    for at in range(start, len(line)):
        if not depth and line[at].text not in OPENERS:
            yield line[at]
        depth += (line[at].text in OPENERS) - (line[at].text in CLOSERS)


def is_header(line: Sequence[Token], at: int = 0) -> bool:
    """Whether the statement that starts here has a block."""
    if line[at].text not in _HEADERS and line[at].text not in _REFUSED_HEADERS:
        return False
    return next((token.text for token in _outside_brackets(line, at) if token.text in (":", ";", "=")), "") == ":"


def indentation(text: str, position: int) -> int:
    """That of the line in which this position lies."""
    before = text[text.rfind("\n", 0, position) + 1 : position].expandtabs()
    return len(before) - len(before.lstrip())


def _starts_an_operand(line: Sequence[Token], at: int) -> bool:
    """Whether the token here could not follow a name."""
    token, following = (line[place] if place < len(line) else _END for place in (at, at + 1))
    if token.kind == "NAME":
        return token.text not in _AFTER_AN_OPERAND or (token.text == "not" and following.text != "in")
    return token.kind in ("NUMBER", "STRING", "TILDE", "LBRACE")


class _Layout:
    def __init__(self, text: str, names: Container[str]) -> None:
        self._text = text
        self._names = names
        """Words that would be keywords before a bracket or a sign, were they not the user's."""
        self._blocks: list[_Block] = []
        self._indentation = 0

    def start_line(self, line: list[Token]) -> Iterator[Token]:
        """Closes the blocks that end before this line. Outside of blocks, indentation means nothing."""
        blocks, first = self._blocks, line[0]
        depth = self._indentation = indentation(self._text, first.start)
        if blocks and math.isnan(blocks[-1].body):
            if depth <= blocks[-1].header:
                raise Mistake(f"this must be indented, as the body of the {blocks[-1].keyword}", *_place(first))
            blocks[-1] = blocks[-1]._replace(body=depth)
            return
        boundary, closed = first._replace(text=""), None
        while blocks and depth < blocks[-1].body:
            closed = blocks.pop()
            yield boundary._replace(kind="_DEDENT")
        if depth > blocks[-1].body if blocks else closed and closed.header < depth < closed.body < math.inf:
            raise Mistake("this line's indentation matches no block", *_place(first))
        if not (closed and first.text in ("elif", "else") and is_header(line)):
            yield boundary._replace(kind="_BREAK")

    def finish(self, last: Token) -> Iterator[Token]:
        if self._blocks and math.isnan(self._blocks[-1].body):
            raise Mistake(f"the {self._blocks[-1].keyword} has no body", *_place(last))
        return (Token("_DEDENT", "", last.end) for _ in self._blocks)

    def line(self, line: list[Token]) -> Iterator[Token]:
        at, depth, previous, header = 0, 0, "_BREAK", ""
        open_loops: list[int] = []  # the depth of each `for` that waits for its `in`
        while at < len(line):
            token, after_operand = line[at], previous in _ENDS_AN_OPERAND
            following = line[at + 1] if at + 1 < len(line) else _END
            if token.kind == "NAME":
                if previous in ("_BREAK", "_INDENT", "_DEDENT") and not depth and (kind := self._opening(line, at)):
                    token, header = token._replace(kind=kind), token.text if token.text in _HEADERS else ""
                elif token.text == "in" and open_loops[-1:] == [depth] and (after_operand or previous == "COMMA"):
                    token = token._replace(kind="IN")
                    open_loops.pop()
                elif after_operand and (token.text, following.text) in (("is", "not"), ("not", "in")):
                    token, at = Token("COMPARE", f"{token.text} {following.text}", token.start), at + 1
                elif after_operand and token.text != "not":
                    token = token._replace(kind=_AFTER_AN_OPERAND.get(token.text, "NAME"))
                elif not after_operand and previous != "_DOT" and self._is_prefix(line, at):
                    token = token._replace(kind=token.text.upper())
                open_loops += [depth] * (token.kind == "FOR")
            elif token.text == "[" and not after_operand and (printed := printed_token(self._text, token.start)):
                token = printed
                at = next(place for place in itertools.count(at) if line[place].end == printed.end)
            elif token.text == "<" and previous == "_EQUALS" and [t.text for t in line[at + 2 : at + 3]] == [">"]:
                token, at = Token("STRING", f"'{following.text}'", token.start), at + 2  # grad_fn=<MulBackward0>
            elif token.text == ":" and header and not depth:
                yield token
                token = self._open(header, token, is_inline=following is not _END)
                header = ""
            elif token.text == ";" and following.text in ("elif", "else") and is_header(line, at + 1) and self._blocks:
                self._blocks.pop()
                token = token._replace(kind="_DEDENT")
            yield token
            depth += (token.text in OPENERS) - (token.text in CLOSERS)
            at, previous = at + 1, token.kind
        if header:
            raise Mistake(f"the {header} needs a colon here", line[-1].end, line[-1].end + 1)

    def _open(self, keyword: str, colon: Token, *, is_inline: bool) -> Token:
        self._blocks.append(_Block(keyword, self._indentation, math.inf if is_inline else math.nan))
        if len(self._blocks) > MAX_BLOCK_NESTING:
            message = f"blocks nest more than {MAX_BLOCK_NESTING} deep, which is the limit"
            raise Mistake(message, *_place(colon), kind=LimitError)
        return Token("_INDENT", "", colon.end)

    def _is_prefix(self, line: list[Token], at: int) -> bool:
        word = line[at].text
        if word in ("not", "lambda") and _starts_an_operand(line, at + 1):
            return True
        return word == "not" and self._takes_bracket_or_sign(line, at)

    def _takes_bracket_or_sign(self, line: list[Token], at: int) -> bool:
        return line[at].text not in self._names and at + 1 < len(line) and line[at + 1].text in ("(", "[", "-", "+")

    def _opening(self, line: list[Token], at: int) -> str:
        """The kind of keyword that starts a statement here, if any."""
        token, has_operand = line[at], _starts_an_operand(line, at + 1)
        word, following = token.text, line[at + 1] if at + 1 < len(line) else _END
        if is_header(line, at) or (has_operand and (word in _HEADERS or word in _REFUSED_HEADERS)):
            if word in _REFUSED_HEADERS:
                message, hint = _REFUSED_HEADERS[word]
                raise Mistake(message, *_place(token), hint)
            return word.upper()
        if word in ("import", "from", "del", "raise", "assert"):
            return word.upper() * (has_operand or (word == "assert" and self._takes_bracket_or_sign(line, at)))
        around = [block.keyword for block in reversed(self._blocks)] if word in KEYWORDS else []
        if word == "return":
            if has_operand and "def" not in around:
                raise Mistake("return belongs in a def", *_place(token), "a program's result is its last statement")
            return "RETURN" * ("def" in around and following.kind not in ("_EQUALS", "UPDATE"))
        in_loop = "for" in itertools.takewhile("def".__ne__, around)
        is_pass = word == "pass" and (bool(around) or word not in self._names)
        is_jump = is_pass or (word in ("break", "continue") and in_loop)
        return "JUMP" * (is_jump and following.kind == "_BREAK")
