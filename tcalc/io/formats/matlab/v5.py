"""MATLAB's files before version 7.3, through SciPy, which loads each variable whole."""

from __future__ import annotations

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from tcalc.dtypes import Shape, from_numpy
from tcalc.io.binary import library_errors, no_warnings, require_memory
from tcalc.io.container import Container, Member, Stored, failing_alone
from tcalc.io.formats.matlab.widening import widened
from tcalc.storage import ArrayStore, OpenFile, SparseArray

_DAMAGED = "this is not a MATLAB file, or it is damaged"
_MOST_EXPANDED = 1032  # by zlib
_NUMBERS = ("double", "single", "int", "uint", "logical", "sparse")


def read(file: OpenFile) -> Container:
    members: dict[str, Member] = {}
    skipped = {}
    for name, shape, kind in _variables(file):
        if name.startswith("__"):
            continue
        if kind.startswith(_NUMBERS):
            members[name] = partial(_open_variable, file, name, kind, math.prod(shape))
        elif kind in ("struct", "cell"):
            with failing_alone(members, name):
                for key, tensor in _load(file, name, 8 * math.prod(shape)).items():
                    if tensor is None:
                        skipped[key] = "text or another kind of value"
                    else:
                        members[key] = tensor
        else:
            skipped[name] = "text" if kind == "char" else f"a MATLAB {kind}"
    return Container(file.label, members, skipped=skipped)


def _variables(file: OpenFile) -> list[tuple[str, Shape, str]]:
    """SciPy's listing fails on a file with an object, such as a string, table or datetime. Then it gets each alone."""
    with library_errors(file.label, _DAMAGED), no_warnings(), open(file.path, "rb") as stream:
        with contextlib.suppress(TypeError):
            return scipy.io.whosmat(stream)
        require_memory(file.label, file.size)
        return [_variable(name, part) for name, part in scipy.io.matlab.varmats_from_mat(stream)]


def _variable(name: str, alone: io.BytesIO) -> tuple[str, Shape, str]:
    try:
        return scipy.io.whosmat(alone)[0]
    except TypeError:
        return "(objects)" if name == "None" else name, (), "object"


def _open_variable(file: OpenFile, name: str, kind: str, count: int) -> Stored:
    size = {"sparse": 0, "logical": min(count, _MOST_EXPANDED * file.size)}.get(kind, 8 * count)  # It may be sparse.
    with library_errors(file.label, _DAMAGED):
        if (tensor := _load(file, name, size)[name]) is None:
            raise ValueError(f"{name} holds no numbers")
    return tensor


def _load(file: OpenFile, name: str, size: int) -> dict[str, Stored | None]:
    """With `mat_dtype`, SciPy gives each array its class, but drops imaginary parts and leaves sparse arrays out."""
    require_memory(f"{file.label}:{name}", size)
    load = partial(scipy.io.loadmat, appendmat=False, variable_names=[name])
    with library_errors(file.label, _DAMAGED), no_warnings(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", np.exceptions.ComplexWarning)
        leaves = dict(_leaves(name, load(file.path, mat_dtype=True)[name]))
        if caught or any(scipy.sparse.issparse(leaf) and leaf.dtype.kind != "b" for leaf in leaves.values()):
            again = _leaves(name, load(_widened(file, name))[name])
            leaves |= {key: leaf for key, leaf in again if np.iscomplexobj(leaf) or scipy.sparse.issparse(leaf)}
        tensors = {key: _tensor(leaf) for key, leaf in leaves.items()}
    file.verify()
    return tensors


def _widened(file: OpenFile, name: str) -> str | io.BytesIO:
    """A file with that variable. Version 4 has no classes to restore."""
    with open(file.path, "rb") as stream:
        if scipy.io.matlab.matfile_version(stream)[0] != 1:
            return file.path
        require_memory(file.label, file.size)
        return io.BytesIO(widened(dict(scipy.io.matlab.varmats_from_mat(stream))[name].getvalue()))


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
        # Once widened, only a logical one has integers.
        values = entries.data if entries.dtype.kind in "fc" else entries.data != 0
        return SparseArray(np.stack([entries.row, entries.col], axis=1, dtype=np.int64), values, entries.shape)
    dtype = from_numpy(value.dtype) if type(value) is np.ndarray and value.dtype.kind in "biufc" else None
    return ArrayStore(value.astype(dtype.storage, copy=False)) if dtype else None
