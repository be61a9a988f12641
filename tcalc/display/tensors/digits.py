"""Numbers in the pretty format: rounded, and aligned on their decimal points."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rich.text import Text

from tcalc.display.tensors.plain import real_texts
from tcalc.dtypes import Array, numeric

DEFAULT_DIGITS, ALL_DIGITS = 6, 17
_WHOLE_PART = re.compile(r"[-+]?\d+(?!\d)|[-+]?[A-Za-z]+")


def rounded_texts(array: Array, precision: int | None = None) -> list[str]:
    """Each element of a real array. One that looks whole is whole: 0.9999999 is shown as 1.00000."""
    shortest = real_texts(array)
    if array.dtype.kind in "biuO":
        return shortest
    digits = precision or DEFAULT_DIGITS
    values = numeric(array).reshape(-1).tolist()
    return [_rounded(text, value, digits) for text, value in zip(shortest, values, strict=True)]


def _rounded(shortest: str, value: float, digits: int) -> str:
    if shortest == "nan":
        return "NaN"
    if value.is_integer() and abs(value) < 1e15:
        return f"{value:.0f}"
    if len(shortest.partition("e")[0].replace(".", "").strip("-0")) <= digits or shortest.endswith("inf"):
        return shortest
    text = f"{value:.{digits}g}"
    return f"{value:#.{digits}g}" if text.lstrip("-").isdigit() else text


def column(array: Array, precision: int | None = None) -> list[Text]:
    """The elements as cells of one width."""
    if array.dtype.kind != "c":
        texts = rounded_texts(array, precision)
        cells = [text.rjust(max(map(len, texts))) for text in texts] if array.dtype.kind == "b" else _aligned(texts)
    else:
        reals, imaginaries = (rounded_texts(part, precision) for part in (array.real, array.imag))
        # One word each, lined up on the sign in the middle: a space inside would read as the gap between two numbers.
        imaginaries = [f"{'+' * (text[0] != '-')}{text}j" for text in imaginaries]
        left, right = (max(map(len, texts)) for texts in (reals, imaginaries))
        cells = [a.rjust(left) + b.ljust(right) for a, b in zip(reals, imaginaries, strict=True)]
    return [Text(cell, style_of(cell)) for cell in cells]


def style_of(number: str) -> str:
    if "NaN" in number or "inf" in number:
        return "bad"
    return "faint" if number.strip() in ("0", "False") else ""


def _aligned(texts: Sequence[str]) -> list[str]:
    points = [found.end() if (found := _WHOLE_PART.match(text)) else 0 for text in texts]
    left = max(points)
    right = max(len(text) - point for text, point in zip(texts, points, strict=True))
    return [(" " * (left - point) + text).ljust(left + right) for text, point in zip(texts, points, strict=True)]
