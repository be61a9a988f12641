"""Programs that parse but mostly make no sense, from every function and kind of value."""

import contextlib
import random

import numpy as np

from tcalc import TcalcError
from tcalc.engine import Settings
from tcalc.ops.registry import FUNCTIONS
from tests.support import BFLOAT16, evaluate

SETTINGS = Settings(jit="never", memory=50_000_000)
INPUTS = {
    "x": np.array([[1.5, -2, 0], [np.inf, np.nan, 3]]),
    "v": np.float32([1, 0, -2]),
    "q": np.array([[2.0, 1], [1, 3]]),
    "h": np.array([1, 2], BFLOAT16),
    "n": np.int8([1, -1, 0]),
    "u": np.uint64([[2], [0]]),
    "b": np.array([True, False]),
    "z": np.complex64([1j, 2]),
    "o": np.empty((0, 3), "float16"),
}
_TENSORS = [*INPUTS, "s", "k", "[1, 2]", "[]", "[[True]]"]
_SMALL = ["0", "1", "-1", "2", "(0, 1)", "None", "True", "0.5"]
_ODD = [
    "()",
    "(2,)",
    "1e30",
    "2^70",
    "nan",
    "-inf",
    "2j",
    "...",
    "'fro'",
    "'ij->i'",
    "f32",
    "int8",
    "bool",
    "np",
    "f",
    "sum",
]
_OPERATORS = ["+", "-", "*", "/", "//", "%", "@", "^", "<", "==", "&", "|"]
_NAMES = sorted({function.name for function in FUNCTIONS.values()} - {"load"})


def expression(rng, depth):
    def part():
        return expression(rng, depth - 1)

    def parts(most):
        return ", ".join(part() for _ in range(rng.randint(0, most)))

    form = rng.random()
    if depth <= 0 or form < 0.2:
        return rng.choice(rng.choices([_TENSORS, _SMALL, _ODD], [8, 3, 1])[0])
    if form < 0.65:
        name = rng.choice(_NAMES)
        parameters = list(FUNCTIONS[name].signature.parameters.values())
        given = [part() if p.annotation == "Node" else rng.choice([*_SMALL, part()]) for p in parameters]
        arguments = [a for a, p in zip(given, parameters, strict=True) if p.default is p.empty]
        optional = list(zip(given, parameters, strict=True))[len(arguments) :]
        return f"{name}({', '.join(arguments + [f'{p.name}={a}' for a, p in optional if rng.random() < 0.3])})"
    return rng.choice(
        [
            lambda: f"({part()} {rng.choice(_OPERATORS)} {part()})",
            lambda: f"({part()} < {part()} <= {part()})",
            lambda: f"({rng.choice('-~')}{part()})",
            lambda: f"({part()})[{part()}]",
            lambda: f"({part()})[{part()}:, {parts(2)}]",
            lambda: f"({part()}).{rng.choice(['T', 'shape', 'size', 'dtype', 'imag', 'sum'])}",
            lambda: f"({part()}).{rng.choice(_NAMES)}({parts(2)})",
            lambda: f"[{parts(3)}]",
            lambda: f"f({parts(2)})",
        ]
    )()


def try_one(seed):
    """Whether the program of this seed gives a result. Anything but that or a TcalcError is raised."""
    rng = random.Random(seed)
    body = expression(rng, rng.randint(1, 3))
    target = rng.choice([name for name in "xvqhzosk" if name in body] or "x")
    last = rng.choice(["r", f"r, grad(r, {target})", f"grad(grad(r, {target}), {target})"])
    source = f"s = sparse(q); k = 3; f(a) = a * a; r = {body}; {last}"
    try:
        with contextlib.suppress(TcalcError):
            evaluate(source, SETTINGS, **INPUTS)
            return True
    except Exception as error:
        error.add_note(source)
        raise
    return False
