"""Random programs give the same on every path, and their gradients match finite differences."""

import os

import numpy as np
import pytest

from tests.engine import random_programs as programs
from tests.support import PATHS, assert_matches, evaluate, widen

SEEDS = range(int(os.environ.get("TCALC_TEST_SEEDS", "12")))
beside_the_reference = pytest.mark.parametrize("settings", ["tiles", "c", "cupy"], indirect=True)


def smooth(seed, dtypes):
    return programs.random_program(seed, dtypes, programs.SMOOTH_UNARY, programs.SMOOTH_BINARY)


def assert_agree(source, inputs, settings, tolerance):
    for got, want in zip(evaluate(source, settings, **inputs), evaluate(source, **inputs), strict=True):
        scale = np.abs(widen(want)).max(initial=1)
        assert_matches(got, want, tolerance, tolerance * scale)


@beside_the_reference
@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(seed, settings):
    source, inputs, last = smooth(seed, programs.FLOATS[:1])
    assert_agree(f"{source}\n({', '.join(last)}, grad({last[-1]}, a), grad({last[-1]}, b))", inputs, settings, 1e-11)


@beside_the_reference
@pytest.mark.parametrize("seed", SEEDS)
def test_mixed_floats(seed, settings):
    source, inputs, last = programs.random_program(seed, programs.FLOATS, programs.ROUGH_UNARY, programs.ROUGH_BINARY)
    assert_agree(f"{source}\n({', '.join(last)})", inputs, settings, 1e-5)


@beside_the_reference
@pytest.mark.parametrize("seed", SEEDS)
def test_integers_are_identical(seed, settings):
    dtypes = [programs.INTEGERS[seed % len(programs.INTEGERS)]]
    binary = programs.ROUGH_BINARY + programs.WHOLE_BINARY
    source, inputs, last = programs.random_program(seed, dtypes, programs.ROUGH_UNARY, binary)
    assert_agree(f"{source}\n({', '.join(last)})", inputs, settings, 1e-15)


@pytest.mark.parametrize("path", ["tiles", "c"])
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_threads_change_no_bit(seed, path):
    source, inputs, last = smooth(seed, programs.FLOATS[:1])
    source += f"\n({', '.join(last)}, grad({last[-1]}, a), grad({last[-1]}, b))"
    one, many = (evaluate(source, PATHS[path]._replace(threads=threads), **inputs) for threads in (1, 5))
    assert [array.tobytes() for array in one] == [array.tobytes() for array in many]


@pytest.mark.parametrize("seed", range(5 * len(SEEDS)))
def test_gradient_matches_a_finite_difference(seed):
    source, inputs, last = smooth(seed, programs.FLOATS[:1])
    rng = np.random.default_rng(seed)
    steps = {name: 1e-6 * rng.standard_normal(array.shape) for name, array in inputs.items()}
    value = evaluate(f"{source}\n{last[-1]}", **inputs)
    dy = rng.standard_normal(value.shape)
    ahead, behind = (
        evaluate(f"{source}\n{last[-1]}", **{name: inputs[name] + sign * steps[name] for name in inputs})
        for sign in (1, -1)
    )
    found = evaluate(f"{source}\n({', '.join(f'grad({last[-1]}, {name}, dy)' for name in inputs)})", dy=dy, **inputs)
    predicted = sum((gradient * steps[name]).sum() for name, gradient in zip(inputs, found, strict=True))
    assert predicted == pytest.approx(
        (dy * (ahead - behind)).sum() / 2, rel=1e-4, abs=1e-12 * (1 + np.abs(value).sum())
    )
