"""What `torch.save` writes: a pickle whose tensors are strided views of storages that lie beside it.

Since PyTorch 1.6 the file is a zip archive of NAME/data.pkl and a NAME/data/KEY for each storage. Before, it was five
pickles in a row and then the storages, each after its length. No code in it runs, and PyTorch is not needed.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any, NamedTuple, cast

import numpy as np

from tcalc.dtypes import DTYPES, Array, DType, convert, numeric
from tcalc.errors import FileError, LimitError, Notify, shorten
from tcalc.io.archive import Member, members_of
from tcalc.io.binary import Reader, checked_shape, library_errors, member_of, no_warnings, read_bytes, truncated
from tcalc.io.container import Container, Stored
from tcalc.io.derived import Decoded
from tcalc.io.formats.pytorch import pickles
from tcalc.io.formats.pytorch.pickles import PERSISTENT, Object
from tcalc.io.narrow import BYTE, NARROW_FLOATS, NarrowStore
from tcalc.storage import FileStore, Layout, OpenFile, Store

_LONGEST_PICKLE = 1 << 27
_DEEPEST, _MOST_KEY_TEXT = 100, 1 << 25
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
_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor")
_DAMAGED = "its pickle is damaged"


class _Extent(NamedTuple):
    """A storage in a file of the old format."""

    start: int
    size: int

    def store(self, file: OpenFile, elements: Callable[[OpenFile, int], Store]) -> Store:
        return elements(file, self.start)


class _Storages(NamedTuple):
    by_key: Mapping[str, Member | _Extent]
    swapped: bool


def read(file: OpenFile, notify: Notify) -> Stored | Container:
    start = read_bytes(file, 0, 2)
    if start != b"PK" and start[:1] != b"\x80":
        raise FileError(file.label, f"this is not what torch.save writes: it starts with {read_bytes(file, 0, 8)!r}")
    with library_errors(file.label, _DAMAGED), no_warnings():
        root, storages = _read_archive(file) if start == b"PK" else _read_old(file)
        if tensor := _tensor_in(root):
            return _open_tensor(file, None, tensor, storages)
        leaves = _Flattening(file.label).leaves(root, 0)
    if not any(leaves.values()):
        what = f"an object of {shorten(root.name)}" if isinstance(root, Object) and not root.items else "no tensors"
        raise FileError(file.label, f"it holds {what}", hint="save tensors in dicts and lists, such as a state_dict()")
    members = {key: partial(_open_tensor, file, key, leaf, storages) for key, leaf in leaves.items() if leaf}
    skipped = {key: "a Python value" for key, leaf in leaves.items() if not leaf}
    return Container(file.label, members, skipped=skipped, metadata={"format": "pt"})


def _read_archive(file: OpenFile) -> tuple[Any, _Storages]:
    members = {member.name.partition("/")[2]: member for member in members_of(file)}
    if "data.pkl" not in members:
        raise FileError(file.label, "this zip archive has no data.pkl, so torch.save did not write it")
    if (pickled := members["data.pkl"]).size > _LONGEST_PICKLE:
        raise LimitError(f"{file.label}: its pickle would take {pickled.size:,} bytes, apart from any tensor")
    for member in members.values():
        member.is_checked = not member.entry.CRC  # PyTorch can be told to compute none.
    if not pickled.is_checked:
        pickled.check(file)
    order = members["byteorder"].stream(file).read(3) if "byteorder" in members else b"lit"
    storages = {name.removeprefix("data/"): member for name, member in members.items() if name.startswith("data/")}
    root = pickles.load(io.BytesIO(pickled.stream(file).read(pickled.size)))
    return root, _Storages(storages, (order == b"big") != (sys.byteorder == "big"))


class _Lines(Reader):
    def readline(self, size: int | None = -1) -> bytes:
        line = b"".join((ahead := self.read(1000)).partition(b"\n")[:2])
        self.seek(len(line) - len(ahead), os.SEEK_CUR)
        return line


def _read_old(file: OpenFile) -> tuple[Any, _Storages]:
    # The pickles' length is not known, and a buffered read would allocate whatever a damaged one claims.
    stream = cast(IO[bytes], _Lines(file))
    for _ in range(3):  # a magic number, a version, and facts about the machine
        pickles.load(stream)
    persistent: list[Object] = []
    root, keys = pickles.load(stream, persistent), pickles.load(stream)
    dtypes = dict(map(_storage, persistent))
    extents, end = {}, stream.tell()
    for _, key in keys.items:
        size = int.from_bytes(read_bytes(file, end, 8), "little") * dtypes[_text(key)].itemsize
        extents[key], end = _Extent(end + 8, size), end + 8 + size
        if end > file.size:
            raise truncated(file.label, file.size, end)
    return root, _Storages(extents, sys.byteorder == "big")


def _storage(persistent: Any) -> tuple[str, DType]:
    """Its key and its dtype."""
    match persistent:
        case Object(name=name, arguments=(("storage", Object(name=kind), str(key), _, _, *view),)) if (
            name == PERSISTENT and view in ([], [None])
        ):
            return key, DTYPES[_STORAGES[kind.rpartition(".")[2].removesuffix("Storage")]]
    raise ValueError("a tensor has no storage")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a storage has no name")
    return value


def _tensor_in(value: Any) -> Object | None:
    """The call that builds a tensor, without the wrappers of parameters and of tensors with attributes."""
    for _ in range(_DEEPEST):
        if not (isinstance(value, Object) and value.arguments and value.name.startswith("torch._")):
            return None
        match value.name.rpartition(".")[2], value.arguments:
            case name, (inner, *_) if name in _WRAPPERS:
                value = inner
            case "_rebuild_from_type" | "_rebuild_from_type_v2", (Object(name=function), _, tuple(arguments), *_):
                value = Object(function, arguments)
            case name, _:
                return value if name.startswith("_rebuild_") else None
    return None


class _Flattening:
    """Finds the tensors in nested dicts, lists and tuples. A pickle can refer to one part many times, or to itself."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._seen: dict[int, dict[str, Object | None]] = {}
        self._room = _MOST_KEY_TEXT

    def leaves(self, value: Any, depth: int) -> dict[str, Object | None]:
        """By dotted key. A part without any tensor is one None."""
        items = enumerate(value) if isinstance(value, tuple) else value.items if isinstance(value, Object) else ()
        if not items or id(value) in self._seen:
            return self._seen.get(id(value), {})
        self._seen[id(value)] = {}
        found: dict[str, Object | None] = {}
        for key, item in items:
            name = _key_text(key)
            inner = {} if (tensor := _tensor_in(item)) else self.leaves(item, self._deeper(depth))
            for whole, leaf in [(f"{name}.{rest}", leaf) for rest, leaf in inner.items()] or [(name, tensor)]:
                self._room -= len(whole) + 32 * bool(inner)
                if self._room < 0:
                    raise LimitError(f"{self._label}: its parts refer to each other so often that its keys have no end")
                found[whole] = Object("twice") if leaf and found.get(whole) else leaf or found.get(whole)
        self._seen[id(value)] = found = found if any(found.values()) else {}
        return found

    def _deeper(self, depth: int) -> int:
        if depth == _DEEPEST:
            raise LimitError(f"{self._label}: its dicts and lists are nested more than {_DEEPEST} deep")
        return depth + 1


def _key_text(key: Any) -> str:
    parts = key[:16] if isinstance(key, tuple) else (key,)
    return ".".join(str(part) if isinstance(part, str | int | float | None) else "?" for part in parts)


def _open_tensor(container: OpenFile, key: str | None, call: Object, storages: _Storages) -> Stored:
    file = container if key is None else member_of(container, key)
    try:
        with library_errors(file.label, _DAMAGED):
            match call.name.rpartition(".")[2], call.arguments:
                case "_rebuild_tensor" | "_rebuild_tensor_v2", (storage, offset, shape, strides, *rest):
                    name, flags = _storage(storage)[1].name, rest[2:]
                case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, Object(name=name), *flags):
                    name = name.removeprefix("torch.")
                case "twice", _:
                    raise FileError(file.label, "two tensors have this key, once the names above them are joined")
                case kind, _:
                    problem = f"tcalc cannot read this kind of tensor ({shorten(kind)})"
                    raise FileError(file.label, problem, hint="save it dense and dequantised")
            view = _view(file, name, Layout(shape, strides, offset), _storage(storage)[0], storages)
            return _with_flags(file, view, flags)
    finally:
        file.close()


def _view(file: OpenFile, name: str, layout: Layout, storage_key: str, storages: _Storages) -> Store:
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


def _elements(skipped: int, dtype: DType, layout: Layout, swapped: bool, file: OpenFile, start: int) -> Store:
    return FileStore(file, start + skipped, dtype, layout, swapped=swapped)


def _with_flags(file: OpenFile, store: Store, metadata: list[Any]) -> Store:
    """PyTorch conjugates and negates lazily, and saves only a flag for each."""
    flags = {key for part in metadata if isinstance(part, Object) for key, on in part.items if on and _text(key)}
    return Decoded(file, store.dtype, store.layout, store, partial(_flagged, flags, store.dtype)) if flags else store


def _flagged(flags: set[str], dtype: DType, values: Array) -> Array:
    values = np.conj(numeric(values)) if "conj" in flags else numeric(values)
    return convert(-values if "neg" in flags and dtype.kind != "b" else values, dtype)
