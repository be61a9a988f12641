"""From `math` and SciPy, and NumPy's polynomials."""

from __future__ import annotations

import functools
import math

from tcalc.dtypes import INT64
from tcalc.errors import DTypeError, LimitError, ShapeError
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.prefixed import under
from tcalc.interpreter.values import Callback, Value, whole_number
from tcalc.ops.checks import one_of
from tcalc.ops.leaves import bare
from tcalc.ops.registry import Context
from tcalc.ops.shape.views import flatten, reshape, take_range

_LARGEST_FACTORIAL = 170


def _whole(function: str) -> Value:
    def rounded(context: Context, x: Node) -> Node:
        return bare(whole_number(own(context, function, x), context))

    return rounded


@under("math.")
def _log(context: Context, x: Node, base: Node | None = None) -> Node:
    return own(context, "log", x) if base is None else own(context, "log", x) / own(context, "log", base)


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
def _isclose(context: Context, a: Node, b: Node, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Node:
    tests = [(a, b, rel_tol, 0), (b, a, rel_tol, 0), (a, b, 0, abs_tol)]
    return own(context, "any", [own(context, "isclose", *test) for test in tests], 0)


@under("math.")
def _gcd(*integers: int) -> Node:
    return bare(math.gcd(*integers))


def _over_all_axes(function: str) -> Value:
    def normalised(context: Context, x: Node, axis: Value = None) -> Node:
        return reshape(own(context, function, flatten(x)), x.shape) if axis is None else own(context, function, x, axis)

    return normalised


for _name in ("floor", "ceil", "trunc"):
    under(f"math.{_name}")(_whole(_name))
for _name in ("softmax", "log_softmax"):
    under(f"scipy.special.{_name}")(_over_all_axes(_name))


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
def _cholesky(context: Context, a: Node, lower: bool = False) -> Node:
    return own(context, "cholesky", a, upper=not lower)


@under("scipy.linalg.")
def _qr(context: Context, a: Node, *, mode: str = "full") -> Value:
    return own(context, "qr", a, "complete" if one_of("mode", mode, "full", "economic") == "full" else "reduced")


@under("scipy.linalg.", "torch.linalg.")
def _pinv(context: Context, a: Node) -> Node:
    """The cut-off is higher than NumPy's."""
    return own(context, "pinv", a, rtol=max(a.shape[-2:], default=1) * a.dtype.floating.epsilon)


@under("scipy.linalg.")
def _solve_triangular(context: Context, a: Node, b: Node, *, lower: bool = False) -> Node:
    return own(context, "solve", own(context, "tril" if lower else "triu", a), b)


@under("torch.linalg.solve_triangular")
def _solve_upper_or_lower(context: Context, A: Node, B: Node, *, upper: bool) -> Node:
    return _solve_triangular(context, A, B, lower=not upper)


@under("numpy.linalg.", "torch.linalg.")
def _multi_dot(arrays: list[Node]) -> Node:
    if len(arrays) < 2:
        raise ShapeError("multi_dot takes at least two tensors")
    return functools.reduce(Node.__matmul__, arrays)


def _coefficients(p: Node) -> Node:
    if p.ndim != 1 or not p.size:
        raise ShapeError(f"a polynomial is a vector of coefficients, and the shape is {p.shape}")
    return p


@under("numpy.")
def _polyder(context: Context, p: Node, m: int = 1) -> Node:
    if not 0 <= m <= 1000:
        raise LimitError("the order of polyder is from 0 to 1,000")
    for _ in range(min(m, _coefficients(p).size)):
        p = take_range(p, 0, range(p.size - 1)) * own(context, "arange", p.size - 1, 0, -1, dtype=INT64)
    return p


@under("numpy.")
def _roots(context: Context, p: Node) -> Node:
    """The eigenvalues of the companion matrix, and a 0 for each coefficient of 0 at the end."""
    held = context.force(own(context, "flatnonzero", _coefficients(p))).tolist() or [p.size - 1]
    first, degree = held[0], held[-1] - held[0]
    zeros = own(context, "zeros", p.size - 1 - held[-1])
    if not degree:
        return zeros
    top = -take_range(p, 0, range(first + 1, held[-1] + 1)) / take_range(p, 0, range(first, first + 1))
    companion = own(context, "vstack", [top, own(context, "eye", degree - 1, degree)])
    return own(context, "concatenate", [own(context, "eigvals", companion), zeros])


@under("numpy.")
def _kaiser(context: Context, M: int, beta: Node) -> Node:
    ramp = own(context, "linspace", -1, 1, M) if M > 1 else own(context, "zeros", max(M, 0))
    return own(context, "i0", beta * own(context, "sqrt", 1 - ramp * ramp)) / own(context, "i0", beta)
