"""Equilibration: scaling rows and columns by powers of two, which rounds nothing.

The scales are kept as integer exponents, so that neither they nor their products can overflow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tcalc.dtypes import Array
from tcalc.graph.kinds import Library

OF_ZERO = -(1 << 24)
"""Stands for the exponent of 0, and is below any sum of real ones."""


def exponents(xp: Library, x: Any) -> Any:
    """The e with 2^(e-1) <= |x| < 2^e, where the size of a complex number is that of its larger part."""
    size = xp.maximum(xp.abs(x.real), xp.abs(x.imag)) if x.dtype.kind == "c" else x
    return xp.where(size == 0, OF_ZERO, xp.frexp(size)[1])


def largest(xp: Library, sizes: Any, axis: int | tuple[int, ...]) -> Any:
    """The greatest of some exponents, and 0 where all stand for 0."""
    top = sizes.max(axis=axis, keepdims=True)
    return xp.where(top < OF_ZERO // 2, 0, top)


def ldexp(xp: Library, x: Any, power: Any) -> Any:
    """x * 2^power, for complex numbers too."""
    if x.dtype.kind != "c":
        return xp.ldexp(x, power)
    real = xp.ldexp(x.real, power)
    result = xp.empty(real.shape, x.dtype)
    result.real, result.imag = real, xp.ldexp(x.imag, power)
    return result


def equilibrated(xp: Library, sizes: Any) -> tuple[Any, Any]:
    """From a matrix's exponents, those to take from its rows and columns to bring the largest of each near 1."""
    rows = largest(xp, sizes, -1)
    return rows, largest(xp, sizes - rows, -2)


def matched(sizes: Array) -> tuple[Array, Array]:
    """The same, but so that the elements near 1 have a row and a column each (Olschowka and Neumaier's scaling).

    In [[1, 1, 1], [1, e, 2e], [1, 3e, e]] each row and column has a 1 already, yet partial pivoting would round e away.
    The exponents are the dual variables of the assignment with the largest product, found as longest paths.
    """
    from scipy.optimize import linear_sum_assignment

    rows, columns = equilibrated(np, sizes)
    partners = linear_sum_assignment(sizes, maximize=True)[1]
    chosen = sizes[:, partners].diagonal()
    if chosen.min() < OF_ZERO // 2:
        return rows, columns  # singular at any scale
    gains = sizes[:, partners] - chosen
    while ((raised := (gains + rows.T).max(axis=1, keepdims=True)) > rows).any():
        rows = raised
    return rows, largest(np, sizes - rows, 0)


def balanced_factors(xp: Library, x: Any) -> tuple[Any, Any]:
    """x as factors and exponents, such that no run of factors along the last axis has a product far from 1."""
    sizes = xp.abs(x)
    totals = xp.rint(xp.cumsum(xp.where(xp.isfinite(x) & (sizes > 0), xp.log2(sizes), 0), axis=-1)).astype("int32")
    powers = totals - xp.concatenate([xp.zeros_like(totals[..., :1]), totals[..., :-1]], axis=-1)
    return ldexp(xp, x, -powers), powers
