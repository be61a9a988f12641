"""`load` and `save`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcalc import io
from tcalc.api.sessions import open_session, warn
from tcalc.api.tensors import Tensors, container_of, exported
from tcalc.dtypes import SPELLINGS
from tcalc.engine import Settings
from tcalc.errors import DTypeError, FileError, suggest
from tcalc.float_formats import NARROW_FLOATS
from tcalc.interpreter.values import from_stored
from tcalc.io.paths import format_of
from tcalc.job import save_results
from tcalc.session import as_result
from tcalc.storage import Store

Path = str | os.PathLike[str]
_WRITTEN_NARROW = [name for name, narrow in NARROW_FLOATS.items() if narrow.bits != 6]


def load(path: Path, *, dtype: Any = None, shape: int | Sequence[int] | None = None, offset: int = 0) -> Any:
    """The tensor in a file or at `path:key`, or a lazy mapping for a container. `dtype` reads raw bytes."""
    name, key = io.split_key(io.at_home(os.fspath(path)))
    is_swapped = False
    if dtype is not None:
        if key is not None and not os.path.exists(name := f"{name}:{key}"):
            raise FileError(name, "raw bytes have no keys", hint="give either a key or a dtype")
        spelled, is_swapped = _spelling(dtype)
        key = io.raw_key(spelled, (-1,) if shape is None else tuple(np.ravel(shape).tolist()), offset)
    elif shape is not None or offset:
        raise FileError(name, "a shape or an offset is for raw bytes, which also need a dtype")
    found = io.open_file(name, warn) if key is None else io.open_tensor(name, key, warn)
    if isinstance(found, io.Container):
        return Tensors(found)
    return exported(found).byteswap(inplace=True) if is_swapped else exported(found)


def _spelling(dtype: Any) -> tuple[str, bool]:
    """Our name for a dtype of any library, and whether its byte order is not this machine's."""
    if (name := str(dtype).removeprefix("torch.").removesuffix("_x2")) in SPELLINGS or name in NARROW_FLOATS:
        return name, False
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError):
        raise DTypeError(f"there is no dtype {name}", hint=suggest(name, [*SPELLINGS, *NARROW_FLOATS])) from None
    return found.name, not found.isnative


def save(path: Path, tensors: Any) -> None:
    """Writes a tensor, or a mapping of them in its order, in the format that the suffix names. It is atomic."""
    name, key = io.split_output(output := io.at_home(os.fspath(path)))
    if key and isinstance(tensors, Mapping):
        raise FileError(name, f"the key {key!r} is for one tensor, and a mapping has its own")
    members = container_of("tensors", tensors if isinstance(tensors, Mapping) else {key or "out": tensors})
    if not (stores := {key: members.get(key) for key in members.keys()}):  # noqa: SIM118
        raise FileError(name, "there are no tensors to write")
    narrow = {}
    if (known := format_of(name)) and known.writes_narrow:
        narrow = {
            key: s.stored_as for key, s in stores.items() if isinstance(s, Store) and s.stored_as in _WRITTEN_NARROW
        }
    results = {key: as_result(from_stored(store)) for key, store in stores.items()}
    save_results(open_session(Settings()), output, results, narrow)
