"""From text to a syntax tree of small records that know where they stand."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import lark

from tcalc.cache import cache_file
from tcalc.errors import FileError, LimitError, Script, Span, TcalcError, shorten

MAX_LENGTH = 1 << 20
MAX_NESTING = 200
COMMAND = re.compile(r"[ \t]*(:\w*)[ \t]*")
"""What starts a command of the REPL."""
_CLOSERS = {"(": ")", "[": "]"}


class Syntax(NamedTuple):
    """One construct. `kind` is the name of the interpreter's method for it.

    | kind       | value                     | children                           |
    | literal    | a number or a string      |                                    |
    | name       | the name                  |                                    |
    | operator   | its symbol, or `unary -`  | the operands                       |
    | chain      | the symbols               | what is compared                   |
    | call       |                           | the function, then the arguments   |
    | keyword    | its name                  | the argument                       |
    | attribute  | its name                  | the owner                          |
    | subscript  |                           | the owner, then the index          |
    | slice      |                           | start, stop and step               |
    | tuple/list |                           | the items                          |
    | assignment | the name                  | the value                          |
    | definition | the name, the parameters  | the body                           |
    """

    kind: str
    value: Any
    children: tuple[Syntax, ...]
    start: int
    end: int


class _Mistake(Exception):
    """A syntax error, raised where the script is not at hand."""

    def __init__(self, message: str, start: int, end: int, hint: str = "", kind: type[TcalcError] = TcalcError) -> None:
        self.message, self.start, self.end, self.hint, self.kind = message, start, end, hint, kind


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
        statements: Any = _parser().parse(lark.TextSlice(script.text, start, len(script.text) if end is None else end))
        return statements
    except lark.UnexpectedCharacters as error:
        mistake = _stray_character(script.text, error.pos_in_stream or 0)
    except lark.UnexpectedToken as error:
        mistake = _stray_token(script.text, error.token)
    except _Mistake as error:
        mistake = error
    raise mistake.kind(mistake.message, hint=mistake.hint, at=Span(script, mistake.start, mistake.end))


class Token(NamedTuple):
    """`kind` is a terminal of the grammar, or COMMENT, or for what is none OPEN_STRING or STRAY."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens(text: str, start: int = 0) -> Iterator[Token]:
    """All but the spaces, of any text: for editors, whose text is mostly unfinished."""
    for found in _token_pattern().finditer(text, start):
        kind = found.lastgroup or ""
        if not kind.startswith("__IGNORE"):
            yield Token(kind, found[0], found.start())
        elif found[0].startswith("#"):
            yield Token("COMMENT", found[0], found.start())


@cache
def _token_pattern() -> re.Pattern[str]:
    terminals = sorted(_parser().terminals, key=lambda terminal: (-terminal.priority, -terminal.pattern.max_width))
    forms = [f"(?P<{terminal.name}>{terminal.pattern.to_regexp()})" for terminal in terminals]
    return re.compile("|".join([*forms, "(?P<OPEN_STRING>[\"'].*)", "(?P<STRAY>.)"]))


@cache
def _parser() -> lark.Lark:
    with open(os.path.join(os.path.dirname(__file__), "grammar.lark"), encoding="utf-8") as file:
        grammar = file.read()
    cached = cache_file(f"grammar-{lark.__version__}-{sys.implementation.cache_tag}")
    parser = lark.Lark(
        grammar, parser="lalr", lexer="basic", transformer=_Builder(), postlex=_Brackets(), cache=cached or False
    )
    if cached:
        with contextlib.suppress(OSError):
            os.chmod(cached, 0o600)  # whatever the umask, or the next run would not trust it
    return parser


class _Brackets(lark.lark.PostLex):
    """Lets open brackets continue a line, and bounds how deep they nest."""

    def process(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        opened: list[Any] = []
        token: Any
        for token in stream:
            if token.type in ("LPAR", "LSQB"):
                opened.append(token)
                if len(opened) > MAX_NESTING:
                    message = f"brackets nest more than {MAX_NESTING} deep, which is the limit"
                    raise _Mistake(message, token.start_pos, token.end_pos, kind=LimitError)
            elif token.type in ("RPAR", "RSQB") and opened:
                if _CLOSERS[opener := str(opened.pop())] != token:
                    raise _Mistake(f"'{token}' does not close '{opener}'", token.start_pos, token.end_pos)
            elif opened and token == "\n":
                continue
            yield token
        if opened:
            last = opened[-1]
            raise _Mistake(f"this '{last}' is never closed", last.start_pos, last.end_pos)


def _stray_character(text: str, position: int) -> _Mistake:
    character = text[position]
    if character in "\"'":
        return _Mistake("this string is never closed", position, position + 1)
    hints = {"!": "write ~ for not, and != for not equal", "−": "write - for minus", "×": "write * for times"}
    return _Mistake(f"unexpected character '{character}'", position, position + 1, hints.get(character, ""))


def _stray_token(text: str, token: Any) -> _Mistake:
    if token.type in ("$END", "_BREAK"):
        end = len(text[: token.end_pos].rstrip()) if token.type == "$END" else token.start_pos
        return _Mistake("the expression ends too early", end, end + 1)
    before = text[: token.start_pos].rstrip()
    words = {"and": "write & for and", "or": "write | for or", "if": "write where(condition, a, b)"}
    if token in words:
        hint = words[token]
    elif before.endswith("lambda"):
        hint = "define a function as f(x) = ..."
    elif token in ("<", ">") and before.endswith(token):
        hint = "to shift bits, multiply or // by a power of 2"
    elif before.endswith("not"):
        hint = "write ~ for not"
    elif token.type in ("NAME", "NUMBER"):
        hint = "an operator or a comma is missing; a product needs *"
    elif token == "=":
        hint = "write x = x + 1 to update a name" if before.endswith(tuple("+-*/")) else "write == to compare"
    else:
        hint = ""
    return _Mistake(f"unexpected '{shorten(str(token))}'", token.start_pos, token.end_pos, hint)


def _items(parts: list[Any]) -> tuple[Syntax, ...]:
    return tuple(part for part in parts if isinstance(part, Syntax))


class _Builder(lark.Transformer[lark.Token, Any]):
    """Called by the parser at each reduction, so no tree of Lark's is built or walked."""

    def start(self, parts: list[Any]) -> list[Syntax]:
        return list(_items(parts))

    def number(self, parts: list[Any]) -> Syntax:
        (token,) = parts
        digits = token.replace("_", "")
        # Python refuses to read very long integers, which are infinite as float64 anyway.
        read = complex if digits[-1] in "jJ" else int if digits.isdigit() and len(digits) < 400 else float
        return Syntax("literal", read(digits), (), token.start_pos, token.end_pos)

    def string(self, parts: list[Any]) -> Syntax:
        return Syntax("literal", parts[0][1:-1], (), parts[0].start_pos, parts[0].end_pos)

    def name(self, parts: list[Any]) -> Syntax:
        return Syntax("name", str(parts[0]), (), parts[0].start_pos, parts[0].end_pos)

    def binary(self, parts: list[Any]) -> Syntax:
        left, symbol, right = parts
        return Syntax("operator", str(symbol), (left, right), left.start, right.end)

    def comparison(self, parts: list[Any]) -> Syntax:
        if len(parts) == 3:
            return self.binary(parts)
        return Syntax("chain", tuple(map(str, parts[1::2])), tuple(parts[::2]), parts[0].start, parts[-1].end)

    def prefix(self, parts: list[Any]) -> Syntax:
        symbol, operand = parts
        if symbol == "-" and operand.kind == "literal" and type(operand.value) in (int, float):
            return operand._replace(value=-operand.value, start=symbol.start_pos)
        return Syntax("operator", f"unary {symbol}", (operand,), symbol.start_pos, operand.end)

    def call(self, parts: list[Any]) -> Syntax:
        children = _items(parts)
        names: set[str] = set()
        for argument in children[1:]:
            if argument.kind != "keyword" and names:
                raise _Mistake("an argument without a name cannot follow one with a name", argument.start, argument.end)
            if argument.kind == "keyword":
                if argument.value in names:
                    raise _Mistake(f"{argument.value} is given twice", argument.start, argument.end)
                names.add(argument.value)
        return Syntax("call", None, children, parts[0].start, parts[-1].end_pos)

    def keyword(self, parts: list[Any]) -> Syntax:
        return Syntax("keyword", str(parts[0]), (parts[1],), parts[0].start_pos, parts[1].end)

    def attribute(self, parts: list[Any]) -> Syntax:
        return Syntax("attribute", str(parts[1]), (parts[0],), parts[0].start, parts[1].end_pos)

    def subscript(self, parts: list[Any]) -> Syntax:
        inside = parts[2:-1]
        index = inside[0] if len(inside) == 1 else self.open_tuple(inside)
        return Syntax("subscript", None, (parts[0], index), parts[0].start, parts[-1].end_pos)

    def slice(self, parts: list[Any]) -> Syntax:
        given = [part for part in parts if part is not None]
        start = given[0].start if isinstance(given[0], Syntax) else given[0].start_pos
        end = given[-1].end if isinstance(given[-1], Syntax) else given[-1].end_pos
        bounds = tuple(part or Syntax("literal", None, (), start, end) for part in (parts[0], parts[2], parts[-1]))
        return Syntax("slice", None, bounds, start, end)

    def parentheses(self, parts: list[Any]) -> Syntax:
        start, end = parts[0].start_pos, parts[-1].end_pos
        if len(parts) == 3:
            return parts[1]._replace(start=start, end=end)
        return Syntax("tuple", None, _items(parts), start, end)

    def brackets(self, parts: list[Any]) -> Syntax:
        return Syntax("list", None, _items(parts), parts[0].start_pos, parts[-1].end_pos)

    def open_tuple(self, parts: list[Any]) -> Syntax:
        items = _items(parts)
        return Syntax("tuple", None, items, items[0].start, items[-1].end)

    def assignment(self, parts: list[Any]) -> Syntax:
        target, value = parts
        if target.kind == "name":
            return Syntax("assignment", target.value, (value,), target.start, value.end)
        if target.kind == "call" and all(child.kind == "name" for child in target.children):
            name, *parameters = (child.value for child in target.children)
            if len(set(parameters)) < len(parameters):
                raise _Mistake("two parameters have the same name", target.start, target.end)
            return Syntax("definition", (name, tuple(parameters)), (value,), target.start, value.end)
        hint = {
            "subscript": "tensors cannot be changed; make a new one with where",
            "tuple": "name the whole tuple, and index it: t = slogdet(a); t[1]",
        }.get(target.kind, "")
        raise _Mistake("only a name, or a function such as f(a, b), can be assigned to", target.start, target.end, hint)
