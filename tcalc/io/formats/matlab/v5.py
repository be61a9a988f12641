"""MATLAB's files before version 7.3, through SciPy, which loads each variable whole."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from tcalc.dtypes import Shape, from_numpy
from tcalc.io.binary import library_errors, no_warnings, require_memory
from tcalc.io.container import Container, Stored
from tcalc.storage import ArrayStore, OpenFile, SparseArray

_DAMAGED = "this is not a MATLAB file, or it is damaged"
_MOST_EXPANDED = 1032  # by zlib
_NUMBERS = ("double", "single", "int", "uint", "logical", "sparse")


def read(file: OpenFile) -> Container:
    members: dict[str, Callable[[], Stored]] = {}
    skipped = {}
    for name, shape, kind in _variables(file):
        if name.startswith("__"):
            continue
        if kind.startswith(_NUMBERS):
            members[name] = partial(_open_variable, file, name, kind, math.prod(shape))
        elif kind in ("struct", "cell"):
            for key, tensor in _load(file, name, 8 * math.prod(shape)).items():
                if tensor is None:
                    skipped[key] = "text or another kind of value"
                else:
                    members[key] = partial(_itself, tensor)
        else:
            skipped[name] = "text" if kind == "char" else f"a MATLAB {kind}"
    return Container(file.label, members, skipped=skipped)


def _variables(file: OpenFile) -> list[tuple[str, Shape, str]]:
    """SciPy's listing fails on a file with an object, such as a string, table or datetime. Then it gets each alone."""
    with library_errors(file.label, _DAMAGED), no_warnings(), open(file.path, "rb") as stream:
        with contextlib.suppress(TypeError):
            return scipy.io.whosmat(stream)
        require_memory(file.label, file.size)
        parts = scipy.io.matlab.varmats_from_mat(stream)
        return [("(objects)", (), "object") if name == "None" else scipy.io.whosmat(part)[0] for name, part in parts]


def _itself(tensor: Stored) -> Stored:
    return tensor


def _open_variable(file: OpenFile, name: str, kind: str, count: int) -> Stored:
    size = {"sparse": 0, "logical": min(count, _MOST_EXPANDED * file.size)}.get(kind, 8 * count)  # It may be sparse.
    with library_errors(file.label, _DAMAGED):
        if (tensor := _load(file, name, size)[name]) is None:
            raise ValueError(f"{name} holds no numbers")
    if kind == "logical" and isinstance(tensor, SparseArray):
        return tensor._replace(values=tensor.values != 0)
    return tensor


def _load(file: OpenFile, name: str, size: int) -> dict[str, Stored | None]:
    """MATLAB saves whole doubles as small integers. SciPy can give them their class back, but drops imaginary parts."""
    require_memory(f"{file.label}:{name}", size)
    load = partial(scipy.io.loadmat, file.path, appendmat=False, variable_names=[name])
    with library_errors(file.label, _DAMAGED), no_warnings(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", np.exceptions.ComplexWarning)
        leaves = dict(_leaves(name, load(mat_dtype=True)[name]))
        if caught:
            leaves |= {key: leaf for key, leaf in _leaves(name, load()[name]) if np.iscomplexobj(leaf)}
        tensors = {key: _tensor(leaf) for key, leaf in leaves.items()}
    file.verify()
    return tensors


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The fields of structs and the elements of cells, under dotted keys."""
    if type(value) is not np.ndarray or not (value.dtype.names or value.dtype.hasobject):
        yield key, value
        return
    for position, element in enumerate(value.ravel("F")):
        if not value.dtype.names:
            yield from _leaves(f"{key}.{position}", element)
        for field in value.dtype.names or ():
            yield from _leaves(f"{key}.{field}" if value.size == 1 else f"{key}.{position}.{field}", element[field])


def _tensor(value: Any) -> Stored | None:
    if scipy.sparse.issparse(value):
        (value := value.tocsc()).check_format(full_check=True)
        (entries := value.tocoo()).sum_duplicates()
        return SparseArray(np.stack([entries.row, entries.col], axis=1, dtype=np.int64), entries.data, entries.shape)
    dtype = from_numpy(value.dtype) if type(value) is np.ndarray and value.dtype.kind in "biufc" else None
    return ArrayStore(value.astype(dtype.storage, copy=False)) if dtype else None
