"""What NumPy and `math` have under their prefix alone: changes in place, loops over a function, assertions, seeds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tcalc.dtypes import FLOAT64, INT64, DType, Shape
from tcalc.errors import DTypeError, LimitError, ShapeError, TcalcError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.indexing import replaced, subscript
from tcalc.interpreter.library.derivatives import Callback
from tcalc.interpreter.sequences import items_of, limited
from tcalc.interpreter.values import Builtin, Module, Value, blaming, unlisted, whole_number
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.registry import Context
from tcalc.ops.shape.gather import scatter
from tcalc.ops.shape.views import broadcast_to, flatten, reshape, stack

_LARGEST_FACTORIAL = 170


def _positions(context: Context, x: Node) -> Node:
    return reshape(own(context, "arange", x.size, dtype=INT64), x.shape)


def _with_flat(context: Context, x: Node, places: Node, values: Node) -> Node:
    with blaming():
        return reshape(replaced(flatten(x), (places,), astype(values, x.dtype.concrete), context), x.shape)


def _fill(x: Node, value: Node) -> Node:
    return broadcast_to(astype(value, x.dtype.concrete), x.shape)


def _fill_diagonal(context: Context, a: Node, val: Node) -> Node:
    if a.ndim != 2:
        raise ShapeError(f"fill_diagonal takes a matrix, and the shape is {a.shape}")
    return _with_flat(context, a, own(context, "diagonal", _positions(context, a)), val)


def _put(context: Context, a: Node, ind: Node, v: Node) -> Node:
    return _with_flat(context, a, ind, v)


def _put_along_axis(context: Context, arr: Node, indices: Node, values: Node, axis: int) -> Node:
    return _with_flat(context, arr, own(context, "take_along_axis", _positions(context, arr), indices, axis), values)


def _add_at(context: Context, a: Node, indices: Value, b: Node) -> Node:
    with blaming():
        places = subscript(_positions(context, a), indices if isinstance(indices, tuple) else (indices,), context)
    terms = broadcast_to(astype(b, a.dtype.concrete), places.shape)
    return a + reshape(scatter(flatten(terms), flatten(places), a.size), a.shape)


def _shuffle(context: Context, x: Node) -> Node:
    return own(context, "permutation", x)


IN_PLACE: dict[str, Callable[..., Any]] = {
    "numpy.ndarray.fill": _fill,
    "numpy.fill_diagonal": _fill_diagonal,
    "numpy.ndarray.fill_diagonal_": _fill_diagonal,
    "numpy.put": _put,
    "numpy.put_along_axis": _put_along_axis,
    "numpy.add.at": _add_at,
    "numpy.random.shuffle": _shuffle,
}
"""Each gives the new value of its first argument."""


def _apply_along_axis(context: Context, func1d: Callback, axis: int, arr: Node) -> Node:
    axis = checked_axis(axis, arr.ndim)
    moved = own(context, "moveaxis", arr, axis, -1)
    rows = limited(items_of(reshape(moved, (math.prod(moved.shape[:-1]), moved.shape[-1]))))
    if not rows:
        raise ShapeError(f"there is nothing to apply it to in the shape {arr.shape}")
    results = stack([func1d(row) for row in rows])
    new = tuple(range(arr.ndim - 1, arr.ndim + results.ndim - 2))
    whole = reshape(results, moved.shape[:-1] + results.shape[1:])
    return own(context, "moveaxis", whole, new, tuple(range(axis, axis + len(new))))


def _fromfunction(context: Context, function: Callback, shape: Shape, *, dtype: DType = FLOAT64) -> Node:
    axes = [own(context, "arange", length, dtype=dtype) for length in shape]
    return function(*own(context, "meshgrid", *axes, indexing="ij"))


def _assert_allclose(
    context: Context, actual: Node, desired: Node, rtol: float = 1e-7, atol: float = 0, *, err_msg: str = ""
) -> None:
    if actual.shape and desired.shape and actual.shape != desired.shape:
        raise ShapeError(f"this assertion is false: the shapes are {actual.shape} and {desired.shape}")
    close = own(context, "isclose", actual, desired, rtol, atol, True)
    if wrong := int(context.force(own(context, "count_nonzero", ~close))):
        raise TcalcError(f"this assertion is false for {wrong:,} of {close.size:,} elements", hint=err_msg)


def _assert_array_equal(context: Context, actual: Node, desired: Node, *, err_msg: str = "") -> None:
    if not context.force(own(context, "array_equal", *own(context, "broadcast_arrays", actual, desired), True)):
        raise TcalcError("this assertion is false", hint=err_msg)
    _assert_allclose(context, actual, desired, err_msg=err_msg)


def _set_printoptions(
    context: Context,
    precision: Value = None,
    *,
    suppress: Value = None,
    threshold: Value = None,
    linewidth: Value = None,
    sci_mode: Value = None,
) -> None:
    context.notify("set_printoptions changes nothing here; --precision sets the digits")


def _seed(context: Context, seed: int | None = None) -> None:
    context.notify("the random numbers are tcalc's own, so a seed repeats them but does not give NumPy's or PyTorch's")
    if seed is not None:
        context.reseed(abs(seed))  # type: ignore[attr-defined]


def _default_rng(context: Context, seed: int | None = None) -> Module:
    if seed is not None:
        _seed(context, seed)
    return Module("numpy.random")


def _dtype(dtype: DType) -> Value:
    return dtype


def _whole(function: str) -> Value:
    def rounded(context: Context, x: Node) -> Node:
        return bare(whole_number(own(context, function, x), context))

    return rounded


def _log(context: Context, x: Node, base: Node | None = None) -> Node:
    return own(context, "log", x) if base is None else own(context, "log", x) / own(context, "log", base)


def _factorial(n: int) -> Node:
    if n < 0:
        raise DTypeError("a negative number has no factorial")
    return bare(math.factorial(n) if n <= _LARGEST_FACTORIAL else math.inf)


def _comb(n: int, k: int) -> Node:
    if not (0 <= n <= 1000 and k >= 0):
        raise LimitError("comb takes whole numbers from 0 to 1,000", hint="for larger ones, use lgamma")
    return bare(math.comb(n, k))


def _gcd(*integers: int) -> Node:
    return bare(math.gcd(*integers))


def _over_all_axes(function: str) -> Value:
    def normalised(context: Context, x: Node, axis: Value = None) -> Node:
        return reshape(own(context, function, flatten(x)), x.shape) if axis is None else own(context, function, x, axis)

    return normalised


def _minimize(
    context: Context, fun: Callback, x0: Node, args: Value = (), method: Value = None, *, bounds: Value = None
) -> Value:
    """minimize, with its result in .x. Every method is L-BFGS."""
    from tcalc.interpreter.library.minimizing import search

    return search(context, fun, flatten(x0), args if isinstance(args, tuple) else (args,), bounds, 15000)  # type: ignore[arg-type]


PURE: dict[str, Callable[..., Any]] = {
    "scipy.optimize.minimize": _minimize,
    **dict.fromkeys(("numpy.random.seed", "torch.manual_seed"), _seed),
    **dict.fromkeys(("numpy.random.default_rng", "numpy.random.RandomState"), _default_rng),
    **dict.fromkeys(("numpy.set_printoptions", "torch.set_printoptions"), _set_printoptions),
    "numpy.dtype": _dtype,
    "numpy.apply_along_axis": _apply_along_axis,
    "numpy.fromfunction": _fromfunction,
    "numpy.testing.assert_allclose": _assert_allclose,
    "numpy.testing.assert_array_equal": _assert_array_equal,
    **{f"math.{name}": _whole(name) for name in ("floor", "ceil", "trunc")},
    "math.log": _log,
    "math.factorial": _factorial,
    "math.comb": _comb,
    "math.gcd": _gcd,
    **{f"scipy.special.{name}": _over_all_axes(name) for name in ("softmax", "log_softmax")},
}


def at_path(path: str, owner: Value = None) -> Builtin | None:
    call = PURE.get(path) or IN_PLACE.get(path)
    name = path.rpartition(".")[2]
    return call and Builtin(unlisted(call, name), numpy_style=True, owner=owner, in_place=path in IN_PLACE)
