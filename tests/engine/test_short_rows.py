"""Compiled kernels over points, pixels and other rows that do not fill a vector."""

import numpy as np
import pytest

from tcalc.engine import Settings
from tests.support import assert_matches, evaluate

COMPILED = Settings(jit="always")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize("rows, width", [(1000, 3), (50, 7)])
def test_every_kind_of_operand_and_result(rows, width):
    p, m, r = RNG.uniform(1, 2, (2, rows, width)), RNG.uniform(1, 2, width), RNG.uniform(1, 2, (rows, 1))
    source = """
        n = sum(p*p, axis=-1, keepdims=True); y = sin(p*m + r) / sqrt(n)
        (y, log(n), y - max(y, axis=-1, keepdims=True), sum(y, axis=(0, 1)), sum(y, axis=0), min(y), cumsum(y, -1))"""
    n = (p * p).sum(-1, keepdims=True)
    y = np.sin(p * m + r) / np.sqrt(n)
    want = y, np.log(n), y - y.max(-1, keepdims=True), y.sum((0, 1)), y.sum(0), y.min(), y.cumsum(-1)
    for got, expected in zip(evaluate(source, COMPILED, p=p, m=m, r=r), want, strict=True):
        assert_matches(got, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex128"])
def test_channels_first_and_last(dtype):
    last = RNG.integers(0, 100, (30, 31, 3)).astype(dtype)
    first = last.transpose(2, 0, 1).copy()
    to_first, to_last = evaluate(
        "(transpose(a, (2, 0, 1)) + 1, transpose(b, (1, 2, 0)) + 1)", COMPILED, a=last, b=first
    )
    assert_matches(to_first, first + 1, rtol=0)
    assert_matches(to_last, last + 1, rtol=0)


def test_distances_between_all_pairs():
    a, b = RNG.standard_normal((70, 16), "float32"), RNG.standard_normal((130, 16), "float32")
    want = ((a[:, None] - b) ** 2).sum(-1, dtype="float64")
    assert_matches(evaluate("sum((a[:, None] - b)^2, axis=-1)", COMPILED, a=a, b=b), want, 1e-7, dtype="float32")


def test_a_slice_of_channels_leaves_the_others_alone():
    x = RNG.standard_normal((200, 4))
    assert_matches(evaluate("x[::-1, 2::-1] * [1, 2, 3]", COMPILED, x=x), x[::-1, 2::-1] * [1, 2, 3], rtol=0)
