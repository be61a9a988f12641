"""The workloads of the GPU's race. All but the last two are too large for its cache."""

from __future__ import annotations

from scripts.benchmarks.peers.kinds import Draw, Entry


def _of(names: str, *shape: int, dtype: str = "float32", scale: float = 1) -> dict[str, Draw]:
    return dict.fromkeys(names.split(), Draw(shape, dtype, scale))


def _half(names: str, *shape: int) -> dict[str, Draw]:
    return _of(names, *shape, dtype="bfloat16")


def _indices(name: str, count: int, below: int) -> dict[str, Draw]:
    return _of(name, count, dtype="int64", scale=below)


_X, _XY, _IMAGES = _of("x", 8192, 8192), _of("x y", 8192, 8192), _of("x", 256, 64, 56, 56)
_ROWS, _TABLE, _HEADS = _half("x", 16384, 4096), _of("t", 50000, 1024), _half("q k v", 2, 16, 2048, 128)
_RMS_NORM = "x * rsqrt(mean(x*x, axis=-1, keepdims=True) + 1e-6) * w"
_CAUSAL = "scaled_dot_product_attention(q, k, v, is_causal=True)"
_CHANNELS = "axis=(0, 2, 3), keepdims=True"
_ARC = "2*atan2(sqrt(sin((c - a)/2)**2 + cos(a)**2*sin((d - b)/2)**2), 1 + a*a)"
_ROTARY = "x*c + concatenate((-x[..., 64:], x[..., :64]), axis=-1)*s"
_LAYERS = _of("x", 16384, 1024) | _of("a", 1024, 4096) | _of("b", 4096, 1024)
_ENTRIES = [
    Entry("pow", "abs(x) ** y", _XY),
    Entry("pow gradient", "abs(x) ** y", _XY, "x y"),
    Entry("broadcast div gradient", "x / y", _X | _of("y", 8192), "x y"),
    Entry("add", "x + y", _XY),
    Entry("gelu gradient", "0.5*x*(1 + tanh(0.7978845608*(x + 0.044715*x**3)))", _X, "x"),
    Entry("erf gradient", "x * (1 + erf(x))", _X, "x"),
    Entry("arc distance", _ARC, _of("a b c d", 1 << 24, dtype="float64")),
    Entry("integers", "(a*3 + b) % 7", _of("a b", 1 << 26, dtype="int32", scale=1000)),
    Entry("bits", "(a & 15) + a // 16", _of("a", 1 << 28, dtype="uint8", scale=255)),
    Entry("complex", "abs(z*w + z)", _of("z w", 1 << 25, dtype="complex64")),
    Entry("half gate gradient", "silu(x) * y", _half("x y", 16384, 4096), "x y"),
    Entry("sum", "sum(x)", _X),
    Entry("column mean", "mean(x, axis=0)", _X),
    Entry("max abs", "max(abs(x))", _X),
    Entry("argmax rows", "argmax(x, axis=1)", _X),
    Entry("norm", "norm(x)", _X),
    Entry("std", "std(x)", _X),
    Entry("cosine", "sum(x*y) / (norm(x) * norm(y))", _XY),
    Entry("standardise columns", "(x - mean(x, axis=0)) / std(x, axis=0)", _X),
    Entry("logsumexp", "logsumexp(x, axis=1)", _X),
    Entry("softmax", "softmax(x, axis=-1)", _X),
    Entry("half softmax gradient", "softmax(x, axis=-1)", _ROWS, "x"),
    Entry("half rms norm", _RMS_NORM, _ROWS | _half("w", 4096)),
    Entry("half rms norm gradient", _RMS_NORM, _ROWS | _half("w", 4096), "x w"),
    Entry("layer norm gradient", "layer_norm(x, w.shape, w, b)", _of("x", 65536, 1024) | _of("w b", 1024), "x w b"),
    Entry("batch norm gradient", f"(x - mean(x, {_CHANNELS})) / sqrt(var(x, {_CHANNELS}) + 1e-5)", _IMAGES, "x"),
    Entry("cross entropy gradient", "cross_entropy(x, t)", _of("x", 2048, 32768) | _indices("t", 2048, 1000), "x"),
    Entry("short rows", "x / sqrt(sum(x*x, axis=1, keepdims=True))", _of("x", 1 << 24, 3)),
    Entry("cumsum rows", "cumsum(x, axis=1)", _X),
    Entry("cumsum columns", "cumsum(x, axis=0)", _X),
    Entry("cumsum vector", "cumsum(x, axis=0)", _of("x", 1 << 26)),
    Entry("sort rows", "sort(x, axis=1)", _of("x", 4096, 4096)),
    Entry("median", "median(x)", _of("x", (1 << 24) + 1)),
    Entry("transpose", "x.T + 1", _X),
    Entry("permute", "transpose(x, (0, 2, 3, 1)) * 2", _IMAGES),
    Entry("concatenate", "concatenate((x*2, y + 1), axis=1)", _of("x y", 8192, 4096)),
    Entry("rotary gradient", _ROTARY, _of("x", 128, 4096, 128) | _of("c s", 4096, 128), "x"),
    Entry("stencil", "x[1:-1, 1:-1]*4 - x[2:, 1:-1] - x[:-2, 1:-1] - x[1:-1, 2:] - x[1:-1, :-2]", _X),
    Entry("embedding", "t[i] * 2", _TABLE | _indices("i", 65536, 3000)),
    Entry("embedding gradient", "t[i]**2", _TABLE | _indices("i", 32768, 3000), "t"),
    Entry("matmul", "a @ b", _of("a b", 4096, 4096)),
    Entry("double matmul", "a @ b", _of("a b", 4096, 4096, dtype="float64")),
    Entry("half matmul", "a @ b", _half("a b", 4096, 4096)),
    Entry("small matmuls", "a @ b", _of("a b", 1 << 21, 4, 4)),
    Entry("atax", "(a @ v) @ a", _of("a", 8192, 8192, dtype="float64") | _of("v", 8192, dtype="float64")),
    Entry("mlp gradient", "tanh(x @ a / 32) @ b", _LAYERS, "a b"),
    Entry("attention", "softmax(q @ swapaxes(k, 1, 2) / 8, axis=-1) @ v", _of("q k v", 32, 2048, 64)),
    Entry("half attention", _CAUSAL, _HEADS),
    Entry("half attention gradient", _CAUSAL, _HEADS, "q k v"),
    Entry("convolution", "conv2d(x, w, padding=1)", _of("x", 32, 64, 56, 56) | _of("w", 64, 64, 3, 3)),
    Entry(
        "distances", "min(sum((a[:, None] - b[None])**2, axis=-1), axis=1)", _of("a", 16384, 16) | _of("b", 2048, 16)
    ),
    Entry("fft", "abs(fft(z))", _of("z", 8192, 4096, dtype="complex64")),
    Entry("tiny pow gradient", "abs(x) ** y", _of("x y", 256), "x y"),
    Entry("middling rms norm", _RMS_NORM, _half("x", 512, 4096) | _half("w", 4096)),
]
WORKLOADS = {entry.name: entry for entry in _ENTRIES}
