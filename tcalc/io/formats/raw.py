"""Raw bytes, as `fwrite` and `ndarray.tofile` leave them: C order, this machine's byte order, and no header."""

from __future__ import annotations

import math

from tcalc.dtypes import SPELLINGS
from tcalc.errors import FileError, Notify, shorten, suggest
from tcalc.float_formats import NARROW_FLOATS
from tcalc.io.binary import checked_shape
from tcalc.io.narrow import bytes_of, store_at
from tcalc.io.paths import RAW_KEY
from tcalc.io.registry import Draft, NewFile, Spec, Specs
from tcalc.storage import OpenFile, Store


def read(file: OpenFile, notify: Notify) -> Store:
    hint = f"give them after a colon, as in {file.label}:float32[-1,128]"
    raise FileError(file.label, f"raw bytes do not tell their dtype and shape; there are {file.size:,}", hint=hint)


def read_key(file: OpenFile, key: str, notify: Notify) -> Store:
    try:
        if not (parts := RAW_KEY.fullmatch(key)):
            raise ValueError
        extents = [int(extent) for extent in parts[2].removesuffix(",").split(",")] if parts[2].strip() else []
        if min(extents, default=0) < -1 or extents.count(-1) > 1:
            raise ValueError
    except ValueError:
        hint = "write them as in float32[-1,128], where one extent may be -1"
        raise FileError(file.label, f"{shorten(key)!r} is not a dtype and a shape", hint=hint) from None
    name, offset = parts[1], int(parts[3] or 0)
    if name not in SPELLINGS and name not in NARROW_FLOATS:
        raise FileError(file.label, f"there is no dtype {name}", hint=suggest(name, [*SPELLINGS, *NARROW_FLOATS]))
    if offset > file.size:
        raise FileError(file.label, f"the offset is {offset} bytes, and the file has {file.size}")
    size, bits = file.size - offset, NARROW_FLOATS[name].bits if name in NARROW_FLOATS else 8 * SPELLINGS[name].itemsize
    row = bits * math.prod(extent for extent in extents if extent != -1)
    if (not row or 8 * size % row) if -1 in extents else 8 * size != row:
        takes = f"{'a multiple of ' if -1 in extents else ''}{row / 8:.0f} bytes"
        has = f"{size}{' after the offset' if offset else ''}"
        raise FileError(file.label, f"{name}{extents} takes {takes}, and the file has {has}")
    shape = checked_shape(file.label, [8 * size // row if extent == -1 else extent for extent in extents])
    narrow = name in NARROW_FLOATS
    return store_at(file, offset, Spec(shape, SPELLINGS["float32" if narrow else name], name if narrow else ""))


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    [(name, spec)] = tensors.items()
    file = new_file(bytes_of(spec))
    return Draft({name: store_at(file, 0, spec)}, lambda: file)
