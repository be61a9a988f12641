"""The tensors that a dict or a container stands for, by the keys under which they are printed or written."""

from __future__ import annotations

from collections.abc import Iterable

from tcalc import io
from tcalc.errors import TcalcError, shorten
from tcalc.interpreter import Value
from tcalc.interpreter.values import from_stored


def entries_of(mapping: dict[Value, Value] | io.Container) -> dict[str, Value]:
    """Nested keys are joined by dots."""
    entries: list[tuple[str, Value]] = []
    pending: list[tuple[str, Value]] = [("", mapping)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, io.Container):
            value = {inner: from_stored(value.get(inner)) for inner in value.keys()}  # noqa: SIM118
        if isinstance(value, dict):
            pending += [(f"{key}.{inner}" if key else str(inner), value[inner]) for inner in reversed(value)]
        else:
            entries.append((key, value))
    return by_distinct_keys(entries)


def by_distinct_keys(entries: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for key, value in entries:
        if not key:
            raise TcalcError("a result cannot have an empty name")
        if key in found:
            raise TcalcError(f"two results would have the name {shorten(key)!r}")
        found[key] = value
    return found
