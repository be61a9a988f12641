"""The calls of a translation as a script that a person can read.

Dead calls go, a value that is used once joins the line that uses it, and what is left takes the user's own names.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from tcalc.api.pytorch.calls import ASSIGNMENT, SUBSCRIPT, Call
from tcalc.errors import TcalcError
from tcalc.graph.node import Origin
from tcalc.interpreter.library.missing import written
from tcalc.interpreter.scope import RESERVED
from tcalc.interpreter.values import leaves_in
from tcalc.libraries.mutable import Memory, Mutable
from tcalc.libraries.pytorch import TENSOR
from tcalc.ops.registry import FUNCTIONS
from tcalc.syntax import KEYWORDS

_LONGEST_JOINED = 70
_TAKEN = {*RESERVED, *KEYWORDS, "np", "F", "torch", "e", "pi", "ans", "_"}
_OPERATORS = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div, "pow": ast.Pow, "matmul": ast.MatMult}


class Name:
    """A tensor of a translation. Only an input has its text from the start."""

    def __init__(self, tensor: Mutable, text: str = "") -> None:
        self.tensor, self.text = tensor, text


class Line(NamedTuple):
    call: Call
    results: list[Name | None]
    gives_several: bool
    is_write: bool
    origin: Origin | None
    records: bool
    lacking: str = ""
    """What it is, if only PyTorch can compute it."""

    @property
    def operands(self) -> list[Name]:
        return [leaf for leaf in leaves_in([self.call.args, self.call.kwargs]) if isinstance(leaf, Name)]

    @property
    def place(self) -> str:
        return self.origin.span.line if self.origin else ""


class Names:
    """Gives each name once."""

    def __init__(self, given: Iterable[str] = ()) -> None:
        self._given = set(given)
        self._counts: Counter[str] = Counter()

    def new(self, wish: str, *, may_shadow: bool = False) -> str:
        stem = name = re.sub(r"\W", "_", wish, flags=re.ASCII).strip("_") or "x"
        if stem[0].isdigit():
            stem = name = f"layer_{stem}"
        while name in self._given or name in _TAKEN or (name in FUNCTIONS and not may_shadow):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._given.add(name)
        return name


def source_of(lines: Sequence[Line], results: Sequence[Name], inputs: Iterable[str]) -> tuple[str, set[str]]:
    """The program, and the names of the inputs that it reads."""
    origin = next((line.origin for line in lines if line.results == results), None)
    last = Line(Call("", tuple(results)), [], False, False, origin, True)
    live, users = _live([*lines, last])
    names, text, records = Names(inputs), ["import torch\n"], True
    trees: dict[Name, ast.expr] = {}
    writes = [0]
    for line in live:
        writes.append(writes[-1] + line.is_write)
    for at, line in enumerate(live):
        tree = _statement(line, trees)
        used = [name for name in line.results if name in users]
        user = (
            users[used[0]][0]
            if len(used) == 1 == len(users[used[0]]) and not (line.gives_several or line.is_write)
            else None
        )
        source = ast.unparse(tree)
        is_alike = user is not None and (live[user].place, live[user].records, writes[user]) == (
            line.place,
            line.records,
            writes[at],
        )
        if is_alike and (len(source) < _LONGEST_JOINED or (user == len(live) - 1 and len(results) == 1)):
            trees[used[0]] = tree  # type: ignore[assignment]
            continue
        if used:
            wish = _target_of(line) if all(live[each].place != line.place for each in users[used[0]]) else ""
            operator = line.call.path.rpartition(".")[2] if line.call.path != SUBSCRIPT else "part"
            trees |= {name: ast.Name(names.new(wish or operator)) for name in used}
            targets = ", ".join(ast.unparse(trees[name]) if name in used else "_" for name in line.results)
            source = f"{targets}{',' if line.gives_several and len(line.results) == 1 else ''} = {source}"
        text += ["with torch.no_grad():\n"] if records and not line.records else []
        records = line.records
        text.append(("" if records else "    ") + source + (f"  # {line.place}\n" if line.place else "\n"))
    return "".join(text), {name.text for name in users if name.text}


def _live(lines: Sequence[Line]) -> tuple[list[Line], dict[Name, list[int]]]:
    """The lines that the last one needs, and for each name the numbers among those of the lines that read it."""
    live: list[Line] = []
    read: set[Name] = set()
    memories: set[Memory] = set()
    for line in reversed(lines):
        changes = line.is_write and any(name.tensor.memory in memories for name in line.operands)
        if not live or changes or not read.isdisjoint(line.results):
            if line.lacking:
                raise TcalcError(
                    f"tcalc has no counterpart of {line.lacking}", hint="check and assert_correct leave it to PyTorch"
                )
            live.append(line)
            read.update(line.operands)
            memories.update(name.tensor.memory for name in line.operands)
    users: dict[Name, list[int]] = {}
    for at, line in enumerate(live := live[::-1]):
        for name in line.operands:
            users.setdefault(name, []).append(at)
    return live, users


def _target_of(line: Line) -> str:
    """The name that the user's own line assigns to, if any."""
    if not line.origin or not line.place:
        return ""
    text, start = line.origin.span.script.text, line.origin.span.start
    found = re.compile(r"\s*([A-Za-z]\w*)\s*[-+*/]?=(?!=)", re.ASCII).match(text, text.rfind("\n", 0, start) + 1)
    return found[1] if found else ""


def _statement(line: Line, trees: dict[Name, ast.expr]) -> ast.AST:
    def tree(value: Any) -> ast.expr:
        if isinstance(value, Name):
            return trees.get(value) or ast.Name(value.text)
        if isinstance(value, slice):
            return ast.Slice(*(None if part is None else tree(part) for part in (value.start, value.stop, value.step)))
        if isinstance(value, tuple | list):
            return ast.Tuple([*map(tree, value)])
        text = "..." if value is ... else str(value) if isinstance(value, torch.dtype) else repr(value)
        return ast.parse(re.sub("(inf|nan)j", r"\1*1j", text), mode="eval").body

    path, args, kwargs = line.call
    module, _, name = path.rpartition(".")
    if not path:
        return tree(args[0] if len(args) == 1 else args)
    if path in (SUBSCRIPT, ASSIGNMENT):
        part = ast.Subscript(tree(args[0]), tree(args[1][0] if len(args[1]) == 1 else args[1]))
        return part if path == SUBSCRIPT else ast.Assign([part], tree(args[2]), lineno=0)
    if name in _OPERATORS and module == "torch" and not kwargs:
        return ast.BinOp(tree(args[0]), _OPERATORS[name](), tree(args[1]))
    keywords = [ast.keyword(key, tree(value)) for key, value in kwargs.items()]
    if module == TENSOR:
        return ast.Call(ast.Attribute(tree(args[0]), name), [*map(tree, args[1:])], keywords)
    return ast.Call(ast.Name(f"{written(module)}.{name}"), [*map(tree, args)], keywords)
