"""The workloads of the race, by kind of work. Each formula is one text that every contestant evaluates."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tcalc
from scripts.benchmarks.peers.workloads import Workload


class Draw(NamedTuple):
    """Normal numbers times `scale`, or for an integer dtype, uniform ones below it."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    scale: float = 1

    def __call__(self, rng: np.random.Generator, *, quick: bool) -> np.ndarray:
        shape = tuple(map(_shortened, self.shape)) if quick else self.shape
        if self.dtype == "bfloat16":
            return self._replace(dtype="float32")(rng, quick=quick).astype(ml_dtypes.bfloat16)
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iu":
            return rng.integers(_shortened(int(self.scale)) if quick else self.scale, size=shape, dtype=dtype)
        real = np.finfo(dtype).dtype
        return self.scale * rng.standard_normal((*shape[:-1], shape[-1] * dtype.itemsize // real.itemsize), real).view(
            dtype
        )


def _shortened(extent: int) -> int:
    return min(extent, 128)


class Entry(NamedTuple):
    name: str
    formula: str
    draws: Mapping[str, Draw]
    grad: str = ""

    def workload(self) -> Workload:
        in_library = re.sub(r"(\w+)\(", r"xp.\1(", self.formula)
        forward = eval(f"lambda xp, {', '.join(self.draws)}: {in_library}")
        names = " ".join([*self.draws, "dy"] if self.grad else self.draws)
        return Workload(self.name, self.formula, names, forward, self.grad)

    def inputs(self, *, quick: bool) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        arrays = {name: draw(rng, quick=quick) for name, draw in self.draws.items()}
        if self.grad:
            result = tcalc.compile(self.formula, {name: (a.shape, a.dtype) for name, a in arrays.items()})
            upstream = Draw(result.shape or (1,), "bfloat16" if result.dtype.itemsize == 2 else "float32")
            arrays["dy"] = upstream(rng, quick=False).reshape(result.shape)
        return arrays


def _all(names: str, *shape: int, dtype: str = "float32", scale: float = 1) -> dict[str, Draw]:
    return dict.fromkeys(names.split(), Draw(shape, dtype, scale))


_MATRIX = _all("x", 4096, 4096)
_IMAGES = _all("x", 32, 64, 56, 56)
_TABLE = _all("t", 50_000, 256)
_HEADS = _all("q k v", 8, 1024, 64)
_PER_CHANNEL = "axis=(0, 2, 3), keepdims=True"
_ATTENTION = "softmax(q @ swapaxes(k, 1, 2) / 8, axis=-1) @ v"

KINDS = {
    "reductions": [
        Entry("sum", "sum(x)", _MATRIX),
        Entry("column mean", "mean(x, axis=0)", _MATRIX),
        Entry("max abs", "max(abs(x))", _MATRIX),
        Entry("argmax rows", "argmax(x, axis=1)", _MATRIX),
        Entry("argmin columns", "argmin(x, axis=0)", _MATRIX),
        Entry("norm", "norm(x)", _MATRIX),
        Entry("std", "std(x)", _MATRIX),
        Entry("standardise columns", "(x - mean(x, axis=0)) / std(x, axis=0)", _MATRIX),
        Entry("count NaN", "sum(isnan(x))", _MATRIX),
        Entry("cosine", "sum(x*y) / (norm(x) * norm(y))", _all("x y", 4096, 4096)),
        Entry("logsumexp", "logsumexp(x, axis=1)", _MATRIX),
        Entry("batch norm", f"(x - mean(x, {_PER_CHANNEL})) / sqrt(var(x, {_PER_CHANNEL}) + 1e-5)", _IMAGES, "x"),
    ],
    "scans, sorts and FFT": [
        Entry("cumsum rows", "cumsum(x, axis=1)", _MATRIX),
        Entry("cumsum columns", "cumsum(x, axis=0)", _MATRIX),
        Entry("sort rows", "sort(x, axis=1)", _all("x", 1024, 4096)),
        Entry("median", "median(x)", _all("x", 4_000_001)),
        Entry("fft", "abs(fft(z))", _all("z", 2048, 4096, dtype="complex64")),
    ],
    "short axes": [
        Entry("short rows", "p / sqrt(sum(p*p, axis=1, keepdims=True))", _all("p", 4_000_000, 3)),
        Entry("channels last", "(im / 255 - m) * s", _all("im", 2048, 2048, 3) | _all("m s", 3)),
        Entry("permute", "transpose(x, (0, 2, 3, 1)) * 2", _IMAGES),
        Entry(
            "distances",
            "min(sum((a[:, None] - b[None])**2, axis=-1), axis=1)",
            _all("a", 4096, 16) | _all("b", 512, 16),
        ),
    ],
    "joins, slices and gathers": [
        Entry("concatenate", "concatenate((x*2, y + 1), axis=1)", _all("x y", 4096, 2048)),
        Entry(
            "rotary",
            "x*c + concatenate((-x[..., 64:], x[..., :64]), axis=-1)*s",
            _all("x", 32, 2048, 128) | _all("c s", 2048, 128),
            "x",
        ),
        Entry("stencil", "x[1:-1, 1:-1]*4 - x[2:, 1:-1] - x[:-2, 1:-1] - x[1:-1, 2:] - x[1:-1, :-2]", _MATRIX),
        Entry("stencil gradient", "(x[1:] - x[:-1])**2", _MATRIX, "x"),
        Entry("roll", "x - roll(x, 1, 1)", _MATRIX),
        Entry("embedding", "t[i] * 2", _TABLE | _all("i", 65_536, dtype="int64", scale=50_000)),
        Entry("embedding gradient", "t[i]**2", _TABLE | _all("i", 32_768, dtype="int64", scale=50_000), "t"),
    ],
    "integers, complex and special functions": [
        Entry("integers", "(a*3 + b) % 7", _all("a b", 2**24, dtype="int32", scale=1000)),
        Entry("bits", "(a & 15) + a // 16", _all("a", 2**25, dtype="uint8", scale=255)),
        Entry("complex", "abs(z*w + z)", _all("z w", 2**23, dtype="complex64")),
        Entry("erf", "x * (1 + erf(x))", _MATRIX, "x"),
        Entry(
            "arc distance",
            "2*atan2(sqrt(sin((c - a)/2)**2 + cos(a)**2*cos(c)**2*sin((d - b)/2)**2), 1 + a*a)",
            _all("a b c d", 2**22, dtype="float64"),
        ),
    ],
    "products": [
        Entry("matmul", "a @ b", _all("a b", 1536, 1536)),
        Entry("small matmuls", "a @ b", _all("a b", 200_000, 4, 4)),
        Entry("atax", "(a @ v) @ a", _all("a", 4096, 4096, dtype="float64") | _all("v", 4096, dtype="float64")),
        Entry(
            "mlp",
            "tanh(x @ a + c) @ b",
            _all("x", 4096, 256) | _all("a", 256, 1024, scale=1 / 16) | _all("c", 1024) | _all("b", 1024, 256),
            "a b",
        ),
        Entry("attention", _ATTENTION, _HEADS),
        Entry("attention gradient", _ATTENTION, _HEADS, "q k v"),
        Entry("einsum", 'einsum("bij,bjk,bk->bi", a, b, c)', _all("a b", 64, 256, 256) | _all("c", 64, 256)),
    ],
}
