"""Where NumPy differs from the calculator, whose functions it shares: in dtypes, and in having views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import DTYPES, FLOAT64, INT64, UINT64, promote
from tcalc.errors import DTypeError
from tcalc.graph.node import Node, current_origin, originating
from tcalc.libraries.mutable import Sharing
from tcalc.ops.pointwise.elementwise import cast, first_outside
from tcalc.ops.registry import Function

_SHARING = {
    Sharing.VIEW: """transpose permute_dims matrix_transpose swapaxes moveaxis squeeze expand_dims flip fliplr
        flipud rot90 broadcast_to broadcast_arrays diagonal sliding_window_view split array_split hsplit
        vsplit dsplit unstack real imag view linalg.diagonal""",
    Sharing.RESHAPE: "reshape",
    Sharing.CONTIGUOUS: "ravel ascontiguousarray",
    Sharing.UNLESS_COMPUTED: """asarray asanyarray from_dlpack diag einsum atleast_1d atleast_2d atleast_3d diff ix_
        matrix_power fft2 ifft2 fftn ifftn""",
    Sharing.PYTHON: "shape ndim size broadcast_shapes finfo iinfo allclose array_equal can_cast isdtype",
}
SHARING = {name: sharing for sharing, names in _SHARING.items() for name in names.split()}
SHARING_OF_METHODS = SHARING | dict.fromkeys(("sort", "partition"), Sharing.IN_PLACE)
SHARING_OF_METHODS |= dict.fromkeys(("conj", "conjugate"), Sharing.UNLESS_COMPUTED)
MAKING_ARRAYS = {"array", "zeros", "ones", "empty", "full", "zeros_like", "ones_like", "empty_like", "full_like"}
"""Without axes, their result is still an array. That of any other function is a scalar."""
_TAKING_NUMBERS_AS_ARRAYS = {"full", "dot", "vdot", "inner", "outer", "kron", "append", "zeros_like", "ones_like"}
_TAKING_NUMBERS_AS_ARRAYS |= {"convolve", "correlate", "polyval", "intersect1d", "setxor1d"}
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


def ufunc_for(function: Function) -> Any:
    found = getattr(np, function.name, None) if function.family else None
    return found if isinstance(found, np.ufunc) else None


def as_array(x: Node) -> Node:
    """A typed value in the dtype that NumPy would give it. To `check` and to gradients, nobody wrote this cast."""
    if not x.dtype.bare:
        return x
    is_int64 = x.dtype.is_bare_int and (x.exact is None or first_outside(x, INT64) is None)
    if x.dtype.is_bare_int and not is_int64 and first_outside(x, UINT64) is not None:
        return x  # NumPy keeps Python's own integers.
    origin = current_origin()
    with originating(origin and origin._replace(function="literal")):
        return cast(x, INT64 if is_int64 else UINT64 if x.dtype.is_bare_int else x.dtype.concrete)


def prepared(function: Function, arguments: list[Any]) -> list[Any]:
    """Lists become arrays, and Python's numbers stay weak. `arguments` has a value for each parameter."""
    given = dict(zip(function.signature.parameters, arguments, strict=False))
    if function.name in DTYPES or (given.get("dtype") and function.name in MAKING_ARRAYS):
        return arguments
    tensors = [x for x in arguments if isinstance(x, Node)]
    if function.name == "arange" and not given["dtype"] and all(x.dtype.counts_as in "biu" for x in tensors):
        return [*arguments[:-1], INT64]
    is_all_weak = function.name == "where" and all(x.dtype.bare for x in tensors[1:])
    are_weak = not is_all_weak and function.name not in _TAKING_NUMBERS_AS_ARRAYS
    arguments = [_strong(x, keeps_numbers=are_weak) for x in arguments]
    tensors = [x for x in arguments if isinstance(x, Node)]
    if not tensors or any(x.dtype.kind in "fc" and not x.dtype.bare for x in tensors) or given.get("dtype"):
        return arguments
    if function.name == "reciprocal" and tensors[0].dtype.counts_as in "biu":
        raise DTypeError("NumPy's reciprocal of integers is 0 or 1", operands=[0], hint="write 1 / <0>")
    if ufunc := ufunc_for(function):
        return _for_ufunc(ufunc, arguments) if len(arguments) == ufunc.nin == len(tensors) else arguments
    return [cast(tensors[0], FLOAT64)] if function.name in ("i0", "sinc") else arguments


def _strong(argument: Any, *, keeps_numbers: bool) -> Any:
    if type(argument) is list:
        return [_strong(item, keeps_numbers=False) for item in argument]
    return as_array(argument) if isinstance(argument, Node) and (argument.shape or not keeps_numbers) else argument


def _for_ufunc(ufunc: Any, operands: Sequence[Node]) -> list[Node]:
    """The float that NumPy takes small integers as depends on the function: float16 for sqrt, float64 for divide."""
    if all(x.dtype.bare for x in operands) or promote(*(x.dtype for x in operands)).is_inexact:
        return list(operands)
    dtypes = [
        _PYTHON_TYPES.get(x.dtype.counts_as, x.dtype.storage) if x.dtype.bare else x.dtype.storage for x in operands
    ]
    try:
        wanted = ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))
    except TypeError:
        return list(operands)
    return [cast(x, DTYPES[to.name]) if to.kind == "f" else x for x, to in zip(operands, wanted, strict=False)]
