"""The syntax tree: small records that know where they stand."""

from __future__ import annotations

from typing import Any, NamedTuple

from tcalc.errors import TcalcError

MAX_NESTING = 200


class Token(NamedTuple):
    """`kind` is a terminal of the grammar."""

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


class Syntax(NamedTuple):
    """One construct.

    | kind           | value                       | children                                          |
    | literal        | a number or a string        |                                                   |
    | name           | the name                    |                                                   |
    | operator       | its symbol, or `unary -`    | the operands                                      |
    | chain          | the symbols                 | what is compared                                  |
    | logical, not   | `and` or `or`               | the operands                                      |
    | conditional    |                             | the condition, then the two values                |
    | call           |                             | the function, then the arguments                  |
    | keyword        | its name, or None for `**`  | the argument                                      |
    | starred        |                             | what is spread                                    |
    | attribute      | its name                    | the owner                                         |
    | subscript      |                             | the owner, then the index                         |
    | slice          |                             | start, stop and step                              |
    | tuple, list    |                             | the items                                         |
    | dict           |                             | a list or a comprehension of pairs                |
    | comprehension  |                             | the item, then the clauses                        |
    | generator      |                             | its comprehension                                 |
    | clause         | the target                  | what it runs over, then the conditions            |
    | fstring, field | of a field, its conversion  | literals and fields; the value and its format     |
    | printed        | the numbers, in lists       |                                                   |
    | function       | the name, the parameters    | the body: a block, or an expression               |
    | definition     | the name                    | the function                                      |
    | assignment     | the name                    | the value                                         |
    | binding        | any other targets           | the value                                         |
    | update         | the operator's symbol       | the target and the operand, as in `x += 1`        |
    | block          |                             | the statements                                    |
    | for            | the target                  | what it runs over, and the block                  |
    | if             |                             | conditions and blocks in turn, and any last block |
    | with           |                             | the context, and the block                        |
    | import         | (name, dotted path) pairs   |                                                   |

    `return`, `break`, `continue`, `pass`, `assert`, `raise` and `del` are kinds too, with their operands as children.
    """

    kind: str
    value: Any
    children: tuple[Syntax, ...]
    start: int
    end: int


class Parameter(NamedTuple):
    """With one star it takes the remaining arguments, and with two the remaining keywords. A lone `*` has no name."""

    name: str
    default: Syntax | None = None
    stars: int = 0


class Mistake(Exception):
    """A syntax error, raised where the script is not at hand."""

    def __init__(self, message: str, start: int, end: int, hint: str = "", kind: type[TcalcError] = TcalcError) -> None:
        self.message, self.start, self.end, self.hint, self.kind = message, start, end, hint, kind
