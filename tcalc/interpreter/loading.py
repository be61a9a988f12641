"""Files as values."""

from __future__ import annotations

from tcalc import io
from tcalc.interpreter.values import Value, from_stored
from tcalc.ops.registry import Context, Family

family = Family("files")


@family.function("The tensor in a file, or the one under a key of a container or table.", example='load("x.npy")')
def load(context: Context, path: str, key: str | None = None) -> Value:
    if key is None:
        path, key = io.split_key(path)
    return from_stored(context.open(io.at_home(path), key))
