"""Errors that know their place in the source, and notes that do not stop a run."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

Notify = Callable[[str], None]
"""Receives a note: something that the user should know, but that is no error."""

_QUOTE_WIDTH = 100
_CHAIN = re.compile(r"(?=.{1,40}\Z)[^\W\d](\w|\.|\([^()]*\)|\[[^\[\]]*\])*")
"""A name with its calls and indices, which a hint can put anything after."""


class Script(NamedTuple):
    """Source text, and the file that it came from, if any."""

    text: str
    name: str = ""


class Span(NamedTuple):
    script: Script
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.script.text[self.start : self.end]

    @property
    def line(self) -> str:
        """Such as `model.py:12`, or nothing if it is in no file."""
        number = self.script.text.count("\n", 0, self.start) + 1
        return f"{printable(self.script.name)}:{number}" if self.script.name else ""

    def through(self, last: Span) -> Span:
        return Span(self.script, self.start, last.end)


class TcalcError(Exception):
    """Anything that the user can mend.

    Code that has no source at hand names the guilty `operands` by position; the interpreter turns those into `spans`.
    """

    def __init__(self, message: str, *, hint: str = "", operands: Iterable[int] = (), at: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.operands = tuple(operands)
        self.spans = [at] if at else []

    def locate(self, whole: Span | None, operands: Mapping[int, Span] | None = None) -> None:
        """Points at the guilty operands, or else at `whole`. The innermost place wins."""
        if self.spans or whole is None:
            return
        guilty = {position: operands[position] for position in self.operands if operands and position in operands}
        self.spans = list(guilty.values()) or [whole]
        for position in self.operands:
            text = guilty[position].text if position in guilty else ""
            self.hint = self.hint.replace(f"<{position}>", text if _CHAIN.fullmatch(text) else "(...)" if text else "x")

    def __str__(self) -> str:
        lines = [printable(self.message), *quote(self.spans)]
        if self.hint:
            lines.append(f"hint: {printable(self.hint)}")
        return "\n".join(lines)


class ShapeError(TcalcError, ValueError):
    """Shapes, axes or indices that do not fit."""


class DTypeError(TcalcError, TypeError):
    """A value of the wrong type or dtype."""


class FileError(TcalcError):
    """A file that cannot be read or written. The message starts with its name."""

    def __init__(self, path: object, problem: str = "", *, hint: str = "") -> None:
        super().__init__(f"{path}: {problem}" if problem else str(path), hint=hint)

    @classmethod
    def from_os(cls, path: object, action: str, error: OSError) -> FileError:
        return cls(path, f"cannot {action}: {(error.strerror or str(error)).lower()}")


class LimitError(TcalcError):
    """Work that is refused for its size."""


class Refuted(TcalcError, AssertionError):
    """An assertion of the program that is false. That is an answer, so the command's status is 1 and not 2."""


def printable(text: str) -> str:
    """Text from a user or a file, with everything escaped that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint that names the closest of the `known` words, or nothing."""
    import difflib

    close = difflib.get_close_matches(word[:200], list(known), n=3)
    return f"did you mean {' or '.join(close)}?" if close else ""


def byte_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB", "PB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} EB"


def quote(spans: Iterable[Span]) -> list[str]:
    """Each source line that the spans start in, with carets under them."""
    by_line: dict[tuple[Script, int], list[Span]] = {}
    for span in sorted(spans, key=lambda span: span.start):
        by_line.setdefault((span.script, span.script.text.rfind("\n", 0, span.start) + 1), []).append(span)
    lines = []
    for (script, start), marked in by_line.items():
        if script.name or "\n" in script.text.strip():
            number = script.text.count("\n", 0, start) + 1
            lines.append(f"  {printable(script.name)}:{number}" if script.name else f"  line {number}")
        lines += _underline(script.text, start, marked)
    return lines


def _underline(text: str, line_start: int, spans: list[Span]) -> list[str]:
    line_end = len(text) if (newline := text.find("\n", line_start)) < 0 else newline
    start = max(line_start, min(spans[0].start - _QUOTE_WIDTH // 2, line_end - _QUOTE_WIDTH))
    end = min(line_end, start + _QUOTE_WIDTH)
    shown = "..." if start > line_start else ""
    carets = " " * len(shown)
    for position in range(start, end + 1):
        glyph = printable(text[position].replace("\t", " ").replace("\r", " ")) if position < end else " "
        marked = any(span.start == position or span.start < position < min(span.end, end) for span in spans)
        shown += glyph
        carets += ("^" if marked else " ") * len(glyph)
    return [f"  {shown.rstrip()}{'...' if end < line_end else ''}", f"  {carets.rstrip()}"]


@contextmanager
def blaming(*operands: int) -> Iterator[None]:
    """An error inside that has no place yet belongs to these operands."""
    try:
        yield
    except TcalcError as error:
        error.hint = re.sub(r"<\d+>", "x", error.hint)
        error.operands = operands
        raise
