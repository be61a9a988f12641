"""Elementwise operators, and PyTorch's promotion, which is not NumPy's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from tcalc.api.pytorch.operators.registry import Operand, along, call, cast, dtype_name, rule, templates


def promoted(operands: tuple[Any, ...], *, floating: bool = False) -> tuple[list[Any], str]:
    """The operands, cast where tcalc would promote them otherwise, and PyTorch's dtype for them."""
    tensors = [x for x in operands if isinstance(x, Operand)]
    ranks = ([x for x in tensors if x.ndim], [x for x in tensors if not x.ndim])
    dtypes = [reduce(torch.promote_types, (getattr(torch, x.dtype) for x in rank)) for rank in ranks if rank]
    weak = [torch.empty((), dtype=dtype) for dtype in dtypes[1:]] + [x for x in operands if _is_number(x)]
    dtype = dtypes[0] if dtypes else torch.result_type(weak[0], weak[0])
    for other in weak:
        dtype = torch.result_type(torch.empty(1, dtype=dtype), other)
    if floating and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    name = dtype_name(dtype)

    def fitted(x: Any) -> Any:
        if not isinstance(x, Operand):
            return x if x is None or isinstance(x, bool) else f"({x})"
        # A wider scalar is used as it is, and the result is rounded.
        return x if x.is_inexact and (floating or x.ndim) and "complex" not in name else x.to(name)

    return [fitted(x) for x in operands], name


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex)


def _pointwise(line: str, count: int, floating: bool, *args: Any) -> str:
    return line.format(*promoted(args[:count], floating=floating)[0], *args[count:])


def _define(count: int, floating: bool, same: str = "", **lines: str) -> None:
    operands = ", ".join(f"{{{position}}}" for position in range(count))
    for name, line in ({name: f"{name}({operands})" for name in same.split()} | lines).items():
        rule(name)(partial(_pointwise, line, count, floating))


_define(
    1, True,
    "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh exp exp2 expm1 log log10 log1p log2 sqrt rsqrt "
    "reciprocal sigmoid erf erfc erfinv lgamma digamma i0 silu log_sigmoid sinc deg2rad rad2deg angle",
    special_i0e="i0e({0})", special_i1="i1({0})", special_i1e="i1e({0})", special_ndtr="erfc(-{0} / sqrt(2)) / 2",
    mish="{0} * tanh(softplus({0}))",
    hardsigmoid="clip({0} + 3, 0, 6) / 6",
    hardswish="{0} * clip({0} + 3, 0, 6) / 6",
    selu=f"{1.0507009873554805} * elu({{0}}, {1.6732632423543772})",
    celu="{1} * elu({0} / {1})",
    leaky_relu="leaky_relu({0}, {1})",
    softplus="where({0} * {1} > {2}, {0}, softplus({0} * {1}) / {1})",
    hardshrink="where(abs({0}) <= {1}, 0, {0})",
    softshrink="{0} - clip({0}, -{1}, {1})",
)  # fmt: skip
_define(
    1, False,
    "abs relu square isnan isinf isfinite signbit logical_not",
    neg="-{0}", bitwise_not="invert({0})", sgn="sign({0})", relu6="clip({0}, 0, 6)", frac="{0} - trunc({0})",
    sign="where(isnan({0}), 0, sign({0}))", threshold="where({0} <= {1}, {2}, {0})", conj_physical="conj({0})",
    _conj="conj({0})", _neg_view="-{0}", real="real({0})", imag="imag({0})",
)  # fmt: skip
_define(
    2,
    True,
    "atan2 hypot logaddexp copysign nextafter",
    true_divide="{0} / {1}",
    xlogy="where(logical_and({0} == 0, {1} == {1}), 0, {0} * log({1}))",
)
_define(
    2, False,
    "maximum minimum fmax fmin gcd lcm remainder fmod floor_divide "
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
    mul="{0} * {1}", pow="{0} ** {1}", eq="{0} == {1}", ne="{0} != {1}", lt="{0} < {1}", le="{0} <= {1}",
    gt="{0} > {1}", ge="{0} >= {1}", __lshift__="{0} << {1}", __rshift__="{0} >> {1}",
    heaviside="where({0} == 0, {1}, {0} > 0)",
)  # fmt: skip
_define(3, False, lerp="{0} + {2} * ({1} - {0})", addcmul="{0} + {3} * {1} * {2}", addcdiv="{0} + {3} * {1} / {2}")
templates(
    logical_and="logical_and({0}, {1})",
    logical_or="logical_or({0}, {1})",
    logical_xor="logical_xor({0}, {1})",
    polygamma="polygamma({0}, {1})",
    complex="complex({0}, {1})",
    polar="complex({0} * cos({1}), {0} * sin({1}))",
    view_as_real="stack((real({0}), imag({0})), -1)",
    view_as_complex="complex({0}[..., 0], {0}[..., 1])",
    detach="detach({0})",
    _prelu_kernel="where({0} > 0, {0}, {1} * {0})",
)


rule("frexp")(lambda x: (f"frexp({x})[0]", f"frexp({x})[1]"))


def _rounding(function: str) -> Callable[..., Any]:
    return lambda x, *decimals: call(function, x, *decimals) if x.is_inexact else str(x)


for _name in ("floor", "ceil", "trunc", "round"):
    rule(_name)(_rounding(_name))


def _sum(sign: str, x: Any, y: Any, alpha: Any) -> str:
    (x, y), dtype = promoted((x, y))
    if dtype == "bool":
        return f"logical_or({x}, {y})" if alpha else NotImplemented
    return f"{x} {sign} {y}" if alpha == 1 else f"{x} {sign} ({alpha}) * {y}"


rule("add")(partial(_sum, "+"))
rule("sub")(partial(_sum, "-"))
rule("rsub")(lambda x, y, alpha: _sum("-", y, x, alpha))


@rule("div")
def _divide(x: Any, y: Any, mode: str | None = None) -> str:
    (x, y), dtype = promoted((x, y), floating=mode is None)
    if mode == "trunc":
        return f"trunc({x} / {y})" if "int" not in dtype else f"({x} - sign({x}) * (abs({x}) % abs({y}))) // {y}"
    return f"{x} // {y}" if mode else f"{x} / {y}"


@rule("clamp hardtanh")
def _clamp(x: Operand, low: Any, high: Any) -> str:
    return call("clip", *promoted((x, low, high))[0])


rule("clamp_min")(lambda x, low: _clamp(x, low, None))
rule("clamp_max")(lambda x, high: _clamp(x, None, high))


@rule("where.self")
def _where(condition: Operand, x: Any, y: Any) -> str:
    return call("where", condition, *promoted((x, y))[0])


@rule("masked_fill")
def _masked_fill(x: Operand, mask: Operand, value: Any) -> str:
    return f"where({mask}, {element_of(x.dtype, value)}, {x})"


def element_of(dtype: str, value: Any) -> str:
    """A number or a tensor, as it is stored into one of that dtype."""
    if isinstance(value, Operand):
        return str(value.to(dtype))
    if dtype == "bool":
        return str(bool(value))
    if "int" in dtype:
        return str(int(value))
    return cast(str(value), dtype) if "16" in dtype and math.isfinite(abs(value)) and value else str(value)


@rule("gelu")
def _gelu(x: Operand, approximate: str) -> str:
    return call("gelu", x, approximate=(approximate, "none"))


@rule("elu")
def _elu(x: Operand, alpha: float, scale: float, input_scale: float) -> str:
    if scale == input_scale == 1:
        return call("elu", x, alpha=(alpha, 1))
    return f"{scale} * where({x} > 0, {x}, {alpha} * expm1({x} * {input_scale}))"


@rule("glu")
def _glu(x: Operand, dim: int) -> str:
    half = x.shape[dim] // 2
    return f"{x}{along(dim, x.ndim, f':{half}')} * sigmoid({x}{along(dim, x.ndim, f'{half}:')})"


@rule("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def _dropout(x: Operand, p: float, train: bool) -> Any:
    return NotImplemented if train and p else str(x)


@rule("native_dropout")
def _native_dropout(x: Operand, p: float, train: bool | None) -> Any:
    return NotImplemented if train is not False and p else (str(x), f"ones({x.shape}, dtype=bool)")
