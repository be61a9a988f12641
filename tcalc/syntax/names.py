"""The names that code reads before it binds them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator

from tcalc.syntax.tree import Syntax

_Bound = ChainMap[str, None]


def free_names(statements: Iterable[Syntax], given: Iterable[str] = (), *, with_functions: bool = False) -> list[str]:
    """In the order of first use. Built-in names are among them; one that is ever called only `with_functions`."""
    bound: _Bound = ChainMap(dict.fromkeys(given))
    read: dict[str, None] = {}
    called: set[str] = set()
    # A function's body sees the names of the whole program, so it is walked last.
    bodies = [(statement, bound) for statement in statements]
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
    return [name for name in read if with_functions or name not in called]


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
