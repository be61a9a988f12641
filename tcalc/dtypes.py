"""The dtypes, how they promote, and how arrays of them are held."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
MAX_RANK = 32


class DType:
    """A dtype. There is one object for each, so compare with `is`.

    A *bare* dtype belongs to a number as typed. It is computed under `name`, but promotes like a Python scalar of
    the kind `counts_as`.
    """

    def __init__(self, name: str, counts_as: str = "") -> None:
        self.name = name
        # bfloat16 is held as two opaque bytes: ml_dtypes is slow to import, and no arithmetic can touch them.
        self.storage: np.dtype[Any] = np.dtype("V2" if name == "bfloat16" else name)
        self.kind: str = "f" if name == "bfloat16" else self.storage.kind
        self.itemsize: int = self.storage.itemsize
        self.bare = bool(counts_as)
        self.counts_as = counts_as or self.kind
        self.is_bare_int = counts_as == "i"
        self.is_half = self.kind == "f" and self.itemsize == 2
        self.is_integer = self.kind in "iu"
        self.is_inexact = self.kind in "fc"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)

    @property
    def concrete(self) -> DType:
        return DTYPES[self.name]

    @property
    def as_bare(self) -> DType:
        """That of a Python number of the same kind."""
        return {"b": BARE_BOOL, "i": BARE_INT, "u": BARE_INT, "f": BARE_FLOAT, "c": BARE_COMPLEX}[self.counts_as]

    @property
    def wide(self) -> DType:
        """What arithmetic on this dtype is done in."""
        return FLOAT32 if self.is_half else self

    @property
    def accumulator(self) -> DType:
        """What sums of this dtype are gathered in."""
        return {"b": INT64, "i": INT64, "u": UINT64, "f": FLOAT64, "c": COMPLEX128}[self.kind]

    @property
    def floating(self) -> DType:
        """The result of a floating function."""
        if self.counts_as in "fc":
            return self
        return BARE_FLOAT if self.bare else promote(self, FLOAT32)

    @property
    def real(self) -> DType:
        return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64, BARE_COMPLEX: BARE_FLOAT}.get(self, self)

    @property
    def complex(self) -> DType:
        return promote(self.floating, BARE_COMPLEX)

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next number; 0 for an exact dtype."""
        if not self.is_inexact:
            return 0.0
        return 2.0**-7 if self is BFLOAT16 else float(np.finfo(self.storage).eps)


_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
DTYPES = {name: DType(name) for name in _NAMES.split()}
BOOL, INT64, UINT64 = DTYPES["bool"], DTYPES["int64"], DTYPES["uint64"]
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = DTYPES["float16"], DTYPES["bfloat16"], DTYPES["float32"], DTYPES["float64"]
COMPLEX64, COMPLEX128 = DTYPES["complex64"], DTYPES["complex128"]
BARE_BOOL, BARE_INT = DType("bool", "b"), DType("float64", "i")
BARE_FLOAT, BARE_COMPLEX = DType("float64", "f"), DType("complex128", "c")
BARE_DTYPES = {bool: BARE_BOOL, int: BARE_INT, float: BARE_FLOAT, complex: BARE_COMPLEX}
"""By the type of a Python number."""
BARE_INT_ARRAY = DType("float64", "i")
"""The whole numbers of `np.array([1, 2])`. They are bare, but widen a narrower integer tensor as int64 does."""

SPELLINGS = {**DTYPES, "f16": FLOAT16, "bf16": BFLOAT16, "f32": FLOAT32, "f64": FLOAT64}
_BY_STORAGE = {dtype.storage: dtype for dtype in DTYPES.values()}
_PRINTED = {np.dtype(object): FLOAT64}
_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def named(name: str) -> DType:
    return SPELLINGS[name]


def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    """Our dtype for one of NumPy's, in either byte order, or None if we have none."""
    return _BY_STORAGE.get(dtype) or DTYPES.get(dtype.name)


def dtype_of(array: Array) -> DType:
    """The dtype of an array in storage form. Python's integers are bare numbers on their way to be printed."""
    return _BY_STORAGE.get(array.dtype) or _PRINTED[array.dtype]


@cache
def promote(*dtypes: DType) -> DType:
    """NumPy 2's promotion, with bare dtypes in the role of Python scalars."""
    highest = max(dtypes, key=lambda dtype: _KIND_ORDER[dtype.counts_as])
    tensors = {dtype for dtype in dtypes if not dtype.bare}
    if not tensors:
        return BARE_INT_ARRAY if highest.is_bare_int and BARE_INT_ARRAY in dtypes else highest
    scalars = [{"b": True, "i": 1, "f": 1.0, "c": 1j}[dtype.counts_as] for dtype in dtypes if dtype.bare]
    result = _BY_STORAGE[
        np.result_type(*(np.float16 if dtype.is_half else dtype.storage for dtype in tensors), *scalars)
    ]
    if result.is_integer and result.itemsize < 8 and BARE_INT_ARRAY in dtypes:
        return INT64
    if result is FLOAT16 and BFLOAT16 in tensors:
        return FLOAT32 if FLOAT16 in tensors else BFLOAT16
    return result


def numeric(array: Array) -> Array:
    """An array that NumPy can compute on: bfloat16 widened to float32, anything else as it is."""
    if array.dtype.kind != "V":
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def convert(array: Array, dtype: DType) -> Array:
    """The cast of an array in storage form, rounded once. A complex number gives a real dtype its real part."""
    if array.dtype == dtype.storage:
        return array
    array = numeric(array)
    if array.dtype.kind == "c" and dtype.kind not in "bc":
        array = array.real
    return _round_to_bfloat16(array) if dtype is BFLOAT16 else array.astype(dtype.storage, copy=False)


def _round_to_bfloat16(array: Array) -> Array:
    flat = array.reshape(-1)
    single = flat.astype(np.float32)
    bits = single.view(np.uint32)
    if array.dtype.itemsize >= 4 and array.dtype != np.float32:
        # Rounding to odd on the way through float32 keeps the second rounding from seeing a false tie.
        bits = (bits - (np.abs(single) > np.abs(flat.astype(np.float64)))) | (single != flat)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    return np.where(np.isnan(single), 0x7FC0, rounded).astype(np.uint16).view("V2").reshape(array.shape)
