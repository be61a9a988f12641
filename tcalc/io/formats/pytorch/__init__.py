"""What `torch.save` writes: a pickle whose tensors are strided views of storages that lie beside it.

Since PyTorch 1.6 the file is a zip archive of NAME/data.pkl and a NAME/data/KEY for each storage. Before, it was five
pickles in a row and then the storages, each after its length. No code in it runs, and PyTorch is not needed.
"""

from __future__ import annotations

import io
import os
import sys
from functools import partial
from typing import IO, Any, cast

from tcalc.errors import FileError, LimitError, Notify
from tcalc.io.archive import members_of
from tcalc.io.binary import Reader, library_errors, no_warnings, read_bytes, require_size
from tcalc.io.container import Container, Opened
from tcalc.io.formats.pytorch import pickles
from tcalc.io.formats.pytorch.nesting import Flattening, described, tensor_in
from tcalc.io.formats.pytorch.pickles import Object
from tcalc.io.formats.pytorch.tensors import DAMAGED, Extent, Storages, open_tensor, storage_of, text
from tcalc.storage import OpenFile

_LONGEST_PICKLE = 1 << 27


def read(file: OpenFile, notify: Notify) -> Opened:
    start = read_bytes(file, 0, 2)
    if start != b"PK" and start[:1] != b"\x80":
        raise FileError(file.label, f"this is not what torch.save writes: it starts with {read_bytes(file, 0, 8)!r}")
    with library_errors(file.label, DAMAGED), no_warnings():
        root, storages = _read_archive(file) if start == b"PK" else _read_old(file)
        if tensor := tensor_in(root):
            return open_tensor(file, None, tensor, storages)
        leaves = Flattening(file.label).leaves(root, 0)
    members = {key: partial(open_tensor, file, key, v, storages) for key, v in leaves.items() if isinstance(v, Object)}
    if not members:
        hint = "save tensors in dicts and lists, such as a state_dict()"
        raise FileError(file.label, f"it holds {described(root)}, and no tensors", hint=hint)
    skipped = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, str)}
    return Container(file.label, members, skipped=skipped, metadata={"format": "pt"})


def _read_archive(file: OpenFile) -> tuple[Any, Storages]:
    members = {member.name.partition("/")[2]: member for member in members_of(file)}
    if "data.pkl" not in members:
        raise FileError(file.label, "this zip archive has no data.pkl, so torch.save did not write it")
    if "constants.pkl" in members:
        hint = "save torch.jit.load(path).state_dict() with torch.save, in a PyTorch that has it, such as 2.13"
        raise FileError(file.label, "this is a TorchScript program, not what torch.save writes", hint=hint)
    if (pickled := members["data.pkl"]).size > _LONGEST_PICKLE:
        raise LimitError(f"{file.label}: its pickle would take {pickled.size:,} bytes, apart from any tensor")
    for member in members.values():
        member.is_checked = not member.entry.CRC  # PyTorch can be told to compute none.
    if not pickled.is_checked:
        pickled.check(file)
    order = members["byteorder"].stream(file).read(3) if "byteorder" in members else b"lit"
    storages = {name.removeprefix("data/"): member for name, member in members.items() if name.startswith("data/")}
    root = pickles.load(io.BytesIO(pickled.stream(file).read(pickled.size)))
    return root, Storages(storages, (order == b"big") != (sys.byteorder == "big"))


class _Lines(Reader):
    def readline(self, size: int | None = -1) -> bytes:
        line = b"".join((ahead := self.read(1000)).partition(b"\n")[:2])
        self.seek(len(line) - len(ahead), os.SEEK_CUR)
        return line


def _read_old(file: OpenFile) -> tuple[Any, Storages]:
    # The pickles' length is not known, and a buffered read would allocate whatever a damaged one claims.
    stream = cast(IO[bytes], _Lines(file))
    for _ in range(3):  # a magic number, a version, and facts about the machine
        pickles.load(stream)
    persistent: list[Object] = []
    root, keys = pickles.load(stream, persistent), pickles.load(stream)
    dtypes = dict(storage_of(part) for part in persistent if not _is_source(part))
    extents, end = {}, stream.tell()
    for _, key in keys.items:
        size = int.from_bytes(read_bytes(file, end, 8), "little") * dtypes[text(key)].itemsize
        extents[key], end = Extent(end + 8, size), require_size(file, end + 8 + size)
    return root, Storages(extents, sys.byteorder == "big")


def _is_source(persistent: Any) -> bool:
    """The old format also keeps the text of each module's class."""
    return persistent.arguments[0][0] == "module"
