"""Matrix products with the bits that an H100's tensor cores give, for trying verdicts without one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np


class Core(NamedTuple):
    dtype: Any
    """Of the operands."""
    terms: int
    """How many products one instruction adds to the total."""
    places: int
    """It keeps so many binary places below the largest of them, and drops the rest."""
    promotes_after: int = 0
    """The terms after which a kernel moves the total into one of float32, if it does."""
    needs: dict[str, Any] | None = None
    """The keywords of `check` for that shortcut."""


CORES = {
    "bfloat16": Core(ml_dtypes.bfloat16, 16, 25),
    "float16": Core(np.float16, 16, 25),
    "float8, promoted": Core(ml_dtypes.float8_e4m3fn, 32, 13, 128),
    "float8, fast": Core(ml_dtypes.float8_e4m3fn, 32, 13, needs={"allow": ["fast-accumulation"]}),
    "TF32, truncated": Core(np.float32, 8, 25, needs={"compute": "tf32"}),
}


def _binade(x: Any, lowest: float) -> Any:
    """The power of two at or below each magnitude. A subnormal number has that of the smallest normal one."""
    return np.maximum(np.abs(x).view(np.uint64) & np.uint64(0x7FF << 52), np.float64(lowest).view(np.uint64)).view(
        float
    ) * (x != 0)


def _cut(x: Any, unit: Any) -> Any:
    return x - np.fmod(x, np.maximum(unit, 1e-300))


def product(core: Core, a: Any, b: Any) -> Any:
    """In float32."""
    lowest = float(ml_dtypes.finfo(core.dtype).smallest_normal)
    a, b = (_cut(x, _binade(x, lowest) / 1024) for x in (a.astype(float), b.astype(float)))
    promoted, total = np.zeros((len(a), b.shape[1]), np.float32), np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), core.terms):
        if core.promotes_after and not start % core.promotes_after:
            promoted, total = promoted + total.astype(np.float32), total * 0
        left, right = a.T[start : start + core.terms, :, None], b[start : start + core.terms, None, :]
        largest = np.maximum((_binade(left, lowest) * _binade(right, lowest)).max(0), _binade(total, 0))
        total = _cut(np.concatenate([left * right, total[None]]), largest * 2.0**-core.places).sum(0)
        total = _cut(total, _binade(total, 0) * 2.0 ** -min(core.places, 23))
    return promoted + total.astype(np.float32)


def operands(core: Core, length: int, seed: int = 0) -> Iterator[tuple[str, Any, Any]]:
    """Cutting loses most where the terms have one sign."""
    random = np.random.default_rng([seed, length])
    shapes = (24, length), (length, 24)
    yield "normal", *(random.normal(size=shape).astype(core.dtype) for shape in shapes)
    yield "positive", *(random.uniform(size=shape).astype(core.dtype) for shape in shapes)
    activations, weights = np.maximum(random.normal(size=shapes[0]), 0), random.normal(0.1, 0.5, size=shapes[1])
    yield "rectified", activations.astype(core.dtype), weights.astype(core.dtype)
