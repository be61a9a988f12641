"""NIfTI-1 and NIfTI-2 volumes, compressed or not. NiBabel reads the header, and the voxels follow in Fortran order."""

from __future__ import annotations

import gzip
import io
from functools import partial
from typing import IO, Any

import nibabel
import numpy as np

from tcalc.dtypes import FLOAT64, Array, from_numpy, promote
from tcalc.errors import FileError, Notify
from tcalc.io.binary import Reader, checked_shape, elements_at, library_errors, read_bytes, spool
from tcalc.io.derived import Decoded, Unpacked
from tcalc.storage import Layout, OpenFile, Store


def read(file: OpenFile, notify: Notify) -> Store:
    is_compressed = read_bytes(file, 0, 2) == b"\x1f\x8b"
    with library_errors(file.label, "this is not a NIfTI file, or its header is damaged"):
        head = _stream(file, is_compressed).read(544)
        kind: Any = nibabel.Nifti2Header if head[4:8] == b"n+2\0" else nibabel.Nifti1Header
        header = kind(head[: kind.sizeof_hdr], check=False)
        if header["magic"] != kind.single_magic:
            raise ValueError("it lacks the magic bytes")
        found, (slope, intercept) = header.get_data_dtype(), header.get_slope_inter()
        start = max(header.get_data_offset(), kind.single_vox_offset)
        shape = checked_shape(file.label, header.get_data_shape())
    layout = Layout.contiguous(shape, fortran=True)
    if colours := len(found.names or ()):
        # The colours of a voxel lie side by side, and NIfTI never scales them.
        strides = (*(colours * stride for stride in layout.strides), 1)
        layout = Layout(checked_shape(file.label, (*shape, colours)), strides)
        found, slope, intercept = found[0], None, None
    if found.kind == "V" or not (dtype := from_numpy(found)):
        raise FileError(file.label, f"its voxels are {found}, which tcalc cannot compute with")
    voxels = partial(elements_at, start, dtype, layout, not found.isnative)
    store = Unpacked(file, dtype, layout, partial(_unpack, file), voxels) if is_compressed else voxels(file)
    if (slope, intercept) in ((None, None), (1, 0)):
        return store
    scaled = Decoded(file, promote(dtype, FLOAT64), layout, store, partial(_scaled, slope, intercept))
    scaled.stored_as = dtype.name
    return scaled


def _stream(file: OpenFile, is_compressed: bool) -> IO[bytes] | gzip.GzipFile:
    stream = io.BufferedReader(Reader(file))
    return gzip.GzipFile(fileobj=stream) if is_compressed else stream


def _unpack(file: OpenFile) -> OpenFile:
    with library_errors(file.label):
        return spool(_stream(file, True), file.label)


def _scaled(slope: float, intercept: float, voxels: Array) -> Array:
    return voxels * np.float64(slope) + intercept
