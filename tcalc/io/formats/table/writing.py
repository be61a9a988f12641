"""Writing a table, under the titles and the header of the one that it replaces."""

from __future__ import annotations

import gzip
import itertools
import math
import re
from typing import IO, NamedTuple

import numpy as np

from tcalc.dtypes import Shape, numeric
from tcalc.errors import FileError, plural
from tcalc.io.binary import byte_count, would_drop
from tcalc.io.container import listing
from tcalc.io.formats.table.notation import COMMA
from tcalc.io.formats.table.sheet import Sheet, unpacked_bytes
from tcalc.io.registry import Draft, Kept, NewFile, Specs
from tcalc.io.text import csv_name
from tcalc.storage import FileStore, Layout, OpenFile, Store

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CELLS_AT_ONCE = 1 << 16


class _Style(NamedTuple):
    separator: str
    head: bytes = b""
    newline: str = "\n"
    decimal_mark: str = "."


def _style_of(old: OpenFile, width: int, names: list[str]) -> _Style | None:
    """None for a table of nothing but numbers. It refuses one with more to keep than lines above them."""
    sheet = Sheet(data := unpacked_bytes(old), old.label, lambda note: None)
    if texts := [sheet.names[at] or str(at + 1) for at in range(sheet.width) if sheet.holds_text(at)]:
        raise would_drop(old.label, f"{plural('column', len(texts))} of text: {listing(texts)}")
    if sheet.has_index or sheet.has_comments_below:
        raise would_drop(old.label, "index column" if sheet.has_index else "comments")
    if not (head := b"".join(data.splitlines(keepends=True)[: sheet.lines_above])).strip():
        return None
    if names and names != sheet.names:
        raise would_drop(old.label, f"header, which names {listing(sheet.names)}")
    if width != sheet.width:
        raise would_drop(old.label, f"header, which is for {sheet.width} {plural('column', sheet.width)}, not {width}")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")) or re.search(rb"\r\r\n|\A```", head):
        raise would_drop(old.label, "header, under which tcalc cannot write in the same encoding")
    has_commas = sheet.separator != "," and sheet.notation_shown() is COMMA
    return _Style(sheet.separator, head, "\r\n" if head.endswith(b"\r\n") else "\n", "," if has_commas else ".")


def draft_onto(path: str, tensors: Specs, new_file: NewFile, kept: Kept) -> Draft:
    """One tensor has no header. Several are columns under their names."""
    names = list(tensors) if len(tensors) > 1 else []
    shape = _shape_of(path, tensors)
    width = len(names) or math.prod(shape[1:])
    old_style = _style_of(kept.files[0], width, names) if kept.files else None
    separator = separator_for(path)
    header = separator.join(_title(name, separator) for name in names) + "\n" if names else ""
    separator, head, newline, mark = old_style or _Style(separator, header.encode())
    stores: dict[str, Store] = {
        name: FileStore(new_file(byte_count(shape, dtype)), 0, dtype, Layout.contiguous(shape))
        for name, (shape, dtype, _) in tensors.items()
    }
    size, step = math.prod(shape), max(1, _CELLS_AT_ONCE // len(stores))

    def finish() -> OpenFile:
        file = new_file(0)
        with open(file.path, "wb") as plain, compressing(plain, path) as stream:
            stream.write(head)
            for start in range(0, size, step):
                runs = [_numbers(store, start, min(step, size - start)) for store in stores.values()]
                row_by_row = itertools.chain.from_iterable(zip(*runs, strict=True)) if names else runs[0]
                cells = enumerate(row_by_row, start * len(runs) + 1)
                text = "".join([repr(cell) + (separator if count % width else newline) for count, cell in cells])
                stream.write(text.replace(".", mark).encode())
        return file

    return Draft(stores, finish)


def _shape_of(path: str, tensors: Specs) -> Shape:
    shapes = {name: spec.shape for name, spec in tensors.items()}
    shape = next(iter(shapes.values()))
    if any(spec.dtype.kind == "c" for spec in tensors.values()):
        hint = "write to an .npy, or use real(x) and imag(x)"
        raise FileError(path, "a table cannot hold complex numbers", hint=hint)
    if len(shapes) > 1 and (len(shape) > 1 or len(set(shapes.values())) > 1):
        found = listing([f"{name} is {own}" for name, own in shapes.items()])
        raise FileError(path, f"columns are vectors of one length, and {found}", hint="write to an .npz")
    if len(shape) > 2 or 0 in shape:
        raise FileError(path, f"a table cannot hold the shape {shape}", hint="write to an .npy, or reshape to a matrix")
    return shape


def _title(name: str, separator: str) -> str:
    cell = csv_name(name)
    return '"' + cell + '"' if separator in cell and not cell.startswith('"') else cell


def _numbers(store: Store, start: int, count: int) -> list[float]:
    """Narrow floats get the digits of a float64, since that is what a table is read as."""
    store.read_run(start, run := np.empty(count, store.dtype.storage))
    return numeric(run.view(np.uint8) if store.dtype.kind == "b" else run).tolist()


def separator_for(path: str) -> str:
    return _SEPARATORS[path.lower().removesuffix(".gz")[-4:]]


def compressing(stream: IO[bytes], path: str) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile("", "wb", 6, stream, mtime=0) if path.lower().endswith(".gz") else stream
