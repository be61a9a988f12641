"""What the user may choose about a plot. The command line and the REPL take the same flags."""

from __future__ import annotations

import re
import shlex
from typing import Any, NamedTuple

from tcalc.errors import TcalcError, shorten

LOG_AXES = ("x", "y", "xy")
_FIRST_FLAG = re.compile(r"(?:^|\s)--(?:[xy]label|log|markers)\b(?!\()")


class Style(NamedTuple):
    xlabel: str = ""
    ylabel: str = ""
    log: str = ""
    """The axes that are logarithmic: x, y or xy."""
    markers: bool = False


PLAIN = Style()


def split_style(text: str) -> tuple[int, Style]:
    """Where the expression ends in `loss --log y --xlabel step`, and what the flags say."""
    if not (first := _FIRST_FLAG.search(text)):
        return len(text), PLAIN
    try:
        words = shlex.split(text[first.start() :])
    except ValueError:
        raise TcalcError("a quote is not closed") from None
    chosen: dict[str, Any] = {}
    while words:
        flag, equals, value = words.pop(0).partition("=")
        if (field := flag.removeprefix("--")) not in Style._fields or field == flag:
            hint = "a plot takes --xlabel TEXT, --ylabel TEXT, --log AXES and --markers; put quotes around spaces"
            raise TcalcError(f"unexpected {shorten(flag)!r}", hint=hint)
        if field != "markers" and not (equals or words):
            raise TcalcError(f"{flag} needs a value")
        chosen[field] = field == "markers" or (value if equals else words.pop(0))
    if chosen.get("log", "x") not in LOG_AXES:
        raise TcalcError(f"--log takes one of {', '.join(LOG_AXES)}, not {shorten(chosen['log'])!r}")
    return first.start(), Style(**chosen)
