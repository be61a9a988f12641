"""The call that would rebuild a tensor, as a store. Each view is checked against its storage."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import DTYPES, Array, DType, convert, numeric
from tcalc.errors import FileError, LimitError, shorten
from tcalc.float_formats import NARROW_FLOATS
from tcalc.io.archive import Member
from tcalc.io.binary import checked_shape, library_errors, member_of, require_memory
from tcalc.io.container import Container, Stored
from tcalc.io.derived import Decoded
from tcalc.io.formats.npz import scipy_sparse
from tcalc.io.formats.pytorch.pickles import PERSISTENT, Object
from tcalc.io.narrow import BYTE, NarrowStore
from tcalc.storage import ArrayStore, FileStore, Layout, OpenFile, SparseArray, Store

DAMAGED = "its pickle is damaged"
_MOST_REPEATED_ELEMENTS = 1 << 32
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}


class Extent(NamedTuple):
    """A storage in a file of the old format."""

    start: int
    size: int

    def store(self, file: OpenFile, elements: Callable[[int, OpenFile], Store]) -> Store:
        return elements(self.start, file)


class Storages(NamedTuple):
    by_key: Mapping[str, Member | Extent]
    swapped: bool


def storage_of(persistent: Any) -> tuple[str, DType]:
    """Its key and its dtype."""
    match persistent:
        case Object(name=name, arguments=(("storage", Object(name=kind), str(key), _, _, *view),)) if (
            name == PERSISTENT and view in ([], [None])
        ):
            return key, DTYPES[_STORAGES[kind.rpartition(".")[2].removesuffix("Storage")]]
    raise ValueError("a tensor has no storage")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a storage has no name")
    return value


def open_tensor(container: OpenFile, key: str | None, call: Object, storages: Storages) -> Stored:
    file = container if key is None else member_of(container, key)
    try:
        with library_errors(file.label, DAMAGED):
            match call.name.rpartition(".")[2], call.arguments:
                case "_rebuild_tensor" | "_rebuild_tensor_v2", (storage, offset, shape, strides, *rest):
                    name, flags = storage_of(storage)[1].name, rest[2:]
                case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, Object(name=name), *flags):
                    name = name.removeprefix("torch.")
                case "_rebuild_sparse_tensor", (Object(arguments=(str(layout),)), tuple(parts)):
                    return _sparse(file, layout.removeprefix("torch.sparse_"), parts, storages)
                case "ndarray", (shape, str(code), is_fortran, data):
                    return _numpy(file, shape, code, is_fortran, data)
                case "twice", _:
                    raise FileError(file.label, "two tensors have this key, once the names above them are joined")
                case kind, _:
                    problem = f"tcalc cannot read this kind of tensor ({shorten(kind)})"
                    raise FileError(file.label, problem, hint="save it dense and dequantised")
            view = _view(file, name, Layout(shape, strides, offset), storage_of(storage)[0], storages)
            return _with_flags(file, view, flags)
    finally:
        file.close()


def _sparse(file: OpenFile, scheme: str, parts: tuple[Any, ...], storages: Storages) -> SparseArray:
    """Its parts are those of SciPy's, under other names."""
    names = ("coords", "data") if scheme == "coo" else ("indptr", "indices", "data")
    shape = np.array(checked_shape(file.label, parts[len(names)].arguments[0], sparse=True), np.int64)
    stores: dict[str, Any] = {"shape": ArrayStore(shape)}
    for name, part in zip(names, parts, strict=False):
        if not part.name.endswith(("._rebuild_tensor_v2", "._rebuild_tensor_v3")):
            raise ValueError("a part of a sparse tensor is no tensor")
        stores[name] = store = open_tensor(file, None, part, storages)
        require_memory(file.label, 8 * math.prod(store.shape))
    if scheme not in ("coo", "csr", "csc") or len(stores["data"].shape) != 1:
        problem = "tcalc reads no sparse tensor with blocks, batches or dense axes"
        raise FileError(file.label, problem, hint="save it as COO, or dense")
    return scipy_sparse.read(Container(file.label, stores), scheme)


def _numpy(file: OpenFile, shape: Any, code: str, is_fortran: bool, data: Any) -> Store:
    """A NumPy array lies in the pickle itself. Protocol 2 has no bytes, and spells them as text."""
    if isinstance(data, Object):
        data = data.arguments[0] if data.arguments else b""
    array = np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, code)
    array = array.reshape(checked_shape(file.label, shape), order="F" if is_fortran else "C")
    return ArrayStore(array.astype(DTYPES[array.dtype.name].storage, copy=False))


def _view(file: OpenFile, name: str, layout: Layout, storage_key: str, storages: Storages) -> Store:
    narrow = name.removesuffix("_x2")
    if name not in DTYPES and narrow not in NARROW_FLOATS:
        raise FileError(file.label, f"tcalc cannot read the dtype {shorten(name)}")
    dtype, shape = DTYPES.get(name, BYTE), checked_shape(file.label, layout.shape)
    steps = (*layout.strides, layout.offset)
    if len(steps) != len(shape) + 1 or not all(type(step) is int and 0 <= step < 2**58 for step in steps):
        raise ValueError("a tensor's strides or offset are impossible")
    if (storage := storages.by_key.get(storage_key)) is None:
        raise FileError(file.label, f"its storage {shorten(storage_key)!r} is missing from the file")
    view = Layout(shape, tuple(layout.strides))
    if (dense := Layout.contiguous(shape)).size == 0 or view.is_contiguous:
        view = dense
    if view.size and (needed := (layout.offset + view.reach().stop) * dtype.itemsize) > storage.size:
        raise FileError(file.label, f"this view reaches byte {needed:,} of a storage that has {storage.size:,}")
    if view.size > max(_MOST_REPEATED_ELEMENTS, storage.size):
        raise LimitError(f"{file.label}: this view would expand {storage.size:,} bytes to the shape {shape}")
    store = storage.store(file, partial(_elements, layout.offset * dtype.itemsize, dtype, view, storages.swapped))
    if name in DTYPES:
        return store
    if NARROW_FLOATS[narrow].bits < 8:  # Its shape counts pairs.
        if not shape or view != dense:
            raise FileError(file.label, f"tcalc reads {name} only from a contiguous tensor")
        view = Layout.contiguous((*shape[:-1], 2 * shape[-1]))
    return NarrowStore(file, narrow, view, store)


def _elements(skipped: int, dtype: DType, layout: Layout, swapped: bool, start: int, file: OpenFile) -> Store:
    return FileStore(file, start + skipped, dtype, layout, swapped=swapped)


def _with_flags(file: OpenFile, store: Store, metadata: list[Any]) -> Store:
    """PyTorch conjugates and negates lazily, and saves only a flag for each."""
    flags = {key for part in metadata if isinstance(part, Object) for key, on in part.items if on and text(key)}
    return Decoded(file, store.dtype, store.layout, store, partial(_flagged, flags, store.dtype)) if flags else store


def _flagged(flags: set[str], dtype: DType, values: Array) -> Array:
    values = np.conj(numeric(values)) if "conj" in flags else numeric(values)
    return convert(-values if "neg" in flags and dtype.kind != "b" else values, dtype)
