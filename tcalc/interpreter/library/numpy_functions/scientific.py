"""From `math` and SciPy, and NumPy's polynomials."""

from __future__ import annotations

import math

from tcalc.dtypes import INT64
from tcalc.errors import DTypeError, LimitError, ShapeError
from tcalc.graph.broadcasting import Axes
from tcalc.graph.node import Node
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.values import Callback, Value, whole_number
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.table import each_under, under
from tcalc.ops.checks import one_of
from tcalc.ops.leaves import bare
from tcalc.ops.linalg.bases import qr
from tcalc.ops.linalg.nonsymmetric import eigvals
from tcalc.ops.linalg.solving import cholesky, solve
from tcalc.ops.pointwise.exponential import log
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.reductions import isclose
from tcalc.ops.registry import FUNCTIONS, Context
from tcalc.ops.search.picking import flatnonzero
from tcalc.ops.shape.creation import counting, evenly_spaced, eye, zeros
from tcalc.ops.shape.joining import vstack
from tcalc.ops.shape.triangles import tril, triu
from tcalc.ops.shape.views import concatenate, flatten, take_range

_LARGEST_FACTORIAL = 170


@each_under("math.{}", "floor ceil trunc")
def _whole(name: str, context: Context, x: Node) -> Node:
    return bare(whole_number(FUNCTIONS[name].call(x), context))


@under("math.")
def _log(x: Node, base: Node | None = None) -> Node:
    return log(x) if base is None else log(x) / log(base)


@under("math.")
def _factorial(n: int) -> Node:
    if n < 0:
        raise DTypeError("a negative number has no factorial")
    return bare(math.factorial(n) if n <= _LARGEST_FACTORIAL else math.inf)


@under("math.")
def _comb(n: int, k: int) -> Node:
    if not (0 <= n <= 1000 and k >= 0):
        raise LimitError("comb takes whole numbers from 0 to 1,000", hint="for larger ones, use lgamma")
    return bare(math.comb(n, k))


@under("math.")
def _isclose(a: Node, b: Node, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Node:
    return isclose(a, b, rel_tol, 0) | isclose(b, a, rel_tol, 0) | isclose(a, b, 0, abs_tol)


@under("math.")
def _gcd(*integers: int) -> Node:
    return bare(math.gcd(*integers))


@each_under("scipy.special.{}", "softmax log_softmax")
def _over_all_axes(name: str, x: Node, axis: Axes = None) -> Node:
    return FUNCTIONS[name].call(x, axis)


@under("scipy.optimize.")
def _minimize(
    context: Host, fun: Callback, x0: Node, args: Value = (), method: Value = None, *, bounds: Value = None
) -> Value:
    """minimize, with its result in .x. Every method is L-BFGS."""
    from tcalc.interpreter.library.minimizing import search

    found, problem = search(context, fun, flatten(x0), args if isinstance(args, tuple) else (args,), bounds, 15000)
    if problem:
        context.notify(problem)  # As in SciPy, `success` says so too.
    return found


@under("scipy.linalg.")
def _cholesky(a: Node, lower: bool = False) -> Node:
    return cholesky(a, upper=not lower)


@under("scipy.linalg.")
def _qr(a: Node, *, mode: str = "full") -> Value:
    return qr(a, "complete" if one_of("mode", mode, "full", "economic") == "full" else "reduced")


@under("scipy.linalg.")
def _solve_triangular(a: Node, b: Node, *, lower: bool = False) -> Node:
    return solve(tril(a) if lower else triu(a), b)


def _coefficients(p: Node) -> Node:
    if p.ndim != 1 or not p.size:
        raise ShapeError(f"a polynomial is a vector of coefficients, and the shape is {p.shape}")
    return p


@under("numpy.", sharing=Sharing.UNLESS_COMPUTED)
def _polyder(p: Node, m: int = 1) -> Node:
    if not 0 <= m <= 1000:
        raise LimitError("the order of polyder is from 0 to 1,000")
    for _ in range(min(m, _coefficients(p).size)):
        p = take_range(p, 0, range(p.size - 1)) * (p.size - 1 - counting(p.size - 1, INT64))
    return p


@under("numpy.")
def _roots(context: Context, p: Node) -> Node:
    """The eigenvalues of the companion matrix, and a 0 for each coefficient of 0 at the end."""
    held = context.force(flatnonzero(context, _coefficients(p))).tolist() or [p.size - 1]
    first, degree = held[0], held[-1] - held[0]
    at_zero = zeros((p.size - 1 - held[-1],))
    if not degree:
        return at_zero
    top = -take_range(p, 0, range(first + 1, held[-1] + 1)) / take_range(p, 0, range(first, first + 1))
    companion = vstack([top, eye(degree - 1, degree)])
    return concatenate([eigvals(context, companion), at_zero])


@under("numpy.")
def _kaiser(M: int, beta: Node) -> Node:
    i0 = FUNCTIONS["i0"].call
    ramp = evenly_spaced(bare(-1), bare(1), M, True) if M > 1 else zeros((max(M, 0),))
    return i0(beta * sqrt(1 - ramp * ramp)) / i0(beta)
