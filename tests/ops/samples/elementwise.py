"""Arithmetic, exponential, trigonometric and complex functions."""

import numpy as np

from tests.ops.samples import (
    ABOVE_ONE,
    ANY,
    HUGE,
    LONG,
    OTHER,
    POSITIVE,
    TINY,
    UNIT,
    VECTOR,
    Extreme,
    Row,
    pasted,
    unary,
)


def binary(name, reference, x=ANY, y=VECTOR, kinds="biufc", **options):
    return Row(f"{name}(x, y)", lambda x, y: reference(x, y), x=x, y=y, kinds=kinds, **options)


def plain(name, reference, kinds="biufc", **options):
    """A unary function that keeps integers as they are."""
    return unary(name, reference, kinds=kinds, floating=False, **options)


ROWS = [
    binary("add", np.add, y=OTHER),
    binary("subtract", np.subtract, kinds="iufc"),
    binary("multiply", np.multiply),
    binary("divide", np.divide),
    binary("pow", np.power, x=POSITIVE, y=abs(VECTOR)),
    Row("x^3 + x^-2.0 + x^1.5", lambda x: x**3 + x**-2.0 + x**1.5, x=POSITIVE),
    binary("floor_divide", np.floor_divide, kinds="biuf"),
    binary("mod", np.mod, kinds="biuf"),
    binary("hypot", np.hypot, kinds="biuf", floating=True),
    binary("maximum", np.maximum, kinds="biuf"),
    binary("minimum", np.minimum, kinds="biuf"),
    Row("clip(x, y, z)", lambda x, y, z: np.clip(x, y, z), x=ANY, y=OTHER, z=VECTOR, kinds="biuf"),
    Row("clip(x, min=y)", lambda x, y: np.clip(x, min=y), x=ANY, y=OTHER, kinds="if"),
    Row("clip(x, max=y)", lambda x, y: np.clip(x, max=y), x=ANY, y=OTHER, kinds="if"),
    plain("negative", np.negative, "iufc"),
    plain("positive", np.positive, "iufc"),
    plain("abs", np.abs),
    plain("sign", np.sign, "iufc"),
    plain("square", np.square),
    plain("floor", np.floor, "biuf"),
    plain("ceil", np.ceil, "biuf"),
    plain("trunc", np.trunc, "biuf"),
    plain("round", np.round, "iuf"),
    unary("rint", np.rint, kinds="f"),
    Row("round(x, 1)", lambda x: np.round(x, 1), x=ANY + 1 / 16, kinds="iufc"),
    unary("reciprocal", lambda x: 1 / x),
    unary("sqrt", np.sqrt, POSITIVE),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE),
    unary("cbrt", np.cbrt, kinds="biuf"),
    unary("exp", np.exp),
    unary("exp2", np.exp2),
    unary("expm1", np.expm1),
    unary("log", np.log, POSITIVE),
    unary("log2", np.log2, POSITIVE),
    unary("log10", np.log10, POSITIVE),
    unary("log1p", np.log1p, POSITIVE),
    binary("logaddexp", np.logaddexp, kinds="biuf", floating=True),
    unary("sin", np.sin),
    unary("cos", np.cos),
    unary("tan", np.tan, UNIT),
    unary("asin", np.arcsin, UNIT),
    unary("acos", np.arccos, UNIT),
    unary("atan", np.arctan),
    binary("atan2", np.arctan2, kinds="biuf", floating=True),
    unary("sinh", np.sinh),
    unary("cosh", np.cosh),
    unary("tanh", np.tanh),
    unary("asinh", np.arcsinh),
    unary("acosh", np.arccosh, ABOVE_ONE),
    unary("atanh", np.arctanh, UNIT),
    binary("complex", lambda x, y: x + 1j * y, kinds="biuf", floating=True),
    unary("angle", np.angle),
    Row("angle(x, deg=True)", lambda x: np.angle(x, deg=True), x=ANY, kinds="c"),
    unary("deg2rad", np.deg2rad, kinds="if"),
    unary("rad2deg", np.rad2deg, kinds="f"),
    *(binary(name, getattr(np, name), kinds="iuf") for name in ("fmax", "fmin", "fmod")),
    *(binary(name, getattr(np, name), x=ANY * 12, y=VECTOR * 4, kinds="iu") for name in ("gcd", "lcm")),
    pasted("divmod(x, 0.5625)[1] + modf(x)[0] + heaviside(x, 1)", x=ANY),
    pasted("float_power(x, 1.5)", x=POSITIVE, dtype="float64"),
    pasted("nan_to_num(where(x > 2, inf, where(x < -2, nan, x)), nan=3, posinf=4)", x=ANY),
    pasted("stack([isposinf(x / 0), isneginf(x / 0), isreal(x), iscomplex(x * 1j)])", x=ANY),
    plain("real", np.real),
    plain("imag", np.imag),
    plain("conj", np.conj, "iufc"),
]


def rounded(x, decimals):
    return Extreme(f"round(x, {decimals})", lambda x: [round(v, decimals) for v in x], x=x, ulp=0)


SCATTERED = np.random.default_rng(0).uniform(-1, 1, 60) * 2.0 ** np.arange(-6, 0, 0.1)

EXTREMES = [
    Extreme("[3^40 % 7, 2^53 + 1 - 2^53, (10^30 + 7) // 10 % 10^3, 2^1023 - (2^1023 - 1)]", [4, 1, 0, 1], dtype=float),
    Extreme("dot([3^20, 1], [3^20, 1]) % 7", 5),
    Extreme("x * np.array([2, 2])", [200, 500], x=np.uint8([100, 250]), dtype=np.int64),
    Extreme("x * (np.array([2, 3]) + 1)[0]", [300], x=np.int8([100]), dtype=np.int64),
    Extreme("x * np.array([2])", [3], x=np.float32([1.5]), dtype=np.float64),
    Extreme("array([1, 2])^-1", [1, 0.5]),
    Extreme(
        "[gcd(3^50, 6^30) % 1000, lcm(2^60 + 1, 3) % 1000, fmod(-3^40, 7)]", [3**30 % 1000, 3 * (2**60 + 1) % 1000, -4]
    ),
    Extreme("x / x[0]", [1, 0.5 - 0.5j], x=[1e308 + 1e308j, 1e308]),
    Extreme("x / x[0]", [1, -2j], x=[1e-320j, 2e-320]),
    Extreme("cbrt(x^3)", lambda x: x, x=np.arange(-99.0, 100), ulp=0),
    Extreme("index_add([2^60 + 1, 2], 0, [0], [2]) % 10", [9, 2]),
    Extreme("fmod(x, -1)", [0], x=[-(2**63)]),
    Extreme("float32(nan_to_num(bfloat16(x)))", [0, -(2 - 2.0**-7) * 2.0**127], x=[np.nan, -np.inf], ulp=0),
    Extreme("stack([fmax(x, -inf), fmin(x, nan)])", [[-np.inf, 1], [np.nan, 1]], x=[np.nan, 1]),
    rounded(LONG, -1),
    rounded(np.int64([-25, -15, 15, 25, -(2**62) - 3]), -1),
    rounded(np.uint64([2**64 - 10**18]), -18),
    rounded(np.float32([7654321, 7000001, 3e38, *SCATTERED * 3e5]), 2),
    rounded(np.array([*HUGE, *TINY, *SCATTERED * 2e14]), 2),
    rounded(np.array([-250, 350, 1e22, *SCATTERED * 2e18]), -2),
    rounded(np.array([1e-30, 7e-30, 1.23e-28]), 30),
    Extreme("round(2^70 + 1, -1) % 100", round(2**70 + 1, -1) % 100),
]
