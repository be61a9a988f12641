"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

from tcalc.dtypes import promote
from tcalc.errors import DTypeError, LimitError, ShapeError
from tcalc.graph.node import Node
from tcalc.ops.guards import guarded
from tcalc.ops.leaves import as_node
from tcalc.ops.linalg.least_squares import least_squares, pinv
from tcalc.ops.linalg.matrices import in_double, largest_in, rounded_to
from tcalc.ops.linalg.products import as_column, conjugate_transposed
from tcalc.ops.pointwise.arithmetic import quotient
from tcalc.ops.pointwise.casts import as_array
from tcalc.ops.pointwise.elementwise import cast, in_wide, same
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.reduce.norms import norm
from tcalc.ops.registry import Family
from tcalc.ops.shape.views import broadcast_to, reshape, stack, take_item, take_range
from tcalc.ops.variables import detach

family = Family("fitting")

_MOST_COEFFICIENTS = 10_000


def _require_few(count: int) -> None:
    if count > _MOST_COEFFICIENTS:
        raise LimitError(f"a polynomial can have at most {_MOST_COEFFICIENTS:,} coefficients, not {count:,}")


@family.function(
    "The polynomial with coefficients p, highest power first, at x.", example="polyval([1, 0, -1], [0, 3])"
)
def polyval(p: Node, x: Node) -> Node:
    def by_horner(p: Node, x: Node) -> Node:
        terms = [take_item(p, at) for at in range(p.shape[0])]
        total = terms[0] if terms else cast(False, x.dtype)
        for term in terms[1:]:
            total = total * x + term
        return broadcast_to(total, (total * x).shape)

    if not p.ndim:
        raise ShapeError("the coefficients must be a vector, not one number", operands=[0])
    _require_few(p.shape[0])
    return in_wide(by_horner, as_array(p), as_array(x), rule=same)


@family.function("The powers of x below N as columns, the highest first.", example="vander([1, 2, 3])")
def vander(x: Node, N: int | None = None, increasing: bool = False) -> Node:
    def powers(x: Node) -> Node:
        columns = [broadcast_to(cast(1, x.dtype), x.shape), *(x**power for power in range(1, count))]
        return take_range(stack(columns, 1), 1, range(count)[:: 1 if increasing else -1])

    count = x.size if N is None else N
    if x.ndim != 1 or count < 0:
        raise ShapeError(f"vander needs a vector and N >= 0, and got shape {x.shape} and {count}", operands=[0])
    _require_few(count)
    return in_wide(powers, x, rule=lambda dtype: same(dtype) if dtype.is_inexact else dtype.accumulator)


@family.function(
    "The coefficients of the least-squares polynomial of degree deg through the points, whose errors w weights.",
    example="polyfit([0, 1, 2], [1, 3, 6], 1)",
)
def polyfit(
    x: Node,
    y: Node,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Node | None = None,
    cov: float | str = False,
) -> Node | tuple[Node, ...]:
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or y.shape[0] != x.size:
        raise ShapeError(f"polyfit needs a vector x and a y for each, not {x.shape} and {y.shape}", operands=(0, 1))
    if w is not None and w.shape != x.shape:
        raise ShapeError(f"there are {x.size} points, and weights of shape {w.shape}", operands=(0, 5))
    if deg < 0:
        raise ShapeError("the degree cannot be negative", operands=[2])
    if cov not in (False, True, "unscaled"):
        raise DTypeError('cov must be True, False or "unscaled"', operands=[6])
    dtype, count = quotient(promote(x.dtype, y.dtype)), deg + 1
    cutoff = x.size * quotient(x.dtype).wide.epsilon if rcond is None else rcond
    points, right = in_double(cast(x, dtype)), in_double(cast(y if y.ndim == 2 else as_column(y), dtype))
    # Powers of x over its largest size cannot overflow, and columns of equal length are better conditioned.
    reach = _unless_zero(reshape(largest_in(as_column(points)), (1,)))
    design = vander(points / reach, count)
    if w is not None:
        design, right = design * as_column(in_double(w)), right * as_column(in_double(w))
    lengths = _unless_zero(detach(norm(design, None, (0,))))
    scales, design = lengths * reshape(vander(reach, count), (count,)), design / lengths
    solution, residuals, rank, s = least_squares(design, right, cutoff)
    shape = (count, *y.shape[1:])
    p = rounded_to(dtype, reshape(solution / as_column(scales), shape))
    if full:
        residuals = take_range(residuals, 0, range(residuals.size * (x.size > count)))
        return p, rounded_to(dtype, residuals), rank, rounded_to(dtype, s), as_node(cutoff)
    p = guarded(p, rank < count, "the points do not determine a polynomial of this degree", "lower it, or centre x")
    if not cov:
        return p
    if cov != "unscaled" and x.size <= count:
        raise ShapeError(f"a covariance needs more than {count} points, and there are {x.size}", operands=[0])
    inverse = pinv(design) / as_column(scales)
    spread = reshape(inverse @ conjugate_transposed(inverse), (count, count) + (1,) * (y.ndim - 1))
    return p, rounded_to(dtype, spread if cov == "unscaled" else spread * residuals / (x.size - count))


def _unless_zero(scale: Node) -> Node:
    return where(equal(scale, 0), 1, scale)
