"""The formats for other programs: JSON."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tcalc.display.plain import complex_texts, nested, real_texts
from tcalc.dtypes import Array, DType, Shape, dtype_of, numeric
from tcalc.storage import SparseArray, Tensor


def json_string(text: str) -> str:
    import json

    return json.dumps(text)


def json_type(dtype: DType, shape: Shape) -> str:
    """The fields that every result has."""
    return f'"dtype": "{dtype}", "shape": {list(shape)}'


def json_tensor(tensor: Tensor) -> Iterator[str]:
    """One result as a JSON object. A sparse one has `indices` and `values` in place of `data`."""
    if isinstance(tensor, SparseArray):
        yield f'{{{json_type(dtype_of(tensor.values), tensor.shape)}, "indices": '
        yield from _json_data(tensor.indices)
        yield ', "values": '
        yield from _json_data(tensor.values)
    else:
        yield f'{{{json_type(dtype_of(tensor), tensor.shape)}, "data": '
        yield from _json_data(tensor)
    yield "}"


def _json_data(array: Array) -> Iterator[str]:
    if array.size:
        return nested(array, _json_texts)
    outer = array.shape[: array.shape.index(0)]
    return nested(np.broadcast_to(False, outer), lambda part: ["[]"] * len(part))


def _json_texts(array: Array) -> list[str]:
    if array.dtype.kind == "c":
        return [f'"{text}"' for text in complex_texts(array)]
    if array.dtype.kind == "b":
        return [text.lower() for text in real_texts(array)]
    # Half types are written exactly: a reader without them would take their shortest digits for other numbers.
    texts = real_texts(numeric(array).astype(np.float64) if dtype_of(array).is_half else array)
    return [f'"{text}"' if text in ("nan", "inf", "-inf") else text for text in texts]
