"""Reductions, statistics and norms."""

from __future__ import annotations

from tcalc.dtypes import INT64, DType
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter import arguments
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.numpy_functions.ufuncs import accumulated
from tcalc.interpreter.library.pytorch_functions.registry import Selection, selected, spelled
from tcalc.interpreter.values import Value
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import Context
from tcalc.ops.shape.creation import counting_along
from tcalc.ops.shape.views import flatten, take_range


def _define_total(name: str) -> None:
    @spelled(name)
    def total(
        context: Context, input: Node, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None
    ) -> Node:
        return own(context, name, input, dim, dtype or (INT64 if input.dtype.kind == "u" else None), keepdim)


def _define_spread(name: str) -> None:
    @spelled(name)
    def spread(
        context: Context,
        input: Node,
        dim: Value = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Node | None = None,
    ) -> Node:
        if isinstance(dim, Node) and dim.dtype.kind == "b":
            dim, unbiased = None, bool(context.force(dim))
        return own(context, name, input, dim, ddof=correction or int(unbiased), keepdims=keepdim)

    @spelled(f"{name}_mean")
    def with_mean(
        context: Context,
        input: Node,
        dim: Axes = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Node | None = None,
    ) -> tuple[Node, Node]:
        mean = own(context, "mean", input, dim, keepdims=keepdim)
        return spread(context, input, dim, unbiased, keepdim, correction=correction), mean


def _define_extreme(name: str) -> None:
    @spelled(name)
    def extreme(context: Context, input: Node, dim: Node | None = None, keepdim: bool = False) -> Value:
        if dim is None:
            return own(context, name, input)
        if dim.shape or not dim.dtype.is_bare_int:
            return own(context, f"{name}imum", input, dim)
        axis = arguments.CONVERTERS["int"](dim, context)
        return selected(context, input, own(context, f"arg{name}", input, axis, True), axis, keepdim=keepdim)


for _name in ("sum", "mean", "prod", "nansum", "nanmean"):
    _define_total(_name)
for _name in ("std", "var"):
    _define_spread(_name)
for _name in ("max", "min"):
    _define_extreme(_name)


@spelled()
def _median(context: Context, input: Node, dim: int | None = None, keepdim: bool = False) -> Value:
    """The lower of two middle values, or a NaN if there is one."""
    x, axis = (flatten(input), 0) if dim is None else (input, checked_axis(dim, input.ndim))
    is_nan, middle = own(context, "isnan", x), (x.shape[axis] - 1) // 2
    first_nan = own(context, "argmax", is_nan, axis, True)
    lower = take_range(own(context, "argsort", x, axis), axis, range(middle, middle + 1))
    found = selected(
        context, x, where(own(context, "any", is_nan, axis, True), first_nan, lower), axis, keepdim=keepdim
    )
    return found.values if dim is None else found


@spelled()
def norm(context: Context, input: Node, p: Value = "fro", dim: Axes = None, keepdim: bool = False) -> Node:
    if p == "nuc":
        return own(context, "norm", input, p, dim, keepdim)
    return own(context, "vector_norm", input, axis=dim, keepdims=keepdim, ord=2 if p in ("fro", None) else p)


@spelled("linalg.vector_norm")
def _vector_norm(context: Context, x: Node, ord: Value = None, dim: Axes = None, keepdim: bool = False) -> Node:
    return norm(context, x, ord, dim, keepdim)


@spelled()
def _equal(context: Context, input: Node, other: Node) -> Node:
    return own(context, "all", own(context, "equal", input, other)) if input.shape == other.shape else bare(False)


@spelled()
def _cdist(context: Context, x1: Node, x2: Node, p: Value = 2) -> Node:
    if min(x1.ndim, x2.ndim) < 2:
        raise ShapeError("cdist takes two matrices, or stacks of them, with a point in each row")
    return norm(context, own(context, "expand_dims", x1, -2) - own(context, "expand_dims", x2, -3), p, (-1,))


@spelled()
def _cov(context: Context, input: Node, *, correction: int = 1) -> Node:
    return astype(own(context, "cov", input, ddof=correction), input.dtype.floating)


@spelled()
def _corrcoef(context: Context, input: Node) -> Node:
    return astype(own(context, "corrcoef", input), input.dtype.floating)


@spelled()
def _dist(context: Context, input: Node, other: Node, p: Value = 2) -> Node:
    return norm(context, input - other, p)


@spelled()
def _logcumsumexp(context: Context, input: Node, dim: int) -> Node:
    return cast(accumulated(context, "logaddexp", cast(input, input.dtype.floating.wide), dim), input.dtype.floating)


def _define_running(name: str) -> None:
    @spelled(f"cum{name}")
    def running(context: Context, input: Node, dim: int) -> Selection:
        """Of equal elements, the last counts."""
        records = own(context, "equal", input, accumulated(context, f"{name}imum", input, dim))
        places = where(
            records | own(context, "isnan", input), counting_along(input.shape, checked_axis(dim, input.ndim)), 0
        )
        return selected(context, input, accumulated(context, "maximum", places, dim), dim, keepdim=True)


for _name in ("max", "min"):
    _define_running(_name)


@spelled()
def _count_nonzero(context: Context, input: Node, dim: Axes = None) -> Node:
    return own(context, "count_nonzero", input, dim)
