"""The formats, and what a name says about a file. Nothing here looks at the disk."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, cast

from tcalc.dtypes import DType, Shape
from tcalc.errors import Notify
from tcalc.io.container import Container, Stored
from tcalc.storage import OpenFile, SparseArray, Store

Tensors = Mapping[str, tuple[Shape, DType]]

NewFile = Callable[[int], OpenFile]
"""Makes a temporary file of so many bytes, which can take the output's place."""


class Draft(NamedTuple):
    """An output in the making. Once the `stores` are filled, `finish` gives the complete file."""

    stores: dict[str, Store]
    finish: Callable[[], OpenFile]


class Codec(Protocol):
    """What the module of a format defines. Only `read` is required."""

    def read(self, file: OpenFile, notify: Notify) -> Stored | Container: ...

    def draft(self, path: str, tensors: Tensors, new_file: NewFile) -> Draft: ...

    def read_key(self, file: OpenFile, key: str, notify: Notify) -> Stored: ...

    def keys(self, file: OpenFile) -> list[str]: ...

    def draft_sparse(self, path: str, array: SparseArray, new_file: NewFile) -> Draft: ...


class Format(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    description: str
    signature: bytes
    """A regular expression for its magic bytes."""
    is_container: bool = False

    @property
    def codec(self) -> Codec:
        return cast(Codec, importlib.import_module(f"tcalc.io.formats.{self.module}"))


NPY = Format("npy", (".npy",), "an .npy file", rb"\x93NUMPY")
NPZ = Format("npz", (".npz",), "a zip archive, like an .npz", rb"PK\x03\x04|PK\x05\x06", is_container=True)
SAFETENSORS = Format("safetensors", (".safetensors",), "a .safetensors file", rb".{5}\0\0\0\s*\{", is_container=True)
TABLE = Format("table", (".csv", ".tsv", ".txt"), "text", rb"\xff\xfe|\xfe\xff|[^\0-\x08]+\Z")
FORMATS = (NPY, NPZ, SAFETENSORS, TABLE)
"""The first whose signature matches is taken, so text comes last."""

SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)
_END_OF_PATH = re.compile(rf"(?:\A-|{'|'.join(map(re.escape, SUFFIXES))})(?=:|\Z)", re.IGNORECASE | re.ASCII)


def format_of(path: str) -> Format | None:
    return next((known for known in FORMATS if path.lower().endswith(known.suffixes)), None)


def has_known_suffix(path: str) -> bool:
    return format_of(path) is not None


def is_container_path(path: str) -> bool:
    return (known := format_of(path)) is not None and known.is_container


def at_home(path: str) -> str:
    """A leading `~/` as the home folder. Shells leave it alone in quotes, and most do after `=`."""
    return os.path.expanduser(path) if path.startswith("~/") else path


def split_key(text: str) -> tuple[str, str | None]:
    """`path:key` as its parts. The path ends at its first known suffix, so both parts may hold colons."""
    found = _END_OF_PATH.search(text)
    if not found or found.end() == len(text):
        return text, None
    return text[: found.end()], text[found.end() + 1 :]


def is_path(text: str) -> bool:
    """Whether a value on the command line names a file, and is no expression."""
    if text.startswith(("/", "./", "../")):
        return True
    path, _ = split_key(text)
    # In `load("m.npz:w")` the suffix belongs to a string.
    return path == "-" or (has_known_suffix(path) and not re.search(r"""\bload\s*\(\s*(path\s*=\s*)?["']""", path))
