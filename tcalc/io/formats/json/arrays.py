"""JSON's values as tensors: nested arrays, and the objects with a dtype and a shape that tcalc prints."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from typing import Any

import numpy as np

from tcalc.dtypes import DTYPES, INT64, MAX_RANK, Array, DType, Shape, convert, numeric
from tcalc.errors import FileError, Notify, plural, shorten
from tcalc.io.binary import checked_shape
from tcalc.io.container import Stored
from tcalc.io.formats.json.documents import TooLarge
from tcalc.io.formats.table.notation import AS_FLOATS, MISSING
from tcalc.storage import ArrayStore

_NUMBER_IN_QUOTES = re.compile(r"(?:[-+0-9.e]|nan|inf|inity)+j?")


def is_typed(value: Any) -> bool:
    fields = value.keys() - {"dtype", "shape"} if isinstance(value, dict) and {"dtype", "shape"} <= value.keys() else ()
    return fields in ({"data"}, {"indices", "values"}) and value["dtype"] in ("", *DTYPES)


def is_text(value: Any) -> bool:
    """Whether it has strings and no number. Beside a number, a word is a typo."""
    pending, has_words = [iter([value])], False
    while pending:
        item = next(pending[-1], pending)
        if item is pending:
            pending.pop()
        elif isinstance(item, list):
            pending.append(iter(item))
        elif isinstance(item, str) and isinstance(_unquoted(item), str | None):
            has_words = True
        elif item is not None:
            return False
    return has_words


def _unquoted(item: Any) -> Any:
    """The number in a string, if there is one, and None for a gap. JSON has no other way to write NaN or 1j."""
    if not isinstance(item, str):
        return item
    if (text := item.strip().lower()) in MISSING:
        return None
    with contextlib.suppress(ValueError):
        if len(text) < 400 and _NUMBER_IN_QUOTES.fullmatch(text):
            if text.lstrip("+-").isdigit():
                return int(text)
            number = complex(text) if text[-1] == "j" else float(text)
            return TooLarge(text) if math.isinf(number.real) + math.isinf(number.imag) > text.count("inf") else number
    return item


def tensor_of(value: Any, label: str, notify: Notify) -> Stored:
    if not (is_typed(value) and "indices" in value):
        return ArrayStore(_array_of(value, label, notify))
    from tcalc.io.formats.npz.scipy_sparse import from_coordinates

    shape = checked_shape(label, value["shape"], sparse=True)
    values = _array_of(value["values"], label, notify, DTYPES.get(value["dtype"]))
    indices = _array_of(value["indices"], label, notify, INT64).astype(np.int64)
    if not shape or values.ndim != 1 or indices.size != len(values) * len(shape):
        raise FileError(label, "the indices, the values and the shape of this sparse tensor do not fit together")
    return from_coordinates(label, indices.reshape(-1, len(shape)).T, values, shape)


def _array_of(value: Any, label: str, notify: Notify, dtype: DType | None = None) -> Array:
    shape, items = _flattened(value, label)
    if items and all(is_typed(item) and "data" in item for item in items):
        return _of_typed(shape, items, label, notify)
    if str in (kinds := set(map(type, items))):
        kinds = set(map(type, items := list(map(_unquoted, items))))
    for at, item in enumerate(items) if kinds - {int, float, complex} and kinds != {bool} else ():
        if isinstance(item, TooLarge):
            raise FileError(label, f"{_place(at, shape)} is {shorten(item.text)}, which float64 cannot hold")
        if item is not None and type(item) not in (int, float, complex):
            what = "an object" if isinstance(item, dict) else shorten(repr(item))
            raise FileError(label, f"{_place(at, shape)} is {what}, and not a number")
    if type(None) in kinds:
        count, first = items.count(None), _place(items.index(None), shape)
        notify(f"{label}: {count:,} null or missing {plural('value', count)} read as NaN, first {first}")
        items = [math.nan if item is None else item for item in items]
    try:
        return (_as_dtype(items, dtype) if dtype else _unrounded(items, kinds)).reshape(shape)
    except (OverflowError, TypeError, ValueError):
        if dtype:
            raise FileError(label, f"its data has a value that {dtype} cannot hold") from None
        problem = "float64 would round a long whole number, and no integer dtype holds all the numbers"
        raise FileError(label, problem, hint=AS_FLOATS) from None


def _of_typed(outer: Shape, records: list[Any], label: str, notify: Notify) -> Array:
    """One tensor, or one from each row of a batch."""
    dtype, shape = records[0]["dtype"], checked_shape(label, records[0]["shape"])
    for at, record in enumerate(records):
        if (record["dtype"], record["shape"]) != (dtype, list(shape)):
            other = f"{record['dtype']} {shorten(str(record['shape']))}"
            raise FileError(label, f"this is ragged: {_place(at, outer)} is {other}, and the first {dtype} {[*shape]}")
    array = _array_of([record["data"] for record in records], label, notify, DTYPES.get(dtype))
    if array.shape[1:] != shape and (array.size or 0 not in shape):
        raise FileError(label, f"its shape is given as {shape}, and its data has the shape {array.shape[1:]}")
    return array.reshape(checked_shape(label, outer + shape))


def _flattened(value: Any, label: str) -> tuple[Shape, list[Any]]:
    shape: Shape = ()
    items = [value]
    while list in set(map(type, items)):
        if len(shape) == MAX_RANK:
            raise FileError(label, f"its arrays are nested more than {MAX_RANK} deep, which is the limit")
        lengths = [len(item) if isinstance(item, list) else None for item in items]
        if (odd := next((at for at, length in enumerate(lengths) if length != lengths[0]), None)) is not None:
            sizes = ["is no array" if lengths[at] is None else f"has the length {lengths[at]}" for at in (0, odd)]
            problem = f"this is ragged: {_place(0, shape)} {sizes[0]}, and {_place(odd, shape)} {sizes[1]}"
            raise FileError(label, problem, hint="the rows of a tensor have one length")
        shape, items = (*shape, len(items[0])), list(itertools.chain.from_iterable(items))
    return shape, items


def _place(at: int, shape: Shape) -> str:
    return f"the item {list(map(int, np.unravel_index(at, shape)))}" if shape else "this"


def _as_dtype(items: list[Any], dtype: DType) -> Array:
    if dtype.is_inexact:
        with np.errstate(over="ignore"):
            array = convert(wide := np.array(items, complex if dtype.kind == "c" else float), dtype)
        fits = np.array_equal(np.isfinite(numeric(array)), np.isfinite(wide))
    else:
        fits = (array := np.array(items, dtype.storage)).tolist() == items
    if not fits:
        raise ValueError
    return array


def _unrounded(items: list[Any], kinds: set[type]) -> Array:
    """As in a table, numbers are float64 unless that would round a whole one."""
    array = np.array(items, bool if kinds == {bool} else complex if complex in kinds else float)
    if all(items[at] == float(items[at]) for at in np.flatnonzero(abs(array) >= 2.0**53) if type(items[at]) is int):
        return array
    return _as_dtype(items, DTYPES["uint64" if max(items) >= 2**63 else "int64"])
