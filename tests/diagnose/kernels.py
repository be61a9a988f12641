"""Kernels that order and round their work in different ways, written without the code under test."""

import ml_dtypes
import numpy as np
from scipy import special

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
STYLES = ("wide inside", "each op, sequential", "each op, pairwise")


class Machine:
    """Values are float32 arrays that hold numbers of the dtype. Calling it rounds the result of one operation."""

    def __init__(self, dtype, style):
        self.dtype, self.style = DTYPES[dtype], style

    def stored(self, x):
        return np.asarray(x).astype(self.dtype)

    def __call__(self, x):
        return np.asarray(x, np.float32) if self.style == "wide inside" else self.stored(x).astype(np.float32)

    def sum(self, x, axis=-1):
        if self.style == "wide inside":
            return x.sum(axis, keepdims=True)
        if "sequential" in self.style:
            return self(np.cumsum(x, axis, np.float32).take([-1], axis))
        x = np.moveaxis(x, axis, 0)
        while len(x) > 1:
            half = len(x) // 2
            x = np.concatenate([self(x[:half] + x[half : 2 * half]), x[2 * half :]])
        return np.moveaxis(x, 0, axis)

    def mean(self, x):
        return self(self.sum(x) / np.float32(x.shape[-1]))

    def matmul(self, a, b):
        return a @ b if self.style == "wide inside" else self.sum(self(a[:, :, None] * b), 1)[:, 0]


def softmax(m, x, dropped=0):
    terms = m(np.exp(m(x - x.max(-1, keepdims=True))))
    return m(terms / m.sum(terms[:, dropped:]))


def softmax_backward(m, x, dy):
    y = softmax(m, x)
    return m(y * m(dy - m.sum(m(dy * y))))


def normalized(m, x, epsilon=1e-5, ddof=0):
    centred = m(x - m.mean(x))
    variance = m(m.sum(m(centred * centred)) / np.float32(x.shape[-1] - ddof))
    scale = m(1 / np.sqrt(m(variance + np.float32(epsilon))))
    return m(centred * scale), scale


def layer_norm(m, x, w, b, **faults):
    return m(m(normalized(m, x, **faults)[0] * w) + b)


def layer_norm_backward(m, x, w, dy, centres=True):
    unit, scale = normalized(m, x)
    g = m(dy * w)
    return m(m(m(g - m.mean(g) * centres) - m(unit * m.mean(m(g * unit)))) * scale)


def normal_cdf(m, x):
    return m(0.5 * m(1 + m(special.erf(m(x * m(0.5**0.5))))))


def gelu_backward(m, x, dy):
    density = m(m(np.exp(m(-0.5 * m(x * x)))) * m((2 * np.pi) ** -0.5))
    return m(dy * m(normal_cdf(m, x) + m(x * density)))


def sigmoid(m, x):
    return m(1 / m(1 + m(np.exp(-x))))


def probabilities(m, q, k, diagonal=0):
    scores = m(m.matmul(q, k.T) * m(q.shape[1] ** -0.5))
    return softmax(m, np.where(np.tri(len(q), k=diagonal, dtype=bool), scores, np.float32(-np.inf)))


def attention_backward(m, q, k, v, dy, scaled=True):
    p, dp = probabilities(m, q, k), m.matmul(dy, v.T)
    ds = m(p * m(dp - m.sum(m(dp * p))))
    return m(m.matmul(ds, k) * m(q.shape[1] ** -0.5 if scaled else 1))


def _inputs():
    rng = np.random.default_rng(0)
    rows, wide = rng.standard_normal((3, 48, 256)), rng.standard_normal((2, 24, 1024))
    q, k, v, do = rng.standard_normal((4, 48, 24))
    w, b = 1 + rng.standard_normal((2, 256)) / 4
    return {
        "x": {"x": 3 * rows[0], "dy": rows[1]},
        "norm": {"x": rows[0] + 3, "w": w, "b": b, "dy": rows[1]},
        "product": {"a": wide[0], "b": wide[1].T},
        "positive": {"x": rng.random((16, 3000))},
        "sorted": {"x": np.sort(rng.standard_normal((16, 3000)))},
        "attention": {"q": q, "k": k, "v": v, "dy": do},
        "kink": {"x": rows[0], "w": rows[2], "dy": rows[1]},
    }


INPUTS = _inputs()
LAYER_NORM = "(x - mean(x, -1, keepdims=True)) / sqrt(var(x, -1, keepdims=True) + 1e-5) * w + b"
ATTENTION = "softmax(where(tril(ones((48, 48))), q @ k.T / sqrt(24), -inf)) @ v"

# Each has a program, its inputs, the result that is checked, an honest kernel and a faulty one.
KERNELS = {
    "softmax": ("softmax(x)", "x", "out", lambda m, x, dy: softmax(m, x), lambda m, x, dy: softmax(m, x, 8)),
    "softmax backward": (
        "softmax(x)", "x", "grad_x",
        softmax_backward,
        lambda m, x, dy: m(softmax(m, x) * dy),
    ),
    "log_softmax backward": (
        "log_softmax(x)", "x", "grad_x",
        lambda m, x, dy: m(dy - m(softmax(m, x) * m.sum(dy))),
        lambda m, x, dy: m(dy - m(softmax(m, x) * m.sum(dy[:, 1:]))),
    ),
    "layer norm": (
        LAYER_NORM, "norm", "out",
        lambda m, x, w, b, dy: layer_norm(m, x, w, b),
        lambda m, x, w, b, dy: layer_norm(m, x, w, b, epsilon=0.2),
    ),
    "layer norm backward": (
        LAYER_NORM, "norm", "grad_x",
        lambda m, x, w, b, dy: layer_norm_backward(m, x, w, dy),
        lambda m, x, w, b, dy: layer_norm_backward(m, x, w, dy, centres=False),
    ),
    "layer norm weights": (
        LAYER_NORM, "norm", "grad_w",
        lambda m, x, w, b, dy: m.sum(m(dy * normalized(m, x)[0]), 0)[0],
        lambda m, x, w, b, dy: m.sum(m(dy * normalized(m, x)[0])[1:], 0)[0],
    ),
    "gelu": (
        "gelu(x)", "x", "out",
        lambda m, x, dy: m(x * normal_cdf(m, x)),
        lambda m, x, dy: m(x * sigmoid(m, 1.4 * x)),
    ),
    "gelu backward": ("gelu(x)", "x", "grad_x", gelu_backward, lambda m, x, dy: m(dy * normal_cdf(m, x))),
    "silu backward": (
        "silu(x)", "x", "grad_x",
        lambda m, x, dy: m(dy * m(sigmoid(m, x) * m(1 + m(x * m(1 - sigmoid(m, x)))))),
        lambda m, x, dy: m(dy * sigmoid(m, x)),
    ),
    "tanh backward": (
        "tanh(x)", "x", "grad_x",
        lambda m, x, dy: m(dy * m(1 - m(m(np.tanh(x)) ** 2))),
        lambda m, x, dy: m(dy * m(1 - abs(m(np.tanh(x))))),
    ),
    "matmul": (
        "a @ b", "product", "out",
        lambda m, a, b: m.matmul(a, b),
        lambda m, a, b: m.matmul(a[:, :-1], b[:-1]),
    ),
    "long sum": ("sum(x, 1)", "positive", "out", lambda m, x: m.sum(x)[:, 0], lambda m, x: m.sum(x[:, :-128])[:, 0]),
    "sorted sum": ("sum(x, 1)", "sorted", "out", lambda m, x: m.sum(x)[:, 0], lambda m, x: m.sum(x[:, :-32])[:, 0]),
    "centred sum": (
        "sum(x - mean(x, 1, keepdims=True), 1)", "positive", "out",
        lambda m, x: m.sum(m(x - m.mean(x)))[:, 0],
        lambda m, x: m.sum(x)[:, 0],
    ),
    "attention": (
        ATTENTION, "attention", "out",
        lambda m, q, k, v, dy: m.matmul(probabilities(m, q, k), v),
        lambda m, q, k, v, dy: m.matmul(probabilities(m, q, k, diagonal=1), v),
    ),
    "attention backward": (
        ATTENTION, "attention", "grad_q",
        attention_backward,
        lambda m, **inputs: attention_backward(m, **inputs, scaled=False),
    ),
    "relu backward": (
        "relu(x * w - x / 3)", "kink", "grad_w",
        lambda m, x, w, dy: m(dy * x) * (m(x * w) > m(x / 3)),
        lambda m, x, w, dy: m(dy * x) * (m(x * w) > 0),
    ),
    "max backward": (
        "max(x * w, axis=0, keepdims=True) * ones((48, 1))", "kink", "grad_x",
        lambda m, x, w, dy: m(m.sum(dy, 0) * w) * (np.arange(48)[:, None] == m(x * w).argmax(0)),
        lambda m, x, w, dy: m(m.sum(dy, 0) * w) * (np.arange(48)[:, None] == x.argmax(0)),
    ),
    "quantize": (
        "round(x * w * 7) / 7", "kink", "out",
        lambda m, x, w, dy: m(np.rint(m(m(x * w) * 7)) / 7),
        lambda m, x, w, dy: m(np.floor(m(m(x * w) * 7)) / 7),
    ),
    "regrouped": (
        "x + w + dy / 1024", "kink", "out",
        lambda m, x, w, dy: m(x + m(w + dy / 1024)),
        lambda m, x, w, dy: m(x + m(w + dy / 8)),
    ),
}  # fmt: skip
