"""Reductions, statistics, norms and scans."""

from __future__ import annotations

from tcalc.dtypes import BOOL, FLOAT32, INT64, DType
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.pytorch.pointwise import PROMOTING
from tcalc.libraries.pytorch.registry import (
    Selection,
    converted,
    floating,
    selected,
    shared,
    torch_function,
    torch_functions,
)
from tcalc.ops.leaves import bare
from tcalc.ops.nn.activations import logaddexp
from tcalc.ops.nn.softmax import logsumexp
from tcalc.ops.pointwise.arithmetic import maximum
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import equal, isnan, where
from tcalc.ops.reduce import norms
from tcalc.ops.reduce.argmax import argmax
from tcalc.ops.reduce.cumulative import accumulated
from tcalc.ops.reduce.ordering import argsort
from tcalc.ops.reduce.reductions import all_, any_, count_nonzero, max_, mean, min_
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.indexing import indexed
from tcalc.ops.shape.views import expand_dims, flatten, take_range
from tcalc.ops.signal.covariance import corrcoef, cov
from tcalc.ops.variables import detach, straight_through

shared("", "quantile nanquantile")


def _axes(x: Node, dim: Axes) -> Axes:
    """No axes at all means every axis, and a single number has an axis 0."""
    return None if not dim or (not x.ndim and dim in ((0,), (-1,))) else dim


def _widened(x: Node, dtype: DType | None) -> Node:
    """Integers add up in int64."""
    return converted(x, dtype) if dtype else x if x.dtype.is_inexact else cast(x, INT64)


@torch_functions("sum mean prod nansum nanmean")
def _total(ours: str, input: Node, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Node:
    x = _widened(input, dtype) if dtype or input.dtype.kind == "u" else input
    return FUNCTIONS[ours].call(x, _axes(x, dim), dtype if dtype and dtype.is_integer else None, keepdims=keepdim)


@torch_functions("amax amin any all")
def _fold(ours: str, input: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    if ours in ("any", "all") and dim == ():
        return cast(input, BOOL)
    return FUNCTIONS[ours].call(input, _axes(input, dim), keepdims=keepdim)


@torch_functions("cumsum cumprod")
def _scan(ours: str, input: Node, dim: int, *, dtype: DType | None = None) -> Node:
    x = _widened(input, dtype)
    return FUNCTIONS[ours].call(x, dim, x.dtype if x.dtype.is_integer else None) if x.ndim else x


@torch_functions("std var")
def _spread(
    ours: str,
    input: Node,
    dim: Axes | bool = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Node:
    axes, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    ddof = int(unbiased) if correction is None else correction
    return FUNCTIONS[ours].call(input, _axes(input, axes), ddof=ddof, keepdims=keepdim)


@torch_functions("std var", "{}_mean")
def _spread_and_mean(
    ours: str,
    input: Node,
    dim: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Node, Node]:
    centre = mean(input, _axes(input, dim), keepdims=keepdim)
    return _spread(ours, input, dim, unbiased, keepdim, correction=correction), centre


@torch_functions("argmax argmin")
def _place(ours: str, input: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    return cast(FUNCTIONS[ours].call(input, dim if input.ndim else None, keepdims=keepdim), INT64)


@torch_functions("max min")
def _extreme(ours: str, input: Node, dim: int | Node | None = None, keepdim: bool = False) -> Node | Selection:
    if dim is None:
        return FUNCTIONS[ours].call(input)
    if isinstance(dim, Node):
        return PROMOTING[f"{ours}imum"].call(input, dim)
    return selected(input, _place(f"arg{ours}", input, dim, True), dim, keepdim=keepdim)


@torch_functions("cummax=maximum cummin=minimum")
def _running(ours: str, input: Node, dim: int) -> Selection:
    """Of equal elements, the last counts."""
    records = equal(input, accumulated(FUNCTIONS[ours].call, input, dim)) | isnan(input)
    places = where(records, counting_along(input.shape, checked_axis(dim, input.ndim)), 0)
    return selected(input, accumulated(maximum, places, dim), dim)


@torch_function()
def _aminmax(input: Node, *, dim: Axes = None, keepdim: bool = False) -> tuple[Node, Node]:
    return min_(input, _axes(input, dim), keepdim), max_(input, _axes(input, dim), keepdim)


@torch_function("logsumexp special.logsumexp")
def _logsumexp(input: Node, dim: Axes, keepdim: bool = False) -> Node:
    return logsumexp(input if input.dtype.is_inexact else cast(input, FLOAT32), _axes(input, dim), keepdim)


@torch_function()
@floating
def _logcumsumexp(input: Node, dim: int) -> Node:
    return accumulated(logaddexp, input, dim)


@torch_function()
def _count_nonzero(input: Node, dim: Axes = None) -> Node:
    return cast(count_nonzero(input, _axes(input, dim)), INT64)


@torch_function()
def _median(input: Node, dim: int | None = None, keepdim: bool = False) -> Node | Selection:
    """The lower of two middle values, or a NaN if there is one. Of all elements, equal ones share the gradient."""
    x, axis = (flatten(input), 0) if dim is None else (input, checked_axis(dim, input.ndim))
    is_nan, middle = isnan(x), (x.shape[axis] - 1) // 2
    lower = take_range(argsort(x, axis), axis, range(middle, middle + 1))
    place = where(any_(is_nan, (axis,), True), argmax(is_nan, axis, keepdims=True), lower)
    found = selected(x, place, axis, keepdim=keepdim)
    if dim is not None:
        return found
    value = detach(found.values)
    return straight_through(value, mean(x, where=equal(x, value) | is_nan)) if x.dtype.is_inexact else value


@torch_function()
def norm(
    input: Node, p: float | str | None = "fro", dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Node:
    x = converted(input, dtype)
    if isinstance(p, str) and p != "fro":
        return norms.norm(x, p, dim, keepdim)
    return norms.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=2 if p is None or p == "fro" else float(p))


@torch_function("linalg.vector_norm")
def _vector_norm(
    x: Node, ord: float = 2, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Node:
    return norm(x, ord, dim, keepdim, dtype=dtype)


@torch_function()
def _dist(input: Node, other: Node, p: float = 2) -> Node:
    return norm(input - other, p)


@torch_function()
def _cdist(x1: Node, x2: Node, p: float = 2) -> Node:
    if min(x1.ndim, x2.ndim) < 2:
        raise ShapeError("cdist takes two matrices, or stacks of them, with a point in each row")
    return norm(expand_dims(x1, (-2,)) - expand_dims(x2, (-3,)), p, (-1,))


@torch_function("F.pdist pdist")
def _pdist(context: Context, input: Node, p: float = 2) -> Node:
    return indexed(_cdist(input, input, p), FUNCTIONS["triu_indices"].call(input.shape[0], 1), context)


@torch_function(sharing=Sharing.PYTHON)
def _equal(input: Node, other: Node) -> Node:
    return all_(equal(input, other)) if input.shape == other.shape else bare(False)


@torch_function()
def _cov(input: Node, *, correction: int = 1) -> Node:
    return cast(cov(input, ddof=correction), input.dtype.floating)


@torch_function()
def _corrcoef(input: Node) -> Node:
    return cast(corrcoef(input), input.dtype.floating)
