"""Each real unary function and its derivative in mpmath, the points to try them at, and the error in ULP."""

import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

PRECISION = 128


class Truth(NamedTuple):
    value: Callable
    slope: Callable
    domain: tuple[float, float] = (-math.inf, math.inf)
    flat_from: float = math.inf
    """Beyond this magnitude the results are 0, constant or infinite in float64, so mpmath need not go further."""
    crossings: tuple[tuple[float, float], tuple[float, float]] = ((0, 0), (0, 0))
    """For the value and the slope, the range in which it passes through 0 at a point that is no float."""


def _sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _bell(x):
    return 2 / mp.sqrt(mp.pi) * mp.exp(-min(x * x, 1e4))


def _normal(x):
    return mp.ncdf(max(-50, min(x, 50)))


def _scaled_bessel(index, x):
    return mp.besseli(index, x) * mp.exp(-abs(x))


def _scaled_bessel_slope(index, x):
    """The terms agree to about log2(x) bits. Far out, two terms of the asymptotic series give 80 bits."""
    if abs(x) > 2**40:
        return -(mp.sign(x) ** (index + 1)) * (1 + (3 - 12 * index) / abs(8 * x)) / mp.sqrt(8 * mp.pi * abs(x) ** 3)
    neighbours = (_scaled_bessel(abs(index - 1), x) + _scaled_bessel(index + 1, x)) / 2
    return neighbours - mp.sign(x) * _scaled_bessel(index, x)


def _off_poles(function):
    return lambda x: mp.nan if x <= 0 and mp.isint(x) else function(x)


def polygamma(n, x):
    """By reflection, since mpmath walks up from a negative x one step at a time."""
    if x > 0:
        return mp.psi(n, x)
    offset = x - mp.nint(x)
    both_ways = offset ** (-n - 1) + mp.zeta(n + 1, 1 + offset) - (-1) ** n * mp.zeta(n + 1, 1 - offset)
    return (-1) ** n * (mp.psi(n, 1 - x) - mp.factorial(n) * both_ways)


_POSITIVE, _UNIT, _NEGATIVE, _NOWHERE = (0, math.inf), (-1, 1), (-math.inf, 0), (0, 0)
_digamma = _off_poles(mp.digamma)

ELEMENTARY = {
    "reciprocal": Truth(lambda x: 1 / x, lambda x: -1 / x**2),
    "square": Truth(lambda x: x * x, lambda x: 2 * x),
    "sqrt": Truth(mp.sqrt, lambda x: 0.5 / mp.sqrt(x), _POSITIVE),
    "rsqrt": Truth(lambda x: 1 / mp.sqrt(x), lambda x: -0.5 / mp.sqrt(x) ** 3, _POSITIVE),
    "cbrt": Truth(lambda x: mp.sign(x) * mp.cbrt(abs(x)), lambda x: 1 / (3 * mp.cbrt(x * x))),
    "exp": Truth(mp.exp, mp.exp, flat_from=1e4),
    "exp2": Truth(lambda x: 2**x, lambda x: 2**x * mp.ln2, flat_from=1e4),
    "expm1": Truth(mp.expm1, mp.exp, flat_from=1e4),
    "log": Truth(mp.log, lambda x: 1 / x, _POSITIVE),
    "log2": Truth(lambda x: mp.log(x) / mp.ln2, lambda x: 1 / (x * mp.ln2), _POSITIVE),
    "log10": Truth(mp.log10, lambda x: 1 / (x * mp.ln10), _POSITIVE),
    "log1p": Truth(mp.log1p, lambda x: 1 / (1 + x), (-1, math.inf)),
    "sin": Truth(mp.sin, mp.cos),
    "cos": Truth(mp.cos, lambda x: -mp.sin(x)),
    "tan": Truth(mp.tan, lambda x: mp.sec(x) ** 2),
    "asin": Truth(mp.asin, lambda x: 1 / mp.sqrt(1 - x * x), _UNIT),
    "acos": Truth(mp.acos, lambda x: -1 / mp.sqrt(1 - x * x), _UNIT),
    "atan": Truth(mp.atan, lambda x: 1 / (1 + x * x)),
    "sinh": Truth(mp.sinh, mp.cosh, flat_from=1e4),
    "cosh": Truth(mp.cosh, mp.sinh, flat_from=1e4),
    "tanh": Truth(mp.tanh, lambda x: mp.sech(x) ** 2, flat_from=1e4),
    "asinh": Truth(mp.asinh, lambda x: 1 / mp.sqrt(1 + x * x)),
    "acosh": Truth(mp.acosh, lambda x: 1 / mp.sqrt(x * x - 1), (1, math.inf)),
    "atanh": Truth(mp.atanh, lambda x: 1 / (1 - x * x), _UNIT),
    "sigmoid": Truth(_sigmoid, lambda x: _sigmoid(x) * _sigmoid(-x), flat_from=1e4),
    "log_sigmoid": Truth(lambda x: min(x, 0) - mp.log1p(mp.exp(-abs(x))), lambda x: _sigmoid(-x)),
    "softplus": Truth(lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(x))), _sigmoid),
    "silu": Truth(
        lambda x: x * _sigmoid(x), lambda x: _sigmoid(x) * (1 + x * _sigmoid(-x)), crossings=(_NOWHERE, (-2, -0.75))
    ),
}
SPECIAL = {
    "gelu": Truth(
        lambda x: x * _normal(x) if x > -50 else 0,
        lambda x: _normal(x) + x * _bell(x / mp.sqrt(2)) / mp.sqrt(8),
        crossings=(_NOWHERE, (-1.25, -0.375)),
    ),
    "erf": Truth(mp.erf, _bell, flat_from=50),
    "erfc": Truth(mp.erfc, lambda x: -_bell(x), flat_from=50),
    "erfinv": Truth(mp.erfinv, lambda x: 1 / _bell(mp.erfinv(x)), _UNIT),
    "lgamma": Truth(_off_poles(lambda x: mp.loggamma(x).real), _digamma, crossings=((-20, -2), _NEGATIVE)),
    "digamma": Truth(_digamma, _off_poles(lambda x: polygamma(1, x)), crossings=(_NEGATIVE, _NOWHERE)),
    "i0": Truth(lambda x: mp.besseli(0, x), lambda x: mp.besseli(1, x), flat_from=1e4),
    "i1": Truth(lambda x: mp.besseli(1, x), lambda x: (mp.besseli(0, x) + mp.besseli(2, x)) / 2, flat_from=1e4),
    "i0e": Truth(lambda x: _scaled_bessel(0, x), lambda x: _scaled_bessel_slope(0, x)),
    "i1e": Truth(lambda x: _scaled_bessel(1, x), lambda x: _scaled_bessel_slope(1, x), crossings=(_NOWHERE, (-3, 3))),
}
TRUTHS = ELEMENTARY | SPECIAL


def points(name, dtype, count):
    """Even shares: spread over all exponents, over those near 0, evenly near 0, beside whole numbers, and at the ends
    of exp's range."""
    rng, info, share = np.random.default_rng(0), np.finfo(dtype), count // 6
    reach = math.log(info.max)
    landmarks = np.array([1, 1, 1, 2, 3, math.pi / 2, math.pi])
    edges = np.array([reach, reach / 2, reach / math.log(2), math.sqrt(reach), math.sqrt(2 * reach)])
    sizes = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp, share)),
        np.exp2(rng.uniform(-12, 10, share)),
        rng.uniform(0, 1, share),
        rng.uniform(1, 12, share),
        rng.choice(landmarks, share) * (1 + rng.choice([-1, 1], share) * np.exp2(rng.uniform(-info.nmant, -1, share))),
        rng.choice(edges, share) * rng.uniform(0.95, 1.06, share),
    ]
    ends = np.array([info.smallest_subnormal, info.tiny, info.max], float)
    x = np.concatenate([np.concatenate(sizes) * rng.choice([-1, 1], 6 * share), ends, -ends]).astype(dtype)
    low, high = TRUTHS[name].domain
    x = np.where(x <= low, -x, x)
    return x[(low < x) & (x < high)]


def exact(name, order, x):
    """The value or slope at each point."""
    truth = TRUTHS[name]
    with mp.workprec(PRECISION):
        return [truth[order](mp.mpf(max(-truth.flat_from, min(v, truth.flat_from)))) for v in x.tolist()]


def errors(name, order, x, got, wanted):
    """In units of the last place of the true result. Among a function's crossings, that of 1 counts if it is larger."""
    info, (low, high) = np.finfo(x.dtype), TRUTHS[name].crossings[order]
    with np.errstate(all="ignore"), mp.workprec(PRECISION):
        nearest = np.array([float(w) for w in wanted])
        remainder = np.array([float(w - n) if math.isfinite(n) else 0 for w, n in zip(wanted, nearest, strict=True)])
        rounded = nearest.astype(x.dtype)
        size = np.clip(abs(rounded), np.where((low < x) & (x < high), 1, 0), np.nextafter(info.max, 0))
        found = abs(got.astype(float) - nearest - remainder) / np.spacing(size.astype(x.dtype))
    is_beyond = np.isnan(nearest) | (np.isinf(rounded) & (got == rounded))
    return np.where(is_beyond, 0, np.where(np.isnan(found), np.inf, found))
