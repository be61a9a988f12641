"""The formats for other programs: JSON and CSV."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tcalc.display.tensors.plain import complex_texts, nested, real_texts, widened
from tcalc.dtypes import Array, DType, Shape, dtype_of
from tcalc.io.text import csv_name
from tcalc.storage import SparseArray, Tensor

_CELLS_AT_ONCE = 1 << 14


def json_string(text: str) -> str:
    import json

    return json.dumps(text)


def json_type(dtype: DType, shape: Shape) -> str:
    """The fields that every result has."""
    return f'"dtype": "{dtype}", "shape": {list(shape)}'


def json_object(results: Mapping[str, Tensor | str]) -> Iterator[str]:
    yield "{"
    for position, (name, result) in enumerate(results.items()):
        yield f"{', ' if position else ''}{json_string(name)}: "
        yield from [json_string(result)] if isinstance(result, str) else json_tensor(result)
    yield "}"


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
    texts = real_texts(_portable(array))
    return [f'"{text}"' if text in ("nan", "inf", "-inf") else text for text in texts]


def _portable(array: Array) -> Array:
    """Half types are written exactly: a reader without them would take their shortest digits for other numbers."""
    return widened(array) if dtype_of(array).is_half else array


def csv_row(names: Iterable[str]) -> str:
    return ",".join(map(csv_name, names)) + "\n"


def csv_numbers(array: Array, precision: int | None = None) -> list[str]:
    """Each element as a cell. Booleans are 1 and 0, as in a table that is written to a file."""
    if array.dtype.kind == "c":
        return complex_texts(array, precision)
    return real_texts(array.astype(np.uint8) if array.dtype.kind == "b" else _portable(array), precision)


def csv_table(results: Mapping[str, Array | str], precision: int | None, *, named: bool) -> Iterator[str]:
    """Results of at most two axes, side by side. A vector is a column, and short columns end in empty cells."""
    widths = {name: r.shape[1] if not isinstance(r, str) and r.ndim == 2 else None for name, r in results.items()}
    if named:
        yield csv_row(
            label
            for name, width in widths.items()
            for label in ([name] if width is None else [f"{name}[{column}]" for column in range(width)])
        )
    blocks = {name: _csv_lines(result, precision) for name, result in results.items() if widths[name] != 0}
    blanks = ["," * ((widths[name] or 1) - 1) for name in blocks]
    for parts in itertools.zip_longest(*blocks.values()):
        yield ",".join([part or blank for part, blank in zip(parts, blanks, strict=True)]) + "\n"


def _csv_lines(result: Array | str, precision: int | None) -> Iterator[str]:
    if isinstance(result, str):
        yield csv_name(result)
        return
    matrix = result if result.ndim == 2 else result.reshape(-1, 1)
    height, width = matrix.shape
    for start in range(0, height, step := max(1, _CELLS_AT_ONCE // width)):
        cells = csv_numbers(matrix[start : start + step], precision)
        yield from (",".join(cells[at : at + width]) for at in range(0, len(cells), width))
