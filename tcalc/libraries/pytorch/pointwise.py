"""Elementwise arithmetic."""

from __future__ import annotations

import copy
import math

from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.registry import (
    DEFAULTS,
    floating,
    promoting,
    result_type,
    shared,
    torch_function,
    torch_functions,
)
from tcalc.libraries.table import TABLE, Entry, Value, name_pairs
from tcalc.ops.checks import one_of
from tcalc.ops.leaves import scalar_value
from tcalc.ops.pointwise.arithmetic import clip, floor_divide, sign, trunc
from tcalc.ops.pointwise.complex_numbers import complex_, imag, real
from tcalc.ops.pointwise.conveniences import fmod
from tcalc.ops.pointwise.decimals import round_
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.exponential import log
from tcalc.ops.pointwise.logic import equal, isnan, where
from tcalc.ops.pointwise.trigonometric import cos, sin
from tcalc.ops.registry import FUNCTIONS, Context, Function
from tcalc.ops.search.picking import nonzero
from tcalc.ops.shape.views import squeeze, stack, take_range
from tcalc.ops.special.error_function import erfc

PROMOTING: dict[str, Function] = {}
"""The calculator's elementwise functions, by name, as they promote for PyTorch's tensors."""


def _define(module: str, names: str, *, is_floating: bool = False) -> None:
    for name, ours in name_pairs(names).items():
        function = copy.copy(FUNCTIONS[ours])
        if function.name not in PROMOTING:
            function.call = promoting(function.call, floating=is_floating, rounds_once=True)
        TABLE[f"torch.{module}{name}"] = Entry(PROMOTING.setdefault(function.name, function))


_define(
    "",
    """acos acosh asin asinh atan atanh atan2 arccos arccosh arcsin arcsinh arctan arctanh arctan2 cos cosh sin sinh tan
    tanh exp exp2 expm1 log log10 log1p log2 sqrt rsqrt reciprocal sigmoid erf erfc erfinv lgamma digamma i0 sinc
    deg2rad rad2deg angle hypot logaddexp copysign true_divide""",
    is_floating=True,
)
_define(
    "special.",
    "digamma psi=digamma erf erfc erfinv exp2 expit=sigmoid expm1 gammaln=lgamma i0 i0e i1 i1e log1p polygamma sinc",
    is_floating=True,
)
_define("nn.functional.", "sigmoid tanh silu logsigmoid=log_sigmoid", is_floating=True)
_define(
    "",
    """abs absolute neg negative square relu add subtract mul multiply pow floor_divide remainder fmod maximum
    minimum fmax fmin gcd lcm heaviside bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift outer
    bitwise_right_shift""",
)
shared(
    "",
    """eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal greater greater_equal less less_equal
    not_equal logical_and logical_or logical_xor logical_not isnan isinf isfinite isneginf isposinf isreal isclose
    allclose signbit frexp nextafter nan_to_num float_power complex""",
)
shared("", "real imag conj", Sharing.VIEW)
shared("", "conj_physical=conj positive", Sharing.UNLESS_COMPUTED)


def _scaled(x: Node, factor: Node | None) -> Node:
    return x if factor is None or scalar_value(factor) == 1 else x * factor


@torch_function()
@promoting
def _add(input: Node, other: Node, *, alpha: Node | None = None) -> Node:
    return input + _scaled(other, alpha)


@torch_function("sub subtract")
@promoting
def _sub(input: Node, other: Node, *, alpha: Node | None = None) -> Node:
    return input - _scaled(other, alpha)


@torch_function()
def _rsub(input: Node, other: Node, *, alpha: Node | None = None) -> Node:
    return _sub(other, input, alpha=alpha)


@torch_function("div divide")
def _div(input: Node, other: Node, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return PROMOTING["divide"].call(input, other)
    is_floor = one_of("rounding_mode", rounding_mode, "floor", "trunc") == "floor"
    return PROMOTING["floor_divide"].call(input, other) if is_floor else _truncated_quotient(input, other)


@promoting
def _truncated_quotient(x: Node, y: Node) -> Node:
    return trunc(x / y) if "f" in (x.dtype.counts_as, y.dtype.counts_as) else floor_divide(x - fmod(x, y), y)


@torch_function()
@promoting
def _addcmul(input: Node, tensor1: Node, tensor2: Node, *, value: Node | None = None) -> Node:
    return input + _scaled(tensor1, value) * tensor2


@torch_function()
@promoting
def _addcdiv(input: Node, tensor1: Node, tensor2: Node, *, value: Node | None = None) -> Node:
    return input + _scaled(tensor1, value) / tensor2


@torch_function()
@promoting
def _lerp(input: Node, end: Node, weight: Node) -> Node:
    return input + weight * (end - input)


@torch_function("clamp clip")
@promoting
def _clamp(input: Node, min: Node | None = None, max: Node | None = None) -> Node:
    """input, kept within the bounds."""
    return clip(input, min, max)


@torch_function()
def _clamp_min(input: Node, min: Node) -> Node:
    return _clamp(input, min, None)


@torch_function()
def _clamp_max(input: Node, max: Node) -> Node:
    return _clamp(input, None, max)


@torch_functions("floor ceil trunc fix=trunc")
def _whole(ours: str, input: Node) -> Node:
    return FUNCTIONS[ours].call(input) if input.dtype.is_inexact else input


@torch_function()
def _round(input: Node, *, decimals: int = 0) -> Node:
    return round_(input, decimals) if input.dtype.is_inexact else input


@torch_function()
@promoting
def _frac(input: Node) -> Node:
    return input - trunc(input)


@torch_function("sign sgn")
def _sign(input: Node) -> Node:
    """That of NaN is 0."""
    return input if input.dtype.kind == "b" else where(isnan(input), False, sign(input))


@torch_function("logit special.logit")
@floating
def _logit(input: Node, eps: float | None = None) -> Node:
    p = input if eps is None else where(input < eps, eps, where(input > 1 - eps, 1 - eps, input))
    return log(p / (1 - p))


@torch_function("xlogy special.xlogy")
@floating
def xlogy(input: Node, other: Node) -> Node:
    return where(equal(input, 0) & (other <= 0), 0, input * log(other))


@torch_function("special.ndtr")
@floating
def _ndtr(input: Node) -> Node:
    return erfc(-input / math.sqrt(2)) / 2


@torch_function()
def _ldexp(input: Node, other: Node) -> Node:
    return PROMOTING["multiply"].call(input, PROMOTING["exp2"].call(other))


@torch_function()
def _polygamma(n: int, input: Node) -> Node:
    return PROMOTING["polygamma"].call(n, input)


@torch_function("x.polygamma")
def _polygamma_of(input: Node, n: int) -> Node:
    return _polygamma(n, input)


@torch_function("where")
def _where(context: Context, condition: Node, input: Node | None = None, other: Node | None = None) -> Value:
    return nonzero(context, condition) if input is None or other is None else _chosen(input, condition, other)


@torch_function("x.where")
def _chosen(input: Node, condition: Node, other: Node) -> Node:
    if condition.dtype.kind != "b":
        raise DTypeError(f"a condition is of booleans, not {condition.dtype}", hint="x.where takes it first")
    dtype = result_type([input, other])
    dtype = DEFAULTS[dtype.counts_as] if dtype.bare and not (input.shape or other.shape) else dtype
    return where(condition, cast(input, dtype), cast(other, dtype))


@torch_function()
def _polar(abs: Node, angle: Node) -> Node:
    return complex_(abs * cos(angle), abs * sin(angle))


@torch_function(sharing=Sharing.VIEW)
def _view_as_complex(input: Node) -> Node:
    if input.shape[-1:] != (2,):
        raise ShapeError(f"view_as_complex needs a last axis of length 2, and the shape is {input.shape}")
    return squeeze(complex_(*(take_range(input, input.ndim - 1, range(at, at + 1)) for at in (0, 1))), (-1,))


@torch_function(sharing=Sharing.VIEW)
def _view_as_real(input: Node) -> Node:
    return stack([real(input), imag(input)], -1)
