"""Running one text in Python and in tcalc, and comparing the values of its last line."""

import ast
import math
import warnings

import numpy as np

import tcalc

_SHAPES = {"v": 12, "u": 12, "A": (5, 5), "B": (7, 4), "T": (2, 3, 4), "X": (2, 5, 8), "W": (8, 8)}


def inputs():
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape) for name, shape in _SHAPES.items()} | {"n": rng.integers(0, 5, 20)}


def snippets(text):
    """They are set apart by empty lines."""
    return text.strip().split("\n\n")


def short(text):
    return text.rpartition("\n")[2][:30]


def in_python(text, names):
    *statements, last = ast.parse(text).body
    names = {"np": np, "math": math} | names
    exec(compile(ast.Module(statements, []), "<pasted>", "exec"), names)
    return eval(ast.unparse(last), names)


def in_tcalc(text, **given):
    """The value, and the notes in one text."""
    with warnings.catch_warnings(record=True, action="always") as notes:
        value = tcalc.evaluate(text, inputs() | given, jit="never")
    return value, "\n".join(str(note.message) for note in notes)


def assert_same(got, want):
    if isinstance(got, tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
        return
    want = np.asarray(want.detach() if hasattr(want, "detach") else want)
    tolerance = 1e-5 if want.dtype in ("float32", "complex64") else 1e-10
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10)
