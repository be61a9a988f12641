"""Reductions, scans and sorts."""

from __future__ import annotations

from functools import partial
from typing import Any

from tcalc.api.pytorch.operators.registry import Operand, along, call, counting, rule


def _axes(x: Operand, dims: Any) -> Any:
    """In PyTorch, no axes at all means every axis, and a number has an axis 0."""
    if not x.ndim or dims in (None, ()):
        return None
    return dims[0] if isinstance(dims, tuple) and len(dims) == 1 else dims


def _fold(
    function: str, x: Operand, dims: Any = None, keepdim: bool = False, dtype: str | None = None, **more: Any
) -> str:
    return call(function, x.to(dtype), axis=(_axes(x, dims), None), keepdims=(keepdim, False), **more)


def _whole(function: str, x: Operand, dtype: str | None = None) -> str:
    return _fold(function, x, dtype=dtype)


for _name in ("sum", "mean", "prod", "nansum"):
    rule(_name)(partial(_fold, _name))
for _name in ("sum", "mean", "prod", "max", "min"):
    rule(f"{_name}.default")(partial(_whole, _name))
for _name, _function in (("amax", "max"), ("amin", "min"), ("argmax", "argmax"), ("argmin", "argmin")):
    rule(_name)(partial(_fold, _function))
rule("logsumexp")(lambda x, dims, keepdim: _fold("logsumexp", x, dims, keepdim, None if x.is_inexact else "float32"))
rule("aminmax")(lambda x, dim, keepdim: (_fold("min", x, dim, keepdim), _fold("max", x, dim, keepdim)))
rule("count_nonzero")(partial(_fold, "count_nonzero"))


def _truth(function: str, x: Operand, dims: Any = None, keepdim: bool = False) -> str:
    return str(x.to("bool")) if dims == () else _fold(function, x, dims, keepdim)


rule("any")(partial(_truth, "any"))
rule("all")(partial(_truth, "all"))


def _at(x: Operand, dim: int, indices: str, keepdim: bool = True) -> tuple[str, str]:
    """Values by their indices, so that a tie's gradient goes to one element, as in PyTorch."""
    if not x.ndim:
        return str(x), "0"
    values = f"take_along_axis({x}, {indices}, {dim})"
    return (values, indices) if keepdim else (f"squeeze({values}, {dim})", f"squeeze({indices}, {dim})")


def _extreme(function: str, x: Operand, dim: int, keepdim: bool) -> tuple[str, str]:
    return _at(x, dim, _fold(f"arg{function}", x, dim, True), keepdim)[0], _fold(f"arg{function}", x, dim, keepdim)


rule("max.dim")(partial(_extreme, "max"))
rule("min.dim")(partial(_extreme, "min"))


def _order(x: Operand, dim: int, descending: bool) -> str:
    """Stable both ways, with NaN as the greatest."""
    if not descending:
        return f"argsort({x}, {dim})"
    return f"({x.shape[dim] - 1 if x.ndim else 0} - flip(argsort(flip({x}, {dim}), {dim}), {dim}))"


rule("sort.default")(lambda x, dim, descending: _at(x, dim, _order(x, dim, descending)))
rule("sort.stable")(lambda x, stable, dim, descending: _at(x, dim, _order(x, dim, descending)))


def _ranked(x: Operand, dim: int, start: int, end: int, descending: bool = False) -> str:
    return _order(x, dim, descending) + along(dim, max(x.ndim, 1), f"{start or ''}:{end}")


@rule("topk")
def _topk(x: Operand, k: int, dim: int, largest: bool, is_sorted: bool) -> tuple[str, str]:
    return _at(x, dim, _ranked(x, dim, 0, k, largest))


rule("kthvalue")(lambda x, k, dim, keepdim: _at(x, dim, _ranked(x, dim, k - 1, k), keepdim))


@rule("median.dim")
def _median(x: Operand, dim: int, keepdim: bool) -> tuple[str, str]:
    """The lower of the two in the middle, or a NaN if there is one."""
    middle = (x.shape[dim] - 1) // 2 if x.ndim else 0
    nan = f"isnan({x}), axis={dim}, keepdims=True"
    return _at(x, dim, f"where(any({nan}), argmax({nan}), {_ranked(x, dim, middle, middle + 1)})", keepdim)


rule("median.default")(lambda x: _median(x.reshaped((x.size,)), 0, False)[0])


def _spread(function: str, x: Operand, dims: Any, correction: Any, keepdim: bool) -> str:
    return _fold(function, x, dims, keepdim, ddof=(1 if correction is None else correction, 0))


for _name in ("var", "std"):
    rule(f"{_name}.correction")(partial(_spread, _name))
    rule(f"{_name}_mean.correction")(
        lambda x, dims, correction, keepdim, name=_name: (
            _spread(name, x, dims, correction, keepdim),
            _fold("mean", x, dims, keepdim),
        )
    )


@rule("linalg_vector_norm")
def _vector_norm(x: Operand, order: float, dims: Any, keepdim: bool, dtype: str | None) -> str:
    return _fold("np.linalg.vector_norm", x, dims, keepdim, dtype, ord=(order, 2))


def _scan(function: str, x: Operand, dim: int, dtype: str | None = None) -> str:
    return f"{function}({x.to(dtype)}, {dim})" if x.ndim else str(x.to(dtype))


rule("cumsum")(partial(_scan, "cumsum"))
rule("cumprod")(partial(_scan, "cumprod"))


def _running_extreme(function: str, x: Operand, dim: int) -> tuple[str, str]:
    """Of equal elements PyTorch takes the last."""
    if not x.ndim or not x.size:
        return str(x), f"zeros({x.shape}, dtype=int64)"
    length = x.shape[dim]
    backwards = f"maximum({counting(length, 0, 2)} - {counting(length)}, 0)"
    steps = f"arg{function}(moveaxis({x}, {dim}, -1)[..., {backwards}], axis=-1)"
    return _at(x, dim, f"moveaxis({counting(length)} - {steps}, -1, {dim})")


rule("cummax")(partial(_running_extreme, "max"))
rule("cummin")(partial(_running_extreme, "min"))


@rule("logcumsumexp")
def _logcumsumexp(x: Operand, dim: int) -> str:
    if not x.ndim or not x.size:
        return str(x)
    prefixes = f"where(tri({x.shape[dim]}, dtype=bool), moveaxis({x}, {dim}, -1)[..., None, :], -inf)"
    return f"moveaxis(logsumexp({prefixes}, axis=-1), -1, {dim})"


def _softmax(function: str, x: Operand, dim: int, dtype: Any) -> str:
    x = x.to("float32" if dtype is True else dtype or None)
    return call(function, x, axis=(dim, -1)) if x.ndim else f"{function}({x}[None])[0]"


rule("softmax _softmax")(partial(_softmax, "softmax"))
rule("log_softmax _log_softmax")(partial(_softmax, "log_softmax"))


@rule("_safe_softmax")
def _safe_softmax(x: Operand, dim: int, dtype: str | None) -> str:
    masked = f"all({x} == -inf, axis={dim}, keepdims=True)"
    return f"where({masked}, 0, softmax(where({masked}, 0, {x.to(dtype)}), axis={dim}))"


@rule("_unique2")
def _unique(x: Operand, is_sorted: bool, inverse: bool, counts: bool) -> list[str]:
    parts = f"unique({x}, return_inverse=True, return_counts=True)"
    return [f"unique({x})", *(f"{parts}[{at}]" if wanted else "zeros(0)" for at, wanted in ((1, inverse), (2, counts)))]


@rule("searchsorted.Tensor")
def _searchsorted(a: Operand, v: Operand, small: bool, right: bool, side: str | None, sorter: Operand | None) -> Any:
    side = side or ("right" if right else "left")
    ordered = f"take_along_axis({a}, {sorter}, -1)" if sorter else a
    if a.ndim == 1:
        return call("searchsorted", ordered, v, side=(side, "left"))
    return f"sum(logical_not({ordered}[..., None, :] {'>' if side == 'right' else '>='} {v}[..., None]), axis=-1)"


@rule("histc")
def _histc(x: Operand, bins: int, low: float, high: float) -> Any:
    """Routers of mixtures of experts count with it."""
    return f"histogram({x}, {bins}, ({low}, {high}))[0]" if low < high else NotImplemented


rule("bincount")(lambda x, weights, length: call("bincount", x, weights, minlength=(length, 0)))
rule("isin.Tensor_Tensor")(lambda x, among, unique, invert: call("isin", x, among, invert=(invert, False)))
rule("bucketize.Tensor")(lambda v, a, small, right: _searchsorted(a, v, small, right, None, None))
