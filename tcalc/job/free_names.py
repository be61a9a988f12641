"""The names to which files, a pipe or a pattern may give a value."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.errors import Script
from tcalc.interpreter.scope import ANSWER_NAMES
from tcalc.syntax import names, parse


def free_names(scripts: Sequence[Script]) -> list[str]:
    return names.free_names((statement for script in scripts for statement in parse(script)), ANSWER_NAMES)
