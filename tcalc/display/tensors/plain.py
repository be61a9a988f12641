"""The plain format: ASCII, complete, and tcalc source that is exact once cast to its dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from tcalc.dtypes import BFLOAT16, Array, convert, numeric
from tcalc.storage import SparseArray, Tensor

_NUMBERS_AT_ONCE = 1 << 14


def real_texts(array: Array, precision: int | None = None) -> list[str]:
    """Each element of a real array in the fewest digits that read back as it, or in `precision` digits."""
    flat = array.reshape(-1)
    if flat.dtype.kind in "biuO":
        return list(map(str, flat.tolist()))
    values = widened(flat)
    if precision is not None:
        values = np.array([float(f"{value:.{precision}g}") for value in values.tolist()])
    elif flat.dtype != np.float64:
        values = _shortest(flat, values)
    return ["-0.0" if text == "-0.0" else text.removesuffix(".0") for text in map(repr, values.tolist())]


def widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return numeric(array).astype(np.float64)


def _shortest(flat: Array, exact: Array) -> Array:
    """The float64 with the fewest digits that a cast turns into each element."""
    with np.errstate(all="ignore"):
        if flat.dtype.kind == "f":
            short = flat.astype(str).astype(np.float64)
            return np.where(short.astype(flat.dtype) == flat, short, exact)
        short = exact
        for digits in (4, 3, 2, 1):
            fewer = np.array([float(f"{value:.{digits}g}") for value in exact.tolist()])
            short = np.where(numeric(convert(fewer, BFLOAT16)) == exact, fewer, short)
    # 256 reads better than 260, and is as short.
    return np.where((exact == np.rint(exact)) & (np.abs(exact) < 1e5), exact, short)


def complex_texts(array: Array, precision: int | None = None) -> list[str]:
    """Such as `1+2j`, which Python reads."""
    parts = zip(real_texts(array.real, precision), real_texts(array.imag, precision), strict=True)
    return [f"{re}{'' if im.startswith('-') else '+'}{im}j" for re, im in parts]


def source_texts(array: Array, precision: int | None = None) -> list[str]:
    """Each element as tcalc source."""
    if array.dtype.kind != "c":
        return real_texts(array, precision)
    flat = array.reshape(-1)
    texts = complex_texts(flat, precision)
    # A sum would lose a negative zero, and turn an infinite part into NaN.
    lost = [(part == 0) & np.signbit(part) for part in (flat.real, flat.imag)]
    for at in np.flatnonzero(~np.isfinite(flat) | lost[0] | lost[1]):
        texts[at] = f"complex({', '.join(real_texts(np.array([flat[at].real, flat[at].imag]), precision))})"
    return texts


def nested(array: Array, texts: Callable[[Array], list[str]]) -> Iterator[str]:
    """An array that is not empty, as nested lists, a piece at a time."""
    flat = array.reshape(-1)
    periods = [math.prod(array.shape[axis:]) for axis in range(1, array.ndim)]
    yield "[" * array.ndim
    for start in range(0, flat.size, _NUMBERS_AT_ONCE):
        pieces = texts(flat[start : start + _NUMBERS_AT_ONCE])
        places = np.arange(start, start + len(pieces))
        depths = sum((places % period == 0 for period in periods), np.zeros(len(pieces), int)).tolist()
        joined = "".join([f"{']' * depth}, {'[' * depth}{piece}" for depth, piece in zip(depths, pieces, strict=True)])
        yield joined if start else joined[2 * depths[0] + 2 :]
    yield "]" * array.ndim


def plain_text(array: Array, precision: int | None = None) -> str:
    return "".join(plain(array, precision))


def plain(tensor: Tensor | str, precision: int | None = None) -> Iterator[str]:
    if isinstance(tensor, str):
        yield tensor.encode("unicode_escape").decode()
    elif isinstance(tensor, SparseArray):
        yield "sparse("
        yield from plain(tensor.indices)
        yield ", "
        yield from plain(tensor.values, precision)
        yield f", {tensor.shape})"
    elif not tensor.ndim:
        yield from source_texts(tensor, precision)
    elif tensor.size == 0:
        yield f"zeros({tensor.shape})"
    else:
        yield from nested(tensor, lambda part: source_texts(part, precision))
