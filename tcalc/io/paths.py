"""What a name says about a file. Nothing here looks at the disk."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from tcalc.errors import ShapeError
from tcalc.io.registry import FORMATS, SUFFIXES, TABLE, ZARR, FileFormat

Location = tuple[str, str | None]
"""A path, and perhaps a key in that file."""

RAW_KEY = re.compile(r"(\w+)\[([-0-9, ]{0,400})\](?:@([0-9]{1,19}))?")
"""What raw bytes do not tell: `float32[-1,128]`, and after an `@` the bytes to skip."""

_END = r"(?=:|\Z)"
_END_OF_PATH = re.compile(rf"(?:\A-|\.zarr/[^:]*|{'|'.join(map(re.escape, SUFFIXES))}){_END}", re.IGNORECASE | re.ASCII)
# Paths without a known suffix that cannot be expressions: `checkpoint/`, `checkpoint:key`, `my dump:float32[4]`.
_END_OF_OTHER_PATH = re.compile(rf"\A(.*(?=:{RAW_KEY.pattern}\Z)|[\w./~{{}}*+@-]+(?=:[^/\\])|[\w./~{{}}*+@-]+/\Z)")


def format_of(path: str) -> FileFormat | None:
    lower = path.lower()
    known = next((known for known in FORMATS if lower.endswith(known.suffixes)), None)
    return known or (ZARR if ".zarr/" in lower else None)


def has_known_suffix(path: str) -> bool:
    return format_of(path) is not None


def without_suffix(path: str) -> str:
    return os.path.splitext(path[:-3] if path.lower().endswith(".gz") else path.rstrip("/"))[0]


def is_container_path(path: str) -> bool:
    """Whether it may hold tensors by key."""
    return known.is_container if (known := format_of(path)) else path.endswith("/")


def is_container_output(path: str) -> bool:
    return (known := format_of(path)) is not None and known.writes == "many"


def is_table_path(path: str) -> bool:
    return (known := format_of(path)) is not None and known.module == TABLE.module


def at_home(path: str) -> str:
    """A leading `~/` as the home folder. Shells leave it alone in quotes, and most do after `=`."""
    return os.path.expanduser(path) if path.startswith("~/") else path


def split_key(text: str) -> Location:
    """`path:key` as its parts. The path ends at its first known suffix, so both parts may hold colons."""
    found = _END_OF_PATH.search(text) or (_END_OF_OTHER_PATH.match(text) if ":" in text else None)
    if not found or found.end() == len(text):
        return text, None
    return text[: found.end()], text[found.end() + 1 :]


def split_output(text: str) -> Location:
    """`merged.npz:w` as its parts. `a.npz:w.npy` is the name of a file."""
    path, key = split_key(text)
    is_whole = not key or ((known := format_of(text)) is not None and known.is_basic)
    return (text, None) if is_whole or not has_known_suffix(path) else (path, key)


def is_path(text: str) -> bool:
    """Whether a value on the command line names a file, and is no expression."""
    if text.startswith(("/", "./", "../")):
        return True
    path, key = split_key(text)
    # In `load("m.npz:w")` and `m["w.bin:0"]` the suffix belongs to a string.
    if re.search(r"""(\bload\s*\(\s*(path\s*=\s*)?|\w\[)["']""", path):
        return False
    return path == "-" or key is not None or has_known_suffix(path) or bool(_END_OF_OTHER_PATH.match(path))


def raw_key(dtype: str, shape: Sequence[int] | None = None, offset: int = 0) -> str:
    """The key that reads any file as raw bytes, whatever its content looks like."""
    if offset < 0:
        raise ShapeError(f"an offset counts bytes from the start of the file, and cannot be {offset}")
    return f"{dtype}[{','.join(map(str, (-1,) if shape is None else shape))}]@{offset}"
