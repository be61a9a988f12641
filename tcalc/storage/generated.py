"""Stores whose elements are generated on demand, so that they take no memory: iota, and random numbers."""

from __future__ import annotations

import functools

import numpy as np

from tcalc.dtypes import FLOAT64, Array, DType, Shape
from tcalc.storage.layout import Layout
from tcalc.storage.store import Store

_RANDOM_BLOCK = 1 << 14


class Counting(Store):
    """0, 1, 2 and so on."""

    is_generated = True

    def __init__(self, length: int, dtype: DType = FLOAT64) -> None:
        super().__init__(dtype, Layout.contiguous((length,)))

    def read_run(self, start: int, out: Array) -> None:
        out[:] = np.arange(start, start + len(out), dtype=out.dtype)


class Random(Store):
    """Draws from a method of NumPy's generator.

    Each fixed block has a generator of its own, so the values do not depend on tiles, threads or the engine.
    """

    is_generated = True

    def __init__(self, shape: Shape, dtype: DType, draw: tuple[int, int], method: str, *arguments: int) -> None:
        super().__init__(dtype, Layout.contiguous(shape))
        self.draw = draw
        self.method = method
        self.arguments = arguments

    def reseeded(self, seed: int) -> Random:
        return Random(self.shape, self.dtype, (seed, self.draw[1]), self.method, *self.arguments)

    def read_run(self, start: int, out: Array) -> None:
        self.read_runs([start], out[None])

    def read_runs(self, starts: list[int], out: Array) -> None:
        block_at = functools.lru_cache(1)(self._block)
        for start, run in zip(starts, out, strict=True):
            stop = start + len(run)
            for first in range(start - start % _RANDOM_BLOCK, stop, _RANDOM_BLOCK):
                low, high = max(first, start), min(first + _RANDOM_BLOCK, stop)
                run[low - start : high - start] = block_at(first)[low - first : high - first]

    def _block(self, first: int) -> Array:
        seed, number = self.draw
        generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number, first // _RANDOM_BLOCK)))
        return getattr(generator, self.method)(*self.arguments, size=min(_RANDOM_BLOCK, self.layout.size - first))
