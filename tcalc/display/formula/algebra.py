"""Symbolic expressions, simplified as they are made: no factor of 1, no 0 added, like terms and factors collected.

An expression leaves out broadcasting that changes no number, so its shape need only broadcast to that of its node.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from tcalc.dtypes import Shape
from tcalc.graph.broadcasting import broadcast_shapes

OR, AND, COMPARISON, SUM, MIXED, PRODUCT, UNARY, POWER, ATOM = range(9)
"""Operator precedence. `@`, `//` and `%` are MIXED: among factors they get brackets."""

_LEVELS = {"|": OR, "&": AND, "+": SUM, "-": SUM, **dict.fromkeys(("*", "/", "//", "%", "@"), PRODUCT)}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_TESTS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_IRRATIONALS = {
    "pi": math.pi,
    "e": math.e,
    "sqrt(pi)": math.sqrt(math.pi),
    "sqrt(2 * pi)": math.sqrt(2 * math.pi),
    "sqrt(2)": math.sqrt(2),
    "log(2)": math.log(2),
    "log(10)": math.log(10),
}
# Longer sums and products stay whole inside others, or a chain would take quadratic time.
_MOST_MERGED = 24
_ONE = Fraction(1)


@dataclass(eq=False, slots=True)
class Expr:
    """Hash-consed: equal expressions are one object.

    | head    | data                          | parts                                                      |
    | product | the coefficient, the powers   | the factors; a plain number has none                       |
    | sum     |                               | what is added                                              |
    | other   | what simplifying needs        | what fills the `{}` of `form`, each as tight as its `needs` |

    In a `form`, `$` marks the names of functions and constants, which the user's names may hide.
    """

    head: str
    data: Any
    parts: tuple[Expr, ...]
    shape: Shape
    form: str
    level: int
    needs: Sequence[int]

    @property
    def value(self) -> Fraction | bool | None:
        """Of a plain number or a truth value."""
        is_number = self.head == "product" and not self.parts
        return self.data[0] if is_number else self.data if self.head == "truth" else None


class Algebra:
    def __init__(self) -> None:
        self._exprs: dict[Hashable, Expr] = {}

    def expr(
        self,
        form: str,
        parts: Sequence[Expr] = (),
        shape: Shape | None = None,
        *,
        head: str = "",
        data: Any = None,
        level: int = ATOM,
        needs: Sequence[int] = (),
        key: Hashable = None,
    ) -> Expr:
        """Without a `shape`, it has the one that its parts broadcast to."""
        key = (head, form, *parts) if key is None else (head, key)
        if key not in self._exprs:
            shape = broadcast_shapes([(), *(part.shape for part in parts)]) if shape is None else shape
            self._exprs[key] = Expr(head, data, tuple(parts), shape, form, level, needs or (OR,) * len(parts))
        return self._exprs[key]

    def call(self, name: str, parts: Sequence[Expr], shape: Shape | None = None, options: Iterable[str] = ()) -> Expr:
        return self.expr(f"${name}({', '.join([*['{}'] * len(parts), *options])})", parts, shape, head=name)

    def number(self, value: bool | int | float | complex | Fraction) -> Expr:
        if isinstance(value, bool):
            return self.expr(str(value), head="truth", data=value)
        if isinstance(value, complex):
            if not (math.isfinite(value.real) and math.isfinite(value.imag)):
                return self.call("complex", [self.number(value.real), self.number(value.imag)])
            return self.add(self.number(value.real), self.multiply(self.number(value.imag), self.expr("1j")))
        if not isinstance(value, float):
            return self.product(Fraction(value), {})
        if not math.isfinite(value):
            return self.scaled(self.expr("nan" if value != value else "inf"), -1 if value == -math.inf else 1)
        for text, known in _IRRATIONALS.items():
            for power in (1, -1):
                for factor in (1, -1, 2, -2, 0.5, -0.5):
                    if math.isclose(value, factor * known**power, rel_tol=3e-16):
                        form = "$" + text.replace("(pi", "($pi").replace(" pi", " $pi")
                        return self.product(Fraction(factor), {self.expr(form): power})
        simple = Fraction(value).limit_denominator(100)
        return self.product(simple if float(simple) == value else Fraction(repr(value)), {})

    def product(self, coefficient: Fraction, powers: dict[Expr, int]) -> Expr:
        powers = {factor: power for factor, power in powers.items() if power and coefficient}
        if coefficient == 1 and list(powers.values()) == [1]:
            return next(iter(powers))
        if max(abs(coefficient.numerator), coefficient.denominator) > 1 << 64:
            coefficient = Fraction(repr(float(coefficient)))
        key = (coefficient, frozenset(powers.items()))
        return self.expr("", list(powers), head="product", data=(coefficient, tuple(powers.values())), key=key)

    def factors(self, expr: Expr) -> tuple[Fraction, dict[Expr, int]]:
        if expr.head != "product" or len(expr.parts) > _MOST_MERGED:
            return _ONE, {expr: 1}
        return expr.data[0], dict(zip(expr.parts, expr.data[1], strict=True))

    def split(self, expr: Expr) -> tuple[Fraction, Expr]:
        """The coefficient, and the rest."""
        coefficient, powers = self.factors(expr)
        return coefficient, self.product(_ONE, powers)

    def scaled(self, expr: Expr, by: Fraction | int) -> Expr:
        return self.multiply(self.number(by), expr)

    def multiply(self, a: Expr, b: Expr) -> Expr:
        (first, powers), (second, others) = self.factors(a), self.factors(b)
        for factor, power in others.items():
            powers[factor] = powers.get(factor, 0) + power
        return self.product(first * second, powers)

    def divide(self, a: Expr, b: Expr) -> Expr:
        return self.binary("/", a, b) if b.value == 0 else self.multiply(a, self.power(b, self.number(-1)))

    def power(self, base: Expr, exponent: Expr) -> Expr:
        n = None if exponent.value is None else Fraction(exponent.value)
        if n is None or n.denominator != 1 or abs(n) > 64 or (base.value == 0 and n < 0):
            return self.binary("^", base, exponent)
        coefficient, powers = self.factors(base)
        return self.product(coefficient ** int(n), {factor: power * int(n) for factor, power in powers.items()})

    def add(self, a: Expr, b: Expr) -> Expr:
        if a.value == 0 or b.value == 0:
            return b if a.value == 0 else a
        total = self._collected([a, b])
        if total.head != "sum" or (common := self._common_factor(total.parts)).value == 1:
            return total
        return self.multiply(common, self._collected([self.divide(part, common) for part in total.parts]))

    def minus(self, a: Expr) -> Expr:
        """`y - x` rather than `-(x - y)`."""
        is_difference = a.head == "sum" and any(self.split(part)[0] < 0 for part in a.parts)
        return self._collected([self.scaled(a, -1)]) if is_difference else self.scaled(a, -1)

    def _collected(self, exprs: Sequence[Expr]) -> Expr:
        weights: dict[Expr, Fraction] = {}
        for weight, rest in map(self.split, exprs):
            opens = rest.head == "sum" and abs(weight) == 1 and len(rest.parts) < _MOST_MERGED
            for inner, expr in map(self.split, rest.parts) if opens else [(_ONE, rest)]:
                weights[expr] = weights.get(expr, Fraction(0)) + weight * inner
        parts = [self.scaled(expr, weight) for expr, weight in weights.items() if weight]
        if len(parts) < 2:
            return parts[0] if parts else self.number(0)
        return self.expr("", parts, head="sum", key=frozenset(parts))

    def _common_factor(self, exprs: Sequence[Expr]) -> Expr:
        """Of the factors that all the terms have, those that are more than a name: a polynomial stays as it is."""
        first, *others = (self.factors(expr)[1] for expr in exprs)
        common = {}
        for factor, power in first.items():
            powers = [power, *(other.get(factor, 0) for other in others)]
            if factor.parts and (min(powers) > 0 or max(powers) == min(powers)):
                common[factor] = min(powers)
        return self.product(_ONE, common)

    def binary(self, symbol: str, a: Expr, b: Expr) -> Expr:
        """As it stands."""
        if symbol == "^":
            return self.expr("{}^{}", [a, b], level=POWER, needs=(ATOM, UNARY))
        level = _LEVELS.get(symbol, COMPARISON)
        # Comparisons bind tighter than & here, but not in NumPy, so they get brackets for the reader.
        needs = (SUM, SUM) if level <= COMPARISON else (UNARY, UNARY) if symbol == "@" else (level, level + 1)
        shown = MIXED if symbol in ("@", "//", "%") else level
        return self.expr(f"{{}} {symbol} {{}}", [a, b], head=symbol, level=shown, needs=needs)

    def compare(self, symbol: str, a: Expr, b: Expr) -> Expr:
        if a.value is not None and b.value is not None:
            return self.number(bool(getattr(operator, _TESTS[symbol])(a.value, b.value)))
        return self.binary(symbol, a, b)

    def connect(self, symbol: str, a: Expr, b: Expr) -> Expr:
        """`&` or `|` of booleans."""
        for one, other in ((a, b), (b, a)):
            if one.head == "truth":
                return other if one.value == (symbol == "&") else one
        return a if a is b else self.binary(symbol, a, b)

    def negate(self, a: Expr) -> Expr:
        """`~` of booleans. The opposite of a comparison differs from it only for NaN."""
        if a.head in _OPPOSITES:
            return self.binary(_OPPOSITES[a.head], *a.parts)
        if a.head in ("truth", "~"):
            return a.parts[0] if a.parts else self.number(not a.value)
        if a.head in ("&", "|") and all(part.head in _OPPOSITES for part in a.parts):
            sides = [self.binary(_OPPOSITES[part.head], *part.parts) for part in a.parts]
            return self.binary("&" if a.head == "|" else "|", *sides)
        return self.prefix("~", a)

    def prefix(self, symbol: str, a: Expr) -> Expr:
        return self.expr(symbol + "{}", [a], head=symbol if symbol == "~" else "", level=UNARY, needs=(POWER,))

    def part(self, name: str, a: Expr) -> Expr:
        """`real`, `imag` or `conj`."""
        coefficient, rest = self.split(a)
        if rest.value is not None:
            return self.number(0) if name == "imag" else a
        if rest.form == "1j":
            return {"real": self.number(0), "imag": self.number(coefficient), "conj": self.scaled(a, -1)}[name]
        return self.scaled(rest.parts[0] if name == rest.head == "conj" else self.call(name, [rest]), coefficient)

    def where(self, condition: Expr, a: Expr, b: Expr) -> Expr:
        if condition.head == "truth" or a is b:
            return a if condition.value else b
        a = a.parts[1] if a.head == "where" and a.parts[0] is condition else a
        b = b.parts[2] if b.head == "where" and b.parts[0] is condition else b
        return self.call("where", [condition, a, b])
