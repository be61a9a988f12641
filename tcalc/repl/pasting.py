"""Of a pasted transcript, what was typed."""

from __future__ import annotations

import re

from tcalc.errors import Script

_FIRST = re.compile(r"\s*(>>> |In ?\[[0-9 *]*\]:)")
_PROMPT = re.compile(r" *(>>>|In ?\[[0-9 *]*\]:|\.{3,}:|\.\.\.)( |$)")
_OUTPUT = re.compile(r"Out ?\[[0-9 ]*\]:")


def without_prompts(text: str) -> str:
    """Text that starts with no prompt of Python's or IPython's stays as it is. Lines keep their numbers."""
    if not _FIRST.match(text):
        return text
    typed, is_cell = [], False
    for line in text.split("\n"):
        if prompt := _PROMPT.match(line):
            # A notebook puts the prompt on a line of its own, above the cell.
            is_cell = prompt[1].startswith("In") and not line[prompt.end() :].strip()
            typed.append(line[prompt.end() :])
        else:
            is_cell = is_cell and not _OUTPUT.match(line)
            typed.append(line if is_cell else "")
    return "\n".join(typed)


def as_typed(script: Script) -> Script:
    return script._replace(text=without_prompts(script.text))
