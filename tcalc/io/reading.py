"""Opens a path: identifies its format by its magic bytes and its suffix, and hands it to that format's module."""

from __future__ import annotations

import os
import re

from tcalc.errors import FileError, Notify, printable
from tcalc.io.binary import open_input, read_bytes
from tcalc.io.container import Container, Stored
from tcalc.io.registry import FORMATS, TABLE, Format, format_of
from tcalc.storage import OpenFile

_CONVERT = "load it with the program that wrote it, and save it as .npy or .safetensors"
# What gets taken for a tensor file, and is no format of ours: its first bytes, what it is, and the remedy.
_IMPOSTORS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the data", "fetch the data with `git lfs pull`"),
    (rb"(?i:\s*<(!doctype|html|\?xml))", "an HTML or XML page", "a download may have failed"),
    (rb"\x80[\x02-\x05]", "a pickle, and tcalc never unpickles", _CONVERT),
    (rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY", "a compressed file", "unpack it first"),
    (rb"\x89HDF", "an HDF5 file", _CONVERT),
    (rb"GGUF.\0", "a GGUF file", _CONVERT),
    (rb"PAR1\x15", "a Parquet file", _CONVERT),
    (rb"MATLAB \d\.\d MAT", "a MATLAB file", _CONVERT),
)


def open_file(path: str, notify: Notify) -> Stored | Container:
    """What a file holds. Of a binary file only the headers are read; `-` is stdin."""
    return _open(path, None, notify)


def open_tensor(path: str, key: str | None, notify: Notify) -> Stored | Container:
    """What `path:key` means: a member or a column. Without a key, a container of one tensor is that tensor."""
    found = _open(path, key, notify)
    if isinstance(found, Container) and len(keys := found.keys()) == 1:
        return found.get(keys[0])
    return found


def keys_of(path: str) -> list[str]:
    """The keys of a container or the headers of a table. A pipe has none, since looking would use it up."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        return []
    file = open_input(path)
    try:
        if hasattr(codec := _identify(file, path).codec, "keys"):
            return codec.keys(file)
        found = codec.read(file, lambda note: None)
        return found.keys() if isinstance(found, Container) else []
    finally:
        file.close()


def _open(path: str, key: str | None, pass_on: Notify) -> Stored | Container:
    def notify(note: str) -> None:
        """A note may have several lines, but a name or a key must not start one."""
        pass_on(printable(note))

    file = open_input(path)
    try:
        codec = _identify(file, path).codec
        if key is None:
            return codec.read(file, notify)
        if hasattr(codec, "read_key"):
            return codec.read_key(file, key, notify)
        if isinstance(found := codec.read(file, notify), Container):
            return found.get(key)
        raise FileError(file.label, f"this file is one tensor, and has no key {key!r}", hint="leave the key out")
    finally:
        file.close()


def _identify(file: OpenFile, path: str) -> Format:
    """The format that the content shows, which must be the one that the suffix promises."""
    if not file.size:
        raise FileError(file.label, "the file is empty")
    head = read_bytes(file, 0, 512)
    named = format_of(path)
    found = next((known for known in FORMATS if re.match(known.signature, head, re.DOTALL)), None)
    if found in (None, TABLE):
        for signature, what, remedy in _IMPOSTORS:
            if re.match(signature, head, re.DOTALL):
                raise FileError(file.label, f"this is {what}", hint=remedy)
    if found and named in (found, None):
        return found
    if named not in (TABLE, None) and file.size <= 8:
        raise FileError(file.label, f"the file is truncated: it has only {file.size} bytes")
    if found and named:
        raise FileError(
            file.label,
            f"despite its name, this is {found.description}",
            hint=f"{'if it is a table, ' if found is TABLE else ''}rename it to end in {found.suffixes[0]}",
        )
    raise FileError(
        file.label,
        f"this is not {named.description if named else 'in a format that tcalc reads'}: it starts with {head[:8]!r}",
        hint="raw bytes do not tell their dtype and shape; write the array with np.save",
    )
