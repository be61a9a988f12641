"""Names: what they are bound to, and the rule that a gradient step starts a fresh variable."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tcalc.errors import DTypeError, ShapeError, Span, TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import pitfalls
from tcalc.interpreter.library.missing import UnknownName
from tcalc.interpreter.library.modules import builtin, builtin_names, is_builtin
from tcalc.interpreter.steps import mark_steering
from tcalc.interpreter.values import Items, Value, as_tensor
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import DETACH, GRADIENT, VARIABLE, stepped, variable

RESERVED = {"inf", "nan", "True", "False", "None", "..."}
ANSWER_NAMES = ("ans", "_")


def as_variable(value: Value, name: str, *, parameter: bool = False) -> Value:
    """What a name holds: for a tensor, a fresh variable. In a list or a dict each tensor becomes one, if it is none."""
    if name in RESERVED:
        raise TcalcError(f"{name} is a constant, and cannot be used as a name")
    if isinstance(value, Sparse):
        return value.holding(variable(value.values, name, parameter=parameter))
    if isinstance(value := stacked_if_written(value), list) and any(map(_is_nameless, value)):
        items = [variable(x, f"{name}[{at}]", parameter=True) if _is_nameless(x) else x for at, x in enumerate(value)]
        return Items(items, getattr(value, "spans", {}).values(), is_built=True)
    if isinstance(value, dict) and any(map(_is_nameless, value.values())):
        return {k: variable(x, f"{name}[{k!r}]", parameter=True) if _is_nameless(x) else x for k, x in value.items()}
    return variable(value, name, parameter=parameter) if isinstance(value, Node) else value


def _is_nameless(item: Value) -> bool:
    return isinstance(item, Node) and item.op is not VARIABLE


def stacked_if_written(value: Value) -> Value:
    """A list in square brackets is a tensor, unless its items make none."""
    if isinstance(value, list) and not getattr(value, "is_built", False):
        with contextlib.suppress(ShapeError, DTypeError):
            return as_tensor(value)
        return Items(value, getattr(value, "spans", {}).values(), is_built=True)
    return value


class Hidden:
    """Stands for a value that a traced pass must not read: see `control.replay`."""

    is_hidden = True


class Scope:
    """The user's names. Values are immutable, so a copy of `names` is a snapshot."""

    def __init__(self) -> None:
        self.names: dict[str, Value] = {}
        self.stale: dict[str, Span] = {}
        """The names that NumPy would have changed in place, each with the place in the source: see `aliasing`."""
        self.libraries: frozenset[str] = frozenset()
        """`numpy` and `torch`, once the text has shown that it was written for them."""

    def holder(self, name: str) -> Scope:
        """The nearest scope that has the name, or else the outermost."""
        return self

    def live_scopes(self) -> Iterator[Scope]:
        """This one, and those of the calls that led here."""
        yield self

    def can_look_up(self, name: str) -> bool:
        return name in self.names or is_builtin(name)

    def lookup(self, name: str) -> Value:
        if name in self.names:
            if getattr(value := self.names[name], "is_hidden", False):
                raise TcalcError(f"{name} has no value while a loop is traced")
            return value
        if not is_builtin(name):
            hint = pitfalls.hint_for(name, [*self.names, *builtin_names()])
            raise UnknownName(f"unknown name {name[:100]}", hint=hint)
        return builtin(name)

    def assign(self, name: str, value: Value) -> Value:
        return self.rebind(name, value)[0]

    def rebind(self, name: str, value: Value) -> tuple[Value, bool]:
        """What the name now holds, and whether that is a gradient step."""
        value = stacked_if_written(value)
        fresh = _detached_if_step(value, self.names.get(name))
        held = self.names[name] = as_variable(fresh, name)
        self.stale.pop(name, None)
        return held, fresh is not value


class LocalScope(Scope):
    """That of a call or a comprehension. Other names are those of the scope in which it was written."""

    def __init__(self, outer: Scope, caller: Scope) -> None:
        super().__init__()
        self.outer = outer
        self._caller = caller

    def holder(self, name: str) -> Scope:
        return self if name in self.names else self.outer.holder(name)

    def live_scopes(self) -> Iterator[Scope]:
        scope: Scope = self
        while isinstance(scope, LocalScope):
            yield scope
            scope = scope._caller
        yield scope


def _detached_if_step(value: Value, old: Value, *, is_item: bool = False) -> Value:
    """The very value, if it is no step. The items of a list, tuple or dict each step from the one that they replace."""
    if isinstance(value, Node) and isinstance(old, Node) and value is not old and _is_step(value, old):
        mark_steering(value, old)
        return variable(stepped(value), "step", parameter=True) if is_item else stepped(value)
    if isinstance(value, Sparse) and isinstance(old, Sparse) and _is_step(value.values, old.values):
        mark_steering(value.values, old.values)
        return value.holding(stepped(value.values))
    if is_item:
        return value
    if isinstance(value, dict) and isinstance(old, dict):
        entries = {key: _detached_if_step(item, old.get(key), is_item=True) for key, item in value.items()}
        return entries if any(entries[key] is not value[key] for key in value) else value
    if isinstance(value, list | tuple) and isinstance(old, list | tuple) and len(value) == len(old):
        items = [_detached_if_step(*pair, is_item=True) for pair in zip(value, old, strict=True)]
        if any(item is not given for item, given in zip(items, value, strict=True)):
            return tuple(items) if isinstance(value, tuple) else Items(items, (), is_built=True)
    return value


def _is_step(value: Node, old: Node) -> bool:
    """Whether `value` uses a gradient with respect to `old`. Such a gradient is younger than `old`."""
    younger = ancestry([value], lambda node: node.serial > old.serial and node.op is not DETACH)
    return any(node.op is GRADIENT and _stands_for(node.params["target"], old) for node in younger)


def _stands_for(target: Node, old: Node) -> bool:
    """A parameter stands for the name that was passed, so that a step can be wrapped in a function."""
    while target is not old and target.params["parameter"] and target.args[0].op is VARIABLE:
        target = target.args[0]
    return target is old
