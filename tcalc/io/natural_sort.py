"""Natural sort order: 2 before 10."""

from __future__ import annotations

import re


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts `layer2` before `layer10`. Numbers stay text, since `int` refuses very long ones."""
    parts = re.split("([0-9]+)", name)
    return [(len(part.lstrip("0")), part.lstrip("0")) if at % 2 else part for at, part in enumerate(parts)], name
