"""MATLAB's version 7.3: HDF5 with the axes reversed, and an attribute that says what each object is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from tcalc.dtypes import BOOL, DTYPES, INT64, DType, Shape, from_numpy
from tcalc.errors import FileError, shorten
from tcalc.io.binary import checked_shape, library_errors, no_warnings, require_memory
from tcalc.io.container import Container, Stored, failing
from tcalc.io.formats.hdf5.datasets import (
    Part,
    as_text,
    child,
    elsewhere,
    is_complex,
    lies_elsewhere,
    member,
    opened,
    parts_of,
)
from tcalc.io.formats.npz import scipy_sparse
from tcalc.storage import ArrayStore, OpenFile

_DAMAGED = "this is not a MATLAB file, or it is damaged"
_CLASSES = {name: dtype for name, dtype in DTYPES.items() if dtype.kind in "iu"}
_CLASSES |= {"double": DTYPES["float64"], "single": DTYPES["float32"], "logical": BOOL}

Member = Callable[[], Stored]


def read(file: OpenFile) -> Container:
    members, skipped = {}, {}
    with library_errors(file.label, _DAMAGED), no_warnings(), opened(file) as root:
        seen = {root.id}
        for name in root:
            for key, item in (
                () if as_text(name).startswith("#") else _leaves(file, as_text(name), child(root, name), seen)
            ):
                try:
                    with library_errors(f"{file.label}:{shorten(key, 200)}"):
                        found = _member(file, key, item)
                except FileError as error:
                    found = failing(error)
                if found:
                    members[key] = found
                else:
                    skipped[key] = "text" if _class(item) == "char" else f"a MATLAB {shorten(_class(item)) or 'value'}"
    return Container(file.label, members, is_sorted=True, skipped=skipped)


def _class(item: Any) -> str:
    name = getattr(item, "attrs", {}).get("MATLAB_class", b"")
    return name.decode() if isinstance(name, bytes) else str(name)


def _holds_references(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and not lies_elsewhere(item) and bool(h5py.check_ref_dtype(item.dtype))


def _leaves(file: OpenFile, key: str, item: Any, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """A cell holds references. So does each field of an array of structs, which has no class."""
    if _class(item) not in ("struct", "cell") or item.id in seen:
        yield key, item
        return
    seen.add(item.id)
    if isinstance(item, h5py.Group):
        for name in item:
            if _holds_references(field := child(item, name)) and not _class(field):
                for position, element in enumerate(_referred(file, field)):
                    yield from _leaves(file, f"{key}.{position}.{name}", element, seen)
            else:
                yield from _leaves(file, f"{key}.{name}", field, seen)
    elif _holds_references(item):
        for position, element in enumerate(_referred(file, item)):
            yield from _leaves(file, f"{key}.{position}", element, seen)


def _referred(file: OpenFile, dataset: Any) -> Iterator[Any]:
    require_memory(file.label, 100 * dataset.size)
    return (dataset.file[reference] for reference in np.ravel(dataset[...]))


def _member(file: OpenFile, key: str, item: Any) -> Member | None:
    if lies_elsewhere(item):
        return elsewhere(file, key)
    if not (dtype := _CLASSES.get(_class(item).replace("canonical empty", "double"))):
        return None
    if isinstance(item, h5py.Group):
        return _sparse(file, key, item, dtype)
    if "MATLAB_empty" in item.attrs:  # It holds its shape.
        if math.prod(shape := checked_shape(file.label, item[:64].tolist())):
            raise ValueError(f"{key} is marked as empty, and is not")
        return partial(ArrayStore, np.empty(shape, dtype.storage))
    return _numbers(file, key, item, dtype, reverse=True)


def _numbers(file: OpenFile, key: str, dataset: Any, dtype: DType, *, reverse: bool = False) -> Member:
    if is_complex(dataset.dtype):
        part = Part(from_numpy(np.result_type(dataset.dtype[0], np.complex64)))
    else:
        [part] = parts_of(dataset)
    if lies_elsewhere(dataset):
        return elsewhere(file, key)
    if not part.dtype:
        raise ValueError(f"{key} holds no numbers")
    return member(file, key, dataset, part._replace(dtype=BOOL) if dtype is BOOL else part, reverse=reverse)


def _sparse(file: OpenFile, key: str, group: Any, dtype: DType) -> Member:
    """By columns. One of nothing but zeros has only the pointers."""
    shape: Shape = (int(group.attrs["MATLAB_sparse"]), len(child(group, "jc")) - 1)
    parts: dict[str, Member] = {"shape": partial(ArrayStore, np.array(shape, np.int64))}
    for theirs, ours, kind in (("jc", "indptr", INT64), ("ir", "indices", INT64), ("data", "data", dtype)):
        if (dataset := child(group, theirs)) is None:
            parts[ours] = partial(ArrayStore, np.empty(0, kind.storage))
        else:
            require_memory(file.label, 32 * dataset.size)
            parts[ours] = _numbers(file, key, dataset, kind)
    return partial(scipy_sparse.read, Container(f"{file.label}:{shorten(key, 200)}", parts), "csc")
