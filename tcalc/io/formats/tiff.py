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
from tcalc.io.binary import checked_shape, elements_at, library_errors, no_warnings, on_disk, open_member
from tcalc.io.container import Container, Member, failing_alone, listing
from tcalc.io.registry import Draft, NewFile, Specs
from tcalc.io.sliced import Sliced
from tcalc.storage import FileStore, Layout, OpenFile, Store

_DAMAGED = "this is not a TIFF image, or it is damaged"
# They say how the pixels are stored, and by what program.
_STRUCTURAL_TAGS = {254, *range(256, 260), 262, 266, 273, 277, 278, 279, 284, 296, 305, 317, *range(322, 326), 338, 339}


def read(file: OpenFile, notify: Notify) -> Store | Container:
    file = on_disk(file)
    members: dict[str, Member] = {}
    with library_errors(file.label, _DAMAGED), no_warnings(), _heeding_log(file, notify), _opened(file) as tiff:
        if len(tiff.series) == 1:
            return _series(file, 0, tiff.series[0])(file)
        for number, series in enumerate(tiff.series):
            with failing_alone(members, key := str(number)):
                members[key] = partial(open_member, file, key, _series(file, number, series))
    if not members:
        raise FileError(file.label, "it holds no image")
    return Container(file.label, members)


def extras(file: OpenFile) -> str:
    with library_errors(file.label, _DAMAGED), no_warnings(), _opened(on_disk(file)) as tiff:
        tags = {tag.name: tag.value for tag in tiff.pages[0].tags if tag.code not in _STRUCTURAL_TAGS}
        if tiff.shaped_metadata and tiff.shaped_metadata[0].keys() == {"shape"}:
            tags.pop("ImageDescription", None)
    names = [name for name, value in tags.items() if not (name.endswith("Resolution") and value == (1, 1))]
    return f"tags {listing(names)}" if names else ""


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


def _series(file: OpenFile, number: int, series: Any) -> Callable[[OpenFile], Store]:
    shape = checked_shape(file.label, tuple(map(int, series.shape)))
    if not (dtype := from_numpy(np.dtype(series.dtype))):
        raise FileError(file.label, f"its pixels are {series.dtype}, which tcalc cannot compute with")
    # Colours come last, also where the file has a plane for each.
    order = sorted(range(len(shape)), key=lambda axis: series.axes[axis] == "S")
    layout = Layout.contiguous(shape).transposed(order)
    if series.dataoffset is not None:
        swapped = not np.dtype(series.parent.byteorder + "i2").isnative
        return partial(elements_at, series.dataoffset, dtype, layout, swapped)
    if None in series.pages or len(series) * series.keyframe.size != math.prod(shape):
        raise FileError(file.label, "some of its pages are missing, or lie in other files")
    if (codec := series.keyframe.compression) not in tifffile.TIFF.DECOMPRESSORS:
        problem = f"its pixels are compressed with {getattr(codec, 'name', codec)}, and there is no decoder for that"
        raise FileError(file.label, problem, hint="most come with: pip install imagecodecs")
    return partial(_paged, number, dtype, layout, (len(series), series.keyframe.size))


def _paged(number: int, dtype: DType, layout: Layout, pages: Shape, file: OpenFile) -> Store:
    return Sliced(file, dtype, pages, (1, pages[1]), partial(_Pages, file, number), layout)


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
