"""TIFF images and stacks, through tifffile. Several series of different shapes are a container, with keys from 0."""

from __future__ import annotations

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tifffile

from tcalc.dtypes import BFLOAT16, BOOL, Array, DType, Shape, from_numpy
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import byte_count, checked_shape, library_errors, member_of, no_warnings, on_disk, truncated
from tcalc.io.container import Container
from tcalc.io.registry import Draft, NewFile, Specs
from tcalc.io.sliced import Sliced
from tcalc.storage import FileStore, Layout, OpenFile, Store

_DAMAGED = "this is not a TIFF image, or it is damaged"


def read(file: OpenFile, notify: Notify) -> Store | Container:
    file = on_disk(file)
    with library_errors(file.label, _DAMAGED), no_warnings(), _heeding_log(file, notify), _opened(file) as tiff:
        members = {str(number): _series(file, number, series) for number, series in enumerate(tiff.series)}
    if not members:
        raise FileError(file.label, "it holds no image")
    return (
        members["0"](file)
        if len(members) == 1
        else Container(file.label, {key: partial(_member, file, key, member) for key, member in members.items()})
    )


def _opened(file: OpenFile) -> Any:
    return tifffile.TiffFile(file.path, _multifile=False)  # An OME-TIFF may name other files.


@contextlib.contextmanager
def _heeding_log(file: OpenFile, notify: Notify) -> Iterator[None]:
    """tifffile logs damage and carries on, with fewer pages or with zeros."""
    records: list[logging.LogRecord] = []
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        records.extend([record] if record.thread == thread else [])
        return record.thread != thread

    tifffile.logger().addFilter(keep)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(keep)
    for record in records:
        if record.levelno >= logging.ERROR:
            raise FileError(file.label, f"{_DAMAGED} ({shorten(record.getMessage(), 150)})")
        notify(f"{file.label}: {shorten(record.getMessage(), 150)}")


def _member(file: OpenFile, key: str, series: Callable[[OpenFile], Store]) -> Store:
    return series(member_of(file, key))


def _series(file: OpenFile, number: int, series: Any) -> Callable[[OpenFile], Store]:
    shape = checked_shape(file.label, tuple(map(int, series.shape)))
    if not (dtype := from_numpy(np.dtype(series.dtype))):
        raise FileError(file.label, f"its pixels are {series.dtype}, which tcalc cannot compute with")
    if series.dataoffset is not None:
        if (end := series.dataoffset + byte_count(shape, dtype)) > file.size:
            raise truncated(file.label, file.size, end)
        swapped = not np.dtype(series.parent.byteorder + "i2").isnative
        return partial(
            FileStore, start=series.dataoffset, dtype=dtype, layout=Layout.contiguous(shape), swapped=swapped
        )
    if None in series.pages or len(series) * series.keyframe.size != math.prod(shape):
        raise FileError(file.label, "some of its pages are missing, or lie in other files")
    return partial(_paged, number, dtype, shape, (len(series), series.keyframe.size))


def _paged(number: int, dtype: DType, shape: Shape, pages: Shape, file: OpenFile) -> Store:
    return Sliced(file, dtype, pages, (1, pages[1]), partial(_Pages, file, number), Layout.contiguous(shape))


class _Pages:
    """A series as a matrix with a row for each page."""

    def __init__(self, file: OpenFile, number: int) -> None:
        self._file, self._number = file, number
        with _heeding_log(file, lambda note: None):
            self._tiff = _opened(file)

    def __enter__(self) -> _Pages:
        return self

    def __exit__(self, *failure: object) -> None:
        self._tiff.close()

    def __getitem__(self, slices: tuple[slice, slice]) -> Array:
        with _heeding_log(self._file, lambda note: None):
            pages = self._tiff.series[self._number][slices[0]]
            return np.stack([page.asarray(maxworkers=1).ravel() for page in pages])


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    [(name, (shape, dtype, _))] = tensors.items()
    if len(shape) < 2 or 0 in shape:
        raise FileError(path, f"a TIFF cannot hold the shape {shape}", hint="it needs a height and a width")
    if dtype in (BOOL, BFLOAT16):
        cast = "uint8" if dtype is BOOL else "float32"
        raise FileError(path, f"tcalc writes no TIFF of {dtype}", hint=f"cast it, as in {cast}(x)")
    file, colour = new_file(0), "rgb" if len(shape) > 2 and shape[-1] in (3, 4) else "minisblack"
    with library_errors(path, "cannot write"), no_warnings():
        place: Any = tifffile.imwrite(
            file.path, shape=shape, dtype=dtype.storage, photometric=colour, returnoffset=True
        )
    return Draft({name: FileStore(file, place[0], dtype, Layout.contiguous(shape))}, lambda: file)
