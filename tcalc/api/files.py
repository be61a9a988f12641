"""`load` and `save`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcalc import io
from tcalc.api.sessions import open_session, warn
from tcalc.api.tensors import Tensors, container_of, exported
from tcalc.engine import Settings
from tcalc.errors import FileError
from tcalc.interpreter.values import from_stored
from tcalc.job import save_results
from tcalc.session import as_result

Path = str | os.PathLike[str]


def load(path: Path, *, dtype: Any = None, shape: int | Sequence[int] | None = None, offset: int = 0) -> Any:
    """The tensor in a file or at `path:key`, or a lazy mapping for a container. `dtype` reads raw bytes."""
    name, key = io.split_key(io.at_home(os.fspath(path)))
    if dtype is not None:
        spelled = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
        key = io.raw_key(spelled, (-1,) if shape is None else tuple(np.ravel(shape).tolist()), offset)
    elif shape is not None or offset:
        raise FileError(name, "a shape or an offset is for raw bytes, which also need a dtype")
    found = io.open_file(name, warn) if key is None else io.open_tensor(name, key, warn)
    return Tensors(found) if isinstance(found, io.Container) else exported(found)


def save(path: Path, tensors: Any) -> None:
    """Writes a tensor, or a mapping of them in its order, in the format that the suffix names. It is atomic."""
    members = container_of("tensors", tensors if isinstance(tensors, Mapping) else {"out": tensors})
    results = {key: as_result(from_stored(members.get(key))) for key in members.keys()}  # noqa: SIM118
    save_results(open_session(Settings()), io.at_home(os.fspath(path)), results)
