"""What the parser makes at each reduction: a `Syntax` record, so that no tree of Lark's is built or walked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import lark

from tcalc.syntax.printed import number_in, numbers_in
from tcalc.syntax.tree import Mistake, Parameter, Syntax, Token

Parts = list[Any]
"""Tokens, `Syntax` records, and None for an optional part that is absent."""


def _items(parts: Sequence[Any]) -> tuple[Syntax, ...]:
    return tuple(part for part in parts if isinstance(part, Syntax))


def _spanning(parts: Parts, kind: str, value: Any = None, children: tuple[Syntax, ...] | None = None) -> Syntax:
    """By default its children are the records among the parts."""
    last = next(part for part in reversed(parts) if isinstance(part, Syntax | Token))
    return Syntax(kind, value, _items(parts) if children is None else children, parts[0].start, last.end)


def _checked_target(target: Syntax) -> Syntax:
    if target.kind in ("tuple", "list"):
        if sum(item.kind == "starred" for item in target.children) > 1:
            raise Mistake("only one name can take the rest", target.start, target.end)
        for item in target.children:
            _checked_target(item.children[0] if item.kind == "starred" else item)
    elif target.kind not in ("name", "subscript", "attribute"):
        raise Mistake("only names, x[i], or a function such as f(a, b) can be assigned to", target.start, target.end)
    return target


def _function(parts: Parts, name: str, parameters: Sequence[Parameter], body: Syntax) -> Syntax:
    names = [parameter.name for parameter in parameters]
    if len(set(names)) < len(names) or sum(parameter.stars == 1 for parameter in parameters) > 1:
        raise Mistake("two parameters have the same name, or a star", parts[0].start, body.start)
    if any(parameter.stars == 2 for parameter in parameters[:-1]):
        raise Mistake("the parameter with ** comes last", parts[0].start, body.start)
    return _spanning(parts, "function", (name, tuple(parameters)), (body,))


def _plain(kind: str) -> Callable[[Builder, Parts], Syntax]:
    return lambda self, parts: _spanning(parts, kind)


class Builder(lark.Transformer[Any, Any]):
    block, if_, with_, not_, starred = map(_plain, ("block", "if", "with", "not", "starred"))
    comprehension, generator, open_tuple = map(_plain, ("comprehension", "generator", "tuple"))

    def start(self, parts: Parts) -> list[Syntax]:
        return list(_items(parts))

    def assignment(self, parts: Parts) -> Syntax:
        *targets, value = parts
        if len(targets) == 1 and (target := targets[0]).kind == "name":
            return _spanning(parts, "assignment", target.value, (value,))
        if len(targets) == 1 and target.kind == "call" and all(child.kind == "name" for child in target.children):
            name, *names = (child.value for child in target.children)
            return _spanning(parts, "definition", name, (_function(parts, name, [*map(Parameter, names)], value),))
        return _spanning(parts, "binding", tuple(map(_checked_target, targets)), (value,))

    def annotated(self, parts: Parts) -> Syntax:
        return _spanning(parts, "assignment", parts[0].text, (parts[-1],))

    def update(self, parts: Parts) -> Syntax:
        target, symbol, _ = parts
        if _checked_target(target).kind in ("tuple", "list"):
            raise Mistake(f"{symbol.text} takes one name on its left", target.start, target.end)
        return _spanning(parts, "update", symbol.text[:-1])

    def def_(self, parts: Parts) -> Syntax:
        name, parameters = parts[1].text, [part for part in parts if isinstance(part, Parameter)]
        return _spanning(parts, "definition", name, (_function(parts, name, parameters, parts[-1]),))

    def parameter(self, parts: Parts) -> Parameter:
        stars = {"STAR": 1, "POWER": 2}.get(parts[0].kind, 0)
        return Parameter("", stars=1) if len(parts) == 1 else Parameter(parts[stars > 0].text, parts[-1], stars)

    def lambda_(self, parts: Parts) -> Syntax:
        return _function(parts, "lambda", [part for part in parts if isinstance(part, Parameter)], parts[-1])

    def for_(self, parts: Parts) -> Syntax:
        return _spanning(parts, "for", _checked_target(parts[1]), _items(parts[2:]))

    def clause(self, parts: Parts) -> Syntax:
        return self.for_(parts)._replace(kind="clause")

    def keyword_statement(self, parts: Parts) -> Syntax:
        return _spanning(parts, parts[0].text)

    def dotted(self, parts: Parts) -> Token:
        return parts[0]._replace(text=".".join(part.text for part in parts))

    def alias(self, parts: Parts) -> Syntax:
        return _spanning(parts, "alias", (parts[1] and parts[1].text, parts[0].text))

    def import_(self, parts: Parts) -> Syntax:
        return _spanning(parts, "import", tuple(alias.value for alias in _items(parts)), ())

    def import_from(self, parts: Parts) -> Syntax:
        module, aliases = parts[1].text, [alias.value for alias in _items(parts)]
        pairs = tuple((name or member, f"{module}.{member}") for name, member in aliases)
        return _spanning(parts, "import", pairs or (("*", module),), ())

    def number(self, parts: Parts) -> Syntax:
        return Syntax("literal", number_in(parts[0].text), (), parts[0].start, parts[0].end)

    def string(self, parts: Parts) -> Syntax:
        """The parser has replaced an f-string's token with its record."""
        return parts[0].syntax if hasattr(parts[0], "syntax") else _spanning(parts, "literal", unquoted(parts[0]).text)

    def name(self, parts: Parts) -> Syntax:
        return Syntax("name", parts[0].text, (), parts[0].start, parts[0].end)

    def printed(self, parts: Parts) -> Syntax:
        return _spanning(parts, "printed", numbers_in(parts[0]))

    def binary(self, parts: Parts) -> Syntax:
        left, symbol, right = parts
        return Syntax("operator", symbol.text, (left, right), left.start, right.end)

    def relation(self, parts: Parts) -> Token:
        return parts[0]._replace(text=" ".join(part.text for part in parts))

    def comparison(self, parts: Parts) -> Syntax:
        if len(parts) == 3 and not parts[1].text[0].isalpha():
            return self.binary(parts)
        return _spanning(parts, "chain", tuple(symbol.text for symbol in parts[1::2]))

    def logical(self, parts: Parts) -> Syntax:
        return _spanning(parts, "logical", parts[1].text)

    def conditional(self, parts: Parts) -> Syntax:
        return _spanning(parts, "conditional", None, (parts[2], parts[0], parts[4]))

    def prefix(self, parts: Parts) -> Syntax:
        symbol, operand = parts
        if symbol.text == "-" and operand.kind == "literal" and type(operand.value) in (int, float):
            return operand._replace(value=-operand.value, start=symbol.start)
        return _spanning(parts, "operator", f"unary {symbol.text}")

    def call(self, parts: Parts) -> Syntax:
        call = _spanning(parts, "call")
        names: set[str | None] = set()
        for argument in call.children[1:]:
            if argument.kind != "keyword" and names:
                raise Mistake("an argument without a name cannot follow one with a name", argument.start, argument.end)
            if argument.kind == "keyword":
                if argument.value and argument.value in names:
                    raise Mistake(f"{argument.value} is given twice", argument.start, argument.end)
                names.add(argument.value)
        return call

    def keyword(self, parts: Parts) -> Syntax:
        return _spanning(parts, "keyword", parts[0].text)

    def keywords(self, parts: Parts) -> Syntax:
        if parts[0].text != "**":
            raise Mistake(f"unexpected '{parts[0].text}'", parts[0].start, parts[0].end)
        return _spanning(parts, "keyword")

    def attribute(self, parts: Parts) -> Syntax:
        return _spanning(parts, "attribute", parts[1].text)

    def subscript(self, parts: Parts) -> Syntax:
        inside = parts[2:-1]
        index = inside[0] if len(inside) == 1 else self.open_tuple(inside)
        return _spanning(parts, "subscript", None, (parts[0], index))

    def slice(self, parts: Parts) -> Syntax:
        whole = _spanning([part for part in parts if part is not None], "slice")
        absent = Syntax("literal", None, (), whole.start, whole.end)
        return whole._replace(children=tuple(part or absent for part in (parts[0], parts[2], parts[-1])))

    def parentheses(self, parts: Parts) -> Syntax:
        if len(parts) == 3 and parts[1].kind != "starred":
            return parts[1]._replace(start=parts[0].start, end=parts[-1].end)
        return _spanning(parts, "tuple")

    def brackets(self, parts: Parts) -> Syntax:
        if isinstance(parts[1], Syntax) and parts[1].kind == "comprehension":
            return self.parentheses(parts)
        return _spanning(parts, "list")

    def braces(self, parts: Parts) -> Syntax:
        return _spanning(parts, "dict", None, (self.brackets(parts),))


def unquoted(string: Token) -> Token:
    """What stands between the quotes."""
    quoted = string.text.lstrip("fFrR")
    quotes = 3 if len(quoted) >= 6 and quoted[:3] in ('"""', "'''") else 1
    return Token("STRING", quoted[quotes:-quotes], string.end - len(quoted) + quotes)
