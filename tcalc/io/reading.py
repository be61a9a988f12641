"""Opens a path: identifies its format by its magic bytes and its suffix, and hands it to that format's module."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from tcalc.dtypes import SPELLINGS
from tcalc.errors import FileError, Notify, TcalcError, printable
from tcalc.float_formats import NARROW_FLOATS
from tcalc.io.binary import open_input, read_bytes
from tcalc.io.container import Container, Opened, from_file, listing
from tcalc.io.paths import RAW_KEY, format_of, split_output
from tcalc.io.registry import FORMATS, JSON, RAW, SHARDS, TABLE, FileFormat
from tcalc.storage import OpenFile

_MOST_RECENT = 4
_CONVERT = "load it with the program that wrote it, and save it as .npy or .safetensors"
_GZIP = rb"\x1f\x8b\x08"
# What gets taken for a tensor file, and is no format of ours: its first bytes, what it is, and the remedy.
_IMPOSTORS = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the data", "fetch the data with `git lfs pull`"),
    (rb"(?i:\s*<(!doctype|html|\?xml))", "an HTML or XML page", "a download may have failed"),
    (rb"\x80[\x02-\x05]", "a pickle, and tcalc never unpickles", _CONVERT),
    (_GZIP + rb"|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY", "a compressed file", "unpack it first"),
    (rb"PAR1\x15", "a Parquet file", _CONVERT),
)
WHOLE_CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")
"""What `save_pretrained` calls a checkpoint that is too small for shards."""
_PLAIN_TEXT = rb"(?s)(\xff\xfe|\xfe\xff)[ -~\0]{4}|(?!\W*\{)(?=.*\d)[^\0-\x08\x0e-\x1f]+\Z"


class Recent:
    """The files that keys were last taken from, so that the next key need not read a header or a table again."""

    def __init__(self) -> None:
        self._files: dict[str, Container] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    def add(self, path: str, container: Container) -> Container:
        self._files = dict([*self._files.items(), (path, container)][-_MOST_RECENT:])
        return container

    def get(self, path: str, key: str) -> Opened | None:
        held = self._files.get(path)
        return from_file(held.get(key)) if held is not None and key in held and not RAW_KEY.fullmatch(key) else None


def open_file(path: str, notify: Notify) -> Opened:
    """What a file holds. Of a binary file only the headers are read; `-` is stdin."""
    return _open(path, None, notify, Recent())


def open_tensor(path: str, key: str | None, notify: Notify, recent: Recent | None = None) -> Opened:
    """What `path:key` means: a member or a column. Without a key, a container of one tensor is that tensor."""
    recent = recent or Recent()
    if key is not None and (found := recent.get(path, key)) is not None:
        return found
    found = _open(path, key, notify, recent)
    return (found.lone() if isinstance(found, Container) else None) or found


def keys_of(path: str) -> list[str]:
    """The keys of a container or the headers of a table. A pipe has none, since looking would use it up."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not is_one_container(path)):
        return []
    file, known = identified(path)
    try:
        if known is RAW:
            return []
        if hasattr(codec := known.codec, "keys"):
            return codec.keys(file)
        found = codec.read(file, lambda note: None)
        return found.keys() if isinstance(found, Container) else []
    finally:
        file.close()


def output_exists(output: str) -> bool:
    """Of `PATH` or `PATH:KEY`."""
    path, key = split_output(output)
    with contextlib.suppress(TcalcError):  # Writing to it will report that.
        return os.path.isfile(path) and (key is None or key.lstrip("/") in keys_of(path))
    return False


def identified(path: str) -> tuple[OpenFile, FileFormat]:
    file, known = _open_input(path)
    return file, known or _identify(file, path)


def files_behind(path: str) -> list[str]:
    """The shards of a checkpoint, if the path is its index or its folder."""
    if format_of(path) is SHARDS or ((marked := marker_in(path)) and marked[0] is SHARDS):
        return getattr(open_file(path, lambda note: None), "files", [])
    return [whole] if (whole := _checkpoint_in(path)) else []


def is_one_container(folder: str) -> bool:
    return bool(marker_in(folder) or _checkpoint_in(folder))


def _checkpoint_in(folder: str) -> str | None:
    names = WHOLE_CHECKPOINTS if folder != "-" and os.path.isdir(folder) else ()
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in names)), None)


def marker_in(folder: str) -> tuple[FileFormat, str] | None:
    """If the folder is one container or tensor: its format, and the path of the file that stands for it."""
    if not os.path.isdir(folder):
        return None
    import glob

    for known in FORMATS:
        for marker in known.markers:
            if len(names := sorted(glob.glob(marker, root_dir=folder))) > 1:
                raise FileError(folder, f"this folder holds several checkpoints: {listing(names)}", hint="name one")
            if names:
                return known, os.path.join(folder, names[0])
    return None


def _open_input(path: str) -> tuple[OpenFile, FileFormat | None]:
    if marked := marker_in(path):
        return OpenFile(marked[1], label=path), marked[0]
    return open_input(_checkpoint_in(path) or path), None


def _open(path: str, key: str | None, pass_on: Notify, recent: Recent) -> Opened:
    def notify(note: str) -> None:
        """A note may have several lines, but a name or a key must not start one."""
        pass_on(printable(note))

    if key is not None and not os.path.exists(path) and os.path.exists(whole := f"{path}:{key}"):
        path, key = whole, None
    file, known = _open_input(path)
    try:
        if not known and key and _is_raw(file, path, key):
            known = RAW
        codec = (known := known or _identify(file, path)).codec
        if key is not None and hasattr(codec, "read_key"):
            found = codec.read_key(file, key, notify)
            return from_file(recent.add(path, found).get(key) if isinstance(found, Container) else found)
        if isinstance(found := codec.read(file, notify), Container):
            found.source = known.module, file
            return found if key is None else recent.add(path, found).get(key)
        if key is None:
            return from_file(found)
        raise FileError(file.label, f"this file is one tensor, and has no key {key!r}", hint="leave the key out")
    finally:
        file.close()


def _is_raw(file: OpenFile, path: str, key: str) -> bool:
    """Whether the key is a dtype and a shape. A file with a header needs an offset too, so none is read as numbers."""
    if not (parts := RAW_KEY.fullmatch(key)) or parts[1] not in (*SPELLINGS, *NARROW_FLOATS):
        return False
    if parts[3] is not None:
        return True
    found = _by_content(read_bytes(file, 0, 512))
    if found is None or found is TABLE:
        return format_of(path) is not TABLE
    try:
        held = found.codec.read(file, lambda note: None)
    except FileError:
        if format_of(path) in (None, RAW):
            return True  # Numbers that happen to start like that.
        raise
    if isinstance(held, Container) and key in held:
        return False
    hint = f"leave out :{key}, or to read it as raw bytes all the same, add the offset: :{key}@0"
    raise FileError(file.label, f"this is {found.description}, not raw bytes", hint=hint)


def _by_content(head: bytes) -> FileFormat | None:
    return next((known for known in FORMATS if re.match(known.signature, head, re.DOTALL)), None)


def _identify(file: OpenFile, path: str) -> FileFormat:
    """The format that the content shows. A basic suffix must agree, and another decides if the content shows none."""
    if not file.size:
        raise FileError(file.label, "the file is empty")
    head = read_bytes(file, 0, 512)
    named, found = format_of(path), _by_content(head)
    if named and path.lower().endswith(".gz") and re.match(_GZIP, head):
        return named
    if found is None or found is TABLE:
        for signature, what, remedy in _IMPOSTORS:
            if re.match(signature, head, re.DOTALL):
                raise FileError(file.label, f"this is {what}", hint=remedy)
    if found is TABLE and named in (JSON, SHARDS):
        return named
    if found is TABLE and named in (TABLE, None):
        from tcalc.io.formats.json.plain import is_printed

        return JSON if is_printed(file) else TABLE
    if named and not named.is_basic:
        return named if found is None or (found is TABLE and not re.match(_PLAIN_TEXT, head)) else found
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
    if named is TABLE and (control := re.match(rb"[^\0-\x08]{4,}[\0-\x08][^\0-\x08]{4}", head)):
        line = control[0][:-5].count(b"\n") + 1
        raise FileError(file.label, f"line {line} has the control character {control[0][-5:-4].decode()!r}")
    raise FileError(
        file.label,
        f"this is not {named.description if named else 'in a format that tcalc reads'}: it starts with {head[:8]!r}",
        hint=f"if it is raw bytes, give their dtype and shape: {path}:float32[-1]",
    )
