"""Where in the user's Python, and in which module, a traced operator is called."""

from __future__ import annotations

import itertools
import linecache
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

import torch

from tcalc.errors import Script, Span, printable
from tcalc.graph.node import Origin

_LIBRARIES = tuple(
    os.path.dirname(os.path.dirname(path)) + os.sep for path in (torch.nn.__file__, os.path.dirname(__file__))
)


class Origins:
    def __init__(self, outermost: CodeType, model: Any) -> None:
        """Frames from `outermost` on are not the reference's."""
        self._outermost = outermost
        self._paths = {id(module): path for path, module in model.named_modules()} if model is not None else {}

    def _frames(self) -> Iterator[Any]:
        frame: Any = sys._getframe()
        while frame and frame.f_code is not self._outermost:
            yield frame
            frame = frame.f_back

    def origin(self, operator: str, step: int) -> Origin:
        own = next((frame for frame in self._frames() if not frame.f_code.co_filename.startswith(_LIBRARIES)), None)
        calls = (frame.f_locals["self"] for frame in self._frames() if frame.f_code.co_name == "_call_impl")
        module = next((self._paths[id(each)] for each in calls if id(each) in self._paths), "") if self._paths else ""
        span = own and _span_at(own.f_code, own.f_code.co_filename, own.f_lasti)
        return Origin(span or Span(Script(operator), 0, len(operator)), operator, step=step, module=module)


@lru_cache(maxsize=4096)
def _span_at(code: CodeType, path: str, instruction: int) -> Span | None:
    first, last, start, end = next(itertools.islice(code.co_positions(), instruction // 2, None))
    lines = linecache.getlines(path)
    if not first or not last or start is None or last > len(lines):
        return None

    def position(line: int, column: int | None) -> int:
        return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode(errors="ignore"))

    return Span(Script(sys.intern("".join(lines)), os.path.basename(path)), position(first, start), position(last, end))


def described(origin: Origin) -> str:
    """To follow a verb."""
    line = origin.span.line
    return (f" in {printable(origin.module)}" if origin.module else "") + (f" at {line}" if line else "")
