"""Driving the LALR parser, and saying in the user's words what it could not read."""

from __future__ import annotations

import re
import sys
from typing import NamedTuple

import lark

from tcalc.errors import FileError, LimitError, Script, Span, shorten
from tcalc.syntax.builder import unquoted
from tcalc.syntax.lexer import CLOSERS, KEYWORDS, OPENERS, language, tokens
from tcalc.syntax.lines import laid_out
from tcalc.syntax.tree import Mistake, Syntax, Token

MAX_BLOCK_NESTING = 50
_LACKING = {
    "while": ("there is no while, so that every program ends", "write for i in range(1000):, and leave it with break"),
    "class": ("there are no classes", "write a def, and pass it the weights; tcalc.from_torch translates a module"),
    "try": ("there is no try: an error ends the program", ""),
    **{word: (f"there is no {word}", "return the value") for word in ("global", "nonlocal", "yield")},
}
_AFTER_A_NAME = {"_EQUALS", "UPDATE", "COMMA", "RPAR", "RSQB", "PLUS", "STAR", "TIMES", "POWER", "_DOT", "_SEMICOLON"}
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


def parse(script: Script, start: int = 0, end: int | None = None) -> list[Syntax]:
    """The statements of a script, or of a part of it."""
    if len(script.text) > MAX_LENGTH:
        message = f"the program has {len(script.text):,} characters, and the limit is 1 MB"
        raise LimitError(message, hint="keep large tensors in files")
    try:
        return _statements(script.text, start, len(script.text) if end is None else end)
    except Mistake as mistake:
        raise mistake.kind(mistake.message, hint=mistake.hint, at=Span(script, mistake.start, mistake.end)) from None


class _FormattedString(NamedTuple):
    """A token that has been parsed already."""

    syntax: Syntax
    type: str = "STRING"


def _statements(text: str, start: int, end: int) -> list[Syntax]:
    parser, stream = language().parse_interactive(), laid_out(text, start, end)
    previous = token = Token("", "", start)
    try:
        for token in stream:
            if token.kind == "STRING" and _FSTRING.match(token.text):
                inside = unquoted(token)
                formatted = _formatted(text, inside.start, inside.end)
                parser.feed_token(_FormattedString(formatted._replace(start=token.start, end=token.end)))
            else:
                parser.feed_token(token)
            previous = token if token.text else previous
        statements = parser.feed_token(token := Token("$END", "", previous.end))
    except lark.UnexpectedToken as error:
        raise _unexpected(previous, token, next(stream, token), error.expected) from None
    for statement in statements:
        _check_jumps(statement, ())
    return statements


def _check_jumps(statement: Syntax, around: tuple[str, ...]) -> None:
    """`around` has the kinds of the statements that this one stands in, the innermost first."""
    place, kind = (statement.start, statement.end), statement.kind
    if len(around) > MAX_BLOCK_NESTING:
        raise Mistake(f"blocks nest more than {MAX_BLOCK_NESTING} deep, which is the limit", *place, kind=LimitError)
    if kind == "return" and "function" not in around:
        raise Mistake("return belongs in a def", *place, "a program's result is its last statement")
    if kind in ("break", "continue") and next((x for x in around if x in ("for", "function")), "") != "for":
        raise Mistake(f"{kind} belongs in a for loop", *place)
    owner = statement.children[0] if kind == "definition" else statement
    for block in owner.children:
        for inner in block.children if block.kind == "block" else ():
            _check_jumps(inner, (owner.kind, *around))


def _formatted(text: str, start: int, end: int) -> Syntax:
    """The inside of an f-string, or a format in it."""
    parts, position = [], start
    while found := _TEXT_OR_FIELD.match(text, position, end):
        if found[0] not in ("{", "}"):
            parts.append(Syntax("literal", found[0].replace("{{", "{").replace("}}", "}"), (), *found.span()))
            position = found.end()
            continue
        stop = _end_of_expression(text, found.end(), end)
        closing = _FORMAT.match(text, stop, end)
        values = _statements(text, found.end(), stop) if closing and found[0] == "{" else []
        if not closing or len(values) != 1 or _is_statement(values[0]):
            raise Mistake("this is no field of an f-string", *found.span(), "write {x}, {x:.3f}, or {{ for a brace")
        if closing[1]:
            parts.append(Syntax("literal", text[found.end() : closing.end(1)], (), found.end(), stop))
        spec = _formatted(text, *(closing.span(3) if closing[3] else (stop, stop)))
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


def _unexpected(previous: Token, token: Token, following: Token, expected: set[str]) -> Mistake:
    if token.kind == "_INDENT":
        return Mistake("this line is indented, though no block opens before it", following.start, following.end)
    if expected == {"_INDENT"}:
        return Mistake("the body of this block is missing, or must be indented", previous.start, previous.end)
    starts_statement = "DEF" in expected and following.kind not in _AFTER_A_NAME
    if token.text in _LACKING and starts_statement:
        message, hint = _LACKING[token.text]
        return Mistake(message, token.start, token.end, hint)
    for word, is_operand in (
        (token, "NAME" in expected and not starts_statement),
        (previous, token.kind in _AFTER_A_NAME),
    ):
        if word.text in KEYWORDS and is_operand:
            return Mistake(f"{word.text} is a keyword, and no name", word.start, word.end, f"write {word.text}_")
    if token.kind in ("$END", "_NEWLINE", "_SEMICOLON", "_DEDENT"):
        message = "a colon is missing here" if "COLON" in expected else "the expression ends too early"
        return Mistake(message, previous.end, previous.end + 1)
    if token.kind in ("ELSE", "ELIF"):
        hint = "it must be indented just as its if is"
    elif token.text == "@" and "DEF" in expected:
        hint = "there are no decorators: leave this line out"
    elif token.kind in ("NAME", "NUMBER"):
        hint = "an operator or a comma is missing; a product needs *"
    else:
        hint = "write == to compare" if token.text == "=" else ""
    return Mistake(f"unexpected '{shorten(token.text)}'", token.start, token.end, hint)
