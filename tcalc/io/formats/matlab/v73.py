"""MATLAB's version 7.3: HDF5 with the axes reversed, and an attribute that says what each object is."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from tcalc.dtypes import BOOL, DTYPES, INT64, DType, Shape, from_numpy
from tcalc.errors import shorten
from tcalc.io.binary import checked_shape, label_of, library_errors, no_warnings, require_memory
from tcalc.io.container import Container, Member, failing_alone
from tcalc.io.formats.hdf5 import datasets
from tcalc.io.formats.hdf5.datasets import Part, as_text, child, is_complex, lies_elsewhere, require_here
from tcalc.io.formats.npz import scipy_sparse
from tcalc.storage import ArrayStore, OpenFile

_DAMAGED = "this is not a MATLAB file, or it is damaged"
_CLASSES = {name: dtype for name, dtype in DTYPES.items() if dtype.kind in "iu"}
_CLASSES |= {"double": DTYPES["float64"], "single": DTYPES["float32"], "logical": BOOL}


def read(file: OpenFile) -> Container:
    members: dict[str, Member] = {}
    skipped = {}
    with library_errors(file.label, _DAMAGED), no_warnings(), datasets.opened(file) as root:
        seen = {root.id}
        for name in (name for name in root if not as_text(name).startswith("#")):
            for key, item in _leaves(file, as_text(name), child(root, name), seen):
                with failing_alone(members, key), library_errors(label_of(file, key)):
                    if found := _member(file, key, item):
                        members[key] = found
                    else:
                        kind = _class(item)
                        skipped[key] = "text" if kind == "char" else f"a MATLAB {shorten(kind) or 'value'}"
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
    require_here(file, key, item)
    if not (dtype := _CLASSES.get(_class(item).replace("canonical empty", "double"))):
        return None
    if isinstance(item, h5py.Group):
        return _sparse(file, key, item, dtype)
    if "MATLAB_empty" in item.attrs:  # It holds its shape.
        if math.prod(shape := checked_shape(file.label, item[:64].tolist())):
            raise ValueError(f"{key} is marked as empty, and is not")
        return ArrayStore(np.empty(shape, dtype.storage))
    return _numbers(file, key, item, dtype, reverse=True)


def _numbers(file: OpenFile, key: str, dataset: Any, dtype: DType, *, reverse: bool = False) -> Member:
    if is_complex(dataset.dtype):
        part = Part(from_numpy(np.result_type(dataset.dtype[0], np.complex64)))
    else:
        [part] = datasets.parts_of(dataset)
    require_here(file, key, dataset)
    if not part.dtype:
        raise ValueError(f"{key} holds no numbers")
    return datasets.member(file, key, dataset, part._replace(dtype=BOOL) if dtype is BOOL else part, reverse=reverse)


def _sparse(file: OpenFile, key: str, group: Any, dtype: DType) -> Member:
    """By columns. One of nothing but zeros has only the pointers."""
    shape: Shape = (int(group.attrs["MATLAB_sparse"]), len(child(group, "jc")) - 1)
    parts: dict[str, Member] = {"shape": ArrayStore(np.array(shape, np.int64))}
    for theirs, ours, kind in (("jc", "indptr", INT64), ("ir", "indices", INT64), ("data", "data", dtype)):
        if (dataset := child(group, theirs)) is None:
            parts[ours] = ArrayStore(np.empty(0, kind.storage))
        else:
            require_memory(file.label, 32 * dataset.size)
            parts[ours] = _numbers(file, key, dataset, kind)
    return partial(scipy_sparse.read, Container(label_of(file, key), parts), "csc")
