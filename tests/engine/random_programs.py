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


# Each keeps the shape of the matrices x and y. The input e breaks ties, which rounding would break differently.
STAGED = [
    "tanh({x} @ w)",
    "tanh({x} @ w[:, :2]) @ w[:2]",
    "softmax({x} @ {y}[:50].T / 9) @ {y}[:50]",
    "{x} + tanh({y} @ w[0]) @ {y} / len(a)",
    "{x} + {y}[:, :1] @ w[:1]",
    "tanh({x}.reshape(-1, 2, 2) @ {y}.reshape(-1, 2, 2)).reshape(a.shape)",
    "{x} - mean({y}, axis=0)",
    "softmax({x}) * {y}",
    "sin({x}) * {y}[::-1]",
    "{x}.T.reshape(a.shape)",
    "{x} - roll({y}, (3, -1), (0, 1))",
    "pad({x}, 1)[2:, :-2]",
    "concatenate([{x}[5:], exp(-{y}[:5]^2)])",
    "log_softmax(concatenate([{x}, {y}], axis=1))[:, ::2]",
    "{x}[i]",
    "{x}[:, i[: len(w)] % len(w)]",
    "index_add({x}, 0, i, {y})",
    "index_add(zeros((3, len(w)), dtype=a.dtype), 0, i % 3, {x})[i % 2] / len(a) + {y}",
    "sort({x} + e, axis=0)",
    "sort({x} + e)",
    "cumsum({x}, axis=0) / len(a) + {y}",
    "real(fft({x}, axis=0)) / sqrt(len(a))",
    "conv1d({x}[:, None], w[:1, None, :3], padding=1)[:, 0]",
    "conv2d({x}[None], w[None, None, :3, :3], padding=2, dilation=2)[0]",
    "avg_pool1d({x}, 3, 2, 1).repeat(2, axis=1)",
    "max_pool1d({x} + e, 3, 1, 1)",
    "{x} * randn(a.shape[::-1]).T",
]


def staged_program(seed, rows, columns, steps=4):
    """A value and its gradients through products, joins, gathers, windows and library calls, and its inputs."""
    rng = np.random.default_rng(seed)
    inputs = {name: rng.standard_normal((rows, columns)) for name in "abe"}
    inputs |= {"w": rng.standard_normal((columns, columns)) / columns**0.5, "i": rng.integers(-rows, rows, rows)}
    inputs["b"] = scattered(rng, inputs["b"])
    names, lines = ["b", "a"], []
    # Consecutive seeds go through the whole list.
    for number, form in enumerate([STAGED[seed % len(STAGED)], *rng.choice(STAGED, steps - 1)]):
        lines.append(f"t{number} = {form.format(x=names[-1], y=rng.choice(names))}")
        names.append(f"t{number}")
    results = [names[-1], rng.choice(names[2:]), *(f"grad({names[-1]}, {name}, e)" for name in "aw")]
    return "\n".join([*lines, f"({', '.join(results)})"]), inputs
