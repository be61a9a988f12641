"""Natural sort order: 2 before 10."""

from __future__ import annotations

import re


def natural_key(name: str) -> tuple[str, str]:
    """Sorts `layer2` before `layer10`. It is one string, since there may be millions, and `int` refuses long ones."""
    return re.sub("0*([0-9]+)", lambda found: f"\0{chr(min(len(found[1]), 0x10FFFF))}{found[1]}", name), name
