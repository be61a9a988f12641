"""Printing terms, with a name for each that is long and used twice."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Container
from fractions import Fraction
from typing import NamedTuple

from tcalc.display.formula.algebra import ATOM, POWER, PRODUCT, SUM, UNARY, Term
from tcalc.errors import LimitError

_LONGEST_REPEATED, _LONGEST_REPEATED_CALL, _LONGEST_PART, _MOST_LINES = 8, 12, 120, 500


class _Source(NamedTuple):
    text: str
    level: int

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def source_lines(root: Term, taken: Container[str]) -> list[str]:
    order, uses = _walk(root)
    free = (name for number in itertools.count(1) if (name := f"t{number}") not in taken)
    lines: list[str] = []
    sources: dict[Term, _Source] = {}
    for term in order:
        source = _source(term, sources, taken)
        repeatable = _LONGEST_REPEATED_CALL if source.level == ATOM else _LONGEST_REPEATED
        longest = repeatable if uses[term] > 1 else _LONGEST_PART
        if term is not root and term.head != "name" and len(source.text) > longest:
            lines.append(f"{(name := next(free))} = {source.text}")
            source = _Source(name, ATOM)
        sources[term] = source
    if len(lines) >= _MOST_LINES:
        raise LimitError(f"this formula has {len(lines) + 1:,} lines, and the limit is {_MOST_LINES}")
    return [*lines, sources[root].text]


def _walk(root: Term) -> tuple[list[Term], Counter[Term]]:
    """The terms, parts first, and how often each is used."""
    order: list[Term] = []
    uses: Counter[Term] = Counter()
    pending = [(root, False)]
    while pending:
        term, parts_done = pending.pop()
        if parts_done:
            order.append(term)
            continue
        uses[term] += 1
        if uses[term] == 1:
            pending += [(term, True), *((part, False) for part in reversed(term.parts))]
    return order, uses


def _source(term: Term, sources: dict[Term, _Source], taken: Container[str]) -> _Source:
    parts = [sources[part] for part in term.parts]
    if term.head == "product":
        return _product(term.data[0], list(zip(parts, term.data[1], strict=True)))
    if term.head == "sum":
        texts = [part.at(SUM + 1) for part in parts]
        # A minus in front of a product belongs to all of it, but not one in front of an operand of //, % or @.
        signed = [
            (text[0] == "-" and part.head == "product", text) for text, part in zip(texts, term.parts, strict=True)
        ]
        first = signed.pop(next((at for at, (is_minus, _) in enumerate(signed) if not is_minus), 0))[1]
        return _Source(first + "".join(f" - {text[1:]}" if minus else f" + {text}" for minus, text in signed), SUM)
    form = re.sub(r"\$(\w+)", lambda found: f"np.{found[1]}" if found[1] in taken else found[1], term.form)
    return _Source(form.format(*(part.at(need) for part, need in zip(parts, term.needs, strict=True))), term.level)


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
    return (
        (decimal, "1")
        if is_short or max(size.numerator, size.denominator) > 10**6
        else (str(size.numerator), str(size.denominator))
    )
