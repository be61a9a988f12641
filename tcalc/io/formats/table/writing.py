"""Writing a table, under the titles and the header of the one that it replaces."""

from __future__ import annotations

import gzip
import re
from typing import IO, NamedTuple

import numpy as np

from tcalc.dtypes import numeric
from tcalc.errors import FileError, plural
from tcalc.io.binary import byte_count, would_drop
from tcalc.io.container import listing
from tcalc.io.formats.table.notation import COMMA
from tcalc.io.formats.table.sheet import Sheet, unpacked_bytes
from tcalc.io.registry import Draft, Kept, NewFile, Specs
from tcalc.storage import FileStore, Layout, OpenFile

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CELLS_AT_ONCE = 1 << 16


class _Style(NamedTuple):
    separator: str
    head: bytes = b""
    newline: str = "\n"
    decimal_mark: str = "."


def _style_of(old: OpenFile, width: int) -> _Style | None:
    """None for a table of nothing but numbers. It refuses one with more to keep than lines above them."""
    sheet = Sheet(data := unpacked_bytes(old), old.label, lambda note: None)
    if texts := [sheet.names[at] or str(at + 1) for at in range(sheet.width) if sheet.holds_text(at)]:
        raise would_drop(old.label, f"{plural('column', len(texts))} of text: {listing(texts)}")
    if sheet.has_index or sheet.has_comments_below:
        raise would_drop(old.label, "index column" if sheet.has_index else "comments")
    if not (head := b"".join(data.splitlines(keepends=True)[: sheet.lines_above])).strip():
        return None
    if width != sheet.width:
        raise would_drop(old.label, f"header, which is for {sheet.width} {plural('column', sheet.width)}, not {width}")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")) or re.search(rb"\r\r\n|\A```", head):
        raise would_drop(old.label, "header, under which tcalc cannot write in the same encoding")
    has_commas = sheet.separator != "," and sheet.notation_shown() is COMMA
    return _Style(sheet.separator, head, "\r\n" if head.endswith(b"\r\n") else "\n", "," if has_commas else ".")


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    return draft_onto(path, tensors, new_file, Kept())


def draft_onto(path: str, tensors: Specs, new_file: NewFile, kept: Kept) -> Draft:
    [(name, (shape, dtype, _))] = tensors.items()
    if dtype.kind == "c":
        raise FileError(
            path, "a table cannot hold complex numbers", hint="write to an .npy, or use real(x) and imag(x)"
        )
    if len(shape) > 2 or 0 in shape:
        raise FileError(path, f"a table cannot hold the shape {shape}", hint="write to an .npy, or reshape to a matrix")
    width = shape[1] if len(shape) == 2 else 1
    old_style = _style_of(kept.files[0], width) if kept.files else None
    separator, head, newline, mark = old_style or _Style(_SEPARATORS[path.lower().removesuffix(".gz")[-4:]])
    store = FileStore(new_file(byte_count(shape, dtype)), 0, dtype, Layout.contiguous(shape))
    size = store.layout.size

    def finish() -> OpenFile:
        file = new_file(0)
        with open(file.path, "wb") as plain, _compressing(plain, path) as stream:
            stream.write(head)
            for start in range(0, size, _CELLS_AT_ONCE):
                store.read_run(start, run := np.empty(min(_CELLS_AT_ONCE, size - start), dtype.storage))
                # Narrow floats get the digits of a float64, since that is what a table is read as.
                cells = enumerate(numeric(run.view(np.uint8) if dtype.kind == "b" else run).tolist(), start + 1)
                text = "".join([repr(cell) + (separator if count % width else newline) for count, cell in cells])
                stream.write(text.replace(".", mark).encode())
        return file

    return Draft({name: store}, finish)


def _compressing(stream: IO[bytes], path: str) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile("", "wb", 6, stream, mtime=0) if path.lower().endswith(".gz") else stream
