"""The names that a program reads before it binds them: those that files, a pipe or a pattern may give a value."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence

from tcalc.errors import Script
from tcalc.interpreter.scope import ANSWER_NAMES
from tcalc.syntax import Syntax, parse

_Bound = ChainMap[str, None]


def free_names(scripts: Sequence[Script]) -> list[str]:
    """In the order of first use. Built-in names are among them, and a name that is ever called is not."""
    bound: _Bound = ChainMap(dict.fromkeys(ANSWER_NAMES))
    read: dict[str, None] = {}
    called: set[str] = set()
    # A function's body sees the names of the whole program, so it is walked last.
    bodies = [(statement, bound) for script in scripts for statement in parse(script)]
    for body in bodies:
        pending = [iter([body])]
        while pending:
            syntax, names = next(pending[-1], (None, bound))
            if syntax is None:
                pending.pop()
            elif syntax.kind == "name":
                read.update({} if syntax.value in names else {syntax.value: None})
            elif syntax.kind == "function":
                parameters = syntax.value[1]
                bodies.append((syntax.children[0], names.new_child({each.name: None for each in parameters})))
                pending.append(iter([(each.default, names) for each in parameters if each.default]))
            else:
                if syntax.kind == "call" and syntax.children[0].kind == "name":
                    called.add(syntax.children[0].value)
                pending.append(_parts(syntax, names))
    return [name for name in read if name not in called]


def _parts(syntax: Syntax, names: _Bound) -> Iterator[tuple[Syntax, _Bound]]:
    """In the order of evaluation. A name is bound once the parts before it have been walked."""
    children, targets = list(syntax.children), []
    if syntax.kind == "comprehension":
        children, names = [*children[1:], children[0]], names.new_child()
    elif syntax.kind in ("for", "clause", "binding"):
        targets = list(syntax.value) if syntax.kind == "binding" else [syntax.value]
    yield from ((child, names) for child in children[:1])
    if syntax.kind in ("assignment", "definition"):
        names[syntax.value] = None
    elif syntax.kind == "import":
        names.update({name: None for name, _ in syntax.value})
    for target in targets:
        if target.kind == "name":
            names[target.value] = None
        elif target.kind == "subscript":
            yield target, names
        else:
            targets += target.children
    yield from ((child, names) for child in children[1:])
