"""Reports as lines of styled words. The same report is printed plain, in ASCII and without rich, or pretty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tcalc.display.tensors.plain import source_texts
from tcalc.errors import printable
from tcalc.io.text import csv_name

if TYPE_CHECKING:
    from rich.text import Text

Words: TypeAlias = "str | tuple[str, str] | Text"
"""Text, or text and the name of its style. The REPL also has rich's own."""


class Page:
    """A page with a `width` is pretty. All text that it is given is made printable."""

    def __init__(self, width: int | None = None, precision: int | None = None) -> None:
        self.width = width
        self.pretty = width is not None
        self.precision = precision
        self._lines: list[list[Words]] = []

    def line(self, *words: Words) -> None:
        self._lines.append([self.shown(part) for part in words])

    def number(self, value: Any, digits: int = 4) -> str:
        """A statistic, rounded. Integers stay exact."""
        if value is None:
            return "-"
        return str(value) if isinstance(value, int) else f"{value:.{self.precision or digits}g}"

    def element(self, value: np.ndarray[Any, Any]) -> str:
        """An element of a tensor, in all of its digits."""
        return source_texts(value, self.precision)[0]

    def plain(self) -> str:
        return "".join("".join(map(text_of, line)).rstrip() + "\n" for line in self._lines)

    def __rich__(self) -> Text:
        from rich.text import Text

        lines = [Text.assemble(*line) for line in self._lines]
        for line in lines:
            line.rstrip()
        return Text("\n").join(lines)

    def shown(self, words: Words) -> Words:
        if not isinstance(words, str | tuple):
            return words
        text, style = (words, "") if isinstance(words, str) else words
        text = printable(text)
        return text if self.pretty else text.encode("ascii", "backslashreplace").decode(), style


def text_of(words: Words) -> str:
    return words[0] if isinstance(words, tuple) else str(words)


def json_line(data: Any) -> str:
    """Numbers that are not finite become the strings that results use."""
    import json

    def spelled(record: dict[str, Any]) -> dict[str, Any]:
        return {key: str(v) if isinstance(v, float) and not math.isfinite(v) else v for key, v in record.items()}

    return json.dumps({**data, "tensors": list(map(spelled, data["tensors"]))}, allow_nan=False) + "\n"


def csv_lines(columns: Sequence[str], records: Sequence[dict[str, Any]]) -> str:
    from tcalc.display.tensors.data import csv_row

    def cell(key: str, value: Any) -> str:
        if value is None or isinstance(value, int | float):
            return "" if value is None else str(value)
        if key == "hints":
            return csv_name("; ".join(hint["text"] for hint in value))
        return csv_name(value if isinstance(value, str) else str(value) if "shape" in key else str(list(value)))

    return csv_row(columns) + "".join(",".join(cell(key, row[key]) for key in columns) + "\n" for row in records)
