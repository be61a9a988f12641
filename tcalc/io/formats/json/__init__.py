"""JSON, JSON Lines and what tcalc prints. An array is a tensor, and an object a container."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import label_of, require_memory
from tcalc.io.container import Container, Opened
from tcalc.io.formats.json.arrays import is_text, is_typed, tensor_of
from tcalc.io.formats.json.documents import DEEPEST, documents_in, text_of, too_deep
from tcalc.io.formats.json.plain import as_json
from tcalc.storage import OpenFile


def read(file: OpenFile, notify: Notify) -> Opened:
    documents = documents_in(as_json(text_of(file)), file.label)
    is_one_row = file.label.lower().endswith(".jsonl") and isinstance(documents[0], dict)
    whole = documents if documents[1:] or is_one_row else documents[0]
    if (fields := _fields_of(whole, file.label)) is None:
        return tensor_of(whole, file.label, notify)
    members, skipped = {}, {}
    for key, value in _leaves(fields, "", file.label, 1):
        if key in members or key in skipped:
            raise FileError(file.label, f"two values would have the key {shorten(key)!r}")
        if value is None or is_text(value):
            skipped[key] = "null" if value is None else "text"
        else:
            members[key] = partial(tensor_of, value, label_of(file, key), notify)
    found = Container(file.label, members, skipped=skipped)
    found.noun = "column" if isinstance(whole, list) else "tensor"
    return found


def _fields_of(value: Any, label: str) -> dict[str, Any] | None:
    """Of an object, or as columns, of an array of objects. None for a tensor."""
    if isinstance(value, dict):
        return None if is_typed(value) else value
    if not isinstance(value, list) or not all(row is None or isinstance(row, dict) for row in value):
        return None
    keys = dict.fromkeys(key for row in value for key in row or ())
    if not keys or any(map(is_typed, value)):
        return None
    require_memory(label, 8 * len(keys) * len(value))
    return {key: [(row or {}).get(key) for row in value] for key in keys}


def _leaves(fields: dict[str, Any], prefix: str, label: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Nested keys are joined by dots."""
    if depth > DEEPEST:
        raise too_deep(label)
    for key, value in fields.items():
        if (inner := _fields_of(value, label)) is None:
            yield prefix + key, value
        else:
            yield from _leaves(inner, f"{prefix}{key}.", label, depth + 1)
