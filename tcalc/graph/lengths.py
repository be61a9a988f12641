"""Symbolic lengths, so that a small program that was prepared for one shape serves for many.

A `Length` stands in a shape as an integer would. It records the arithmetic that is done on it, and each comparison
becomes a guard. It is no `int`, so whatever needs its very value has to ask, and that is guarded too. For other
lengths that pass the guards, interpreting and lowering would have taken the same steps.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

Numbers = list[Any]
"""The value of each `Length` in one run."""


class Lengths:
    """The record of one preparation, as lines of Python that hold only numbered names."""

    def __init__(self) -> None:
        self.values: Numbers = []
        self._lines: dict[str, Length | None] = {}
        self._constants: dict[tuple[type, str], tuple[str, Any]] = {}
        self._new = self._compiled = 0
        self.is_open = True
        """Once it is closed, a length has no value to give."""

    def new(self, value: int) -> Length:
        self._new += 1
        return self._defined(f"given[{self._new - 1}]", value)

    def compile(self) -> Callable[[Numbers, Sequence[int]], bool]:
        """From all `new` lengths, it adds the numbers that were recorded since the last call, if their guards hold."""
        recent = list(self._lines.items())[self._compiled :]
        lines = [f"if {line}: return False" if made is None else f"v.append({line})" for line, made in recent]
        self._compiled, names = len(self._lines), dict(self._constants.values())
        exec("\n ".join(["def extend(v, given):", *lines, "return True"]), names)
        return names["extend"]

    def derived(self, template: str, function: Callable[..., Any], *operands: Any) -> Any:
        """A comparison gives its truth, and leaves a guard."""
        if not self.is_open:
            raise TypeError("a symbolic length was used after its program was prepared")
        value = function(*(self.values[x.place] if isinstance(x, Length) else x for x in operands))
        line = template.format(*map(self._name, operands))
        if not isinstance(value, bool):
            return self._lines[line] if line in self._lines else self._defined(line, value)
        self._lines.setdefault(f"not ({line})" if value else line)
        return value

    def _defined(self, line: str, value: Any) -> Length:
        length = self._lines[line] = Length(self, len(self.values))
        self.values.append(value)
        return length

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Length):
            return f"v[{operand.place}]"
        return self._constants.setdefault((type(operand), repr(operand)), (f"c{len(self._constants)}", operand))[0]


def _binary(symbol: str, function: Callable[..., Any], *, reflected: bool = False, neutral: int | None = None) -> Any:
    def method(self: Length, other: Any) -> Any:
        if not (type(other) in (bool, int, float) or (isinstance(other, Length) and other.owner is self.owner)):
            return function(*(other, self.pinned())[:: 1 if reflected else -1]) if _is_number(other) else NotImplemented
        if type(other) is int and other == neutral:
            return self
        return self.owner.derived(f"{{}} {symbol} {{}}", function, *((other, self) if reflected else (self, other)))

    return method


def _both(symbol: str, function: Callable[..., Any], neutral: int | None = None) -> tuple[Any, Any]:
    return _binary(symbol, function, neutral=neutral), _binary(symbol, function, reflected=True, neutral=neutral)


def _is_number(value: Any) -> bool:
    """Such as one of NumPy's, which must not count as unequal for being of another type."""
    return hasattr(value, "__float__") and not isinstance(value, Length)


class Length:
    """A length, or a number that was computed from some."""

    __slots__ = ("owner", "place")

    def __init__(self, owner: Lengths, place: int) -> None:
        self.owner = owner
        self.place = place

    __add__, __radd__ = _both("+", operator.add, 0)
    __mul__, __rmul__ = _both("*", operator.mul, 1)
    __sub__, __rsub__ = _both("-", operator.sub)
    __truediv__, __rtruediv__ = _both("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _both("//", operator.floordiv)
    __mod__, __rmod__ = _both("%", operator.mod)
    __pow__, __rpow__ = _both("**", operator.pow)
    _equals, __ne__ = _binary("==", operator.eq), _binary("!=", operator.ne)
    __lt__, __le__ = _binary("<", operator.lt), _binary("<=", operator.le)
    __gt__, __ge__ = _binary(">", operator.gt), _binary(">=", operator.ge)

    def __eq__(self, other: object) -> Any:
        """A cache may still compare the shapes that it holds, long after their program was prepared."""
        return self is other if type(other) is Length and not self.owner.is_open else self._equals(other)

    def __neg__(self) -> Any:
        return self.owner.derived("-{}", operator.neg, self)

    def __abs__(self) -> Any:
        return self.owner.derived("abs({})", abs, self)

    def bit_length(self) -> Any:
        return self.owner.derived("{}.bit_length()", int.bit_length, self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        """The same for all lengths of a record, so a set or a dict has to use `==`, and that leaves a guard."""
        return id(self.owner)

    @property
    def kind(self) -> type:
        return type(self.owner.values[self.place])

    def pinned(self) -> Any:
        """Its value, which it must then have in every run."""
        self.owner.derived("{} == {}", operator.eq, self, value := self.owner.values[self.place])
        return value

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __format__(self, spec: str) -> str:
        return format(self.pinned(), spec)

    def __repr__(self) -> str:
        return repr(self.pinned())


def is_symbolic(value: Any) -> bool:
    return isinstance(value, Length) or (type(value) is tuple and any(map(is_symbolic, value)))


def resolved(value: Any, numbers: Numbers) -> Any:
    """A number, a shape or a param, as it is in one run."""
    if type(value) is tuple:
        return tuple([resolved(item, numbers) for item in value])
    return numbers[value.place] if type(value) is Length else value
