"""Real elementwise functions against mpmath: in ULP over the whole range, and higher derivatives in the tails."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest

from scripts import accuracy_truth
from scripts.accuracy_truth import ELEMENTARY, TRUTHS, errors, exact, points
from tests.support import assert_matches

INF, NAN = np.inf, np.nan
FLOATS = ("float32", "float64")


def nested(source, names):
    for name in names:
        source = f"grad({source}, {name})"
    return source


@cache
def swept(name, dtype):
    x = points(name, dtype, 90)
    return x, [exact(name, order, x) for order in (0, 1)]


@pytest.mark.parametrize("first", range(0, len(TRUTHS), 8))
def test_values_and_slopes_are_within_their_ulp_over_the_whole_range(calc, first):
    """Several functions to a program, each on its own points padded to one length, share a kernel."""
    cases = [(name, dtype) for name in list(TRUTHS)[first : first + 8] for dtype in FLOATS]
    inputs = {f"x{at}": np.resize(swept(*case)[0], 96) for at, case in enumerate(cases)}
    parts = [f"{name}(x{at}), grad({name}(x{at}), x{at})" for at, (name, _) in enumerate(cases)]
    results = iter(calc(f"({', '.join(parts)})", **inputs))
    for name, dtype in cases:
        x, wanted = swept(name, dtype)
        for order, limit in enumerate((4, 8) if name in ELEMENTARY else (12, 16)):
            found = errors(name, order, x, next(results)[: x.size], wanted[order])
            assert found.max() <= limit, (name, dtype, order, x[found.argmax()])


TAILS = [-1e9, -60.0, -33.5, -1e-12, 1e-12, 0.3, 25.0, 60.0, 1e9]
NEAR = TAILS[1:-1]
INSIDE = [-1 + 2.0**-20, -1e-12, 1e-7, 0.3, 1 - 2.0**-22]
ABOVE_0 = [1e-9, 0.3, 1e9]
HIGHER = {
    **dict.fromkeys(["atan", "asinh", "cbrt", "reciprocal", "i0e", "i1e"], TAILS),
    **dict.fromkeys(["tanh", "sigmoid", "log_sigmoid", "softplus", "silu", "expm1", "exp2", "tan", "i0", "i1"], NEAR),
    **dict.fromkeys(["asin", "acos", "atanh", "erfinv", "log1p"], INSIDE),
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log10"], ABOVE_0),
    **dict.fromkeys(["erf", "erfc", "gelu"], (-12.3, -8.7, -1e-12, 1e-9, 0.3, 8.7)),
    "acosh": [1 + 2.0**-22, 3.0, 1e9],
    "lgamma": [-3000.25, -30.75, -3 + 2.0**-20, -1e-6, 1e-6, 1.5, 1e9],
}


@cache
def higher_truth(name, dtype):
    """Central differences of the exact slope, in so many digits that they lose nothing."""
    found = []
    with mp.workprec(130 if name == "lgamma" else 400):
        slope = (lambda x: accuracy_truth.polygamma(1, x)) if name == "lgamma" else TRUTHS[name].slope
        for x in map(mp.mpf, np.array(HIGHER[name], dtype).tolist()):
            if name == "lgamma":
                found.append([slope(x), accuracy_truth.polygamma(2, x)])
            else:
                h = abs(x) * mp.mpf(2) ** -60
                behind, here, ahead = slope(x - h), slope(x), slope(x + h)
                found.append([(ahead - behind) / (2 * h), (ahead - 2 * here + behind) / h**2])
    return np.array(found, float).T


def assert_relative(got, want, ulps=32):
    info = np.finfo(got.dtype)
    with np.errstate(over="ignore"):
        assert_matches(got, np.asarray(want).astype(got.dtype), ulps * float(info.eps), float(info.tiny))


@pytest.mark.parametrize("first", range(0, len(HIGHER), 8))
def test_second_and_third_derivatives_keep_their_relative_accuracy(calc, first):
    cases = [(name, dtype) for name in list(HIGHER)[first : first + 8] for dtype in FLOATS]
    inputs = {f"x{at}": np.resize(np.array(HIGHER[name], dtype), 9) for at, (name, dtype) in enumerate(cases)}
    parts = [nested(f"{name}(x{at})", [f"x{at}"] * n) for at, (name, _) in enumerate(cases) for n in (2, 3)]
    results = iter(zip(parts, calc(f"({', '.join(parts)})", **inputs), strict=True))
    for case in cases:
        for want in higher_truth(*case):
            source, got = next(results)
            try:
                assert_relative(got, np.resize(want, 9))
            except AssertionError as error:
                error.add_note(source)
                raise


PAIRS = {
    "hypot": (mp.hypot, [(2, 2), (0, 5), (1, 1e-9), (-1e-9, 3), (3e25, 4e25), (3e-12, -4e-12), (3e38, 2e38)]),
    "atan2": (mp.atan2, [(2, 3), (0, 5), (1, 1e-9), (1e-9, -3), (3e25, 4e25), (3e-12, -4e-12), (3e38, 2e38)]),
    "logaddexp": (lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), [(2, 2), (0, 60), (1e6, 1e6 + 1), (-500, -560)]),
    "divide": (lambda x, y: x / y, [(6e24, 3e25), (2e-27, 5e-26), (0, 3)]),
    "pow": (mp.power, [(4, 0), (3, 1), (1e-30, 1), (1e-30, 0), (1e-20, 2.5), (1e20, 2.5), (1e9, 0.1), (3, 1e-9)]),
}
PARTIALS = ["x", "y", "xx", "xy", "yx", "yy", "xxx", "xxy", "yyx", "yyy"]


@cache
def partial_truth(name, dtype, names):
    function, pairs = PAIRS[name]
    found = []
    for pair in np.array(pairs, dtype).tolist():
        x, y = map(mp.mpf, pair)
        # In units of each operand's own size, so that one step suits them all.
        a, b = abs(x) or 1, abs(y) or 1
        counts = names.count("x"), names.count("y")
        with mp.workprec(300):
            slope = mp.diff(lambda s, t, x=x, y=y, a=a, b=b: function(x + s * a, y + t * b), (0, 0), counts)
            found.append(float(mp.chop(slope, 1e-80) / a ** counts[0] / b ** counts[1]))
    return found


@pytest.mark.parametrize("name", PAIRS)
def test_partial_derivatives_neither_cancel_nor_overflow(calc, name):
    inputs = {f"{v}{dtype}": np.array(PAIRS[name][1], dtype)[:, at] for dtype in FLOATS for at, v in enumerate("xy")}
    cases = [(dtype, names) for dtype in FLOATS for names in PARTIALS]
    parts = [nested(f"{name}(x{dtype}, y{dtype})", [v + dtype for v in names]) for dtype, names in cases]
    for got, case, source in zip(calc(f"({', '.join(parts)})", **inputs), cases, parts, strict=True):
        try:
            assert_relative(got, partial_truth(name, *case))
        except AssertionError as error:
            error.add_note(source)
            raise


# The value and the slope at minus and plus infinity. Every further derivative is 0.
LIMITS = {
    "tanh": ([-1, 1], [0, 0]),
    "atan": ([-np.pi / 2, np.pi / 2], [0, 0]),
    "asinh": ([-INF, INF], [0, 0]),
    "cbrt": ([-INF, INF], [0, 0]),
    "reciprocal": ([0, 0], [0, 0]),
    "sigmoid": ([0, 1], [0, 0]),
    "softplus": ([0, INF], [0, 1]),
    "log_sigmoid": ([-INF, 0], [1, 0]),
    "silu": ([0, INF], [0, 1]),
    "gelu": ([0, INF], [0, 1]),
    "erf": ([-1, 1], [0, 0]),
    "erfc": ([2, 0], [0, 0]),
    "i0e": ([0, 0], [0, 0]),
    "i1e": ([0, 0], [0, 0]),
}


@pytest.mark.parametrize("names", [list(LIMITS)[:-2], list(LIMITS)[-2:]], ids=["compiled", "bessel"])
def test_infinities_give_the_limits_and_nan_stays_nan(calc, names):
    parts = [nested(f"{name}(x)", "x" * order) for name in names for order in range(4)]
    wanted = [want for name in names for want in (*LIMITS[name], [0, 0], [0, 0])]
    results = calc(f"({', '.join(parts)})", x=np.float32([-INF, INF, NAN]))
    for source, got, want in zip(parts, results, wanted, strict=True):
        np.testing.assert_array_equal(got, np.float32([*want, NAN]), source)


EXACT = [
    ("grad(c * x^n, x)", {"x": 0, "n": [0, 1, 2, 3], "c": [7, -4, 5, 2]}, -4),
    (nested("x^n", "xxx"), {"x": [0, 0, 0, 0, -2], "n": [0, 1, 2, 3, 4]}, [0, 0, 0, 6, -48]),
    (nested("x^0 + x^1 + x^2 + x^3 + x^7", "xxx"), {"x": [0, 1]}, [6, 216]),
    ("grad(x^y, y)", {"x": [0, 0, 0, -3, INF], "y": [0.5, 0, -1, 2, -1]}, [0, 0, 0, NAN, 0]),
    (nested("x^y", "xy"), {"x": [0, 0, -2], "y": [2, 1, 2]}, [0, -INF, NAN]),
    ("grad(x^y, x)", {"x": [-1.5, -2, 0, 0, INF], "y": [3, -2, 0.5, 1, 0.5]}, [6.75, 0.25, INF, 1, 0]),
    ("x^0.5 + x^1.5", {"x": [-INF, -1, 0]}, [INF, NAN, 0]),
    ("grad(hypot(x, y), x)", {"x": [0, INF, -INF, 1, 1.5e308], "y": [0, 1, 1, INF, 0]}, [0, 1, -1, 0, 1]),
    ("grad(atan2(y, x), y)", {"x": [INF, 1, 0], "y": [1, INF, 0]}, [0, 0, NAN]),
    ("logaddexp(x, y)", {"x": [-INF, INF, INF, NAN], "y": [-INF, INF, -INF, 0]}, [-INF, INF, INF, NAN]),
    ("grad(logaddexp(x, y), x)", {"x": [-INF, INF, -INF, 1e300], "y": [-INF, 1, 1, 1e300]}, [0.5, 1, 0, 0.5]),
    ("grad(sigmoid(x), x) + grad(grad(softplus(x), x), x) + grad(silu(x), x) + grad(gelu(x), x)", {"x": 0}, 1.5),
    ("grad(relu(x), x) + 10*grad(abs(x), x)", {"x": [-1, 0, 1]}, [-10, 0, 11]),
    ("grad(clip(x, 0, 1), x) + 10*grad(maximum(x, 1), x)", {"x": [-1, 0, 1, 2]}, [0, 1, 6, 10]),
    ("grad(where(x > 0, lgamma(x) - lgamma(x) + sqrt(x), 0), x)", {"x": [-1, 0, 4]}, [0, 0, 0.25]),
    ("lgamma(x)", {"x": [0, -2, 1, 2, INF, -INF, NAN]}, [INF, INF, 0, 0, INF, INF, NAN]),
    ("digamma(x)", {"x": [0, -2, INF, -INF]}, [-INF, NAN, INF, NAN]),
    ("polygamma(1, x)", {"x": [0, -2, INF, NAN]}, [INF, INF, 0, NAN]),
    ("grad(erfinv(x), x)", {"x": [-1, 1, 2]}, [INF, INF, NAN]),
    ("erfc(x) + i0(x) + i0e(x) + grad(i1e(x), x) + grad(i0e(x), x)", {"x": 0}, 3.5),
    ("i1(x)", {"x": [-INF, 0, 1e300, NAN]}, [-INF, 0, INF, NAN]),
    ("x % y", {"x": [2.5, -2.5, 1], "y": [INF, INF, 0]}, [2.5, INF, NAN]),
    ("sign(x)", {"x": [NAN, -8, 0]}, [NAN, -1, 0]),
]


@pytest.mark.parametrize("source, inputs, want", EXACT, ids=[case[0] for case in EXACT])
def test_zeros_poles_ties_and_infinities(calc, source, inputs, want):
    got = calc(source, **{name: np.array(value, float) for name, value in inputs.items()})
    assert_matches(got, np.array(want, float), rtol=0)
