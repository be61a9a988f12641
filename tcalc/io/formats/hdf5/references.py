"""References between the objects of an HDF5 file. Each is an address, so it has to follow an object that moves."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import h5py
import numpy as np

from tcalc.io.formats.hdf5.datasets import walk


def repoint(
    source: Any, root: Any, moved: Mapping[Any, str], foreign: Collection[str] = (), new: Collection[str] = ()
) -> None:
    """Mends the references that `root` has from `source`. `moved` has the names in `root` by the ids in `source`.

    The objects named in `foreign` came from elsewhere. Of those in `new`, only the attributes are from `source`.
    """

    def follow(reference: Any) -> Any:
        try:
            old = source[reference]
        except (KeyError, ValueError):
            return reference  # It led nowhere before.
        if old.id not in moved:
            return reference
        target = root[moved[old.id]]
        if not isinstance(reference, h5py.RegionReference):
            return target.ref
        if target.shape != old.shape:
            raise ValueError(f"a reference to a region of {old.name} needs the shape {old.shape}")
        return h5py.h5r.create(target.id, b".", h5py.h5r.DATASET_REGION, h5py.h5r.get_region(reference, old.id))

    def mended(value: Any) -> Any:
        if isinstance(value, h5py.Reference):
            return follow(value)
        if not (isinstance(value, np.ndarray | np.void) and value.dtype.hasobject):
            return value
        value = np.array(value)
        for field in value.dtype.names or ():
            value[field] = mended(value[field])
        for at in () if value.dtype.names else np.ndindex(value.shape):
            value[at] = mended(value[at])
        return value

    for name, item in [("/", source), *walk(source)]:
        if name in foreign:
            continue
        name = name if name in new else getattr(item, "name", name)  # as bytes, where it is not UTF-8
        for key in getattr(item, "attrs", ()):
            if _holds_references(attribute := item.attrs.get_id(key)):
                root[name].attrs.create(key, mended(item.attrs[key]), dtype=attribute.dtype)
        if isinstance(item, h5py.Dataset) and name not in new and item.size and _holds_references(item.id):
            root[name][...] = mended(item[...])


def _holds_references(holder: Any) -> bool:
    return holder.shape is not None and holder.get_type().detect_class(h5py.h5t.REFERENCE)
