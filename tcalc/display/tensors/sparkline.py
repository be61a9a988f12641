"""A histogram in one line."""

from __future__ import annotations

from collections.abc import Sequence

_BLOCKS = " ▁▂▃▄▅▆▇█"
_ASCII = "_.:-=+*#@"


def sparkline(counts: Sequence[int], *, ascii_only: bool = False) -> str:
    """Only an empty bin is blank, so that a single outlier shows."""
    levels = _ASCII if ascii_only else _BLOCKS
    tallest = max(counts, default=0) or 1
    return "".join(levels[-(-count * (len(levels) - 1) // tallest)] for count in counts)
