"""The elementwise formulas, each written for tcalc, for an array library, and for numexpr."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

GELU_SCALE = math.sqrt(2 / math.pi)
ROW = 4096


class Workload(NamedTuple):
    name: str
    source: str
    """For tcalc."""
    inputs: str
    """`x`, `y` and `dy` are matrices, `t` is one of the transposed shape, and `w` and `b` are rows."""
    forward: Callable[..., Any]
    """`(library, **inputs)`, without `dy`. The library has NumPy's names, and its own softmax and so on."""
    grad: str = ""
    by_hand: Callable[..., Any] | None = None
    """The value and the gradients, for the peers without autodiff. `f` evaluates a formula on named arrays."""
    dtypes: tuple[str, ...] = ("float32", "float64")


def _power_and_gradients(f: Any, x: Any, y: Any) -> Any:
    out = f("x**y", x=x, y=y)
    return out, f("y*x**(y - 1)", x=x, y=y), f("out*log(x)", out=out, x=x)


def _row_power(f: Any, x: Any, w: Any) -> Any:
    out = f("x**w", x=x, w=w)
    return out, f("out*log(x)", out=out, x=x).sum(0)


def _row_quotient(f: Any, x: Any, w: Any) -> Any:
    out = f("x/w", x=x, w=w)
    return out, -out.sum(0) / w


def _softmax(f: Any, x: Any, dy: Any) -> Any:
    out = f("exp(x - top)", x=x, top=x.max(1, keepdims=True))
    out /= out.sum(1, keepdims=True)
    return out, f("out*(dy - inner)", out=out, dy=dy, inner=np.einsum("ij,ij->i", out, dy)[:, None])


def _layer_norm(f: Any, x: Any, w: Any, b: Any, dy: Any) -> Any:
    scale = 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    unit = f("(x - mean)*scale", x=x, mean=x.mean(1, keepdims=True), scale=scale)
    g = f("dy*w", dy=dy, w=w)
    along = np.einsum("ij,ij->i", g, unit)[:, None] / x.shape[1]
    dx = f("(g - mean - unit*along)*scale", g=g, mean=g.mean(1, keepdims=True), unit=unit, along=along, scale=scale)
    return f("unit*w + b", unit=unit, w=w, b=b), dx, np.einsum("ij,ij->j", dy, unit), dy.sum(0)


_POLYNOMIAL = "2*x*x + 3*x*y - y/(x + 1)"
_GELU = f"0.5*x*(1 + tanh({GELU_SCALE}*(x + 0.044715*x*x*x)))"
_LAYER_NORM = "(x - mean(x, axis=1, keepdims=True)) / sqrt(var(x, axis=1, keepdims=True) + 1e-5) * w + b"


def _polynomial(name: str, dtypes: tuple[str, ...]) -> Workload:
    return Workload(
        name,
        _POLYNOMIAL,
        "x y",
        lambda xp, x, y: 2 * x * x + 3 * x * y - y / (x + 1),
        by_hand=lambda f, **inputs: f(_POLYNOMIAL, **inputs),
        dtypes=dtypes,
    )


def _gelu(name: str, dtypes: tuple[str, ...]) -> Workload:
    return Workload(name, _GELU, "x", lambda xp, x: xp.gelu(x), by_hand=lambda f, x: f(_GELU, x=x), dtypes=dtypes)


WORKLOADS = [
    Workload("x^y", "x^y", "x y", lambda xp, x, y: x**y, by_hand=lambda f, **inputs: f("x**y", **inputs)),
    Workload("x^y, both gradients", "x^y", "x y", lambda xp, x, y: x**y, "x y", _power_and_gradients),
    Workload("x^w, gradient in w", "x^w", "x w", lambda xp, x, w: x**w, "w", _row_power),
    Workload("x/w, gradient in w", "x/w", "x w", lambda xp, x, w: x / w, "w", _row_quotient),
    _polynomial("polynomial", ("float32", "float64")),
    _gelu("GELU", ("float32", "float64")),
    Workload(
        "sum of an expression",
        "sum(exp(-x)*(x - y)^2)",
        "x y",
        lambda xp, x, y: (xp.exp(-x) * (x - y) ** 2).sum(),
        by_hand=lambda f, x, y: f("exp(-x)*(x - y)**2", x=x, y=y).sum(),
    ),
    Workload("softmax, gradient", "softmax(x)", "x dy", lambda xp, x: xp.softmax(x), "x", _softmax),
    Workload(
        "layer norm, gradients",
        _LAYER_NORM,
        "x w b dy",
        lambda xp, x, w, b: xp.layer_norm(x, w, b),
        "x w b",
        _layer_norm,
    ),
    Workload(
        "transposed operand",
        "x*t.T + 1",
        "x t",
        lambda xp, x, t: x * t.T + 1,
        by_hand=lambda f, x, t: f("x*u + 1", x=x, u=t.T),
    ),
    _polynomial("polynomial", ("float16",)),
    _gelu("GELU", ("bfloat16",)),
]


def make_inputs(workload: Workload, dtype: str, elements: int) -> dict[str, np.ndarray]:
    import ml_dtypes

    columns = min(ROW, 2 ** (elements.bit_length() // 2))
    rows = elements // columns
    shapes = {"w": (columns,), "b": (columns,), "t": (columns, rows)}
    rng = np.random.default_rng(0)
    inputs = {}
    for name in workload.inputs.split():
        values = 0.5 + 2.5 * rng.random(
            shapes.get(name, (rows, columns)), "float64" if dtype == "float64" else "float32"
        )
        inputs[name] = aligned(values.astype(getattr(ml_dtypes, dtype, dtype), copy=False))
    return inputs


def aligned(array: np.ndarray) -> np.ndarray:
    """On a 64-byte boundary, where every peer can use it without a copy."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
