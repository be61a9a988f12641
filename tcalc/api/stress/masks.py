"""The masks of `where`, cut down so that they broadcast to more shapes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tcalc.api.checking.runs import is_tensor
from tcalc.api.stress.evidence import array_of


def narrowed(where: Any, source: str = "where") -> tuple[Any, str]:
    """With length 1 on the axes along which it does not change, and the Python that makes that of `source`."""
    if isinstance(where, Mapping):
        parts = {name: narrowed(mask, f"{source}[{name!r}]") for name, mask in where.items()}
        texts = ", ".join(f"{name!r}: {text}" for name, (_, text) in parts.items())
        return {name: mask for name, (mask, _) in parts.items()}, f"{{{texts}}}"
    if not is_tensor(where):
        return where, source
    values = array_of(where)
    are_even = [length > 1 and (values == values.take([0], axis)).all() for axis, length in enumerate(values.shape)]
    if not any(are_even):
        return where, source
    index = tuple(slice(1 if is_even else None) for is_even in are_even)
    return where[index], f"{source}[{', '.join(':1' if is_even else ':' for is_even in are_even)}]"
