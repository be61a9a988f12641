"""What tcalc prints as `plain`. It is nearly JSON, and is read by rewriting the rest."""

from __future__ import annotations

import json
import re

from tcalc.io.binary import read_bytes
from tcalc.io.formats.json.documents import uncommented
from tcalc.io.text import decoded
from tcalc.storage import OpenFile

_HEAD = 1 << 16
_REAL = r"(?:[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?|nan|inf)"
_COMPLEX = rf"(?<![\w.])-?{_REAL}[-+]{_REAL}j"
_NO_CELL = rf"True|False|{_COMPLEX}|(?:complex|zeros|sparse)\(.*"
_VALUE = re.compile(rf"\[.*|-?{_REAL}|{_NO_CELL}")
_OPENING = re.compile(
    r"""\{\s*["'}]|\[[\s\[]*(?:[-\]{"]|[0-9.]+[-+eE\s,\]]|(?:nan|inf|null|true|false|Infinity|complex)\b)""", re.I
)
# Above or beside the rows of a table, as in `[2024] results`.
_TITLE = re.compile(r"\[[^\[\]\n]*\]\s*[^\s\[`]|\{.*\} *\n\s*[^\s{},\]`]")
_REWRITES = (
    (r"complex\(([^,]+), (-?)([^)]+)\)", lambda found: f'"{found[1]}{found[2] or "+"}{found[3]}j"'),
    (rf'(?<!["+-]){_COMPLEX}', r'"\g<0>"'),
    (r'(?<![\w"+-])(-?)(nan|inf)(?![\w+-])', r'"\1\2"'),
    ("True|False", lambda found: found[0].lower()),
    (r"zeros\(\(([0-9, ]*?),?\)\)", r'{"dtype": "float64", "shape": [\1], "data": []}'),
    (
        r"sparse\((\{.*?\}|\[\[.*?\]\]), (.*), \(([0-9, ]*?),?\)\)",
        r'{"dtype": "", "shape": [\3], "indices": \1, "values": \2}',
    ),
)


def is_printed(file: OpenFile) -> bool:
    """Whether text with no suffix to tell is JSON or `plain`, and no table."""
    text = uncommented(re.sub(r"\A```\w*", "", decoded(read_bytes(file, 0, _HEAD)))).strip()
    if _OPENING.match(text):
        return not _TITLE.match(text)
    if file.size > _HEAD:
        text = text.rpartition("\n")[0] or text  # The last line was cut.
    return bool(re.fullmatch(_NO_CELL, text) or _results_in(text))


def _results_in(text: str) -> list[tuple[str, str]]:
    """Nothing unless each line is `name = value`."""
    results = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        name, equals, value = line.rpartition(" = ")
        if not equals:
            return []
        results.append((name, value))
    return results if any(_VALUE.fullmatch(value) for _, value in results) else []


def as_json(text: str) -> str:
    """JSON stays as it is."""
    if text.lstrip().startswith(("[", "{")) or not (results := _results_in(text)):
        return text if '"' in text else _rewritten(text)
    members = (
        f"{json.dumps(name)}: {_rewritten(value) if _VALUE.fullmatch(value) else json.dumps(value)}"
        for name, value in results
    )
    return "{" + ",\n".join(members) + "}"


def _rewritten(value: str) -> str:
    for pattern, replacement in _REWRITES if re.search("[a-df-z]", value) else ():
        value = re.sub(pattern, replacement, value)
    return value
