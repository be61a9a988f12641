"""MATLAB's .mat. The fields of structs and the elements of cells get dotted keys."""

from __future__ import annotations

from tcalc.errors import Notify
from tcalc.io.binary import on_disk, read_bytes
from tcalc.io.container import Container
from tcalc.io.registry import HDF5
from tcalc.storage import OpenFile


def read(file: OpenFile, notify: Notify) -> Container:
    if read_bytes(file, 512, 4) != b"\x89HDF":
        from tcalc.io.formats.matlab import v5

        return v5.read(on_disk(file))
    _ = HDF5.codec  # This says how to install h5py.
    from tcalc.io.formats.matlab import v73

    return v73.read(on_disk(file))
