"""Names, and what they are bound to."""

from __future__ import annotations

import contextlib
from collections import UserDict
from collections.abc import Iterator, Mapping

from tcalc.errors import DTypeError, ShapeError, Span, TcalcError
from tcalc.interpreter import pitfalls
from tcalc.interpreter.iterators import Lazy, require_current
from tcalc.interpreter.library.missing import UnknownName
from tcalc.interpreter.library.modules import builtin, builtin_names, is_builtin, starred
from tcalc.interpreter.ownership import adopted
from tcalc.interpreter.sequences import View, listed, named
from tcalc.interpreter.steps import afresh_if_step
from tcalc.interpreter.values import Items, Value, as_tensor, frozen, mutables_in
from tcalc.io import Container
from tcalc.libraries.state import Libraries

RESERVED = {"inf", "nan", "True", "False", "None", "..."}
ANSWER_NAMES = ("ans", "_")


def as_variable(value: Value, name: str, *, parameter: bool = False) -> Value:
    """What a name holds: for a tensor, a fresh variable. In a list or a dict each tensor becomes one, if it is none."""
    if name in RESERVED:
        raise TcalcError(f"{name} is a constant, and cannot be used as a name")
    require_current(value)
    value = listed(value) if isinstance(value, Lazy) and not value.numbers else stacked_if_written(value)
    if isinstance(value, list | dict):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            value[key] = named(item, f"{name}[{key!r}]", parameter=True, is_item=True)
    for tensor in mutables_in([value]) if isinstance(value, tuple | list | dict) else ():
        tensor.name(name, parameter=True)
    return named(value, name, parameter=parameter)


def stacked_if_written(value: Value) -> Value:
    """A list in square brackets is a tensor, unless its items make none, or are a library's and so can change."""
    if isinstance(value, list) and not getattr(value, "is_built", False):
        with contextlib.suppress(ShapeError, DTypeError):
            tensor = as_tensor(value)
            return value if mutables_in(value) else tensor
        return Items(value, getattr(value, "spans", {}).values(), is_built=True)
    return value


class Hidden:
    """Stands for a value that a traced pass must not read: see `control.replay`."""

    is_hidden = True


class FrozenNames(UserDict[str, Value]):
    def __init__(self, held: dict[str, Value]) -> None:
        self.data = held

    def __getitem__(self, name: str) -> Value:
        return frozen(self.data[name])


class Scope:
    """The user's names."""

    def __init__(self, libraries: Libraries) -> None:
        self.held: dict[str, Value] = {}
        self.inputs: frozenset[str] = frozenset()
        """The names that came from outside, and belong to no library yet."""
        self.stale: Mapping[str, Span] = {}
        """The calculator's tensors that Python would have changed through another name, each with that place."""
        self.starred: tuple[str, ...] = ()
        """The modules of `from module import *`, the last first."""
        self.libraries = libraries

    @property
    def names(self) -> FrozenNames:
        return FrozenNames(self.held)

    def holder(self, name: str) -> Scope:
        """The nearest scope that has the name, or else the outermost."""
        return self

    def live_scopes(self) -> Iterator[Scope]:
        """This one, and those of the calls that led here."""
        yield self

    def can_look_up(self, name: str) -> bool:
        return name in self.held or is_builtin(name) or starred(self.starred, name) is not None

    def lookup(self, name: str) -> Value:
        if name in self.held:
            if getattr(self.held[name], "is_hidden", False):
                raise TcalcError(f"{name} has no value while a loop is traced")
            if (name in self.inputs and self.libraries.of_inputs) or isinstance(self.held[name], Container):
                self.held[name], self.inputs = adopted(self.held[name], self.libraries), self.inputs - {name}
            if isinstance(value := self.held[name], Items) and isinstance(value.lazy, View):
                value[:] = value.lazy
            return value
        if (found := starred(self.starred, name)) is not None:
            return found
        if not is_builtin(name):
            hint = pitfalls.hint_for(name, [*self.held, *builtin_names()])
            raise UnknownName(f"unknown name {name[:100]}", hint=hint)
        return builtin(name)

    def assign(self, name: str, value: Value) -> Value:
        value = afresh_if_step(stacked_if_written(value), self.held.get(name), self.libraries)
        return self.hold(name, as_variable(value, name))

    def hold(self, name: str, value: Value) -> Value:
        self.held[name] = value
        if name in self.inputs or name in self.stale:
            self.inputs, self.stale = self.inputs - {name}, {key: at for key, at in self.stale.items() if key != name}
        return value


class LocalScope(Scope):
    """That of a call or a comprehension. Other names are those of the scope in which it was written."""

    def __init__(self, outer: Scope, caller: Scope) -> None:
        super().__init__(outer.libraries)
        self.outer = outer
        self.caller = caller

    def holder(self, name: str) -> Scope:
        return self if name in self.held else self.outer.holder(name)

    def live_scopes(self) -> Iterator[Scope]:
        scope: Scope = self
        while isinstance(scope, LocalScope):
            yield scope
            scope = scope.caller
        yield scope
