"""The .safetensors format: the length of a JSON header, the header, then each tensor's little-endian elements."""

from __future__ import annotations

import itertools
import json
import sys
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from tcalc.dtypes import DTYPES, FLOAT32, MAX_RANK, Shape
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import checked_shape, member_of, read_bytes, require_size
from tcalc.io.container import Container
from tcalc.io.narrow import bytes_of, store_at
from tcalc.io.registry import Draft, Kept, NewFile, Spec, Specs
from tcalc.storage import OpenFile, Store

_LONGEST_HEADER = 100_000_000
_METADATA = "__metadata__"
_CODES = {
    dtype: {"bool": "BOOL", "bfloat16": "BF16"}.get(name, f"{dtype.kind.upper()}{8 * dtype.itemsize}")
    for name, dtype in DTYPES.items()
    if name != "complex128"
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_NARROW = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}
_NARROW_CODES = {name: code for code, name in _NARROW.items()}


class _Entry(NamedTuple):
    start: int
    end: int
    key: str
    code: str
    shape: Shape


class _Header(NamedTuple):
    entries: list[_Entry]
    metadata: dict[str, str] | None
    end: int


def _header(file: OpenFile) -> _Header:
    length = int.from_bytes(read_bytes(file, 0, 8), "little")
    if length > _LONGEST_HEADER:
        raise _damaged(file, f"it claims to be {length:,} bytes long")
    base = require_size(file, 8 + length)
    try:
        header = json.loads(read_bytes(file, 8, length).decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise _damaged(file, shorten(str(error), 100)) from None
    entries = [_entry(file, key, fields, base) for key, fields in header.items() if key != _METADATA]
    end = base
    for entry in sorted(entries, key=lambda entry: (entry.start, entry.end)):
        if entry.start != end:
            raise _damaged(file, f"{shorten(entry.key)!r} does not start where the tensor before it ends")
        end = entry.end
    metadata = header[_METADATA] if isinstance(header.get(_METADATA), dict) else None
    return _Header(entries, metadata, require_size(file, end))


def read(file: OpenFile, notify: Notify) -> Container:
    listed, metadata, end = _header(file)
    if end < file.size:
        notify(f"{file.label}: ignoring {file.size - end:,} bytes after the last tensor")
    # The safetensors library sorts by dtype, and then by name.
    runs = [[entry.key for entry in run] for _, run in itertools.groupby(listed, lambda entry: entry.code)]
    is_sorted = len(runs) == len({entry.code for entry in listed}) and all(run == sorted(run) for run in runs)
    members = {entry.key: partial(_open_member, file, entry) for entry in listed}
    return Container(file.label, members, is_sorted=is_sorted, metadata=metadata)


def extras(file: OpenFile) -> str:
    _, metadata, end = _header(file)
    return "metadata" if metadata else f"last {file.size - end:,} bytes" if end < file.size else ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"there is more than one {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return fields


def _entry(file: OpenFile, key: str, fields: Any, base: int) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": extents, "data_offsets": [int(start), int(end)]} if start <= end:
            # Too many axes are the fault of this tensor alone.
            is_deep = isinstance(extents, list) and all(type(extent) is int for extent in extents[MAX_RANK:] or [None])
            shape = tuple(extents) if is_deep else checked_shape(file.label, extents)
            if not is_deep and (spec := _spec(code, shape)) and end - start != bytes_of(spec):
                raise _damaged(file, f"{shorten(key)!r} is {code} of shape {shape}, but has {end - start:,} bytes")
            return _Entry(base + start, base + end, key, code, shape)
    raise _damaged(file, f"{shorten(key)!r} lacks a dtype, a shape or valid offsets")


def _damaged(file: OpenFile, how: str) -> FileError:
    return FileError(file.label, f"the header is damaged: {how}")


def _spec(code: str, shape: Shape) -> Spec | None:
    if code in _NARROW:
        return Spec(shape, FLOAT32, _NARROW[code])
    return Spec(shape, _DTYPES[code]) if code in _DTYPES else None


def _open_member(container: OpenFile, entry: _Entry) -> Store:
    file = member_of(container, entry.key)
    if not (spec := _spec(entry.code, checked_shape(file.label, entry.shape))):
        raise FileError(file.label, f"tcalc cannot read the dtype {shorten(entry.code)}")
    return store_at(file, entry.start, spec, swapped=sys.byteorder == "big")


def draft_onto(path: str, tensors: Specs, new_file: NewFile, kept: Kept) -> Draft:
    if sys.byteorder == "big":
        raise FileError(path, "a big-endian machine cannot write this format", hint="write to an .npz")
    for key, (_, dtype, _) in tensors.items():
        if key == _METADATA:
            raise FileError(path, f"the format reserves the name {key}")
        if dtype not in _CODES:
            raise FileError(path, f"this format cannot hold {dtype}", hint="write to an .npz, or use complex64(x)")
    entries: dict[str, tuple[_Entry, OpenFile | None]] = {}
    metadata = []
    for old in kept.files:
        header = _header(old)
        if header.end < old.size:
            raise FileError(old.label, f"cannot keep the {old.size - header.end:,} bytes after its last tensor")
        entries |= {entry.key: (entry, old) for entry in header.entries}
        metadata.append(header.metadata)
    for key, spec in tensors.items():
        code = _NARROW_CODES[spec.stored_as] if spec.stored_as else _CODES[spec.dtype]
        entries[key] = _Entry(0, bytes_of(spec), key, code, spec.shape), None
    offsets, end = {}, 0
    # The widest come first, so that each tensor is aligned for readers that map the file.
    for entry, _ in sorted(entries.values(), key=lambda pair: -_width(pair[0].code)):
        offsets[entry.key] = end, (end := end + entry.end - entry.start)
    given = [each for each in (*metadata, kept.metadata) if each is not None]
    fields: dict[str, Any] = {_METADATA: {key: each[key] for each in given for key in each}} if given else {}
    for key, (entry, _) in entries.items():
        fields[key] = {"dtype": entry.code, "shape": entry.shape, "data_offsets": offsets[key]}
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    base = 8 + len(text)
    file = new_file(base + end)
    file.write_from(0, memoryview(len(text).to_bytes(8, "little") + text))

    def finish() -> OpenFile:
        for entry, old in entries.values():
            if old:
                file.copy_from(base + offsets[entry.key][0], old, entry.start, entry.end - entry.start)
        for old in kept.files:
            old.verify()
        return file

    return Draft({key: store_at(file, base + offsets[key][0], spec) for key, spec in tensors.items()}, finish)


def _width(code: str) -> int:
    spec = _spec(code, ())
    return bytes_of(spec) if spec else 1
