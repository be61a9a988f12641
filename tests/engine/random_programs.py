"""Seeded random programs, each with a NumPy twin that says what shape it has."""

import numpy as np

from tests.support import BFLOAT16

FLOATS = [np.dtype(name) for name in ("float64", "float32", "float16")] + [BFLOAT16]
INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")]
SMOOTH_UNARY = ["sin({})", "cos({})", "tanh({})", "-{}", "exp(-square({}))", "sqrt(1 + square({}))", "atan({})", "{}/3"]
SMOOTH_BINARY = ["{} + {}", "{} * {}", "{} - {}", "{} / (2 + square({}))", "(1.5 + sin({}))^cos({})"]
ROUGH_UNARY = ["abs({})", "sign({})", "square({})", "-{}", "clip({}, 1, 3)", "floor({})"]
ROUGH_BINARY = ["{} + {}", "{} * {}", "maximum({}, {})", "minimum({}, {})", "where({0} > {1}, {0}, {1})"]
WHOLE_BINARY = ["{} // {}", "{} % {}", "{} - {}"]


def scattered(rng, array):
    """The same values with other strides: permuted, reversed or with gaps."""
    order = rng.permutation(array.ndim)
    steps = [int(rng.choice([1, 1, 1, -1, 2])) for _ in order]
    backing = np.zeros([array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], array.dtype)
    view = backing[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = array
    return view


def random_program(seed, dtypes, unary, binary, steps=9):
    """Source that binds t0, t1, ..., its inputs, and the names of its last few values."""
    rng = np.random.default_rng(seed)
    full = tuple(int(n) for n in rng.choice([1, 2, 3, 5, 17, 70], rng.integers(1, 4), p=[0.1, 0.2, 0.3, 0.2, 0.1, 0.1]))
    full = full if np.prod(full) < 2000 else full[1:]
    inputs = {}
    for name in "abc":
        shape = full if name == "a" else tuple(n if rng.random() < 0.6 else 1 for n in full[rng.integers(len(full)) :])
        dtype = dtypes[rng.integers(len(dtypes))]
        values = rng.integers(-9, 10, shape) if dtype.kind in "iu" else rng.uniform(-2, 2, shape)
        inputs[name] = scattered(rng, values.astype(dtype))
    shapes = {name: array.shape for name, array in inputs.items()}
    lines = []
    for number in range(steps):
        text, shape = _random_step(rng, shapes, unary, binary)
        shapes[f"t{number}"] = shape
        lines.append(f"t{number} = {text}")
    return "\n".join(lines), inputs, list(shapes)[-3:]


def _random_step(rng, shapes, unary, binary):
    names = list(shapes)
    x = names[-1] if rng.random() < 0.6 else names[rng.integers(len(names))]
    dummy = np.zeros(shapes[x])
    kind = rng.choice(["unary", "binary", "reduce", "view", "product"], p=[0.15, 0.4, 0.2, 0.2, 0.05])
    if kind == "binary":
        y = rng.choice([name for name in names if name == x or _broadcasts(shapes[name], dummy.shape)])
        return rng.choice(binary).format(x, y), np.broadcast_shapes(dummy.shape, shapes[y])
    if kind == "unary" or not dummy.ndim:
        return rng.choice(unary).format(x), dummy.shape
    if kind == "reduce":
        axes = (-1,) if rng.random() < 0.5 else tuple(int(a) for a in np.flatnonzero(rng.random(dummy.ndim) < 0.6))
        keep = bool(rng.random() < 0.7)
        function = rng.choice(["sum", "max", "min"] + ["mean"] * (unary is SMOOTH_UNARY))
        return f"{function}({x}, axis={axes}, keepdims={keep})", dummy.sum(axes, keepdims=keep).shape
    if kind == "product" and dummy.ndim > 1:
        return f"{x}.swapaxes(-1, -2) @ {x}", (dummy.swapaxes(-1, -2) @ dummy).shape
    views = [".T", "[::-1]", "[..., ::2]", "[0]", "[..., None]", ".reshape(-1)", f".reshape({dummy.shape[::-1]})"]
    view = rng.choice(views if dummy.ndim < 4 else views[:4])
    return x + view, eval("dummy" + view).shape


def _broadcasts(a, b):
    return (
        all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))
        and np.prod(np.broadcast_shapes(a, b)) < 6000
    )
