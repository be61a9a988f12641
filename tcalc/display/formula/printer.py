"""Printing expressions as source, with a name for each long common subexpression."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container
from fractions import Fraction
from typing import NamedTuple

from tcalc.display.formula.algebra import ATOM, POWER, PRODUCT, SUM, UNARY, Expr
from tcalc.errors import LimitError

_LONGEST_REPEATED, _LONGEST_REPEATED_CALL, _LONGEST_PART, _MOST_LINES = 8, 12, 120, 500


class _Source(NamedTuple):
    text: str
    level: int

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def source_lines(root: Expr, taken: Container[str]) -> list[str]:
    order, uses = _walk(root)
    free = (name for number in itertools.count(1) if (name := f"t{number}") not in taken)
    lines: list[str] = []
    sources: dict[Expr, _Source] = {}
    for expr in order:
        source = _source(expr, sources, taken)
        repeatable = _LONGEST_REPEATED_CALL if source.level == ATOM else _LONGEST_REPEATED
        longest = repeatable if uses[expr] > 1 else _LONGEST_PART
        if expr is not root and expr.head != "name" and len(source.text) > longest:
            lines.append(f"{(name := next(free))} = {source.text}")
            source = _Source(name, ATOM)
        sources[expr] = source
    if len(lines) >= _MOST_LINES:
        raise LimitError(f"this formula has {len(lines) + 1:,} lines, and the limit is {_MOST_LINES}")
    return [*lines, sources[root].text]


def _walk(root: Expr) -> tuple[list[Expr], Counter[Expr]]:
    """A topological sort of the expressions, and how often each is used."""
    order: list[Expr] = []
    uses: Counter[Expr] = Counter()
    pending = [(root, False)]
    while pending:
        expr, parts_done = pending.pop()
        if parts_done:
            order.append(expr)
            continue
        uses[expr] += 1
        if uses[expr] == 1:
            pending += [(expr, True), *((part, False) for part in reversed(expr.parts))]
    return order, uses


def _source(expr: Expr, sources: dict[Expr, _Source], taken: Container[str]) -> _Source:
    parts = [sources[part] for part in expr.parts]
    if expr.head == "product":
        return _product(expr.data[0], list(zip(parts, expr.data[1], strict=True)))
    if expr.head == "sum":
        texts = [part.at(SUM + 1) for part in parts]
        # A minus in front of a product belongs to all of it, but not one in front of an operand of //, % or @.
        signed = [
            (text[0] == "-" and part.head == "product", text) for text, part in zip(texts, expr.parts, strict=True)
        ]
        first = signed.pop(next((at for at, (is_minus, _) in enumerate(signed) if not is_minus), 0))[1]
        return _Source(first + "".join(f" - {text[1:]}" if minus else f" + {text}" for minus, text in signed), SUM)
    form = re.sub(r"\$(\w+)", lambda found: f"np.{found[1]}" if found[1] in taken else found[1], expr.form)
    return _Source(form.format(*(part.at(need) for part, need in zip(parts, expr.needs, strict=True))), expr.level)


def _product(coefficient: Fraction, factors: list[tuple[_Source, int]]) -> _Source:
    def powers(sign: int) -> list[_Source]:
        chosen = [(factor, power * sign) for factor, power in factors if power * sign > 0]
        return [factor if power == 1 else _Source(f"{factor.at(ATOM)}^{power}", POWER) for factor, power in chosen]

    above, below = powers(1), powers(-1)
    top, bottom = _as_quotient(abs(coefficient), is_alone=not factors)
    above = [_Source(top, ATOM)] * (top != "1" or not above) + above
    below = [_Source(bottom, ATOM)] * (bottom != "1") + below
    sign = "-" if coefficient < 0 else ""
    if len(above) == 1 and not below:
        return _Source(f"-{above[0].at(POWER)}", UNARY) if sign else above[0]
    text = " * ".join(factor.at(PRODUCT + 1) for factor in above)
    if below:
        divisor = " * ".join(factor.at(PRODUCT + 1) for factor in below)
        text += f" / ({divisor})" if len(below) > 1 else f" / {divisor}"
    return _Source(sign + text, PRODUCT)


def _as_quotient(size: Fraction, *, is_alone: bool) -> tuple[str, str]:
    """`x / 3` and `2 * x / 3`, but `1.5 * x`."""
    if size.denominator == 1 and (size < 10**16 or Fraction(repr(float(size))) != size):
        return str(size), "1"
    decimal = repr(float(size))
    is_short = Fraction(decimal) == size and (is_alone or size.numerator != 1)
    if is_short or max(size.numerator, size.denominator) > 10**6:
        return decimal, "1"
    return str(size.numerator), str(size.denominator)
