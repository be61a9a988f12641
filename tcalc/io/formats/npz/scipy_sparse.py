"""SciPy's sparse .npz, read and written without SciPy, which lacks half types and trusts a file's indices."""

from __future__ import annotations

import re

import numpy as np

from tcalc.dtypes import INT64, Array, Shape, convert, dtype_of, numeric
from tcalc.errors import FileError
from tcalc.io.binary import checked_shape
from tcalc.io.container import Container
from tcalc.storage import SparseArray, Store


def scheme_in(member: bytes) -> str:
    """The storage scheme that an archive's `format` member names, if it is such a member."""
    found = re.search(rb"'[<>|][SU]3'.*\n(coo|csr|csc|bsr|dia)\Z", member.replace(b"\0", b""), re.DOTALL)
    return found[1].decode() if found else ""


def read(archive: Container, scheme: str) -> SparseArray:
    shape = checked_shape(archive.path, _integers(archive, "shape").tolist(), sparse=True)
    try:
        coordinates, values = _entries(archive, scheme, shape)
        if not shape or values.ndim != 1 or coordinates.shape != (len(shape), len(values)):
            raise ValueError
    except (ValueError, IndexError, ZeroDivisionError):
        raise FileError(archive.path, f"this sparse {scheme} array is damaged: its parts do not fit together") from None
    return from_coordinates(archive.path, coordinates, values, shape)


def from_coordinates(path: str, coordinates: Array, values: Array, shape: Shape) -> SparseArray:
    """`coordinates` has a row for each axis. Duplicates are summed."""
    indices = coordinates.T
    if len(outside := indices[((indices < 0) | (indices >= shape)).any(axis=1)]):
        raise FileError(path, f"this sparse array is damaged: index {outside[0].tolist()} is outside {shape}")
    order = np.lexsort(coordinates[::-1])
    indices, values = indices[order], values[order]
    firsts = np.flatnonzero(np.r_[True, (indices[1:] != indices[:-1]).any(axis=1)])
    if len(firsts) < len(values):
        dtype = dtype_of(values)
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(numeric(values), firsts, dtype=dtype.accumulator.storage)
            indices, values = indices[firsts], convert(sums, dtype)
        if dtype.is_integer and (values != sums).any():
            problem = f"overflow: the entries that share an index add up to more than {dtype} holds"
            raise FileError(path, problem, hint="save it with a wider dtype")
    return SparseArray(np.ascontiguousarray(indices), values, shape)


def _entries(archive: Container, scheme: str, shape: Shape) -> tuple[Array, Array]:
    """The stored values, and their coordinates with one row for each axis."""
    data = _load(archive, "data")
    if scheme == "coo":
        if "coords" in archive:
            return _integers(archive, "coords"), data
        return np.stack([_integers(archive, "row"), _integers(archive, "col")]), data
    if scheme == "dia":
        offsets = _integers(archive, "offsets")
        if offsets.shape != data.shape[:1]:
            raise ValueError
        diagonal, column = np.nonzero(numeric(data))
        row = column - offsets[diagonal]
        inside = (row >= 0) & (row < shape[0]) & (column < shape[1])
        return np.stack([row, column])[:, inside], data[diagonal, column][inside]
    pointers, minor = _integers(archive, "indptr"), _integers(archive, "indices")
    height, width = data.shape[1:] if scheme == "bsr" else (1, 1)
    lines = 1 if len(shape) == 1 else shape[scheme == "csc"] // height
    if pointers.shape != (lines + 1,) or pointers[0] or (pointers < 0).any() or pointers.max() > minor.size:
        raise ValueError
    major = np.repeat(np.arange(lines), np.diff(pointers))
    minor, data = minor[: len(major)], data[: len(major)]
    if scheme == "bsr":
        block, row, column = np.indices(data.shape).reshape(3, -1) if data.size else np.zeros((3, 0), int)
        return np.stack([major[block] * height + row, minor[block] * width + column]), data.reshape(-1)
    return np.stack([minor] if len(shape) == 1 else [minor, major] if scheme == "csc" else [major, minor]), data


def _load(archive: Container, key: str) -> Array:
    member = archive.get(key)
    assert isinstance(member, Store)
    return member.load()


def _integers(archive: Container, key: str) -> Array:
    array = _load(archive, key)
    if array.dtype.kind not in "iu":
        raise FileError(archive.path, f"this sparse array is damaged: its {key!r} are not integers")
    return array.astype(np.int64, copy=False)


def members_for(path: str, array: SparseArray) -> dict[str, Array]:
    """The numbers of a COO archive. Half types become float32, so that SciPy can load them."""
    if not array.shape:
        raise FileError(path, "a sparse .npz needs at least one axis", hint="use dense(x)")
    coordinates = array.indices.T.astype(INT64.storage, copy=False)
    members = {"row": coordinates[0], "col": coordinates[1]} if len(array.shape) == 2 else {"coords": coordinates}
    members["shape"] = np.array(array.shape, INT64.storage)
    members["data"] = convert(array.values, dtype_of(array.values).wide)
    members["_is_array"] = np.array(True)
    return members
