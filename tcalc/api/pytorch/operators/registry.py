"""What a rule is, and what rules share.

A rule takes an operator's arguments in the order of its schema, with an `Operand` for each tensor. It gives an
expression, or one for each result, with None for a result that has none. `NotImplemented` leaves the call to PyTorch's
decomposition. A result is cast afterwards if its dtype is not PyTorch's. A comprehension counts with `_i`, which is
no input's name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from tcalc.dtypes import Shape

Rule = Callable[..., Any]
Defined = TypeVar("Defined", bound=Rule)
_RULES: dict[str, Rule] = {}
_UPDATES: dict[Rule, Rule] = {}


@dataclass(frozen=True, repr=False)
class Operand:
    """A tensor, which prints as its name."""

    name: str
    shape: Shape
    dtype: str
    layout: Shape = ()
    """Its offset and strides in PyTorch's storage."""

    def __repr__(self) -> str:
        return self.name

    def _replace(self, **changes: Any) -> Operand:
        return replace(self, **changes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_inexact(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    @property
    def held_as(self) -> str:
        """tcalc has no 8-bit floats to compute in."""
        return "float32" if self.dtype.startswith("float8") else self.dtype

    def to(self, dtype: str | None) -> Operand:
        if dtype is None or dtype == self.dtype:
            return self
        # PyTorch's gradients end at a cast to integers, where tcalc's are an error.
        source = f"detach({self})" if self.is_inexact and "int" in dtype else self.name
        return Operand(cast(source, dtype), self.shape, dtype)

    def reshaped(self, shape: Sequence[int]) -> Operand:
        shape = tuple(shape)
        return self if shape == self.shape else Operand(f"reshape({self}, {shape})", shape, self.dtype)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def cast(expression: str, dtype: str) -> str:
    return f"{dtype}({expression})"


def straight_through(value: Any, source: Any) -> str:
    """Exactly `value`, with the gradient of `source`."""
    return f"detach({value}) + where(isfinite({source}), {source} - detach({source}), 0)"


def call(function: str, *args: Any, **keywords: tuple[Any, Any]) -> str:
    """Each keyword is a value and its default, and is written only where they differ."""
    while args and args[-1] is None:
        args = args[:-1]
    named = [f"{key}={value!r}" for key, (value, default) in keywords.items() if value != default]
    return f"{function}({', '.join([*map(str, args), *named])})"


def along(dim: int, ndim: int, index: Any) -> str:
    """A subscript with `index` on one axis."""
    dim %= ndim
    return f"[..., {index}]" if dim == ndim - 1 > 1 else f"[{':, ' * dim}{index}]"


def counting(length: int, dim: int = 0, ndim: int = 1) -> str:
    """The indices of one axis, ready to broadcast."""
    return f"arange({length}, dtype=int64)" + (f"[:{', None' * (ndim - 1 - dim)}]" if dim < ndim - 1 else "")


def rule(names: str) -> Callable[[Defined], Defined]:
    """A name is an operator, or with a dot one of its overloads."""

    def register(function: Defined) -> Defined:
        for name in names.split():
            assert name not in _RULES, name
            _RULES[name] = function
        return function

    return register


def updates(*rules: Rule) -> Callable[[Defined], Defined]:
    """For operators that write to operands, though their schemas do not say so: the new value at each position."""

    def register(function: Defined) -> Defined:
        _UPDATES.update(dict.fromkeys(rules, function))
        return function

    return register


def updates_of(rule: Rule, operands: Sequence[Any]) -> dict[int, str]:
    return _UPDATES[rule](*operands) if rule in _UPDATES else {}


def templates(**lines: str) -> None:
    """Rules that only fill the arguments in."""
    for name, line in lines.items():
        rule(name)(line.format)


def rule_for(func: Any) -> Rule | None:
    if func.namespace != "aten" or func._schema.is_mutable:
        return None
    name = func.overloadpacket.__name__
    return _RULES.get(f"{name}.{func._overloadname}") or _RULES.get(name)


def arguments_of(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """All of them, defaults included, as values whose `repr` is tcalc source."""
    rest = [kwargs.get(argument.name, argument.default_value) for argument in func._schema.arguments[len(args) :]]
    return [_plain(value) for value in (*args, *rest)]


def _plain(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return dtype_name(value)
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value
