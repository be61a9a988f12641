"""Complex functions and their gradients against mpmath, far out, close in, and on the branch cuts."""

import mpmath as mp
import numpy as np
import pytest

from tests.support import assert_matches

MODERATE = [-2 + 0.5j, -0.25 - 3j, 3e-20 - 4e-20j, 2e-9 + 1e-9j, 30 + 2j, -30 - 0.5j, 1 + 25j, -1 + 1e-6j]
WIDE = [*MODERATE, 3e25 - 4e25j, -3e25 + 1j]
FUNCTIONS = {
    **{name: (getattr(mp, name), WIDE) for name in ("sqrt", "log", "log10", "log1p", "asin", "acos", "atan")},
    **{name: (getattr(mp, name), WIDE) for name in ("asinh", "acosh", "atanh")},
    **{name: (getattr(mp, name), MODERATE) for name in ("exp", "expm1", "sin", "cos", "sinh", "cosh")},
    "tan": (mp.tan, [*MODERATE, np.pi / 2 + 1e-9j]),
    "tanh": (mp.tanh, [*MODERATE, 850 + 2j, -1200 - 0.5j, 1e-9 + np.pi / 2 * 1j]),
    "sigmoid": (lambda z: 1 / (1 + mp.exp(-z)), [*MODERATE, 850 + 2j, -850 + 2j, 1e-9 + np.pi * 1j]),
    "rsqrt": (lambda z: 1 / mp.sqrt(z), WIDE),
    "reciprocal": (lambda z: 1 / z, [*MODERATE[:2], 3e25 - 4e25j, 3e-12 - 4e-12j]),
    "exp2": (lambda z: 2**z, MODERATE[:4]),
}


def assert_near(got, want, ulps=16):
    """Relative to the magnitude."""
    info = np.finfo(got.dtype)
    in_range = abs(want) < info.max
    assert np.all((abs(got - want) <= ulps * float(info.eps) * abs(want) + float(info.tiny))[in_range]), (got, want)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_two_derivatives(calc, name, dtype):
    function, z = FUNCTIONS[name][0], np.array(FUNCTIONS[name][1], dtype)
    results = calc(f"slope = conj(grad({name}(z), z)); ({name}(z), slope, conj(grad(slope, z)))", z=z)
    with mp.workprec(600):
        step = mp.mpf(2) ** -140
        for order, got in enumerate(results):
            assert_near(got, np.array([complex(mp.diff(function, mp.mpc(v), order, h=step)) for v in z.tolist()]))


@pytest.mark.parametrize("name", ["log1p", "expm1"])
def test_each_part_of_a_tiny_result_is_accurate(calc, name):
    z = np.array([3e-20 - 4e-20j, 1e-30 + 1e-10j, 1e-10j, -1e-9 + 1e-30j])
    with mp.workprec(400):
        want = np.array([complex(getattr(mp, name)(mp.mpc(v))) for v in z.tolist()])
    assert_matches(calc(f"{name}(z)", z=z).view(float), want.view(float), 1e-14)


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh"])
def test_the_sign_of_zero_picks_the_side_of_a_cut_for_the_value_and_the_gradient(calc, name):
    def around_the_cuts(offset):
        pairs = [(along, across) for along in (-2.5, 2.5) for across in (offset, -offset)]
        return np.array([complex(*pair) for pair in pairs] + [complex(*pair[::-1]) for pair in pairs])

    on, beside = (calc(f"({name}(z), grad({name}(z), z))", z=around_the_cuts(offset)) for offset in (0.0, 1e-12))
    for got, want in zip(on, beside, strict=True):
        assert_matches(got, want, 1e-9)


def test_powers_of_zero(calc):
    z, w = np.zeros(4, complex), np.array([0, 1, 3, 2 + 1j])
    value, in_base, in_exponent = calc("(z^w, grad(z^w, z), grad(z^w, w))", z=z, w=w)
    assert (value.tolist(), in_base.tolist(), in_exponent.tolist()) == ([1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0])


def test_magnitudes_whose_squares_leave_the_range(calc):
    z = np.complex64([3e-24 + 4e-24j, 3e24 + 4e24j, 0])
    of_angle, of_abs, quotient = calc(
        "(grad(angle(z), z), grad(abs(z), z), big / big)", z=z, big=np.complex64(3e38 + 3e38j)
    )
    assert_matches(of_angle, np.complex64([-1.6e23 + 1.2e23j, -1.6e-25 + 1.2e-25j, 0]), 1e-6)
    assert_matches(of_abs, np.complex64([0.6 + 0.8j, 0.6 + 0.8j, 0]), 1e-6)
    assert_matches(quotient, np.complex64(1))
