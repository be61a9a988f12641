"""netCDF's packed variables: small integers, with attributes that say which numbers they stand for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcalc.dtypes import FLOAT32, FLOAT64, Array, DType
from tcalc.io.container import Member
from tcalc.io.derived import Decoded
from tcalc.storage import Store

PACKING = ("scale_factor", "add_offset", "_FillValue")
"""They describe the stored numbers, so they go when those are replaced."""


class _Packing(NamedTuple):
    scale: float
    offset: float
    missing: Array
    is_unsigned: bool
    dtype: DType

    def unpack(self, codes: Array) -> Array:
        numbers = codes.view(f"u{codes.itemsize}") if self.is_unsigned else codes
        is_missing = np.isin(codes, self.missing) | np.isin(numbers, self.missing)
        return np.where(is_missing, np.nan, numbers * np.float64(self.scale) + self.offset)


def unpacked(dataset: Any, member: Member) -> Member:
    """The member, as the numbers that it stands for. Their dtype is that of the scale and the offset."""
    attributes = dataset.attrs
    given = {name: np.asarray(attributes[name]) for name in PACKING[:2] if name in attributes}
    if not (given and callable(member)) or dataset.dtype.kind not in "iuf":
        return member
    for name, value in given.items():
        if value.size != 1 or value.dtype.kind not in "iuf":
            raise NotImplementedError(f"its {name} is not one number")
    marks = [np.ravel(attributes[name]) for name in ("_FillValue", "missing_value") if name in attributes]
    is_single = np.result_type(dataset.dtype, *given.values()) == np.float32
    packing = _Packing(
        given["scale_factor"].item() if "scale_factor" in given else 1,
        given["add_offset"].item() if "add_offset" in given else 0,
        np.concatenate([np.empty(0, dataset.dtype), *(mark for mark in marks if mark.dtype.kind in "iuf")]),
        dataset.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true"),
        FLOAT32 if is_single else FLOAT64,
    )
    return partial(_open, member, packing)


def _open(member: Callable[[], Any], packing: _Packing) -> Store:
    codes = member()
    store = Decoded(codes.file, packing.dtype, codes.layout, codes, packing.unpack)
    store.stored_as = codes.dtype.name
    return store
