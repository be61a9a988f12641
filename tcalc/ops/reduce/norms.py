"""Norms of vectors and matrices."""

from __future__ import annotations

import math

from tcalc.dtypes import FLOAT64
from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes
from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node
from tcalc.ops.leaves import as_node
from tcalc.ops.linalg.matrices import require_matrices
from tcalc.ops.linalg.spectra import svdvals
from tcalc.ops.pointwise.arithmetic import abs_, quotient, sign
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import cast, evaluated_as, in_wide
from tcalc.ops.pointwise.logic import isfinite, not_equal, truth, where
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.reductions import SUM, Fold, count_along, family, kept_shape, max_, min_, over_axes, reduce, sum_
from tcalc.ops.reduce.variance import scaled_squares
from tcalc.ops.shape.views import moved_last, reshape


def _scaled_norm(x: Node, axes: tuple[int, ...], order: float) -> tuple[Node, Node]:
    """The norm of x/unit, which is in range, and the unit."""
    if order == 2:
        total, scale = scaled_squares(x, axes)
        return sqrt(total), 1 / as_node(scale)
    sizes = cast(abs_(x), FLOAT64)
    if not count_along(x, axes):
        return reduce(SUM, sizes, axes) ** (1 / order), as_node(1)
    peak = (max_ if order > 0 else min_)(sizes, axes, keepdims=True)
    return where(isfinite(peak) & (peak > 0), reduce(SUM, (sizes / peak) ** order, axes) ** (1 / order), 1), peak


def _expand_norm(x: Node, axes: tuple[int, ...], ord: float) -> Node:
    relative, unit = _scaled_norm(x, axes, ord)
    return relative * unit


def _norm_adjoint(g: Node, node: Node, position: int) -> Selected:
    """The norm may overflow or be subnormal, where x/norm is neither."""
    (x,), order = node.args, node.params["ord"]
    relative, unit = _scaled_norm(x, node.params["axes"], order)
    if order == 2 and x.dtype.real.itemsize < 8:
        # The same scaling in float32, so that the elements need no widening.
        unit = cast(where(relative > 2.0**100, 2.0**64, where(relative < 2.0**-100, 2.0**-64, 1)), node.dtype)
        relative = cast(relative / unit, node.dtype)
    if order == 2:
        return Selected(evaluated_as(conj(x) / node, conj(x) * (1 / unit) / relative) * g, not_equal(node, 0))
    smooth = not_equal(node, 0) if order > 1 else not_equal(node, 0) & not_equal(x, 0)
    share = evaluated_as(abs_(x) / node, where(isfinite(unit), abs_(x) / unit / relative, abs_(x) / node))
    return Selected(conj(sign(x)) * share ** (order - 1) * g, smooth)


def _textbook_norm(x: Node, axes: tuple[int, ...], ord: float) -> Node:
    total = reduce(SUM, abs_(x) ** ord, axes)
    return sqrt(total) if ord == 2 else total ** (1 / ord)


def _norm_formula(x: Node, axes: tuple[int, ...], ord: float) -> str | None:
    """Over two axes, norm would mean that of a matrix."""
    return f"vector_norm({{}}, axis={axes}, keepdims=True, ord={ord})" if len(axes) > 1 and ord != 2 else None


NORM = Fold(
    "norm",
    expand=_expand_norm,
    adjoint=_norm_adjoint,
    textbook=_textbook_norm,
    half_square_slope=lambda node, _: conj(node.args[0]) if node.params["ord"] == 2 else None,
    formula=_norm_formula,
)


def _largest(sizes: Node, axes: tuple[int, ...]) -> Node:
    """0 where there are none."""
    return max_(sizes, axes, keepdims=True) if count_along(sizes, axes) else sum_(sizes, axes, keepdims=True)


def _vector_norm(x: Node, axes: tuple[int, ...], order: float) -> Node:
    if order == 0:
        return sum_(cast(truth(x), x.dtype.real), axes, keepdims=True)
    if order == 1:
        return sum_(abs_(x), axes, keepdims=True)
    if math.isinf(order):
        return _largest(abs_(x), axes) if order > 0 else min_(abs_(x), axes, keepdims=True)
    return NORM(x, axes, x.dtype.real, ord=order)


def _matrix_norm(x: Node, rows: int, columns: int, order: float | str) -> Node:
    if order in (1, -1, math.inf, -math.inf):
        summed, compared = (rows, columns) if order in (1, -1) else (columns, rows)
        sums = sum_(abs_(x), (summed,), keepdims=True)
        return _largest(sums, (compared,)) if order in (1, math.inf) else min_(sums, (compared,), keepdims=True)
    if order not in (2, -2, "nuc"):
        hint = 'a matrix has the norms "fro", "nuc", 1, 2, inf and their negatives; for a vector norm give one axis'
        raise ShapeError(f"a matrix has no norm of order {order}", hint=hint)
    singular = svdvals(moved_last(x, (rows, columns)))
    folded = _vector_norm(singular, (x.ndim - 2,), {2: math.inf, -2: -math.inf, "nuc": 1}[order])
    return reshape(folded, kept_shape(x.shape, (rows, columns)))


@family.function(
    "The Euclidean norm, or a vector or matrix norm of another order. Its gradient at 0 is 0.",
    example="norm([[3, 4], [5e200, 12e200]], axis=1)",
)
def norm(x: Node, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Node:
    given = checked_axes(axis, x.ndim)
    if ord is not None and len(given) not in (1, 2):
        message = f"a norm of order {ord} is taken over one axis or two, and here there are {len(given)}"
        raise ShapeError(message, hint="give axis, or flatten(x) first")
    if isinstance(ord, str) and len(given) == 1:
        raise ShapeError(f'a vector has no norm of order "{ord}"', hint="give a number, or leave ord out")

    def fold(x: Node, axes: tuple[int, ...]) -> Node:
        if ord is None or ord == "fro":
            return _vector_norm(x, axes, 2)
        return _vector_norm(x, axes, float(ord)) if len(axes) == 1 else _matrix_norm(x, given[0], given[1], ord)

    return over_axes(lambda x, axes: in_wide(lambda v: fold(v, axes), x, rule=quotient), x, axis, keepdims)


@family.function(
    "The norm of all the elements along the axes, as of one vector.", example="vector_norm([[1, 2], [2, 4]])"
)
def vector_norm(x: Node, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Node:
    return over_axes(lambda x, axes: in_wide(lambda v: _vector_norm(v, axes, ord), x, rule=quotient), x, axis, keepdims)


@family.function("The norm of each matrix in the last two axes.", example='matrix_norm([[3, 0], [0, 4]], ord="nuc")')
def matrix_norm(x: Node, ord: float | str = "fro", *, keepdims: bool = False) -> Node:
    require_matrices("matrix_norm", x, square=False)
    return norm(x, ord, (-2, -1), keepdims)
