"""Names: what they are bound to, and the step rule."""

from __future__ import annotations

import math

from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import pitfalls
from tcalc.interpreter.values import Builtin, Module, Value, as_tensor, spelled_dtype
from tcalc.ops.leaves import bare
from tcalc.ops.registry import FUNCTIONS
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import DETACH, GRADIENT, binding_of, detach, variable

NUMBERS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "True": True, "False": False}
_OTHERS = {"None": None, "newaxis": None, "...": ..., "np": Module(), "numpy": Module()}
RESERVED = {"inf", "nan", "True", "False", "None", "..."}


def builtin(name: str, *, numpy_style: bool = False) -> Value:
    """Raises KeyError for an unknown name."""
    if name in NUMBERS:
        return bare(NUMBERS[name])
    if name in FUNCTIONS:
        return Builtin(FUNCTIONS[name], numpy_style=numpy_style or name != FUNCTIONS[name].name)
    return spelled_dtype(name) or _OTHERS[name]


def as_variable(value: Value, name: str, *, parameter: bool = False) -> Value:
    """What a name holds: for a tensor, a fresh variable."""
    if name in RESERVED:
        raise TcalcError(f"{name} is a constant, and cannot be used as a name")
    if isinstance(value, Sparse):
        return value.holding(variable(value.values, name, parameter=parameter))
    if isinstance(value, list):
        value = as_tensor(value)
    return variable(value, name, parameter=parameter) if isinstance(value, Node) else value


class Scope:
    """The user's names. Values are immutable, so a copy of `names` is a snapshot."""

    def __init__(self, names: dict[str, Value] | None = None) -> None:
        self.names = names or {}

    def lookup(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        try:
            return builtin(name)
        except KeyError:
            hint = pitfalls.hint_for(name, [*self.names, *FUNCTIONS, *NUMBERS])
            raise TcalcError(f"unknown name {name[:100]}", hint=hint) from None

    def assign(self, name: str, value: Value) -> Value:
        old = self.names.get(name)
        if isinstance(value, list):
            value = as_tensor(value)
        if isinstance(value, Node) and isinstance(old, Node) and _is_step(value, old):
            value = detach(value)
        elif isinstance(value, Sparse) and isinstance(old, Sparse) and _is_step(value.values, old.values):
            value = value.holding(detach(value.values))
        self.names[name] = as_variable(value, name)
        return self.names[name]


def _is_step(value: Node, old: Node) -> bool:
    """Whether `value` uses a gradient with respect to `old`. Such a gradient is younger than `old`."""
    younger = ancestry([value], lambda node: node.serial > old.serial and node.op is not DETACH)
    return any(node.op is GRADIENT and binding_of(node.params["target"]) is old for node in younger)
