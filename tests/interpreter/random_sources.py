"""Programs that parse but mostly make no sense, from every function and kind of value."""

import contextlib
import random

import numpy as np

from tcalc import TcalcError
from tcalc.engine import Settings
from tcalc.interpreter.library import numpy_functions, python  # noqa: F401 (it fills the table)
from tcalc.libraries import pytorch  # noqa: F401
from tcalc.libraries.table import TABLE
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
_PREFIXED = {path: entry.function for path, entry in sorted(TABLE.items()) if "minimize" not in path}
_PATHS = list(_PREFIXED)


def expression(rng, depth):
    def part():
        return expression(rng, depth - 1)

    def parts(most):
        return ", ".join(part() for _ in range(rng.randint(0, most)))

    form = rng.random()
    if depth <= 0 or form < 0.2:
        return rng.choice(rng.choices([_TENSORS, _SMALL, _ODD], [8, 3, 1])[0])
    if form < 0.65:
        name = rng.choice(_NAMES if form < 0.5 else _PATHS)
        parameters = list((_PREFIXED.get(name) or FUNCTIONS[name]).signature.parameters.values())
        given = [part() if p.annotation == "Node" else rng.choice([*_SMALL, part()]) for p in parameters]
        arguments = [a for a, p in zip(given, parameters, strict=True) if p.default is p.empty]
        optional = list(zip(given, parameters, strict=True))[len(arguments) :]
        arguments += [f"{p.name}={a}" for a, p in optional if rng.random() < 0.3]
        if name.endswith("[]"):
            return f"{name[:-1]}{part()}:{part()}:{part()}, {parts(2)}]"
        if ".Tensor." in name or ".ndarray." in name:
            name = f"({arguments.pop(0)}).{name.rpartition('.')[2]}"
        return f"{name}({', '.join(arguments)})"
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
            lambda: f"({part()} if {part()} else {part()})",
            lambda: f"({part()} {rng.choice(['and', 'or', 'in', 'is not', '<<', '>>'])} {part()})",
            lambda: f"[{part()} for k in {part()} if {part()}]",
            lambda: f"{rng.choice(sorted(python.BUILTINS))}({parts(2)})",
            lambda: f"{{'a': {part()}, {part()}: 1}}",
            lambda: f"(*{part()}, 1)",
        ]
    )()


def statements(rng, depth, margin="", jumps=()):
    """A few lines. `jumps` are the statements that can leave the blocks around them."""

    def part():
        return expression(rng, rng.choice([0, 0, 1]))

    def name():
        return rng.choice("xvqnkr")

    def block(*more):
        return "\n" + statements(rng, depth - 1, margin + "  ", (*jumps, *more))

    def items():
        return rng.choice(["range(3)", "range(24)", "v", "x", "zip(v, n)", part()])

    def jump():
        word = rng.choice(jumps or ["k"])
        return f"return {part()}" if word == "return" else word

    simple = [
        lambda: f"{name()} = {part()}",
        lambda: f"{name()}, {rng.choice(['', '*'])}{name()} = {part()}",
        lambda: f"{name()} {rng.choice(_OPERATORS[:7])}= {part()}",
        lambda: f"{name()}[{rng.choice([part(), f'{part()}:', '0', ':', '...'])}] {rng.choice(['=', '+='])} {part()}",
        lambda: f"{(x := name())} -= 0.1 * grad({x} * {part()}, {x})",
        lambda: f"{name()}.{rng.choice(['append', 'mul_', 'fill', 'extend'])}({part()})",
        lambda: f'print(f"{{{name()}{rng.choice(["", ":.2f", "!r", ":d"])}}}", {part()})',
        lambda: f"{rng.choice(['assert', 'del'])} {name()}",
        jump,
    ]
    compound = [
        lambda: f"for {name()} in {items()}:{block('break', 'continue')}",
        lambda: f"for i in range(24):{block('break', 'continue')}\n{margin}  v -= 0.1 * grad(v * {name()}, v)",
        lambda: f"if {rng.choice([part(), 'k > 1', 'sum(v) > 0'])}:{block()}\n{margin}else:{block()}",
        lambda: (
            f"def g(x, k={part()}):\n{statements(rng, depth - 1, margin + '  ', ['return'])}\n{margin}r = g({part()})"
        ),
        lambda: f"with torch.no_grad():{block()}",
    ]
    return "\n".join(margin + rng.choice(simple + compound * depth)() for _ in range(rng.randint(1, 2)))


def try_one(seed, *, has_statements=False):
    """Whether the program of this seed gives a result. Anything but that or a TcalcError is raised."""
    rng = random.Random(seed)
    body = expression(rng, rng.randint(1, 3))
    target = rng.choice([name for name in "xvqhzosk" if name in body] or "x")
    last = rng.choice(["r", f"r, grad(r, {target})", f"grad(grad(r, {target}), {target})"])
    body = f"r = 2\n{statements(rng, 2)}\nr = r, x, v, q, k" if has_statements else f"r = {body}"
    last = rng.choice(["r", "grad(r[2], v)"]) if has_statements else last
    source = f"s = sparse(q); k = 3; f(a) = a * a\n{body}\n{last}"
    try:
        with contextlib.suppress(TcalcError):
            evaluate(source, SETTINGS, **INPUTS)
            return True
    except Exception as error:
        error.add_note(source)
        raise
    return False
