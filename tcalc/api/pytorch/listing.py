"""From a trace's lines, one for each operator, to a program that a person can read.

Dead lines go, a value that is used once joins the line that uses it, and what is left takes the user's own names.
The lines are expressions that Python and tcalc read alike, so Python's `ast` does the parsing and the brackets.
"""

from __future__ import annotations

import ast
import keyword
import linecache
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

from tcalc.errors import printable
from tcalc.interpreter.scope import RESERVED
from tcalc.ops.registry import FUNCTIONS

ASSIGNED = "assigned"
"""`assigned(x[i], v)` is `x` after `x[i] = v`. It is no function, and is written as two statements."""
_LONGEST_LINE = 90
_TAKEN = {*RESERVED, ASSIGNED, "np", "F", "torch", "e", "pi", "inf", "nan", "ans", "_"}


class Place(NamedTuple):
    """A line of the user's Python."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{printable(os.path.basename(self.path))}:{self.line}"

    @property
    def target(self) -> str:
        """The name that the line assigns to, if any."""
        found = re.match(r"\s*([A-Za-z]\w*)\s*[-+*/]?=(?!=)", linecache.getline(self.path, self.line), re.ASCII)
        return found[1] if found else ""


class Line(NamedTuple):
    name: str
    expression: str
    operator: str
    place: Place | None

    def placed(self, text: str) -> str:
        return f"{text}  # {self.place}\n" if self.place else f"{text}\n"

    def statements(self, inputs: Collection[str]) -> str:
        return _statements(self.name, ast.parse(qualified(self.expression, inputs), mode="eval").body)


def _calls(tree: ast.expr, function: str) -> bool:
    return isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == function


def _statements(name: str, tree: ast.expr) -> str:
    if not _calls(tree, ASSIGNED):
        return f"{name} = {ast.unparse(tree)}"
    part, value = cast(Any, tree).args
    target = ast.unparse(ast.Subscript(ast.Name(name), part.slice))
    return f"{name} = np.copy({ast.unparse(part.value)}); {target} = {ast.unparse(value)}"


class Names:
    """Gives each name once."""

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._counts: Counter[str] = Counter()

    def new(self, wish: str, *, may_shadow: bool = False) -> str:
        stem = name = re.sub(r"\W", "_", wish, flags=re.ASCII).strip("_") or "x"
        if stem[0].isdigit():
            stem = name = f"layer_{stem}"
        while (
            name in self._given or name in _TAKEN or keyword.iskeyword(name) or (name in FUNCTIONS and not may_shadow)
        ):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._given.add(name)
        return name


def qualified(expression: str, inputs: Collection[str]) -> str:
    """An input that is named `mean` hides the function, which `np.mean` still reaches."""
    return re.sub(r"(?<![\w.])\w+(?=\()", lambda call: f"np.{call[0]}" if call[0] in inputs else call[0], expression)


def source_of(lines: Sequence[Line], results: Sequence[str], names: Names) -> tuple[str, set[str]]:
    """The program, and the names of the inputs that it reads."""
    last = Line("", ", ".join(results), "", next((line.place for line in lines if [line.name] == results), None))
    trees: dict[str, ast.expr] = {}
    users: dict[str, list[Line]] = {}
    for line in reversed([*lines, last]):
        if line is last or line.name in users:
            trees[line.name] = tree = ast.parse(line.expression, mode="eval").body
            for node in ast.walk(tree):
                if isinstance(node, ast.Name):
                    users.setdefault(node.id, []).append(line)
    live = [line for line in lines if line.name in trees]
    finals = {line.place: line.operator for line in live}
    substitution = _Substitution()
    text = []
    for line in live:
        tree = substitution.visit(trees[line.name])
        expression, (user, *others) = ast.unparse(tree), users[line.name]
        joins = not others and user.place == line.place and "grad(" not in user.expression
        if (isinstance(tree, ast.Name) and "grad(" not in user.expression) or (
            joins and not _calls(tree, ASSIGNED) and len(expression) + len(user.expression) <= _LONGEST_LINE
        ):
            substitution.values[line.name] = tree
        else:
            ends_place = line.place and user.place != line.place and finals[line.place] == line.operator
            name = names.new((line.place.target if line.place and ends_place else "") or line.operator)
            substitution.values[line.name] = ast.Name(name)
            text.append(line.placed(_statements(name, tree)))
    text.append(last.placed(ast.unparse(substitution.visit(trees[""]))))
    return "".join(text), users.keys() - trees.keys()


class _Substitution(ast.NodeTransformer):
    def __init__(self) -> None:
        self.values: dict[str, ast.expr] = {}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.values.get(node.id, node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if _calls(node, "reshape") and _calls(node.args[0], "reshape"):
            node.args[0] = cast(ast.Call, node.args[0]).args[0]
        return node
